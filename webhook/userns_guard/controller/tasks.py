"""Runs each of the controller's tasks on a thread of its own, and shows whether it succeeds."""

import threading
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge

from userns_guard.serving.repeat import repeat

# After a failure a quick task waits longer than usual, and a slow one less long.
_SHORTEST_RETRY, _LONGEST_RETRY = 2.0, 60.0


class Tasks:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._tasks: dict[str, tuple[Callable[[], object], float]] = {}
        self._pauses: dict[str, float] = {}
        self._errors = Counter(
            "userns_guard_controller_errors", "Rounds of a task that failed", ["task"], registry=registry
        )
        self._last_success = Gauge(
            "userns_guard_controller_last_success_timestamp_seconds",
            "When a task last finished a round",
            ["task"],
            registry=registry,
        )

    def every(self, seconds: float, name: str, work: Callable[[], object]) -> None:
        """`work` brings the cluster closer to what it should be, and is safe to do again after any failure."""
        self._tasks[name] = work, seconds

    def start(self, stop: threading.Event) -> None:
        for name in self._tasks:
            repeat(name, partial(self._round, name, stop), 0, stop)

    def _round(self, name: str, stop: threading.Event) -> None:
        if stop.wait(self._pauses.get(name, 0)):
            return
        work, seconds = self._tasks[name]
        self._pauses[name] = min(max(seconds, _SHORTEST_RETRY), _LONGEST_RETRY)
        with self._errors.labels(name).count_exceptions():
            work()
        self._pauses[name] = seconds
        self._last_success.labels(name).set_to_current_time()
