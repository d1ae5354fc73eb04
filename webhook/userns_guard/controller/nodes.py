"""Writes each node's assessment as labels, by which admission steers, and the optional taint on rootless nodes."""

import logging

from msgspec import to_builtins

from userns_guard.controller.node_writes import NodeWrites
from userns_guard.engine.resolve.node_support import support_of
from userns_guard.model import keys
from userns_guard.model.cluster import NODES
from userns_guard.model.node import Node
from userns_guard.model.selectors import Taint
from userns_guard.model.wire import Json
from userns_guard.policy.policy import NodeSettings
from userns_guard.sources.watched import WatchedCluster

ROOTLESS_TAINT = Taint(keys.ROOTLESS, "true", "NoSchedule")

log = logging.getLogger(__name__)


class NodeLabeller:
    def __init__(self, view: WatchedCluster, *, taint_rootless: bool) -> None:
        self._view, self._taint_rootless = view, taint_rootless
        self._client = view.client
        self._writes = NodeWrites("labelled")

    def reconcile(self, settings: NodeSettings) -> None:
        with self._view.lock:
            nodes = dict(self._view.cluster.nodes)
        self._writes.reconcile(nodes, lambda _: settings, lambda node: self._write_changes(node, settings))

    def _write_changes(self, node: Node, settings: NodeSettings) -> bool:
        """Corrects the node's labels and taint, and returns whether anything had to change."""
        support, rootless = support_of(node, settings), node.traits.info.running_in_user_namespace
        labels = {keys.STATUS: support.status, keys.ROOTLESS: "true" if rootless else None}
        if changed := {key: value for key, value in labels.items() if node.labels.get(key) != value}:
            self._client.patch(NODES, node.name, "", {"metadata": {"labels": changed}})
            log.info("node labelled", extra={"node": node.name, "status": support.status, "reasons": support.reasons})
        tainted = rootless and self._taint_rootless
        if wrong_taint := (ROOTLESS_TAINT in node.taints) != tainted:
            self._set_taint(node.name, tainted)
        return bool(changed) or wrong_taint

    def _set_taint(self, name: str, tainted: bool) -> None:
        """Taints are one list that others write too, so it is read afresh and swapped only if still the same."""
        if (node := self._client.get(NODES, name, shape=Json)) is None:
            return
        ours = to_builtins(ROOTLESS_TAINT)
        taints = [
            taint
            for taint in node["spec"].get("taints", ())
            if (taint["key"], taint["effect"]) != (ours["key"], ours["effect"])
        ]
        patch = {
            "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
            "spec": {"taints": [*taints, ours] if tainted else taints},
        }
        self._client.patch(NODES, name, "", patch)
        log.info("node tainted" if tainted else "node untainted", extra={"node": name})
