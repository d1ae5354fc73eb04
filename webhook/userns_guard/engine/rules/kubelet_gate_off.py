from collections.abc import Iterator

from userns_guard.engine import fixes
from userns_guard.engine.rules.rule import Problem, Rule, Subject


def check(subject: Subject) -> Iterator[Problem]:
    placement = subject.placement
    if subject.spec.host_users and (nodes := placement.candidates & placement.support.gate_may_be_off):
        yield Problem(
            subject.at("hostUsers"),
            "the pod sets hostUsers: true and may land on nodes whose kubelet has the UserNamespacesSupport gate off "
            f"by default ({placement.support.sample(nodes)}). Such a kubelet fails any pod that sets the field.",
            fixes.REMOVE_HOST_USERS_TRUE,
            cause=placement.support.cause(nodes),
        )


RULE = Rule(
    name="kubelet-gate-off",
    level="risk",
    judges="as-written",
    summary="The pod sets hostUsers: true, which a kubelet with the feature gate off refuses.",
    explanation="""
Kubelets 1.30 to 1.32 have the `UserNamespacesSupport` gate off by default, and then fail a pod that sets `hostUsers` to
either value. Charts that write `hostUsers: true` meet this once the control plane is newer than the nodes, as the API
server then keeps the field. A node that passed a probe, or that an administrator labelled compatible, does not count.
""",
    check=check,
)
