"""Dates as people write them. One that could mean two days is refused, never guessed."""

import re
from datetime import date

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = r"(?:[Tt ]\s*\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[Zz]|UTC|[-+]\d\d?(?::?\d\d)?)?)?"
_FORMS = (
    re.compile(rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}"),
    re.compile(r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"),
    re.compile(r"(?P<day>\d\d?)[- ](?P<month>[A-Za-z]{3,9})[- ](?P<year>\d{4})"),
    re.compile(r"(?P<month>[A-Za-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})"),
)
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?(?: .*)?")


def parse_date(text: str) -> date:
    """The day as it is written; a time of day is dropped. A ValueError says what to write instead."""
    text = text.strip()
    for form in _FORMS:
        if match := form.fullmatch(text):
            try:
                return date(int(match["year"]), _month(match["month"]), int(match["day"]))
            except ValueError:
                raise ValueError(f'there is no such day as "{text}"') from None
    if _YEAR_LAST.fullmatch(text):
        raise ValueError(f'"{text}" is ambiguous, as countries put day and month in different orders; write YYYY-MM-DD')
    raise ValueError(f'"{text[:40]}" is not a date; write YYYY-MM-DD')


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return next((number for number, name in enumerate(_MONTHS, 1) if name.startswith(text.lower())), 0)
