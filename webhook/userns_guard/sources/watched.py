"""A Cluster that is kept current by watching the API server."""

import threading
import time
from collections.abc import Sequence, Set
from typing import Any

from userns_guard.holds.store import LABELLED, HoldsConfigMap, held_namespace
from userns_guard.kube.client import Client
from userns_guard.kube.reflector import OVERDUE_SECONDS, WATCH_SECONDS, Reflector
from userns_guard.kube.resources import CONFIG_MAPS
from userns_guard.model.cluster import PARTS, Cluster, Part
from userns_guard.model.hold import HOLDS
from userns_guard.model.wire import Object

# What has just changed is likely to change again before its next event reaches us, as when a namespace is created,
# labelled and used by one script.
SETTLING_SECONDS = 2.0
_HOLDS_WATCH_SECONDS = 2
# This long after a hold is written, every replica has either seen it or knows that its view of holds is stale.
HOLDS_KNOWN_SECONDS = _HOLDS_WATCH_SECONDS + OVERDUE_SECONDS


class WatchedCluster:
    """Hold `lock` to read `cluster` other than by key. Holds are watched if `holds_in` names their namespace."""

    def __init__(
        self,
        client: Client,
        parts: Sequence[Part] = PARTS,
        holds_in: str | None = None,
        *,
        watch_seconds: int = WATCH_SECONDS,
        optional: bool = False,
    ) -> None:
        self.client = client
        self.cluster = Cluster()
        self.lock = threading.Lock()
        self._stores = {part: _Store(self, part) for part in parts}
        self.reflectors: list[Reflector[Any]] = [
            Reflector(
                client,
                part,
                part.shape,
                self._stores[part],
                watch_seconds=watch_seconds,
                optional=optional,
            )
            for part in parts
        ]
        if holds_in:
            self.reflectors.append(
                Reflector(
                    client,
                    CONFIG_MAPS,
                    HoldsConfigMap,
                    _Holds(self),
                    holds_in,
                    LABELLED,
                    name=HOLDS,
                    watch_seconds=_HOLDS_WATCH_SECONDS,
                    optional=True,
                )
            )

    def start(self, stop: threading.Event) -> None:
        for reflector in self.reflectors:
            reflector.start(stop)

    @property
    def stale(self) -> frozenset[str]:
        now = time.monotonic()
        return frozenset([reflector.name for reflector in self.reflectors if now > reflector.stale_at])

    def is_settling(self, part: Part, key: str) -> bool:
        """Whether the object changed so recently that the cache may already be behind again."""
        changed = self._stores[part].changed.get(key)
        return changed is not None and time.monotonic() - changed < SETTLING_SECONDS


class _Holds:
    def __init__(self, view: WatchedCluster) -> None:
        self._lock, self._records = view.lock, view.cluster.holds

    def put(self, item: HoldsConfigMap, *, listed: bool) -> None:
        if namespace := held_namespace(item.metadata.name):
            record = item.record
            with self._lock:
                self._records[namespace] = record

    def remove(self, key: str) -> None:
        with self._lock:
            self._records.pop(held_namespace(key), None)

    def keep_only(self, keys: Set[str]) -> None:
        with self._lock:
            for namespace in self._records.keys() - set(map(held_namespace, keys)):
                del self._records[namespace]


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
