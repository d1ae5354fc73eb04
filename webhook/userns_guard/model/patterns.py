"""Names and shell patterns, as exceptions and the catalog use them."""

from fnmatch import fnmatchcase


def matches(text: str, pattern: str) -> bool:
    """Most patterns are plain names, which need no regular expression."""
    return fnmatchcase(text, pattern) if is_pattern(pattern) else text == pattern


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text
