"""`probe node`: tests whether a node can run a pod in a user namespace, and how many IDs the pod gets."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from userns_guard.catalog.node_errors import node_errors
from userns_guard.catalog.platforms import managed_by
from userns_guard.engine.fixes import upgrade_node
from userns_guard.kube.client import Client
from userns_guard.model.cluster import NODES
from userns_guard.model.errors import GuardError
from userns_guard.model.node import NodeObject, node_record
from userns_guard.model.wire import Json
from userns_guard.probe.pods import ROOT, pin, probe_pod, script_command
from userns_guard.probe.records import save_record
from userns_guard.probe.result import InconclusiveError, ProbeFailedError, ProbeResult, probing
from userns_guard.probe.runner import PodRun, ProbeRunner

_OWN_NAME = {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}
# An optional ConfigMap or Secret that does not exist is still mounted, so the probe needs no permission to create one.
_VOLUMES: dict[str, Json] = {
    "disk": {"emptyDir": {}},
    "memory": {"emptyDir": {"medium": "Memory"}},
    "config-map": {"configMap": {"name": "userns-guard-probe-absent", "optional": True}},
    "secret": {"secret": {"secretName": "userns-guard-probe-absent", "optional": True}},
    "downward-api": {"downwardAPI": _OWN_NAME},
    "projected": {"projected": {"sources": [{"downwardAPI": _OWN_NAME}]}},
}


class ObservedNode(NodeObject):
    @property
    def is_ready(self) -> bool:
        return self.status.ready is not None and self.status.ready.status == "True"

    @property
    def is_windows(self) -> bool:
        return node_record(self).traits.windows

    @property
    def how_to_upgrade(self) -> str:
        return upgrade_node(managed_by(node_record(self)))

    def require_reachable(self) -> None:
        if self.is_windows or not self.is_ready:
            raise InconclusiveError("it runs Windows." if self.is_windows else "it is not Ready.")


def linux_nodes(client: Client, selector: str | None = None) -> list[ObservedNode]:
    nodes = client.items(NODES, shape=ObservedNode, query={"labelSelector": selector})
    return [node for node in nodes if not node.is_windows]


def named_node(client: Client, name: str) -> ObservedNode:
    if node := client.get(NODES, name, shape=ObservedNode) if name else None:
        return node
    raise GuardError(f'there is no node "{name}"')


def chosen_nodes(client: Client, names: Sequence[str], selector: str | None) -> list[ObservedNode]:
    """Those that are named, or else the Linux nodes that match. Raises if there is none."""
    if nodes := [named_node(client, name) for name in dict.fromkeys(names)] or linux_nodes(client, selector):
        return nodes
    raise GuardError(f"no Linux node matches {selector}" if selector else "the cluster has no Linux node")


def probe_nodes(runner: ProbeRunner, nodes: Sequence[ObservedNode], at_once: int) -> list[ProbeResult]:
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda node: probe_node(runner, node), nodes))


def probe_node(runner: ProbeRunner, node: ObservedNode) -> ProbeResult:
    with probing("node", node.metadata.name) as result:
        node.require_reachable()
        result.ids_per_pod = size = _measure_range(runner, node)
        result.detail = f"a pod ran in a user namespace of {size:,} IDs, and used each kind of built-in volume."
    save_record(runner, NODES, node.metadata, result, node.status.node_info)
    return result


def _measure_range(runner: ProbeRunner, node: ObservedNode) -> int:
    name = node.metadata.name

    def run(step: str, *, user_namespace: bool) -> PodRun:
        pod = probe_pod(runner.options, script_command("node", [ROOT]), _VOLUMES, user_namespace=user_namespace)
        return runner.run(pin(pod, name), f"node {name}: {step}")

    first = run("starting a pod in a user namespace", user_namespace=True)
    if size := _range_size(first, node):
        return size
    # An error that we do not know counts only if a pod with host users does not have it, and it then repeats.
    if problem := run("that failed; starting a control pod", user_namespace=False).problem:
        raise InconclusiveError(f"a pod without a user namespace fails too: {problem}")
    second = run("the control pod ran; trying once more", user_namespace=True)
    if size := _range_size(second, node):
        return size
    second.require_same_problem(first)
    raise ProbeFailedError(f"only a pod in a user namespace fails: {second.problem}")


def _range_size(run: PodRun, node: ObservedNode) -> int | None:
    """Raises for a failure whose cause is known, and returns None for one that needs a control pod."""
    if run.output and not run.output.ids_per_pod:
        detail = f"the pod started without a user namespace of its own (its uid_map is {run.output.uid_map})."
        raise ProbeFailedError(detail, f"{node.how_to_upgrade}.")
    if run.output and not run.problem:
        return run.output.ids_per_pod
    if run.failure and run.failure.user_namespace:
        if node_errors()[run.failure.cause].blames == "node":
            raise ProbeFailedError(run.problem, run.failure.fix)
        # A mount that is none of the pod's volumes is the node's own, which a control pod can confirm.
        if run.failure.cause != "volume-no-idmap" or run.failure.volume:
            raise InconclusiveError(run.problem, run.failure.fix)
    return None
