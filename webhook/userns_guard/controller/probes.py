"""Probes nodes that are new or have been upgraded, so that none stays unproven until someone runs a command."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, Counter

from userns_guard.kube.resources import PODS
from userns_guard.model import keys
from userns_guard.model.cluster import NODES
from userns_guard.model.errors import GuardError
from userns_guard.model.node import NodeTraits, node_record
from userns_guard.model.probe import read_record
from userns_guard.model.wire import Object
from userns_guard.probe.node import ObservedNode, probe_node
from userns_guard.probe.pods import STARTED_BY
from userns_guard.probe.records import has_newer_record
from userns_guard.probe.result import ProbeOutcome, StoppedError
from userns_guard.probe.runner import ProbeRunner
from userns_guard.sources.watched import WatchedCluster

FIRST_WAIT_SECONDS = 30.0
LONGEST_WAIT_SECONDS = 3600.0
_AT_ONCE = 5
_NODES_A_ROUND = 25

log = logging.getLogger(__name__)


class _ProbeSchedule(NamedTuple):
    traits: NodeTraits
    again_at: float = math.inf
    wait: float = 0


class NodeProber:
    def __init__(
        self,
        view: WatchedCluster,
        runner: ProbeRunner,
        registry: CollectorRegistry,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._view, self._runner, self._clock = view, runner, clock
        self._schedules: dict[str, _ProbeSchedule] = {}
        self._cleaned_up = False
        self._probes = Counter("userns_guard_node_probes", "Nodes that were probed", ["result"], registry=registry)
        for outcome in get_args(ProbeOutcome):
            self._probes.labels(outcome)

    def reconcile(self, override_label: str) -> None:
        """A round in which no node has changed, and no wait has ended, calls nothing."""
        if not self._cleaned_up:
            self._remove_leftovers()
        with self._view.lock:
            nodes = {
                name: node.traits
                for name, node in self._view.cluster.nodes.items()
                if not node.traits.windows and node.labels.get(override_label) != "false"
            }
        self._schedules = {
            name: schedule for name, schedule in self._schedules.items() if schedule.traits == nodes.get(name)
        }
        now = self._clock()
        due = [name for name in nodes if name not in self._schedules or self._schedules[name].again_at <= now]
        due.sort(key=lambda name: (name in self._schedules, nodes[name].probe is not None))  # the new ones first
        with ThreadPoolExecutor(_AT_ONCE) as pool, suppress(StoppedError):
            list(pool.map(lambda name: self._attempt(name, nodes[name]), due[:_NODES_A_ROUND]))

    def _remove_leftovers(self) -> None:
        """Deletes the probe pods that a killed controller left behind."""
        client, options = self._runner.client, self._runner.options
        query = {"labelSelector": f"{keys.PROBE}=true,{STARTED_BY}={options.started_by}"}
        for pod in list(client.items(PODS, options.namespace, shape=Object, query=query)):
            client.delete(PODS, pod.metadata.name, options.namespace)
        self._cleaned_up = True

    def _attempt(self, name: str, traits: NodeTraits) -> None:
        try:
            settled = self._probe_if_needed(name)
        except GuardError as error:
            log.warning("a node could not be probed", extra={"node": name, "cause": str(error)})
            self._probes.labels("inconclusive").inc()
            settled = False
        last = self._schedules.get(name)
        wait = min(2 * last.wait, LONGEST_WAIT_SECONDS) if last else FIRST_WAIT_SECONDS
        self._schedules[name] = (
            _ProbeSchedule(traits) if settled else _ProbeSchedule(traits, self._clock() + wait, wait)
        )

    def _probe_if_needed(self, name: str) -> bool:
        node = self._runner.client.get(NODES, name, shape=ObservedNode)
        if node is None or not _needs_a_probe(node):
            return node is not None
        if not node.is_ready:  # as every node is at first
            return False
        result = probe_node(self._runner, node)
        self._probes.labels(result.result).inc()
        facts = {"node": name, "result": result.result, "detail": result.detail, "cause": result.record_error}
        log.log(logging.INFO if result.recorded else logging.WARNING, "probed a node", extra=facts)
        return result.recorded


def _needs_a_probe(node: ObservedNode) -> bool:
    record = read_record(node.metadata.annotations.get(keys.PROBE))
    if record is None:
        return not has_newer_record(node.metadata)
    return node_record(node).traits.probe is None or record.kubelet != node.status.node_info.kubelet_version
