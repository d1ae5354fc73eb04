from collections.abc import Iterator

from userns_guard.engine.rules.capability_void import void_capabilities
from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model import keys


def check(subject: Subject) -> Iterator[Problem]:
    placement = subject.placement
    rootless = placement.candidates & placement.support.rootless
    if rootless and not subject.workload.asks and (need := next(_needs_of_real_root(subject), None)):
        path, what = need
        yield Problem(
            path,
            f"{what}, and the pod may land on a rootless node ({placement.support.sample(rootless)}), "
            "where root has no power over the machine.",
            f"Keep it off nodes labelled {keys.ROOTLESS}=true",
            cause=placement.support.cause(rootless),
        )


def _needs_of_real_root(subject: Subject) -> Iterator[tuple[str, str]]:
    for path, container in subject.containers:
        if container.security_context.privileged:
            yield subject.at(f"{path}.securityContext.privileged"), f'container "{container.name}" is privileged'
        if void := void_capabilities(container):
            yield subject.at(f"{path}.securityContext.capabilities.add"), f'container "{container.name}" adds {void[0]}'
    for mount in subject.mounts:
        if mount.host_path:
            yield mount.path, f'volume "{mount.name}" mounts {mount.host_path} from the node'


RULE = Rule(
    name="rootless-node",
    level="risk",
    judges="as-written",
    summary="A pod that needs the real root may land on a rootless node.",
    explanation="""
On a rootless node the kubelet itself runs in a user namespace, so no pod there has power over the machine, whatever
`hostUsers` says. This concerns pods that do not ask and are privileged, add a capability that governs the machine, or
mount a `hostPath`. The webhook seldom sees such pods; `check` and `report` do.
""",
    check=check,
)
