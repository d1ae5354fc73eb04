"""Tells whether pods are failing, and whether their user namespace is to be blamed. No I/O, and no clock."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from userns_guard.catalog.node_errors import is_unrelated
from userns_guard.diagnose import Diagnosis, explain_pod, explain_refusal
from userns_guard.model.status import ContainerState, ContainerStatus, Event, RunningState
from userns_guard.model.text import counted, format_duration, shorten
from userns_guard.rollout.actions import Failure
from userns_guard.rollout.situation import Situation
from userns_guard.workloads.controllers import JobController
from userns_guard.workloads.live import LivePod

STEERING = "held-by-steering"
# The runtime failed in words that we do not know, which may yet be about the user namespace.
UNEXPLAINED = ("sandbox-failed", "start-failed")
PERMISSION_ERRORS = "permission-errors"
# It started, and then did not work as before.
APPLICATION_CAUSES = ("crashed", "not-ready", "job-failed", PERMISSION_ERRORS, "check-failed")

TRIES = 3
SHORTEST_TIME_TO_GET_READY = 90
_START_FACTOR, RESTARTS_FACTOR = 3, 2  # times the baseline
_FAILED_CHECKS = 2
_FLAPS = 2
# A rollout that is close to a quota is refused pods now and then, and still gets on.
_REFUSED_SECONDS = 30

_START_EVENTS = ("FailedCreatePodSandBox", "Failed")
_RUNNING = ContainerState(running=RunningState())


def signals(situation: Situation, pods: Sequence[LivePod]) -> list[Failure]:
    """All that shows a migration to fail, given the moved pods that it answers for."""
    record, evidence = situation.record, situation.evidence
    found = [*failures(situation, pods, situation.moved_runs)]
    if evidence.failed_checks >= _FAILED_CHECKS:
        found.append(Failure("check-failed", "suspected", evidence.why_not_passed))
    if record.flaps >= _FLAPS:
        pod = max(situation.moved, key=lambda each: each.since, default=None)
        found.append(Failure("not-ready", "suspected", f"its pods stopped being ready {record.flaps} times", pod))
    return found


def failures(situation: Situation, pods: Sequence[LivePod], runs: Sequence[JobController]) -> Iterator[Failure]:
    """Whatever shows that these pods do not work as the baseline did. What is most certain comes first."""
    yield from filter(None, [start_failure(situation, pods), _failed_run(situation, pods, runs)])
    yield from filter(None, (signal(situation, pods) for signal in (_restarts, _permission_errors, not_ready)))


def start_failure(situation: Situation, pods: Sequence[LivePod]) -> Failure | None:
    errors = [(pod, found) for pod in pods if not pod.is_ready and (found := start_error(situation, pod))]
    for pod, found in errors:
        if found.user_namespace and found.cause != STEERING:
            return Failure(found.cause, "known", described(pod, found), pod, found.volume)
    # With host users nothing is recognised, and one error is enough to show that it fails alike.
    unexplained = [
        (p, found) for p, found in errors if found.cause in UNEXPLAINED and not (p.asks and found.recognised)
    ]
    # A pod that is never restarted gets one try, and its Job makes another pod.
    ended = sum(pod.has_ended for pod, _ in unexplained)
    for pod, found in unexplained:
        if not pod.asks or max(_tries(pod, situation.live.events_of(pod), found.cause), ended) >= TRIES:
            return Failure(found.cause, "suspected", described(pod, found), pod)
    return None


def past_start_error(situation: Situation, pods: Sequence[LivePod]) -> Failure | None:
    """A passing fault may be over before a pod is looked at, but its Event stays."""
    for pod in pods:
        for event in situation.live.events_of(pod):
            if event.reason in _START_EVENTS and not _is_pull(event):
                return Failure(UNEXPLAINED[0], "suspected", f"pod {pod.name}: {shorten(event.text, 300)}", pod)
    return None


def start_error(situation: Situation, pod: LivePod) -> Diagnosis | None:
    """Why it is not scheduled, its sandbox fails, or a container has never run."""

    def only_never_run(containers: tuple[ContainerStatus, ...]) -> tuple[ContainerStatus, ...]:
        return tuple(ContainerStatus(each.name, state=_RUNNING) if each.has_run else each for each in containers)

    status = replace(
        pod.status,
        init_container_statuses=only_never_run(pod.status.init_container_statuses),
        container_statuses=only_never_run(pod.status.container_statuses),
        ephemeral_container_statuses=(),
    )
    events = situation.live.events_of(pod)
    return explain_pod(replace(pod.item, status=status), events, situation.cluster, situation.policy)


def not_ready(situation: Situation, pods: Sequence[LivePod]) -> Failure | None:
    """A Job's pod only has to start. Time that was lost to a fault which host users meet alike does not count."""
    record, timeout = situation.record, situation.limits.timeout
    is_overdue = situation.is_overdue and not record.soak_began
    for pod in pods:
        if pod.is_ready or pod.has_ended or (pod.job and pod.status.phase == "Running"):
            continue
        found = start_error(situation, pod)
        is_alike = found.error_kind == "unrelated" if found else _waits_for_its_node(pod)
        allowed = timeout if is_alike or pod.job else time_to_get_ready(situation)
        faults = () if found else (event.time for event in situation.live.events_of(pod))
        waited = min(situation.seconds_since(max(pod.since, *faults, "")), _age_but_for_a_slow_node(situation, pod))
        if is_overdue or min(waited, situation.seconds_since(record.began) if record.began else waited) >= allowed:
            text = f"after {format_duration(timeout if is_overdue else allowed)}, pod {pod.name} is not ready"
            text += f". {described(pod, found)}" if found else ""
            cause = found.cause if found and (is_alike or found.cause == STEERING) else "not-ready"
            return Failure(cause, "unrelated" if is_alike else "suspected", text, pod)
    return None


