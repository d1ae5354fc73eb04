"""Steering keeps a pod in a user namespace off incompatible nodes, through its required node affinity.

This is the one place that adds those requirements to a pod, and that tells them from the pod's own afterwards.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from userns_guard.model import keys
from userns_guard.model.pod import NodeAffinity, PodSpec
from userns_guard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from userns_guard.model.workload import Workload

STATUS_NOT_INCOMPATIBLE = Requirement(keys.STATUS, "NotIn", ("incompatible",))
_NOT_FALSE, _TRUE = ("NotIn", ("false",)), ("In", ("true",))


def label_requirement(label: str, *, strict: bool) -> Requirement:
    """A positive requirement would keep an autoscaler from scaling from zero, so only `strict` makes one."""
    return Requirement(label, *(_TRUE if strict else _NOT_FALSE))


def add_steering(terms: list[dict[str, Any]], steering: Sequence[Requirement]) -> list[str]:
    """Adds the requirements to the terms, which are JSON, and returns the keys of those that no term had."""
    added = []
    for requirement in steering:
        expression = {"key": requirement.key, "operator": requirement.operator, "values": list(requirement.values)}
        lacking = [term for term in terms if expression not in (term.get("matchExpressions") or ())]
        for term in lacking:
            term["matchExpressions"] = [*(term.get("matchExpressions") or ()), expression]
        if len(lacking) == len(terms):
            added.append(requirement.key)
    return added


def without_steering(pod: Workload, label: str, template: Workload | None = None) -> PodSpec:
    """The pod's spec with only the node affinity that its author wrote. `label` is the policy's `nodes.label`."""
    terms = _terms(pod)
    ours = _steering_in(pod, label).difference(*(term.match_expressions for term in _terms(template)))
    if not ours:
        return pod.spec
    own = tuple(_without(term, ours) for term in terms)
    # A pod that had no term was given one, which stood for any node. An empty term would match none.
    required = NodeSelector(own) if any(term != NodeSelectorTerm() for term in own) else None
    return replace(pod.spec, affinity=replace(pod.spec.affinity, node_affinity=NodeAffinity(required)))


def drops_only_steering(stored: Workload, update: Workload, label: str) -> bool:
    """Whether an update sets a pod's node affinity back to what its manifest says, as applying that again does."""
    before, after = _terms(stored), _terms(update)
    ours = _steering_in(stored, label)

    def lacks_only_ours(old: NodeSelectorTerm, new: NodeSelectorTerm) -> bool:
        kept = len(new.match_expressions)
        start = replace(old, match_expressions=old.match_expressions[:kept])
        return new == start and ours.issuperset(old.match_expressions[kept:])

    return before != after and len(before) == len(after) and all(map(lacks_only_ours, before, after))


def _steering_in(pod: Workload, label: str) -> set[Requirement]:
    if not pod.asks:
        return set()
    found = {requirement for term in _terms(pod) for requirement in _looks_like_steering(term, label)}
    # An injected pod names the keys that were added to it, so a requirement that it brought along stays its own.
    if keys.INJECTED in pod.meta.annotations and (added := pod.meta.annotations.get(keys.STEERED)) is not None:
        return {requirement for requirement in found if requirement.key in added.split(",")}
    return found


def _looks_like_steering(term: NodeSelectorTerm, label: str) -> Iterator[Requirement]:
    """The policy may have named another label when the pod was made. It then stands just before the status label."""
    for requirement, following in zip_longest(term.match_expressions, term.match_expressions[1:]):
        on_our_label = requirement.key in (label, keys.COMPATIBLE) or following == STATUS_NOT_INCOMPATIBLE
        if requirement == STATUS_NOT_INCOMPATIBLE or (
            on_our_label and (requirement.operator, requirement.values) in (_NOT_FALSE, _TRUE)
        ):
            yield requirement


def _without(term: NodeSelectorTerm, unwanted: Collection[Requirement]) -> NodeSelectorTerm:
    return NodeSelectorTerm(tuple(r for r in term.match_expressions if r not in unwanted), term.match_fields)


def _terms(workload: Workload | None) -> tuple[NodeSelectorTerm, ...]:
    required = workload.spec.affinity.node_affinity.required if workload else None
    return required.node_selector_terms if required else ()
