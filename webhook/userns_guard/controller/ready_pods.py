"""Records on a node that a pod was ready there in a user namespace, for the webhook, which watches no pods."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Set
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from userns_guard.engine.resolve.node_support import support_of
from userns_guard.engine.resolve.ready_pods import ReadyPod, ReadyPods
from userns_guard.kube.errors import ApiError, NotFoundError
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import PODS
from userns_guard.model import keys
from userns_guard.model.cluster import NODES, RUNTIME_CLASSES, RuntimeClass
from userns_guard.model.errors import GuardError
from userns_guard.model.node import Node
from userns_guard.model.probe import ReadyPodRecord
from userns_guard.model.status import PodWithStatus
from userns_guard.model.text import counted
from userns_guard.model.wire import timestamp
from userns_guard.policy.policy import NodeSettings
from userns_guard.sources.live import RUNNING
from userns_guard.sources.watched import WatchedCluster

# A write that failed, or whose effect the watch has not shown, is tried again after this long.
_RETRY_SECONDS = 10.0

log = logging.getLogger(__name__)


class _Considered(NamedTuple):
    node: Node
    pods: tuple[ReadyPod, ...] | None
    upgraded_at: str  # when we saw its versions change
    again_at: float


class ReadyPodRecorder:
    """Starts to watch pods only once a node is unproven, and keeps none of them."""

    def __init__(self, view: WatchedCluster, stop: threading.Event) -> None:
        self._view, self._stop = view, stop
        self._pods = ReadyPods()
        self._classes: WatchedCluster | None = None
        self._considered: dict[str, _Considered] = {}
        self._judged_by: object = None

    def put(self, item: PodWithStatus, *, listed: bool) -> None:
        self._pods.add(item.metadata, item.spec, item.status)

    def remove(self, key: str) -> None:
        """A pod that has been ready has proved what it can."""

    def keep_only(self, keys: Set[str]) -> None:
        pass

    def reconcile(self, settings: NodeSettings) -> None:
        if NODES.plural in self._view.stale:
            return
        with self._view.lock:
            nodes = dict(self._view.cluster.nodes)
        for name in self._considered.keys() - nodes.keys():
            del self._considered[name]
            self._pods.by_node.pop(name, None)
        classes = self._runtime_classes()
        afresh, self._judged_by = self._judged_by != (classes, settings), (classes, settings)
        now, failures = time.monotonic(), []
        for name, node in nodes.items():
            last, pods = self._considered.get(name), self._pods.by_node.get(name)
            if last and last.node is node and last.pods is pods and now < last.again_at and not afresh:
                continue
            if node.traits.proven_handlers or support_of(node, settings).status == "unproven":
                self._watch_pods()
            upgraded_at = last.upgraded_at if last else ""
            if last and last.node.traits.info != node.traits.info:
                upgraded_at = timestamp()
            try:
                settled = not self._record(node, upgraded_at, classes, settings)
            except ApiError as error:
                settled = False
                failures += [] if isinstance(error, NotFoundError) else [f"{name}: {error}"]
            self._considered[name] = _Considered(node, pods, upgraded_at, math.inf if settled else now + _RETRY_SECONDS)
        if failures:
            raise GuardError(f"{counted(len(failures), 'node')} could not be annotated; {failures[0]}")

    def _watch_pods(self) -> None:
        """Readiness does not wait for these watches: without them, nodes only stay unproven."""
        if self._classes is None:
            client = self._view.client
            self._classes = WatchedCluster(client, [RUNTIME_CLASSES])
            self._classes.start(self._stop)
            Reflector(client, PODS, PodWithStatus, self, query={"fieldSelector": RUNNING}).start(self._stop)

    def _runtime_classes(self) -> dict[str, RuntimeClass]:
        if self._classes is None:
            return {}
        with self._classes.lock:
            return dict(self._classes.cluster.runtime_classes)

    def _record(
        self, node: Node, upgraded_at: str, classes: Mapping[str, RuntimeClass], settings: NodeSettings
    ) -> bool:
        """Brings the node's record up to date, and returns whether it had to change."""
        history, info, proven = node.history, node.traits.info, node.traits.proven_handlers
        if history.record == "newer":
            return False
        # A record without handlers keeps the time of an upgrade, so that the pods from before it never count.
        since = history.changed_after
        if not proven and not history.rebooted:
            since = max(since, upgraded_at or (timestamp() if history.record == "lapsed" else ""))
        upgraded = replace(node, history=replace(history, changed_after=since))
        found = self._pods.handlers_proven(upgraded, classes, settings)
        notes_upgrade = since != history.changed_after and support_of(node, settings).status == "unproven"
        if not (found or notes_upgrade or history.record == "lapsed"):
            return False
        handlers = tuple(sorted(proven | found))
        record = ReadyPodRecord(1, timestamp(), *info.software, handlers, since)
        patch = {"metadata": {"annotations": {keys.READY_PODS: msgspec.json.encode(record).decode()}}}
        self._view.client.patch(NODES, node.name, "", patch)
        log.info("node proven by a pod" if found else "node upgraded", extra={"node": node.name, "handlers": handlers})
        return True