def _age_but_for_a_slow_node(situation: Situation, pod: LivePod) -> float:
    """Of the time before its containers ran, as for a large image, no more counts than the baseline's whole start."""
    started = max(
        (each.state.running.started_at or "" for each in pod.status.containers if each.state.running), default=""
    )
    if not started or restarts_of(pod):
        return math.inf
    return situation.seconds_since(started) + (situation.baseline.start_seconds or 0)


def _waits_for_its_node(pod: LivePod) -> bool:
    """An image that is being pulled shows no error. Nor does a node that is lost: its containers still say ready."""
    containers = pod.status.container_statuses
    return not pod.has_run or (bool(containers) and all(each.ready for each in containers))


def time_to_get_ready(situation: Situation) -> float:
    if old_pods_serve(situation):
        return situation.limits.timeout
    if (before := situation.baseline.start_seconds) is None:
        usual = max((each.longest_start for each in situation.live.controllers), default=0)
    else:
        usual = _START_FACTOR * before
    return min(max(SHORTEST_TIME_TO_GET_READY, usual), situation.limits.timeout)


def old_pods_serve(situation: Situation) -> bool:
    """Whether it has as many ready pods as any rollout would leave it, with some on host users."""
    live = situation.live
    floor = sum(each.fewest_ready for each in live.controllers) if live.controllers else situation.record.pods
    serving = any(pod.is_ready for pod in situation.on_host_users)
    return serving and sum(pod.is_ready for pod in live.serving_pods) >= floor


def refusal(situation: Situation) -> Failure | None:
    """Why the API server does not let the workload have its pods."""
    if (found := next(refusals(situation), None)) is None:
        return None
    if found.user_namespace and situation.record.method != "injection":
        return Failure(found.cause, "known", found.with_evidence)
    began = situation.record.began
    quiet = min(situation.seconds_since(situation.live.newest_pod_time or began), situation.seconds_since(began))
    frees_room = any(pod.is_terminating for pod in situation.live.all_pods)
    is_stuck = (quiet >= _REFUSED_SECONDS and not frees_room) or situation.has_timed_out
    return Failure(found.cause, "unrelated", found.with_evidence) if is_stuck else None


