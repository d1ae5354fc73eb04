"""Watches a changed workload through its rollout and the soak time. It writes nothing."""

import time

from userns_guard.diagnose import Diagnosis
from userns_guard.migrate import pods as observed
from userns_guard.migrate.checks import first_complaint
from userns_guard.migrate.limits import spell_duration
from userns_guard.migrate.movable import Movable
from userns_guard.migrate.pods import Job, has_ended, is_changed, is_ready, told
from userns_guard.migrate.rollout import outstanding, restraint
from userns_guard.migrate.session import Session
from userns_guard.migrate.watching import Outcome
from userns_guard.model.cluster import Cluster
from userns_guard.model.status import PodWithStatus
from userns_guard.model.text import counted
from userns_guard.model.wire import timestamp

_SECONDS_BETWEEN_CHECKS = 15


class Trial:
    def __init__(self, session: Session, cluster: Cluster) -> None:
        self._client, self._limits, self._checks, self._say = (
            session.client,
            session.limits,
            session.checks,
            session.say,
        )
        self._cluster = cluster
        self._began, self._began_at = time.monotonic(), timestamp()
        self._soak_began: float | None = None
        self._check_due = 0.0
        self._were_ready: set[str] = set()
        self._earlier_restarts: dict[str, int] | None = None

    def look(self, movable: Movable) -> Outcome | None:
        """Migrated, unverified or failed; None while it is too early to say."""
        jobs: list[Job] = []
        if movable.target.kind == "CronJob":
            earlier = movable.record.earlier_jobs if movable.record else ()
            jobs = observed.jobs_of(self._client, movable)
            jobs = [job for job in jobs if is_changed(job.spec.template) and job.metadata.name not in earlier]
            pods = [pod for job in jobs for pod in observed.pods_of_job(self._client, job)]
            unfinished = jobs and not any(job.ending for job in jobs)
            waiting_for = f"Job {jobs[0].metadata.name} is still running" if unfinished else ""
        else:
            pods, waiting_for = observed.pods_of(self._client, movable), outstanding(movable)
        changed = [pod for pod in pods if is_changed(pod)]

        found = observed.diagnoses(self._client, changed, self._cluster)
        if waiting_for:
            since = movable.record.time if movable.standing == "changed" and movable.record else self._began_at
            found += observed.refusals(self._client, movable, jobs, since)
        if certain := [pair for pair in found if pair[1].user_namespace]:
            return Outcome("failed", told(*certain[0]))
        if symptom := self._symptom(movable, changed, jobs):
            return _failure(symptom, found)
        if waiting_for:
            return self._wait(waiting_for, jobs, found)
        return self._at_rest(movable, [pod for pod in pods if not has_ended(pod)], jobs)

    def _symptom(self, movable: Movable, pods: list[PodWithStatus], jobs: list[Job]) -> str:
        ended = [job for job in jobs if job.ending]
        if ended and ended[-1].failed:
            return f"Job {ended[-1].metadata.name} failed"
        restarts = {pod.metadata.uid: sum(c.restart_count for c in pod.status.containers) for pod in pods}
        if self._earlier_restarts is None:  # pods that have run unwatched for weeks are not held to their past
            self._earlier_restarts = restarts if movable.standing == "unverified" else {}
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

    def _wait(self, waiting_for: str, jobs: list[Job], found: list[tuple[str, Diagnosis]]) -> Outcome | None:
        # In the soak time, an autoscaler or a drain may bring new pods. They get what time is left.
        allowed = self._limits.timeout + (0 if self._soak_began is None else self._limits.soak)
        if time.monotonic() - self._began < allowed:
            return None
        if jobs and not found:
            return Outcome("unverified", waiting_for)
        return _failure(f"after {spell_duration(allowed)}, {waiting_for}", found)

    def _at_rest(self, movable: Movable, running: list[PodWithStatus], jobs: list[Job]) -> Outcome | None:
        old = [pod for pod in running if not is_changed(pod)]
        reason = restraint(movable)
        if not jobs and len(old) == len(running) and reason:
            return Outcome("unverified", reason)
        if (old or not (running or jobs)) and not reason:  # the status is behind, or something strips the field
            return self._wait("its pods do not all have hostUsers: false", [], [])

        now = time.monotonic()
        if self._soak_began is None:
            self._soak_began = now
            self._say(f"{movable.target}: rolled out; watching it for {spell_duration(self._limits.soak)}")
        soaked = now - self._soak_began >= self._limits.soak
        if soaked or now >= self._check_due:
            if complaint := first_complaint(self._checks, movable.target):
                return Outcome("failed", complaint)
            self._check_due = time.monotonic() + _SECONDS_BETWEEN_CHECKS
        if not soaked:
            return None
        return Outcome("unverified", reason) if old else Outcome("migrated")


def _failure(symptom: str, found: list[tuple[str, Diagnosis]]) -> Outcome:
    return Outcome("failed", f"{symptom}. {told(*found[0])}" if found else symptom)
