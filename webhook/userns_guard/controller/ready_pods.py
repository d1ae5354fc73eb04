"""Records on a node that a pod was ready there in a user namespace, for the webhook, which watches no pods."""

import logging
import threading
from collections.abc import Mapping, Set
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from userns_guard.controller.node_writes import NodeWrites
from userns_guard.engine.resolve.node_support import support_of
from userns_guard.engine.resolve.ready_pods import ReadyPods
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import PODS
from userns_guard.model import keys
from userns_guard.model.cluster import NODES, RUNTIME_CLASSES, RuntimeClass
from userns_guard.model.node import Node, NodeInfo
from userns_guard.model.probe import ReadyPodRecord
from userns_guard.model.status import PodWithStatus
from userns_guard.model.wire import timestamp
from userns_guard.policy.policy import NodeSettings
from userns_guard.sources.live import RUNNING
from userns_guard.sources.watched import WatchedCluster

log = logging.getLogger(__name__)


class _SeenVersions(NamedTuple):
    info: NodeInfo
    upgraded_at: str = ""  # when we saw them change


class ReadyPodRecorder:
    """Starts to watch pods only once a node is unproven, and keeps none of them."""

    def __init__(self, view: WatchedCluster, stop: threading.Event) -> None:
        self._view, self._stop = view, stop
        self._pods = ReadyPods()
        self._classes: WatchedCluster | None = None
        self._seen: dict[str, _SeenVersions] = {}
        self._writes = NodeWrites("annotated")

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
        for name in self._seen.keys() - nodes.keys():
            del self._seen[name]
            self._pods.by_node.pop(name, None)
        classes = self._runtime_classes()
        self._writes.reconcile(
            nodes,
            lambda node: (self._pods.by_node.get(node.name), classes, settings),
            lambda node: self._record(node, classes, settings),
        )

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

    def _upgraded_at(self, node: Node) -> str:
        if self._seen.setdefault(node.name, _SeenVersions(node.traits.info)).info != node.traits.info:
            self._seen[node.name] = _SeenVersions(node.traits.info, timestamp())
        return self._seen[node.name].upgraded_at

    def _record(self, node: Node, classes: Mapping[str, RuntimeClass], settings: NodeSettings) -> bool:
        """Brings the node's record up to date, and returns whether it had to change."""
        history, info, proven = node.history, node.traits.info, node.traits.proven_handlers
        upgraded_at, unproven = self._upgraded_at(node), support_of(node, settings).status == "unproven"
        if proven or unproven:
            self._watch_pods()
        if history.record == "newer":
            return False
        # A record without handlers keeps the time of an upgrade, so that the pods from before it never count.
        since = history.changed_after
        if not proven and not history.rebooted:
            since = max(since, upgraded_at or (timestamp() if history.record == "lapsed" else ""))
        upgraded = replace(node, history=replace(history, changed_after=since))
        found = self._pods.handlers_proven(upgraded, classes, settings)
        notes_upgrade = since != history.changed_after and unproven
        if not (found or notes_upgrade or history.record == "lapsed"):
            return False
        handlers = tuple(sorted(proven | found))
        record = ReadyPodRecord(1, timestamp(), *info.software, handlers, since)
        patch = {"metadata": {"annotations": {keys.READY_PODS: msgspec.json.encode(record).decode()}}}
        self._view.client.patch(NODES, node.name, "", patch)
        log.info("node proven by a pod" if found else "node upgraded", extra={"node": node.name, "handlers": handlers})
        return True
