"""The nodes that the scheduler would consider for a pod, capacity aside."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from userns_guard.catalog.platforms import platforms
from userns_guard.engine.resolve.mounts import Mount
from userns_guard.model import keys
from userns_guard.model.cache import cached
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.node_index import NodeIndex, NodeSet
from userns_guard.model.patterns import matches
from userns_guard.model.pod import PodSpec
from userns_guard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement, Toleration, any_tolerates
from userns_guard.model.workload import Workload

# Every other constraint costs about the same among 5,000 nodes as among ten.
MAX_EXPRESSIONS = 2000
MAX_COMPARING_TOLERATIONS = 16


class Scenario(NamedTuple):
    """The candidates under one assumption about the admission plugins, which the API does not show."""

    nodes: NodeSet
    assumption: str = ""


def scenarios_of(workload: Workload, scheduling: Scheduling, within: NodeSet, cluster: Cluster) -> list[Scenario]:
    """Returns the pod's scenarios, nearly always just one. `scheduling` is what its RuntimeClass adds."""
    spec, nodes = workload.spec, cluster.nodes
    selected = within & _selected_by_spec(spec, scheduling, nodes)
    selections = [Scenario(selected)]
    if not spec.node_name and (namespace := cluster.namespaces.get(workload.namespace)):
        # OpenShift always applies its annotation, unless Kubernetes' own is there too.
        if (text := namespace.annotations.get(keys.NAMESPACE_NODE_SELECTOR)) is not None:
            assumption = "if the PodNodeSelector admission plugin applies its namespace's node selector"
            selections.append(Scenario(selected & _labelled_as(text, nodes), assumption))
        elif text := namespace.annotations.get(keys.OPENSHIFT_NODE_SELECTOR):
            selections = [Scenario(selected & _labelled_as(text, nodes))]

    tolerations, bound = spec.tolerations + scheduling.tolerations, bool(spec.node_name)
    tolerated = _tolerated(tolerations, bound, nodes)
    if not selected & ~tolerated:
        return selections
    added = tuple(Toleration(name, "Exists", effect="NoSchedule") for name in _extended_resources(spec))
    with_added = _tolerated(tolerations + added, bound, nodes) if added else tolerated
    scenarios = []
    for selection, assumption in selections:
        scenarios.append(Scenario(selection & with_added, assumption))
        # If the pod can run only with the added tolerations, its author counts on them.
        if selection & tolerated not in (0, selection & with_added):
            without = "unless the ExtendedResourceToleration admission plugin is on"
            scenarios.append(Scenario(selection & tolerated, without))
    return scenarios


def volume_reach(volumes: Sequence[Mount], nodes: NodeIndex) -> tuple[NodeSet, list[NodeSet]]:
    """Returns the nodes that reach the volumes which all replicas share, and those for each replica's own."""
    shared = nodes.everything
    by_ordinal: dict[int, NodeSet] = {}
    for mount in volumes:
        reach = selected_by(affinity, nodes) if (affinity := mount.affinity) else nodes.everything
        if mount.ordinal is None:
            shared &= reach
        else:
            by_ordinal[mount.ordinal] = by_ordinal.get(mount.ordinal, reach) & reach
    return shared, list(dict.fromkeys(by_ordinal.values())) or [shared]


def gets_a_new_node(workload: Workload) -> bool:
    """Whether the pod is for Fargate or the like, where a node is made for it alone."""
    scheduler = workload.spec.scheduler_name
    return scheduler in platforms().node_per_pod_schedulers or keys.FARGATE_PROFILE in workload.pod_meta.labels


def exceeded_limit(spec: PodSpec) -> str:
    """Says, as a clause, why the pod is too costly to compare with the nodes. Returns "" if it is not."""
    terms, tolerations = spec.node_terms, spec.tolerations
    if terms and sum(len(term.match_expressions) + len(term.match_fields) for term in terms) > MAX_EXPRESSIONS:
        return f"the pod's node affinity has more expressions than the {MAX_EXPRESSIONS:,} that are checked"
    if len([each for each in tolerations if each.operator in ("Gt", "Lt")]) > MAX_COMPARING_TOLERATIONS:
        return f"the pod has more Gt and Lt tolerations than the {MAX_COMPARING_TOLERATIONS} that are checked"
    return ""


