"""Tells what kind of write a review is about."""

from userns_guard.model.decision import Occasion
from userns_guard.policy.policy import Policy

_CONTROLLERS = ("cronjob", "daemon-set", "deployment", "job", "replicaset", "replication", "statefulset")

# Told by who makes the request, since anyone can write an owner reference.
CONTROLLER_USERS = frozenset(
    {
        "system:kube-controller-manager",
        *(f"system:serviceaccount:kube-system:{name}-controller" for name in _CONTROLLERS),
    }
)


def occasion_of_creation(user: str, policy: Policy) -> Occasion:
    return Occasion.REPLACEMENT if user in CONTROLLER_USERS or user in policy.controller_users else Occasion.CHANGE


def occasion_of_update(old: bool | None, new: bool | None, *, injects: bool, allow_rollback: bool) -> Occasion:
    """For an update that changes a template's pod spec, by its hostUsers before and after."""
    stops_asking = old is False and new is not False
    ends_injection = injects and old is None and new is True
    return Occasion.BACKING_OUT if allow_rollback and (stops_asking or ends_injection) else Occasion.CHANGE
