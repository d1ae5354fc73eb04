"""Turns findings into their causes, so that each is said once, with what to do about it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from userns_guard.catalog.platforms import managed_by
from userns_guard.catalog.storage import volumes_of
from userns_guard.documents.output import JsonRecord
from userns_guard.engine.fixes import reference_to
from userns_guard.engine.resolve.node_support import is_outdated
from userns_guard.engine.rules import (
    RULES_BY_NAME,
    VOLUME_RULES,
    file_owner_out_of_range,
    id_out_of_range,
    node_incompatible,
    node_mixed,
    node_unproven,
)
from userns_guard.engine.rules import volume_no_idmap as no_idmap
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Cause
from userns_guard.model.text import counted, listed, sentence
from userns_guard.model.workload import Owner
from userns_guard.report.commands import Commands
from userns_guard.report.nodes import NodeRow
from userns_guard.report.rows import FindingRow, WorkloadRow

_NODES_IN_A_COMMAND = 12
_OBJECTS_IN_A_COMMAND = 5
_NODE_STATUS = {node_incompatible.RULE.name: "incompatible", node_unproven.RULE.name: "unproven"}

# For a cause that is no particular node or storage. Only a test can settle those in the first table.
TESTS = {
    "capability-void": "Test the workloads without their added capabilities",
    "device-access": "Test the GPUs and other devices in a user namespace",
    "host-path": "Test the hostPath mounts, or replace them with PVCs",
    "nested-runtime": "Give the container builders a writable cgroup, and test a real build",
    "privileged": "Test that the privileged containers need no power over the node",
}
# `probe workload` does not run the application, so it shows only what keeps a pod from starting.
_SHOWN_AT_START = ("device-access", "host-path")
CHANGES = {
    "file-owner-out-of-range": "Change the file owners that are out of range",
    "host-namespace": "Remove hostNetwork, hostPID and hostIPC where they are not needed",
    "id-out-of-range": "Lower the user and group IDs that are out of range",
    "mesh-unsupported": "Upgrade Istio",
    "node-incompatible": "Upgrade the incompatible nodes",
    "node-mixed": "Upgrade the incompatible nodes",
    "node-unproven": "Make sure that the nodes yet to come can run a user namespace",
    "raw-block-volume": "Move the data of the raw block volumes to filesystems",
    "volume-no-idmap": "Remove the mounts that cannot be idmapped",
    "volume-unproven": "Create the missing PVCs and StorageClasses, or add them to the files",
    "windows": "Leave the Windows workloads as they are",
}
_OFTEN_NEEDED = ("host-namespace", "raw-block-volume", "volume-no-idmap")


class Topic(NamedTuple):
    """What findings have in common when one action settles them all."""

    rule: str
    storage_class: str = ""
    filesystem: str = ""
    on_nodes: bool = False


class Case(NamedTuple):
    workload: WorkloadRow
    finding: FindingRow


class Remedy(JsonRecord, kw_only=True):
    action: str
    why: str
    rules: tuple[str, ...]
    nodes: tuple[str, ...] = ()
    purpose: str = ""  # of the commands; a few words to stand before them
    commands: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()  # as KIND NAMESPACE/NAME


_Advice = tuple[str, str, list[str]]  # a remedy's action, purpose and commands


def topic_of(finding: FindingRow) -> Topic:
    cause = finding.cause or Cause()
    rule = node_incompatible.RULE.name if finding.rule == node_mixed.RULE.name else finding.rule
    if rule in _NODE_STATUS:
        return Topic(rule, on_nodes=bool(cause.pools))
    if rule not in VOLUME_RULES or not cause.filesystem:
        return Topic(rule)
    if cause.pools:
        return Topic(rule, filesystem=cause.filesystem, on_nodes=True)
    if cause.host_path and rule == no_idmap.RULE.name:
        return Topic(rule)
    return Topic(rule, cause.storage_class, "" if cause.storage_class else cause.filesystem)


def pools_of(finding: FindingRow) -> tuple[str, ...]:
    return finding.cause.pools if finding.cause else ()


def common_message(findings: Sequence[FindingRow]) -> str:
    """The findings' own message where they all have the same, and otherwise their rule's summary."""
    first = findings[0]
    return (
        first.message if all(each.message == first.message for each in findings) else RULES_BY_NAME[first.rule].summary
    )


class Remedies:
    def __init__(self, cluster: Cluster, nodes: Iterable[NodeRow], commands: Commands) -> None:
        self._cluster, self._commands = cluster, commands
        self._nodes = {node.name: node for node in nodes}

    def of(self, topic: Topic, cases: Sequence[Case], pools: Collection[str] = ()) -> Remedy:
        """`pools` limits a remedy for nodes to some of those that the findings name."""
        nodes: list[str] = []
        why = common_message([case.finding for case in cases])
        if topic.rule in _NODE_STATUS and topic.on_nodes:
            pools = sorted(pools) or _pools_in(cases)
            nodes = self._nodes_at_fault(topic, cases, pools)
            why = self._reasons(nodes) or why
            action, purpose, commands = self._for_nodes(topic, nodes, pools)
        elif topic.storage_class or topic.filesystem:
            why = _storage_reason(topic, cases) if why == RULES_BY_NAME[topic.rule].summary else why
            action, purpose, commands = self._for_storage(topic, cases)
        else:
            action, purpose, commands = self._for_rule(topic.rule, cases)
        return Remedy(
            action=action,
            why=why,
            rules=tuple(sorted({case.finding.rule for case in cases})),
            nodes=tuple(nodes),
            purpose=purpose,
            commands=tuple(commands),
            workloads=tuple(dict.fromkeys(case.workload.title for case in cases)),
        )

    def _nodes_at_fault(self, topic: Topic, cases: Sequence[Case], pools: Collection[str]) -> list[str]:
        """A finding names only its first few nodes. The others are those of its pools that have the same status."""
        causes = {case.finding.cause for case in cases if case.finding.cause}
        names = {name for cause in causes for name in cause.nodes}
        if any(cause.node_count > len(cause.nodes) for cause in causes):
            status = _NODE_STATUS.get(topic.rule)  # a volume's rule has none
            names |= {node.name for node in self._nodes.values() if status in (None, node.status)}
        return sorted(name for name in names if self._nodes[name].pool in pools)

    def _are_managed(self, nodes: Sequence[str]) -> bool:
        return bool(nodes) and all(managed_by(self._cluster.nodes[name]) for name in nodes)

    def _reasons(self, nodes: Sequence[str]) -> str:
        alike = defaultdict(list)
        for name in nodes:
            if reasons := self._nodes[name].reasons:
                alike[reasons].append(name)
        return " ".join(sentence(f"{listed(names)}: {'; '.join(reasons)}") for reasons, names in alike.items())

    def _for_nodes(self, topic: Topic, nodes: list[str], pools: Sequence[str]) -> _Advice:
        which = f"{counted(len(nodes), 'node')} in {'pool' if len(pools) == 1 else 'pools'} {listed(pools, limit=8)}"
        few = 0 < len(nodes) <= _NODES_IN_A_COMMAND
        command = self._commands.probe("node", nodes) if few else self._commands.probe("node", (), "--all")
        if topic.rule == node_unproven.RULE.name:
            return f"Probe {which}", "Run", [command]
        if self._are_managed(nodes):
            return _read_how(f"Use a managed node group in place of {which}", topic.rule)
        # A label, a failed probe or a runtime handler is not mended by an upgrade.
        at_fault = (self._cluster.nodes[name] for name in nodes)
        verb = "Upgrade" if all(is_outdated(node) and not managed_by(node) for node in at_fault) else "Fix"
        return f"{verb} {which}", "Then confirm it", [command]

    def _for_storage(self, topic: Topic, cases: Sequence[Case]) -> _Advice:
        name, commands = topic.storage_class, self._commands
        storage = f"StorageClass {name}" if name else volumes_of(topic.filesystem)
        if topic.on_nodes:
            nodes = self._nodes_at_fault(topic, cases, _pools_in(cases))
            verb = "Use a managed node group in place of" if self._are_managed(nodes) else "Upgrade"
            return _read_how(f"{verb} the nodes that mount {storage}", topic.rule)
        if topic.rule == no_idmap.RULE.name:
            return f"Move the data off {storage}", *self._or_exceptions(cases)
        causes = [case.finding.cause for case in cases if case.finding.cause]
        if name and self._cluster.storage_classes[name].provisions:
            modes = sorted({("--access-mode", each.access_mode) if each.access_mode else () for each in causes})
            return f"Probe {storage}", "Run", [commands.probe("class", [name], *mode) for mode in modes]
        action = f"Try {storage} in a user namespace"
        volumes = sorted({f"pv/{each.persistent_volume}" for each in causes if each.persistent_volume})
        if marked := [f"storageclass/{name}"] if name else volumes:
            mark = f"{keys.IDMAP}=supported"
            return action, "If it works", [commands.kubectl("annotate", *part, mark) for part in _in_parts(marked)]
        return _read_how(action, topic.rule)

    def _for_rule(self, rule: str, cases: Sequence[Case]) -> _Advice:
        if rule in _OFTEN_NEEDED:
            return CHANGES[rule], *self._or_exceptions(cases)
        if rule == file_owner_out_of_range.RULE.name:
            claims = ((w.namespace, f.cause.persistent_volume_claim) for w, f in cases if f.cause)
            return CHANGES[rule], "List the files with", self._probes("claim", claims)
        namespaces = (self._cluster.namespace(case.workload.namespace) for case in cases)
        if rule == id_out_of_range.RULE.name and any(keys.OPENSHIFT_UID_RANGE in n.annotations for n in namespaces):
            return _read_how(f"{CHANGES[rule]}, on OpenShift with restricted-v3", rule)
        if rule in _SHOWN_AT_START:
            references = ((w.namespace, reference_to(Owner(w.kind, w.name, w.group))) for w, _ in cases)
            return TESTS[rule], "See whether they start", self._probes("workload", references)
        return _read_how((CHANGES | TESTS)[rule], rule)

    def _probes(self, subject: str, names: Iterable[tuple[str, str]]) -> list[str]:
        """Takes each name with its namespace."""
        by_namespace: dict[str, list[str]] = defaultdict(list)
        for namespace, name in dict.fromkeys(names):
            by_namespace[namespace].append(name)
        parts = ((where, part) for where, found in by_namespace.items() for part in _in_parts(found))
        return [self._commands.probe(subject, part, "-n", where) for where, part in parts]

    def _or_exceptions(self, cases: Sequence[Case]) -> tuple[str, list[str]]:
        first, *others = {case.workload.namespace for case in cases}
        return "Or draft exceptions", [self._commands.suggest_exceptions("" if others else first)]


def _read_how(action: str, rule: str) -> _Advice:
    return action, "Read how", [f"userns-guard explain {rule}"]


def _pools_in(cases: Sequence[Case]) -> list[str]:
    return sorted({pool for case in cases for pool in pools_of(case.finding)})


def _in_parts(names: Sequence[str]) -> list[Sequence[str]]:
    return [names[start : start + _OBJECTS_IN_A_COMMAND] for start in range(0, len(names), _OBJECTS_IN_A_COMMAND)]


def _storage_reason(topic: Topic, cases: Sequence[Case]) -> str:
    kinds = " or ".join(sorted({case.finding.cause.filesystem for case in cases if case.finding.cause}))
    if topic.on_nodes:
        pools = listed(_pools_in(cases))
        return f"In a user namespace, {kinds} needs a newer kernel or runtime than is known in {pools}."
    if topic.rule == no_idmap.RULE.name:
        return f"Each volume is {kinds}, and cannot be mounted in a user namespace."
    return f"Each volume is {kinds}, and the API does not show whether it works in a user namespace."
