"""A live pod as it would be made again: without what the scheduler, a debugger and our own webhook added to it."""

import re

import msgspec
from msgspec.structs import replace

from userns_guard.engine.mutation import was_injected
from userns_guard.engine.steering import without_steering
from userns_guard.model import keys
from userns_guard.model.workload import Workload

_TOKEN_VOLUME = re.compile(rb"kube-api-access-\w{5}")


def as_submitted(pod: Workload, template: Workload | None, label: str = keys.COMPATIBLE) -> Workload:
    spec, meta = without_steering(pod, label, template), pod.meta
    if spec.ephemeral_containers:
        spec = replace(spec, ephemeral_containers=())
    if was_injected(meta):
        spec = replace(spec, host_users=None)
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
