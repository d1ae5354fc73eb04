"""The nodes that the scheduler would consider for a pod, capacity aside."""

from userns_guard.catalog.platforms import platforms
from userns_guard.model.cluster import Scheduling
from userns_guard.model.node_index import NodeIndex, NodeSet
from userns_guard.model.patterns import matches
from userns_guard.model.pod import PodSpec
from userns_guard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement, Taint, Toleration, compares


def allowed_by_spec(spec: PodSpec, scheduling: Scheduling, nodes: NodeIndex) -> NodeSet:
    """`scheduling` is what the pod's RuntimeClass adds."""
    found = nodes.named(spec.node_name) if spec.node_name else nodes.everything
    for key, value in (*spec.node_selector.items(), *scheduling.node_selector.items()):
        found &= nodes.labelled(key, value)
    if required := spec.affinity.node_affinity.required:
        found &= selected_by(required, nodes)
    tolerations, bound = spec.tolerations + scheduling.tolerations, bool(spec.node_name)
    return found & nodes.remember(("tolerated", tolerations, bound), lambda: _tolerated(tolerations, bound, nodes))


def selected_by(selector: NodeSelector, nodes: NodeIndex) -> NodeSet:
    found = 0
    for term in selector.node_selector_terms:
        found |= _selected_by_term(term, nodes)
    return found


def _selected_by_term(term: NodeSelectorTerm, nodes: NodeIndex) -> NodeSet:
    found = nodes.everything if term.match_expressions or term.match_fields else 0  # an empty term matches no node
    for requirement in term.match_expressions:
        found &= _meeting(requirement, nodes)
    for requirement in term.match_fields:
        named = sum(map(nodes.named, set(requirement.values))) if requirement.key == "metadata.name" else 0
        found &= named if requirement.operator == "In" else ~named
    return found


def _meeting(requirement: Requirement, nodes: NodeIndex) -> NodeSet:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if operator in ("In", "NotIn"):
        found = 0
        for value in values:
            found |= nodes.labelled(key, value)
        return found if operator == "In" else ~found
    if operator in ("Exists", "DoesNotExist"):
        found = nodes.remember(("exists", key), lambda: nodes.labelled_where(key, lambda _: True))
        return found if operator == "Exists" else ~found
    if operator in ("Gt", "Lt") and len(values) == 1:
        return nodes.remember(
            requirement, lambda: nodes.labelled_where(key, lambda v: compares(v, operator, values[0]))
        )
    return 0


def _tolerated(tolerations: tuple[Toleration, ...], bound: bool, nodes: NodeIndex) -> NodeSet:
    # A pod that names its node bypasses the scheduler, and the kubelet heeds only NoExecute.
    effects = ("NoExecute",) if bound else ("NoExecute", "NoSchedule")

    def repels(taint: Taint) -> bool:
        return (
            taint.effect in effects
            and not any(toleration.tolerates(taint) for toleration in tolerations)
            and not any(matches(taint.key, pattern) for pattern in platforms().passing_taints)
        )

    return nodes.everything & ~nodes.with_taint(repels)
