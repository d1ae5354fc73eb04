"""Watches a changed workload through its rollout and soak time, for `apply` and `verify`. It writes nothing."""

import time
from typing import NamedTuple

from userns_guard.migrate.limits import format_duration
from userns_guard.migrate.observed import ObservedWorkload
from userns_guard.migrate.pods import (
    ObservedJob,
    PodProblem,
    creation_problems,
    has_change,
    has_ended,
    in_user_namespace,
    jobs_of,
    pods_of,
    pods_of_job,
    start_problems,
)
from userns_guard.migrate.run import Migration, Outcome
from userns_guard.migrate.workload import LiveWorkload, Target
from userns_guard.model.status import PodWithStatus
from userns_guard.model.text import counted
from userns_guard.model.wire import timestamp
from userns_guard.sources.source import ClusterState

_SECONDS_BETWEEN_CHECKS = 15


class _Rollout(NamedTuple):
    """What one look at a workload shows."""

    target: Target
    pods: list[PodWithStatus]
    changed: list[PodWithStatus]  # those of them that the change has given a user namespace
    jobs: list[ObservedJob]
    waiting_for: str
    why_not_rolling: str
    was_unwatched: bool = False


class RolloutMonitor:
    """Decides whether one changed workload is migrated, unverified or failed. None means: too early to say."""

    def __init__(self, run: Migration, state: ClusterState) -> None:
        self._run, self._client, self._limits, self._state = run, run.client, run.limits, state
        self._began, self._began_at = time.monotonic(), timestamp()
        self._soak_began: float | None = None
        self._next_check = 0.0
        self._were_ready: set[str] = set()
        self._earlier_restarts: dict[str, int] | None = None
        self._first_count = 0

    def poll(self, live: LiveWorkload) -> Outcome | None:
        jobs: list[ObservedJob] = []
        if live.kind == "CronJob":
            earlier = live.record.earlier_jobs if live.record else ()
            jobs = [job for job in jobs_of(self._client, live) if (job.has_change if live.asks else job.is_labelled)]
            jobs = [job for job in jobs if job.metadata.name not in earlier]
            pods = [pod for job in jobs for pod in pods_of_job(self._client, job)]
            running = jobs and not any(job.job_finished for job in jobs)
            waiting_for = f"Job {jobs[0].metadata.name} is still running" if running else ""
        else:
            pods, waiting_for = pods_of(self._client, live), live.why_not_rolled_out
        changed = list(filter(has_change if live.asks else in_user_namespace, pods))
        since = live.record.time if live.state == "changed" and live.record else self._began_at
        refused = creation_problems(self._client, live, jobs, since) if waiting_for else []
        unwatched = live.state == "unverified"
        return self._judge(
            _Rollout(live.target, pods, changed, jobs, waiting_for, live.why_not_rolling, unwatched), refused
        )

    def poll_pods(self, target: Target, observed: ObservedWorkload) -> Outcome | None:
        """An operator's status is not known to us, so it has rolled out once it has as many ready pods as it had."""
        pods = [pod.item for pod in observed.pods if not pod.belongs_to_job]
        changed, waiting_for = list(filter(in_user_namespace, pods)), ""
        self._first_count = self._first_count or len(pods)
        replicas = [template.replicas for template in observed.templates if template.replicas is not None]
        wanted = sum(replicas) if replicas else self._first_count  # the first look may have met a surge
        if unready := [pod.metadata.name for pod in pods if not pod.status.is_ready]:
            waiting_for = f"pod {unready[0]} is not ready"
        elif len(pods) < wanted:
            waiting_for = f"{len(pods)} of {wanted} pods exist"
        elif (not pods or len(changed) < len(pods)) and time.monotonic() - self._began < self._limits.timeout:
            waiting_for = "its operator has not replaced every pod"
        left = counted(len(pods) - len(changed), "pod")
        reason = f"its operator has left {left} on host users; restart them" if pods else "it has no pods"
        return self._judge(_Rollout(target, pods, changed, [], waiting_for, reason), [])

    def _judge(self, rollout: _Rollout, refused: list[PodProblem]) -> Outcome | None:
        problems = start_problems(self._client, rollout.changed, self._state) + refused
        if certain := [problem for problem in problems if problem.diagnosis.user_namespace]:
            return Outcome("failed", str(certain[0]))
        if symptom := self._symptom(rollout):
            return _failed(symptom, problems)
        if rollout.waiting_for:
            return self._wait(rollout.waiting_for, rollout.jobs, problems)
        return self._soak(rollout)

    def _symptom(self, rollout: _Rollout) -> str:
        pods, jobs = rollout.changed, rollout.jobs
        finished = [job for job in jobs if job.job_finished]
        if finished and finished[-1].job_failed:
            return f"Job {finished[-1].metadata.name} failed"
        restarts = {pod.metadata.uid: sum(c.restart_count for c in pod.status.containers) for pod in pods}
        if self._earlier_restarts is None:  # pods may have run unwatched for weeks, so older restarts do not count
            self._earlier_restarts = restarts if rollout.was_unwatched else {}
        for pod in pods:
            meta = pod.metadata
            times = restarts[meta.uid] - self._earlier_restarts.get(meta.uid, 0)
            if times > self._limits.max_restarts:
                return f"pod {meta.name} restarted {counted(times, 'time')}"
            if pod.status.is_ready:
                self._were_ready.add(meta.uid)
            elif meta.uid in self._were_ready and self._soak_began is not None and not jobs:
                return f"pod {meta.name} stopped being ready"
        return ""

    def _wait(self, waiting_for: str, jobs: list[ObservedJob], problems: list[PodProblem]) -> Outcome | None:
        # During the soak time, an autoscaler or a drain may bring new pods. They get what time is left.
        allowed = self._limits.timeout + (0 if self._soak_began is None else self._limits.soak)
        if time.monotonic() - self._began < allowed:
            return None
        if jobs and not problems:
            return Outcome("unverified", waiting_for)
        return _failed(f"after {format_duration(allowed)}, {waiting_for}", problems)

    def _soak(self, rollout: _Rollout) -> Outcome | None:
        running, changed = (
            [pod for pod in rollout.pods if not has_ended(pod)],
            {p.metadata.uid for p in rollout.changed},
        )
        old = [pod for pod in running if pod.metadata.uid not in changed]
        jobs, reason = rollout.jobs, rollout.why_not_rolling
        if not jobs and len(old) == len(running) and reason:
            return Outcome("unverified", reason)
        if (old or not (running or jobs)) and not reason:  # the status is behind, or something strips the field
            return self._wait("its pods do not all have hostUsers: false", [], [])

        now = time.monotonic()
        if self._soak_began is None:
            self._soak_began = now
            self._run.say(f"{rollout.target}: rolled out; watching it for {format_duration(self._limits.soak)}")
        soaked = now - self._soak_began >= self._limits.soak
        if soaked or now >= self._next_check:
            if failure := self._run.why_checks_fail(rollout.target):
                return Outcome("failed", failure)
            self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
        if not soaked:
            return None
        return Outcome("unverified", reason) if old else Outcome("migrated")


def _failed(symptom: str, problems: list[PodProblem]) -> Outcome:
    return Outcome("failed", f"{symptom}. {problems[0]}" if problems else symptom)