def allowed_by_spec(spec: PodSpec, scheduling: Scheduling, nodes: NodeIndex) -> NodeSet:
    tolerated = _tolerated(spec.tolerations + scheduling.tolerations, bool(spec.node_name), nodes)
    return tolerated & _selected_by_spec(spec, scheduling, nodes)


def starting_or_leaving(tolerations: tuple[Toleration, ...], nodes: NodeIndex) -> NodeSet:
    """Returns the nodes that count as candidates although a transient taint keeps the pod off them for now."""
    return _repelled(tolerations, False, nodes).for_now


def _selected_by_spec(spec: PodSpec, scheduling: Scheduling, nodes: NodeIndex) -> NodeSet:
    found = nodes.named(spec.node_name) if spec.node_name else nodes.everything
    for key, value in (*spec.node_selector.items(), *scheduling.node_selector.items()):
        found &= nodes.labelled(key, value)
    if required := spec.affinity.node_affinity.required:
        found &= selected_by(required, nodes)
    return found


def _labelled_as(selector: str, nodes: NodeIndex) -> NodeSet:
    """`selector` is written as "key=value,key=value"."""
    found = nodes.everything
    for pair in selector.split(","):
        key, equals, value = pair.partition("=")
        if equals:
            found &= nodes.labelled(key.strip(), value.strip())
    return found


def _extended_resources(spec: PodSpec) -> Iterator[str]:
    for container in (*spec.init_containers, *spec.containers):
        for name in container.resources.requests | container.resources.limits:
            if "/" in name and "kubernetes.io/" not in name:
                yield name


def selected_by(selector: NodeSelector, nodes: NodeIndex) -> NodeSet:
    found = 0
    for term in selector.node_selector_terms:
        found |= _selected_by_term(term, nodes)
    return found


def _selected_by_term(term: NodeSelectorTerm, nodes: NodeIndex) -> NodeSet:
    found = nodes.everything if term.match_expressions or term.match_fields else 0  # an empty term matches no node
    for requirement in term.match_expressions:
        found &= meeting(requirement, nodes)
    for requirement in term.match_fields:
        named = sum(map(nodes.named, set(requirement.values))) if requirement.key == "metadata.name" else 0
        found &= named if requirement.operator == "In" else ~named
    return found


def meeting(requirement: Requirement, nodes: NodeIndex) -> NodeSet:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator in ("In", "NotIn"):
        found = 0
        for value in values:
            found |= nodes.labelled(key, value)
        return found if operator == "In" else ~found
    if operator in ("Exists", "DoesNotExist"):
        return nodes.having_label(key) if operator == "Exists" else ~nodes.having_label(key)
    if operator in ("Gt", "Lt") and len(values) == 1:
        with suppress(ValueError):  # then it matches no node
            below, above = nodes.labelled_around(key, int(values[0]))
            return above if operator == "Gt" else below
    return 0


class _Repelled(NamedTuple):
    for_good: NodeSet
    for_now: NodeSet  # by the taint of a node that is starting or leaving


def _tolerated(tolerations: tuple[Toleration, ...], bound: bool, nodes: NodeIndex) -> NodeSet:
    return nodes.everything & ~_repelled(tolerations, bound, nodes).for_good


def _repelled(tolerations: tuple[Toleration, ...], bound: bool, nodes: NodeIndex) -> _Repelled:
    def work_out() -> _Repelled:
        # A pod that names its node bypasses the scheduler, and the kubelet heeds only NoExecute.
        effects = ("NoExecute",) if bound else ("NoExecute", "NoSchedule")
        tolerates, found = any_tolerates(tolerations), [0, 0]
        for taint, tainted in nodes.by_taint.items():
            if taint.effect in effects and not tolerates(taint):
                found[_is_transient(taint.key)] |= tainted
        return _Repelled(*found)

    return nodes.by_taint.answers.remember((tolerations, bound), work_out)


@cached(mib=2)
def _is_transient(taint_key: str) -> bool:
    return any(matches(taint_key, pattern) for pattern in platforms().transient_taints)
