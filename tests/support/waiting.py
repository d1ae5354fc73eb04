"""Tests wait for a condition, never for a length of time."""

import time


def wait_for(condition, timeout=30, what="the condition"):
    """Calls `condition` until it returns something true, and returns that. A failed `assert` in it means "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        try:
            if last := condition():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw: {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
