"""Tells what kind of write a review is about."""

from userns_guard.model.decision import Occasion
from userns_guard.model.pod import PodSpec

_CONTROLLERS = ("cronjob", "daemon-set", "deployment", "job", "replicaset", "replication", "statefulset")

# Told by who makes the request, since anyone can write an owner reference.
CONTROLLER_USERS = frozenset(
    {
        "system:kube-controller-manager",
        *(f"system:serviceaccount:kube-system:{name}-controller" for name in _CONTROLLERS),
    }
)


def occasion_of_creation(user: str) -> Occasion:
    return Occasion.REPLACEMENT if user in CONTROLLER_USERS else Occasion.CHANGE


def occasion_of_update(old: PodSpec | None, new: PodSpec, *, injects: bool, allow_rollback: bool) -> Occasion:
    """For an update that changes a template's pod spec."""
    if old is None or not allow_rollback:
        return Occasion.CHANGE
    stops_asking = old.host_users is False and new.host_users is not False
    ends_injection = injects and old.host_users is None and new.host_users is True
    return Occasion.BACKING_OUT if stops_asking or ends_injection else Occasion.CHANGE
