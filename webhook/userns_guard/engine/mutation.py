"""Injection and steering: how admission adds them to a pod, and how they are told from the pod's own fields later.

Steering keeps a pod in a user namespace off incompatible nodes, through its required node affinity. Admission only
ever adds to a pod, or takes back what it added.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import zip_longest

import msgspec
from msgspec.structs import replace

from userns_guard.model import keys
from userns_guard.model.pod import NodeAffinity, PodSpec
from userns_guard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from userns_guard.model.wire import Json, Meta, timestamp
from userns_guard.model.workload import Workload

STATUS_NOT_INCOMPATIBLE = Requirement(keys.STATUS, "NotIn", ("incompatible",))
_NOT_FALSE, _TRUE = ("NotIn", ("false",)), ("In", ("true",))
# No admission takes longer, so a mark that is further from the pod's creation was copied from another pod.
_ONE_ADMISSION = timedelta(seconds=60)
_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


def was_injected(pod: Meta) -> bool:
    """Whether a stored pod has its hostUsers from us. A pod can also carry our annotations as a copy of another's."""
    name = _name_of(pod)
    if keys.INJECTED not in pod.annotations or pod.annotations.get(keys.INJECTED_INTO, name) != name:
        return False
    return pod.creation_timestamp is None or _marked_around(pod, pod.creation_timestamp)


def has_fresh_mark(pod: Meta, now: datetime) -> bool:
    """Whether a pod that is being admitted has the annotations that we would have given it a moment ago."""
    return pod.annotations.get(keys.INJECTED_INTO) == _name_of(pod) and _marked_around(pod, timestamp(now))


def label_requirement(label: str, *, strict: bool) -> Requirement:
    """A positive requirement would keep an autoscaler from scaling from zero, so only `strict` makes one."""
    return Requirement(label, *(_TRUE if strict else _NOT_FALSE))


def steer(pod: Json, steering: Sequence[Requirement]) -> list[str]:
    """Adds the requirements to every term, and returns the keys of those that no term had."""
    if not steering:
        return []
    node_affinity = _below(pod, *_REQUIRED[:-1])
    if (required := node_affinity.get(_REQUIRED[-1])) is None:
        terms: list[Json] = [{}]
        node_affinity[_REQUIRED[-1]] = {"nodeSelectorTerms": terms}
    else:  # an empty term matches no node, so adding to it would loosen it
        terms = [term for term in required.get("nodeSelectorTerms") or () if any(term.values())]
    added = []
    for requirement in steering:
        expression = {"key": requirement.key, "operator": requirement.operator, "values": list(requirement.values)}
        lacking = [term for term in terms if expression not in (term.get("matchExpressions") or ())]
        for term in lacking:
            term["matchExpressions"] = [*(term.get("matchExpressions") or ()), expression]
        if len(lacking) == len(terms):
            added.append(requirement.key)
    return added


def inject(pod: Json, meta: Meta, steering: Sequence[Requirement], now: datetime) -> None:
    steered_by = steer(pod, steering)
    pod["spec"]["hostUsers"] = False
    marks = {keys.INJECTED: timestamp(now), keys.INJECTED_INTO: _name_of(meta), keys.STEERED: ",".join(steered_by)}
    _below(pod, "metadata", "annotations").update(marks)


def withdraw(pod: Json, own_affinity: NodeSelector | None) -> None:
    """Undoes `inject`, and keeps whatever others have added since."""
    del pod["spec"]["hostUsers"]
    annotations = pod["metadata"]["annotations"]
    del annotations[keys.INJECTED], annotations[keys.INJECTED_INTO]
    if annotations.pop(keys.STEERED, ""):
        set_node_affinity(pod, own_affinity)


def set_node_affinity(pod: Json, required: NodeSelector | None) -> None:
    _below(pod, *_REQUIRED[:-1])[_REQUIRED[-1]] = msgspec.json.decode(msgspec.json.encode(required))
    if required is None:
        _prune(pod["spec"], _REQUIRED[1:])


def without_steering(pod: Workload, label: str, template: Workload | None = None) -> PodSpec:
    """The pod's spec with only the node affinity that its author wrote. `label` is the policy's `nodes.label`."""
    terms, written = pod.spec.node_terms, template.spec.node_terms if template else ()
    ours = _steering_in(pod, label).difference(*(term.match_expressions for term in written))
    if not ours:
        return pod.spec
    own = tuple(
        replace(term, match_expressions=tuple(r for r in term.match_expressions if r not in ours)) for term in terms
    )
    # A pod that had no term was given one, which stood for any node. An empty term would match none.
    required = NodeSelector(own) if any(term != NodeSelectorTerm() for term in own) else None
    return replace(pod.spec, affinity=replace(pod.spec.affinity, node_affinity=NodeAffinity(required)))


def drops_only_steering(stored: Workload, update: Workload, label: str) -> bool:
    """Whether an update sets a pod's node affinity back to what its manifest says, as applying that again does."""
    before, after = stored.spec.node_terms, update.spec.node_terms
    ours = _steering_in(stored, label)

    def lacks_only_ours(old: NodeSelectorTerm, new: NodeSelectorTerm) -> bool:
        kept = len(new.match_expressions)
        start = replace(old, match_expressions=old.match_expressions[:kept])
        return new == start and ours.issuperset(old.match_expressions[kept:])

    return before != after and len(before) == len(after) and all(map(lacks_only_ours, before, after))


def _steering_in(pod: Workload, label: str) -> set[Requirement]:
    if not pod.asks:
        return set()
    found = {requirement for term in pod.spec.node_terms for requirement in _looks_like_steering(term, label)}
    # An injected pod names the keys that were added to it, so a requirement that it brought along stays its own.
    if was_injected(pod.meta) and (added := pod.meta.annotations.get(keys.STEERED)) is not None:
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


def _name_of(pod: Meta) -> str:
    """A mutating webhook sees no generated name."""
    return pod.generate_name or pod.name


def _marked_around(pod: Meta, moment: str) -> bool:
    try:
        marked = datetime.fromisoformat(pod.annotations[keys.INJECTED])
        return abs(datetime.fromisoformat(moment) - marked) < _ONE_ADMISSION
    except (KeyError, TypeError, ValueError):
        return False


def _below(mapping: Json, *path: str) -> Json:
    for key in path:
        if mapping.get(key) is None:
            mapping[key] = {}
        mapping = mapping[key]
    return mapping


def _prune(mapping: Json, path: Sequence[str]) -> None:
    """Removes what lies at the path, and each level above it that is left empty."""
    if len(path) > 1:
        _prune(mapping[path[0]], path[1:])
    if len(path) == 1 or not mapping[path[0]]:
        del mapping[path[0]]
