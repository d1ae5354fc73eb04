"""Tells what kind of write a review is about. The chart's CEL tells the same kinds apart, in _conditions.tpl."""

from typing import NamedTuple

from userns_guard.model.decision import Occasion
from userns_guard.model.wire import Meta
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy

_CONTROLLERS = ("cronjob", "daemon-set", "deployment", "job", "replicaset", "replication", "statefulset")

# A replacement is recognised by who makes the request, since anyone can write an owner reference.
CONTROLLER_USERS = frozenset(
    {
        "system:kube-controller-manager",
        *(f"system:serviceaccount:kube-system:{name}-controller" for name in _CONTROLLERS),
    }
)


class OptIn(NamedTuple):
    """What a pod template says about a user namespace."""

    host_users: bool | None
    inject_label: str | None = None


def occasion_of_creation(user: str, pod: Meta | None, policy: Policy) -> Occasion:
    """`pod` is the new object's metadata if it is a pod, and None for any other kind."""
    if user in CONTROLLER_USERS or user in policy.controller_users:
        return Occasion.REPLACEMENT
    if policy.allow_rollback and pod and user.startswith("system:serviceaccount:") and pod.controller:
        return Occasion.OPERATOR_POD
    return Occasion.CHANGE


def occasion_of_update(old: OptIn, new: OptIn, *, injects: bool, allow_rollback: bool) -> Occasion:
    """For an update that changes a template's pod spec or inject label. `injects` is the namespace's setting."""
    if not allow_rollback or new.host_users is False:
        return Occasion.CHANGE
    labelled = old.inject_label == "true"
    stops_opting_in = old.host_users is False or (labelled and new.inject_label != "true")
    ends_injection = (injects or labelled) and old.host_users is None and new.host_users is True
    return Occasion.BACKING_OUT if stops_opting_in or ends_injection else Occasion.CHANGE


def occasion_of_next_pod(workload: Workload, policy: Policy) -> Occasion:
    """How the webhook will see this workload's next pod. There is no request yet, so it goes by the owner's kind."""
    if not workload.is_pod:
        return Occasion.REPLACEMENT
    if (owner := workload.meta.controller) is None:
        return Occasion.CHANGE
    if policy.known_kinds.is_built_in_pod_controller(owner):
        return Occasion.REPLACEMENT
    return Occasion.OPERATOR_POD if policy.allow_rollback else Occasion.CHANGE
