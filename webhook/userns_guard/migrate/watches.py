"""Lists nodes and PersistentVolumes once for a long run, and then watches them.

The rest that a judgement reads is small or lies in one namespace, and is read anew each time.
"""

import logging
import threading
import time
from typing import Any, Self

from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.model.cluster import NODES, VOLUMES, Cluster, Part
from userns_guard.sources.live import LiveSource
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.source import Progress
from userns_guard.sources.watched import WatchedCluster

# Only a watch's clean end proves that no event is missing, so they are as short as the API server allows.
_WATCH_SECONDS = 1
_MAX_AGE = 2.0
_LONGEST_WAIT = 3.0

# A broken watch costs only a list, so it is not worth a line on the terminal.
logging.getLogger("userns_guard.kube.reflector").addHandler(logging.NullHandler())


class ClusterWatches:
    """It watches only while it is entered as a context manager."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._views: dict[Part, tuple[WatchedCluster, threading.Event]] = {}
        self._needed_since = 0.0

    def __enter__(self) -> Self:
        for part in (NODES, VOLUMES):
            view = WatchedCluster(self._client, [part], watch_seconds=_WATCH_SECONDS, optional=True)
            view.start(stop := threading.Event())
            self._views[part] = view, stop
        return self

    def __exit__(self, *_: object) -> None:
        while self._views:
            _part, (_view, stop) = self._views.popitem()
            stop.set()

    def catch_up(self) -> None:
        """Every later copy includes all that has changed until now."""
        self._needed_since = time.monotonic()

    def copy_of(self, part: Part) -> Any | None:
        """Returns None unless the watch is proven to be current. The caller then lists."""
        if part not in self._views:
            return None
        view, stop = self._views[part]
        [reflector] = view.reflectors
        reflector.synced.wait()
        now = time.monotonic()
        while reflector.current_at < max(self._needed_since, now - _MAX_AGE) or reflector.stale:
            if isinstance(reflector.error, ForbiddenError):
                stop.set()
            if reflector.stale or time.monotonic() > now + _LONGEST_WAIT:
                return None
            time.sleep(0.02)
        with view.lock:
            records: Any = view.cluster.store(part)
            return records.copy()


class WatchingSource(LiveSource):
    def __init__(
        self, client: Client, namespace: str, policy: ChosenPolicy | None, progress: Progress, watches: ClusterWatches
    ) -> None:
        super().__init__(client, namespace, policy, progress)
        self._watches = watches

    def _read_part(self, part: Part, cluster: Cluster) -> None:
        if (records := self._watches.copy_of(part)) is None:
            super()._read_part(part, cluster)
        else:
            setattr(cluster, part.attribute, records)
