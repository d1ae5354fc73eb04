"""Tells whether a pod's user namespace is to be blamed for its not starting. It does no I/O and reads no clock."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from userns_guard.diagnose import Diagnosis, explain_pod
from userns_guard.model.cluster import Cluster
from userns_guard.model.status import ContainerState, ContainerStatus, Event, PodWithStatus, RunningState
from userns_guard.policy.policy import Policy

STEERING = "held-by-steering"
# The runtime failed in words that we do not know, which may yet be about the user namespace.
UNEXPLAINED = ("sandbox-failed", "start-failed")
START_EVENTS = ("FailedCreatePodSandBox", "Failed")
TRIES = 3
AUTOSCALER_TIME = timedelta(minutes=10)

# The kubelet could not even describe the container to the runtime, as when a Secret is missing.
_CONFIG_ERROR = "CreateContainerConfigError"
_RUNNING = ContainerState(running=RunningState())


def start_failure(pod: PodWithStatus, events: Sequence[Event], cluster: Cluster, policy: Policy) -> Diagnosis | None:
    """Why its sandbox fails or a container has never run. None if it has started, or host users would fail alike."""

    def only_never_run(containers: tuple[ContainerStatus, ...]) -> tuple[ContainerStatus, ...]:
        return tuple(ContainerStatus(each.name, state=_RUNNING) if _has_run(each) else each for each in containers)

    status = replace(
        pod.status,
        init_container_statuses=only_never_run(pod.status.init_container_statuses),
        container_statuses=only_never_run(pod.status.container_statuses),
        ephemeral_container_statuses=(),
    )
    found = explain_pod(replace(pod, status=status), events, cluster, policy)
    if found is None or found.user_namespace:
        return found
    misconfigured = any(each.state.waiting and each.state.waiting.reason == _CONFIG_ERROR for each in status.containers)
    return found if found.cause in UNEXPLAINED and not found.recognised and not misconfigured else None


def tries(pod: PodWithStatus, events: Sequence[Event], cause: str) -> int:
    """How often the kubelet has met an unexplained error. It counts a repeated Event instead of writing another."""
    if cause == "sandbox-failed":
        return sum(event.occurrences for event in events if event.reason == "FailedCreatePodSandBox")

    def of_container(container: ContainerStatus) -> int:
        path = f"{{{container.name}}}"
        failed = (event for event in events if event.reason == "Failed" and not _is_pull(event))
        own = [event for event in failed if (event.subject.field_path or path).endswith(path)]
        return max(container.restart_count + 1, sum(event.occurrences for event in own))

    return max((of_container(each) for each in pod.status.containers if not _has_run(each)), default=0)


def autoscaler_time_left(pod: PodWithStatus, now: datetime) -> float:
    """Seconds for which an unschedulable pod is still left to wait for a new node."""
    since = pod.status.condition("PodScheduled").last_transition_time or pod.metadata.creation_timestamp
    return (datetime.fromisoformat(since) + AUTOSCALER_TIME - now).total_seconds() if since else 0


def is_crash_looping(pod: PodWithStatus) -> bool:
    return any(
        each.restart_count and _has_run(each) and each.state.waiting and each.state.waiting.reason == "CrashLoopBackOff"
        for each in (*pod.status.init_container_statuses, *pod.status.container_statuses)
    )


def _has_run(container: ContainerStatus) -> bool:
    ended = (container.state.terminated, container.last_state.terminated)
    return container.state.running is not None or any(each and not each.never_ran for each in ended)


def _is_pull(event: Event) -> bool:
    return "pull" in event.text.lower().partition(": failed")[0]
