"""Fits text to a terminal: wrapped sentences, lists that end in a count, and commands that still run when wrapped."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence

from click import style

from userns_guard.model.text import listed, printable

SCREENFUL = 70  # lines, which a summary tries to stay within
_WIDTH_IN_A_PIPE = 160
_NARROWEST = 40
_SHELL_WORD = re.compile(r"""(?:[^ '"]|'[^']*'|"[^"]*")+""")


def line_width() -> int:
    return max(shutil.get_terminal_size((_WIDTH_IN_A_PIPE, 0)).columns, _NARROWEST)


def wrapped(text: str, indent: int = 0, hanging: int = 0) -> list[str]:
    """Lines after the first are indented by `hanging` more."""
    first, width = " " * indent, line_width()
    if indent + len(text := printable(text)) <= width:
        return [first + text]
    rest = first + " " * hanging
    return textwrap.wrap(text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def heading(text: str) -> list[str]:
    return [style(line, bold=True) for line in wrapped(text, hanging=2)]


def name_lines(
    names: Sequence[str], indent: int, *, whole: bool = False, before: str = "", after: str = ""
) -> list[str]:
    """As many names as fit on a line, and how many more there are. With `whole`, all of them."""
    room = line_width() - indent - len(before) - len(after)
    limit = len(names) if whole else min(len(names), room // 3 or 1)
    while not whole and limit > 1 and len(printable(listed(names, limit=limit))) > room:
        limit -= 1
    return wrapped(f"{before}{listed(names, limit=max(limit, 1))}{after}", indent, 2 * bool(before or after))


def command_lines(purpose: str, command: str, indent: int) -> list[str]:
    """A long command is broken between its words, with a backslash."""
    width, margin = line_width(), " " * indent
    if indent + len(purpose) + 2 + len(command) <= width:
        return [f"{margin}{purpose}: {style(command, 'cyan')}"]
    first, *words = _SHELL_WORD.findall(command)
    lines = [f"{margin}  {first}"]
    for word in words:
        if len(lines[-1]) + len(word) + 3 <= width:
            lines[-1] += f" {word}"
        else:
            lines[-1:] = [f"{lines[-1]} \\", f"{margin}    {word}"]
    return [f"{margin}{purpose}:", *(style(line, "cyan") for line in lines)]


def paragraphs(*parts: Iterable[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in map(list, parts) if lines) + "\n"


def first_that_fits(versions: Iterable[str]) -> str:
    """Takes ever shorter versions of a text. Returns the first within a screenful, or else the last."""
    text = ""
    for text in versions:
        if text.count("\n") <= SCREENFUL:
            break
    return text
