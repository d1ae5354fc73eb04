"""A live pod as it would be made again: without what the scheduler, a debugger and our own webhook added to it."""

import re

import msgspec
from msgspec.structs import replace

from userns_guard.model import keys
from userns_guard.model.pod import Affinity, NodeAffinity
from userns_guard.model.selectors import NodeSelector, NodeSelectorTerm, Requirement
from userns_guard.model.steering import STEERING_TESTS
from userns_guard.model.workload import Workload

_TOKEN_VOLUME = re.compile(rb"kube-api-access-\w{5}")


def as_submitted(pod: Workload, template: Workload | None) -> Workload:
    spec, meta = pod.spec, pod.meta
    if spec.ephemeral_containers:
        spec = replace(spec, ephemeral_containers=())
    if keys.INJECTED in meta.annotations:
        spec = replace(spec, host_users=None)
    if pod.asks and _terms(pod):
        spec = replace(spec, affinity=_without_steering(pod, template))
    # A bare pod has no next one, so where it stands is all that there is to judge.
    if meta.controller and not pod.is_mirror:
        spec = replace(spec, node_name=template.spec.node_name if template else "")
    if template and template.kind == "DaemonSet":
        # Its controller pins each pod to a node. Judged as the DaemonSet, one pod stands for them all.
        return replace(pod, kind=template.kind, meta=template.meta, spec=replace(spec, affinity=template.spec.affinity))
    return replace(pod, spec=spec)


def likeness(pod: Workload, template: Workload | None) -> bytes:
    """Equal for those of one owner's pods that need only be judged once."""
    if template is None:
        return _TOKEN_VOLUME.sub(b"", msgspec.json.encode((pod.spec, pod.goes_by, pod.pod_meta.labels)))
    text = _TOKEN_VOLUME.sub(b"", msgspec.json.encode((pod.spec, template.name)))
    # A replica's own claims end in its name, and the template's judgement follows each of them.
    return text.replace(f'-{pod.name}"'.encode(), b"") if template.claim_templates else text


def _without_steering(pod: Workload, template: Workload | None) -> Affinity:
    """Only an injected pod names the labels that it was steered by. What its template has too is its author's."""
    labels = (keys.STATUS, keys.COMPATIBLE, *pod.meta.annotations.get(keys.STEERED, "").split(","))
    written = {wanted for term in _terms(template) for wanted in term.match_expressions}

    def is_own(wanted: Requirement) -> bool:
        return wanted in written or wanted.key not in labels or (wanted.operator, wanted.values) not in STEERING_TESTS

    terms = tuple(replace(t, match_expressions=tuple(filter(is_own, t.match_expressions))) for t in _terms(pod))
    if terms == _terms(pod):
        return pod.spec.affinity
    if any(term.match_expressions or term.match_fields for term in terms):
        return Affinity(NodeAffinity(NodeSelector(terms)))
    return Affinity()


def _terms(workload: Workload | None) -> tuple[NodeSelectorTerm, ...]:
    required = workload.spec.affinity.node_affinity.required if workload else None
    return required.node_selector_terms if required else ()
