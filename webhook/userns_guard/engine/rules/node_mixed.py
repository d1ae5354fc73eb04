from collections.abc import Iterator

from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model import keys


def check(subject: Subject) -> Iterator[Problem]:
    placement = subject.placement
    exposed = placement.after_steering & placement.support.incompatible
    if exposed and not placement.unavoidable:
        fix = "Upgrade them, or keep the pod off them"
        if placement.steering:
            fix = f"Upgrade them, or have them labelled {keys.STATUS}=incompatible, as the controller does"
        yield Problem(
            subject.placement_path,
            f"the pod may land on nodes that cannot run a user namespace ({placement.support.describe(exposed)}).",
            fix,
            cause=placement.support.cause(exposed),
        )


RULE = Rule(
    name="node-mixed",
    level="risk",
    summary="Some candidate nodes are incompatible, and nothing steers the pod off them.",
    explanation="""
The pod starts or hangs depending on where it lands. Enforce mode steers pods off nodes that an administrator or the
controller has labelled incompatible, so this remains only where such a node bears neither label, or steering is off.
""",
    check=check,
)
