"""How the command line writes durations and times."""

import re
from datetime import datetime, time, timedelta

from userns_guard.model.text import format_duration

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)")
_LONGEST = 7 * 24 * 3600
_CLOCK_TIME = re.compile(r"(\d\d?):(\d\d)")
# Further off, a time of day more likely means a window that has closed than tomorrow's.
_CLOCK_TIME_REACH = timedelta(hours=12)


def parse_duration(text: str) -> float:
    """Returns the seconds in a duration such as 1h30m, as kubectl takes it."""
    if text != "0" and (not text or _PART.sub("", text)):
        raise ValueError(f'"{text}" is not a duration; write one such as 90s, 5m or 1h30m')
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    if seconds > _LONGEST:
        raise ValueError(f'"{text}" is longer than the limit of {format_duration(_LONGEST)}')
    return seconds


def parse_until(text: str, now: datetime) -> datetime:
    """Reads a time of day, or a date and time. Without a zone, it is in local time."""
    try:
        if match := _CLOCK_TIME.fullmatch(text):
            today, clock = now.astimezone().date(), time(int(match[1]), int(match[2]))
            moments = (datetime.combine(today + timedelta(days), clock).astimezone() for days in (0, 1))
            moment = next(moment for moment in moments if moment > now)
        elif ":" in text:
            return datetime.fromisoformat(text).astimezone()
        else:
            raise ValueError
    except (ValueError, OverflowError):
        raise ValueError(f'"{text}" is not a time; write 04:30, or 2031-05-17T04:30:00Z') from None
    if moment - now > _CLOCK_TIME_REACH:
        raise ValueError(f"{text} has passed, or is over 12 hours away; write the date too, as in {moment.isoformat()}")
    return moment
