"""The controller's one queue of workloads, and the limits on how fast it may act."""

import heapq
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable

from userns_guard.workloads.names import WorkloadKey

AFTER_ERROR = 10.0


class WorkloadQueue:
    """A workload is in it once, at the earliest time that was asked for. Namespaces take turns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._at: dict[WorkloadKey, float] = {}
        self._later: list[tuple[float, WorkloadKey]] = []
        self._due: OrderedDict[str, OrderedDict[WorkloadKey, None]] = OrderedDict()

    def add(self, key: WorkloadKey, at: float, *, urgent: bool = False) -> None:
        """An `urgent` one goes before the others of its namespace, which may be thousands after a restart."""
        with self._lock:
            if urgent:
                self._at.pop(key, None)
                due = self._due.setdefault(key.namespace, OrderedDict())
                due[key] = None
                due.move_to_end(key, last=False)
            elif at < self._at.get(key, float("inf")) and key not in self._due.get(key.namespace, ()):
                self._at[key] = at
                heapq.heappush(self._later, (at, key))

    def pop(self, now: float) -> WorkloadKey | None:
        with self._lock:
            while self._later and self._later[0][0] <= now:
                at, key = heapq.heappop(self._later)
                if self._at.get(key) == at:
                    del self._at[key]
                    self._due.setdefault(key.namespace, OrderedDict())[key] = None
            if not self._due:
                return None
            namespace, due = self._due.popitem(last=False)
            key, _ = due.popitem(last=False)
            if due:
                self._due[namespace] = due
            return key


class RateLimitedError(Exception):
    pass


class RateLimit:
    """So many a minute in all, and half of that in one namespace, so that none can crowd out the others."""

    def __init__(self, per_minute: int) -> None:
        self._limit = per_minute
        self._recent: deque[tuple[float, str]] = deque()

    def take(self, namespace: str, now: float) -> None:
        while self._recent and now - self._recent[0][0] >= 60:
            self._recent.popleft()
        own = sum(name == namespace for _, name in self._recent)
        if len(self._recent) >= self._limit or own >= self._limit // 2:
            raise RateLimitedError
        self._recent.append((now, namespace))


class Absences:
    """A pod may be about to be replaced, so what seems to have gone is given time to come back."""

    def __init__(self) -> None:
        self._since: dict[WorkloadKey, dict[Hashable, float]] = {}

    def note(self, key: WorkloadKey, absent: Iterable[Hashable], now: float) -> dict[Hashable, float]:
        """For how many seconds each has been absent. Whatever else of this workload was absent is forgotten."""
        earlier = self._since.pop(key, {})
        if since := {each: earlier.get(each, now) for each in absent}:
            self._since[key] = since
        return {each: now - time for each, time in since.items()}
