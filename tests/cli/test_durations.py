from datetime import UTC, datetime

import pytest

from userns_guard.cli.durations import parse_duration, parse_until
from userns_guard.model.text import format_duration


def local(*parts):
    return datetime(2031, 5, *parts).astimezone()


@pytest.mark.parametrize(("text", "seconds"), [("0s", 0), ("0.5s", 0.5), ("2m", 120), ("1h30m5s", 5405)])
def test_durations_read_and_print_alike(text, seconds):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, text)


@pytest.mark.parametrize("text", ["", "5", "-1m", "5 minutes", "1d", "999h"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match=r"not a duration|limit"):
        parse_duration(text)


def test_the_end_of_a_window():
    assert parse_until("04:30", local(16, 23)) == local(17, 4, 30)
    assert parse_until("2031-05-17T04:30:00Z", local(16, 23)) == datetime(2031, 5, 17, 4, 30, tzinfo=UTC)


@pytest.mark.parametrize("text", ["04:30", "25:00", "2031-05-18", "soon"])
def test_a_window_that_has_just_closed_is_not_taken_for_tomorrows(text):
    with pytest.raises(ValueError, match=r"has passed|not a time"):
        parse_until(text, local(17, 4, 31))
