"""`migrate verify`: watches changed workloads through their rollout and soak time. It writes nothing."""

import time
from functools import partial

from userns_guard.migrate.limits import format_duration
from userns_guard.migrate.plan_file import Wave
from userns_guard.migrate.pods import (
    ObservedJob,
    PodProblem,
    creation_problems,
    has_change,
    has_ended,
    is_ready,
    jobs_of,
    pods_of,
    pods_of_job,
    start_problems,
)
from userns_guard.migrate.run import Migration, Outcome
from userns_guard.migrate.workload import LiveWorkload, Target, fetch
from userns_guard.model.status import PodWithStatus
from userns_guard.model.text import counted
from userns_guard.model.wire import timestamp
from userns_guard.sources.source import ClusterState

_SECONDS_BETWEEN_CHECKS = 15


def verify_wave(run: Migration, wave: Wave) -> dict[Target, Outcome]:
    """Waits for a GitOps tool to deliver the wave, and then watches it as `apply` does."""
    targets = [entry.target for entry in wave.workloads]
    state = run.read(targets, policy_required=False)
    monitors: dict[Target, RolloutMonitor] = {}
    deadlines: dict[Target, float] = {}

    def wait_for_change(target: Target) -> Outcome | None:
        if target not in deadlines:
            deadlines[target] = time.monotonic() + run.limits.timeout
            run.say(f"{target}: waiting for hostUsers: false to reach the cluster")
        if time.monotonic() < deadlines[target]:
            return None
        waited = format_duration(run.limits.timeout)
        return Outcome("failed", f"after {waited}, its template does not have hostUsers: false")

    def poll(target: Target) -> Outcome | None:
        live = fetch(run.client, target)
        if live is None:
            return Outcome("failed", "it is not in the cluster")
        if not live.asks and target in monitors:
            return Outcome("failed", "hostUsers: false was taken out again")
        if not live.asks:
            return wait_for_change(target)
        outcome = monitors.setdefault(target, RolloutMonitor(run, state)).poll(live)
        if outcome and outcome.result == "failed":  # said at once, as the rest of the wave may soak for long
            run.say(f"{target}: FAILED: {outcome.detail}")
        return outcome

    return run.poll_until_done({target: partial(poll, target) for target in targets})


class RolloutMonitor:
    """Decides whether one changed workload is migrated, unverified or failed."""

    def __init__(self, run: Migration, state: ClusterState) -> None:
        self._run, self._client, self._limits, self._state = run, run.client, run.limits, state
        self._began, self._began_at = time.monotonic(), timestamp()
        self._soak_began: float | None = None
        self._next_check = 0.0
        self._were_ready: set[str] = set()
        self._earlier_restarts: dict[str, int] | None = None

    def poll(self, live: LiveWorkload) -> Outcome | None:
        """Returns None while it is too early to say."""
        jobs: list[ObservedJob] = []
        if live.kind == "CronJob":
            earlier = live.record.earlier_jobs if live.record else ()
            jobs = jobs_of(self._client, live)
            jobs = [job for job in jobs if job.has_change and job.metadata.name not in earlier]
            pods = [pod for job in jobs for pod in pods_of_job(self._client, job)]
            running = jobs and not any(job.job_finished for job in jobs)
            waiting_for = f"Job {jobs[0].metadata.name} is still running" if running else ""
        else:
            pods, waiting_for = pods_of(self._client, live), live.why_not_rolled_out
        changed = [pod for pod in pods if has_change(pod)]

        problems = start_problems(self._client, changed, self._state)
        if waiting_for:
            since = live.record.time if live.state == "changed" and live.record else self._began_at
            problems += creation_problems(self._client, live, jobs, since)
        if certain := [problem for problem in problems if problem.diagnosis.user_namespace]:
            return Outcome("failed", str(certain[0]))
        if symptom := self._symptom(live, changed, jobs):
            return _failed(symptom, problems)
        if waiting_for:
            return self._wait(waiting_for, jobs, problems)
        return self._soak(live, [pod for pod in pods if not has_ended(pod)], jobs)

    def _symptom(self, live: LiveWorkload, pods: list[PodWithStatus], jobs: list[ObservedJob]) -> str:
        finished = [job for job in jobs if job.job_finished]
        if finished and finished[-1].job_failed:
            return f"Job {finished[-1].metadata.name} failed"
        restarts = {pod.metadata.uid: sum(c.restart_count for c in pod.status.containers) for pod in pods}
        if self._earlier_restarts is None:  # pods may have run unwatched for weeks, so older restarts do not count
            self._earlier_restarts = restarts if live.state == "unverified" else {}
        for pod in pods:
            meta = pod.metadata
            times = restarts[meta.uid] - self._earlier_restarts.get(meta.uid, 0)
            if times > self._limits.max_restarts:
                return f"pod {meta.name} restarted {counted(times, 'time')}"
            if is_ready(pod):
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

    def _soak(self, live: LiveWorkload, running: list[PodWithStatus], jobs: list[ObservedJob]) -> Outcome | None:
        old, reason = [pod for pod in running if not has_change(pod)], live.why_not_rolling
        if not jobs and len(old) == len(running) and reason:
            return Outcome("unverified", reason)
        if (old or not (running or jobs)) and not reason:  # the status is behind, or something strips the field
            return self._wait("its pods do not all have hostUsers: false", [], [])

        now = time.monotonic()
        if self._soak_began is None:
            self._soak_began = now
            self._run.say(f"{live.target}: rolled out; watching it for {format_duration(self._limits.soak)}")
        soaked = now - self._soak_began >= self._limits.soak
        if soaked or now >= self._next_check:
            if failure := self._run.why_checks_fail(live.target):
                return Outcome("failed", failure)
            self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
        if not soaked:
            return None
        return Outcome("unverified", reason) if old else Outcome("migrated")


def _failed(symptom: str, problems: list[PodProblem]) -> Outcome:
    return Outcome("failed", f"{symptom}. {problems[0]}" if problems else symptom)
