"""A Cluster that is kept current by watching the API server."""

import threading
import time
from collections.abc import Sequence, Set

from userns_guard.kube.client import Client
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import resource_of
from userns_guard.model.cluster import PARTS, Cluster, Part
from userns_guard.model.wire import Object

# What has just changed is likely to change again before its next event reaches us, as when a namespace is created,
# labelled and used by one script.
SETTLING_SECONDS = 2.0


class WatchedCluster:
    """Hold `lock` while reading `cluster`."""

    def __init__(self, client: Client, parts: Sequence[Part] = PARTS) -> None:
        self.client = client
        self.cluster = Cluster()
        self.lock = threading.Lock()
        self._stores = {part: _Store(self, part) for part in parts}
        self.reflectors = [Reflector(client, resource_of(part), part.shape, self._stores[part]) for part in parts]

    def start(self, stop: threading.Event) -> None:
        for reflector in self.reflectors:
            reflector.start(stop)

    @property
    def stale(self) -> frozenset[str]:
        return frozenset([reflector.resource.plural for reflector in self.reflectors if reflector.stale])

    def is_settling(self, part: Part, key: str) -> bool:
        """Whether the object changed so recently that the cache may already be behind again."""
        changed = self._stores[part].changed.get(key)
        return changed is not None and time.monotonic() - changed < SETTLING_SECONDS


class _Store:
    """Updates records in place, so that a second list never holds a second copy of the cluster."""

    def __init__(self, view: WatchedCluster, part: Part) -> None:
        self.changed: dict[str, float] = {}  # oldest first
        self._lock, self._records, self._part = view.lock, view.cluster.store(part), part

    def put(self, item: Object, *, listed: bool) -> None:
        key, record = item.metadata.key, self._part.record(item)
        if self._records.get(key) == record:
            return
        with self._lock:
            self._records[key] = record
            if not listed:
                self._note_change(key)

    def remove(self, key: str) -> None:
        with self._lock:
            self._records.pop(key, None)

    def keep_only(self, keys: Set[str]) -> None:
        for key in [key for key in self._records if key not in keys]:
            self.remove(key)

    def _note_change(self, key: str) -> None:
        now = time.monotonic()
        self.changed.pop(key, None)
        self.changed[key] = now
        while now - self.changed[oldest := next(iter(self.changed))] > SETTLING_SECONDS:
            del self.changed[oldest]
