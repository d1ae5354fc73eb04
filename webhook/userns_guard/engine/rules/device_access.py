from collections.abc import Iterator, Sequence
from typing import NamedTuple

from userns_guard.catalog.platforms import platforms
from userns_guard.engine import fixes
from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model.cluster import Cluster
from userns_guard.model.patterns import matches
from userns_guard.model.pod import Container, PodSpec

_UNMAPPED = "A device keeps an owner that is not mapped in a user namespace, and may be out of reach."
_HOOK = "NVIDIA's runtime hook is reported to fail in a user namespace."


class Device(NamedTuple):
    field: str  # by which the pod gets it
    name: str
    problem: str


def devices_of(spec: PodSpec, cluster: Cluster) -> Iterator[Device]:
    runtime_class = cluster.runtime_classes.get(spec.runtime_class_name)
    return _devices(spec, spec.all_containers(), runtime_class.handler if runtime_class else None)


def _devices(spec: PodSpec, containers: Sequence[tuple[str, Container]], handler: str | None) -> Iterator[Device]:
    known, has_gpu = platforms(), False
    for path, container in containers:
        limits = container.resources.limits
        for name, amount in (container.resources.requests | limits).items():
            if "/" in name and amount not in (0, "0") and not any(matches(name, p) for p in known.not_devices):
                has_gpu |= (is_gpu := name.startswith("nvidia.com/"))
                field = f"{path}.resources.{'limits' if name in limits else 'requests'}[{name}]"
                problem = f'container "{container.name}" asks for {name}. {_HOOK if is_gpu else _UNMAPPED}'
                yield Device(field, name, problem)
    for index, claim in enumerate(spec.resource_claims):
        problem = f'the pod has the ResourceClaim "{claim.name}". {_UNMAPPED}'
        yield Device(f"resourceClaims[{index}]", f"ResourceClaim {claim.name}", problem)
    name = spec.runtime_class_name
    if name and not has_gpu and any(matches(n, p) for n in (name, handler or "") for p in known.gpu_runtimes):
        problem = f'RuntimeClass "{name}" can give the pod a GPU without a resource request. {_HOOK}'
        yield Device("runtimeClassName", f"GPUs, by RuntimeClass {name}", problem)


def check(subject: Subject) -> Iterator[Problem]:
    for device in _devices(subject.spec, subject.containers, subject.placement.support.handler):
        probe = fixes.probe_workload_command(subject.workload)
        fix = f"Once it is in the cluster, run {probe}, and test the device too"
        yield Problem(subject.at(device.field), device.problem, fix)


RULE = Rule(
    name="device-access",
    level="risk",
    summary="The pod asks for a GPU or another device.",
    explanation="""
Device plugins and ResourceClaims hand the pod device nodes whose owner and group are not mapped, so the pod can use one
only if everyone may. `/dev/fuse` and `/dev/net/tun` usually allow that, and a device plugin is the way to get them.

NVIDIA's GPU Operator, as of 26.3, does not support pods in a user namespace: its hook fails, also where the GPU comes
by the RuntimeClass `nvidia` with no resource request. Some clusters run such pods all the same, so this is a risk.
""",
    bad="""
containers:
- name: app
  resources: {limits: {nvidia.com/gpu: 1}}
""",
    good="""
containers:
- name: app
  resources: {limits: {cpu: 1}}
""",
    check=check,
)
