from collections.abc import Iterator

from userns_guard.catalog.platforms import platforms
from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model.patterns import matches

_WHY = "A device keeps an owner that is not mapped in a user namespace, and may be out of reach."
_FIX = "Ask the vendor whether it is supported, and test it"


def check(subject: Subject) -> Iterator[Problem]:
    for path, container in subject.containers:
        limits = container.resources.limits
        for name, amount in (container.resources.requests | limits).items():
            if "/" in name and amount not in (0, "0") and not any(matches(name, p) for p in platforms().not_devices):
                field = subject.at(f"{path}.resources.{'limits' if name in limits else 'requests'}[{name}]")
                yield Problem(field, f'container "{container.name}" asks for {name}. {_WHY}', _FIX)
    for index, claim in enumerate(subject.spec.resource_claims):
        yield Problem(
            subject.at(f"resourceClaims[{index}]"), f'the pod has the ResourceClaim "{claim.name}". {_WHY}', _FIX
        )


RULE = Rule(
    name="device-access",
    level="risk",
    summary="The pod asks for a GPU or another device.",
    explanation="""
Device plugins and ResourceClaims hand the pod device nodes whose owner is not mapped. NVIDIA's GPU Operator, as of
26.3, does not support pods in a user namespace.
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
