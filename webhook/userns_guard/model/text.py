"""Wording that messages share, and the guard that keeps users' text from acting on a terminal or a header."""

import shlex
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """The text on one line, with control and direction characters spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def shell_words(*words: str) -> str:
    """Joins words for a command that a person may paste. A shell passes each on as it is, whatever it holds."""
    return " ".join(shlex.quote(word) if word.isprintable() else _as_bytes(word) for word in words)


def _as_bytes(word: str) -> str:
    data = word.encode(errors="replace")
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in data) + "'"


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 1), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number:g}{unit}" for number, unit in parts if number) or "0s"


def listed(names: Sequence[str], total: int | None = None, limit: int = 3) -> str:
    """Up to `limit` names, and how many more there are."""
    shown = names[:limit]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more > 0 else "")


def closest(word: str, choices: Iterable[str]) -> str | None:
    from difflib import get_close_matches  # only mistakes pay for the import

    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint to append to a message about a name that was not found, or "" if no choice is near."""
    match = closest(word, choices)
    return f'; did you mean "{match}"?' if match else ""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a sentence about a word that is not among the choices."""
    choices = list(choices)
    match = closest(word, choices)
    return f'did you mean "{match}"?' if match else f"use one of: {', '.join(choices)}"


def misspelling_of(word: str, choices: Iterable[str]) -> str | None:
    """The choice that differs from the word only by case and a typo or two. Stricter than `closest`."""
    for choice in choices:
        typos = 0 if len(choice) < 3 else 1 if len(choice) < 10 else 2
        if _within(word.lower(), choice.lower(), typos):
            return choice
    return None


def _within(one: str, other: str, typos: int) -> bool:
    """A typo adds, drops or changes a character, or swaps two."""
    if one == other or not typos or abs(len(one) - len(other)) > typos:
        return one == other
    while one[:1] == other[:1]:
        one, other = one[1:], other[1:]
    corrected = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[1::-1]:
        corrected.append((one[2:], other[2:]))
    return any(_within(*pair, typos - 1) for pair in corrected)
