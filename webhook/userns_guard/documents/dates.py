"""Dates as people write them. One that could mean two days is refused, never guessed."""

import re
from datetime import date

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = r"(?:[Tt ]\s*\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[Zz]|UTC|[-+]\d\d?(?::?\d\d)?)?)?"
# Not compiled here: most runs read no date, and every run imports this.
_FORMS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_TIME}",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<day>\d\d?)[- ](?P<month>[A-Za-z]{3,9})[- ](?P<year>\d{4})",
    r"(?P<month>[A-Za-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
)
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?(?: .*)?"


def parse_date(text: str) -> date:
    """The day as it is written; a time of day is dropped. A ValueError says what to write instead."""
    text = text.strip()
    for form in _FORMS:
        if match := re.fullmatch(form, text):
            try:
                return date(int(match["year"]), _month(match["month"]), int(match["day"]))
            except ValueError:
                raise ValueError(f'there is no such day as "{text}"') from None
    if re.fullmatch(_YEAR_LAST, text):
        raise ValueError(f'"{text}" is ambiguous, as countries put day and month in different orders; write YYYY-MM-DD')
    raise ValueError(f'"{text[:40]}" is not a date; write YYYY-MM-DD')


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return next((number for number, name in enumerate(_MONTHS, 1) if name.startswith(text.lower())), 0)