def refusals(situation: Situation) -> Iterator[Diagnosis]:
    live = situation.live
    for each in (*live.controllers, *live.jobs):
        if failure := each.replica_failure:
            yield explain_refusal(failure.message)
        for event in live.events.get(each.meta.uid, ()):
            if event.reason == "FailedCreate" and event.time >= situation.record.time and each.lacks_pods_since(event):
                yield explain_refusal(event.text)


def restarts_of(pod: LivePod) -> int:
    """A container that has never run is a start error, and one that went down with its node is no signal."""
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    lost = (bool(each.last_state.terminated and each.last_state.terminated.lost_its_node) for each in containers)
    return sum(
        max(each.restart_count - was_lost, 0) for each, was_lost in zip(containers, lost, strict=True) if each.has_run
    )


def _failed_run(situation: Situation, pods: Sequence[LivePod], runs: Sequence[JobController]) -> Failure | None:
    # By default a Job tries for ten minutes before it fails.
    for job in () if situation.baseline.restarts else runs:
        failed = [pod for pod in pods if pod.job == job.meta.name and pod.status.phase == "Failed"]
        if not job.has_finished and len(failed) >= max(TRIES, situation.limits.max_restarts + 1):
            return Failure("job-failed", "suspected", f"{len(failed)} pods of Job {job.meta.name} failed", failed[-1])
    last = next((job for job in reversed(runs) if job.has_finished), None)
    if last is None or not last.has_failed:
        return None
    own = situation.live.pods_of(last)
    if own and all(pod.is_disrupted for pod in own):
        return None
    return Failure("job-failed", "suspected", f"Job {last.meta.name} failed", own[-1] if own else None)


def _restarts(situation: Situation, pods: Sequence[LivePod]) -> Failure | None:
    allowed = situation.limits.max_restarts + RESTARTS_FACTOR * situation.baseline.restarts
    for pod in pods:
        times = restarts_of(pod) - situation.record.earlier_restarts.get(pod.uid, 0)
        if times > allowed:
            ends = (each.last_state.terminated for each in pod.status.containers)
            why = next((f" (exit code {end.exit_code}, {end.reason or 'Error'})" for end in ends if end), "")
            return Failure("crashed", "suspected", f"pod {pod.name} restarted {counted(times, 'time')}{why}", pod)
    return None


def _permission_errors(situation: Situation, pods: Sequence[LivePod]) -> Failure | None:
    if (before := situation.baseline.log_errors) is None:
        return None
    for pod in pods:
        found = situation.evidence.log_errors.get(pod.uid, {})
        if new := {kind: count for kind, count in found.items() if kind not in before}:
            text = f"pod {pod.name} logs permission errors that it did not log before ({kinds_in(new)})"
            codes = (each.state.terminated.exit_code for each in pod.status.containers if each.state.terminated)
            text += next((f", and exited with code {code}" for code in codes if code), "")
            return Failure(PERMISSION_ERRORS, "suspected", text, pod)
    return None


def kinds_in(errors: dict[str, int]) -> str:
    return ", ".join(f"{kind}: {count:,}" for kind, count in sorted(errors.items()))


def described(pod: LivePod, found: Diagnosis) -> str:
    return f"pod {pod.name}: {found.with_evidence}"


def _tries(pod: LivePod, events: Sequence[Event], cause: str) -> int:
    """How often the kubelet has met an unexplained error. It counts a repeated Event instead of writing another."""
    if cause == "sandbox-failed":
        return sum(e.occurrences for e in events if e.reason == "FailedCreatePodSandBox" and not is_unrelated(e.text))

    def of_container(container: ContainerStatus) -> int:
        path = f"{{{container.name}}}"
        failed = (event for event in events if event.reason == "Failed" and not _is_pull(event))
        own = [event for event in failed if (event.subject.field_path or path).endswith(path)]
        return max(container.restart_count + 1, sum(event.occurrences for event in own))

    return max((of_container(each) for each in pod.status.containers if not each.has_run), default=0)


def _is_pull(event: Event) -> bool:
    return "pull" in event.text.lower().partition(": failed")[0]
