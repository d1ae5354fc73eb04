"""Takes our change out of a workload, frees what is stuck on it, and waits until the workload is healthy."""

import time
from collections import Counter

from userns_guard.kube.errors import ApiError
from userns_guard.kube.resources import JOBS, PODS
from userns_guard.migrate import pods as observed
from userns_guard.migrate.checks import first_complaint
from userns_guard.migrate.limits import spell_duration
from userns_guard.migrate.movable import Movable
from userns_guard.migrate.pods import has_ended, is_changed, is_ready
from userns_guard.migrate.record import FORWARD, Record
from userns_guard.migrate.rollout import is_observed, is_replaced_unaided, outstanding, release, restraint
from userns_guard.migrate.session import Session
from userns_guard.migrate.watching import Outcome, may_pass
from userns_guard.migrate.writes import Writer
from userns_guard.model import keys
from userns_guard.model.status import PodWithStatus
from userns_guard.model.text import counted

# A StatefulSet can make a pod from the failed revision once more. Beyond that, deleting is not the cure.
_DELETIONS_OF_A_POD = 3


def value_on_rollback(current: bool | None, record: Record, injects: bool) -> bool | None:
    """Where the namespace injects, a template that says nothing would get a user namespace all the same."""
    if injects:
        return True
    if current is not False:  # someone else has been there since
        return current
    return True if record.host_users == "true" else None


class Recovery:
    def __init__(self, session: Session, writer: Writer, record: Record, failure: str, injects: bool) -> None:
        """`failure` is empty where a person asked for the rollback."""
        self._session, self._client, self._writer = session, session.client, writer
        self._record, self._failure, self._injects = record, failure, injects
        self._deadline = time.monotonic() + session.limits.timeout
        self._deletions: Counter[str] = Counter()
        self._undone = record.state not in FORWARD
        self._refusal = ""

    def look(self, movable: Movable) -> Outcome | None:
        if movable.asks and self._undone:
            return self._outcome("Someone else has set hostUsers: false again since the rollback.")
        if movable.standing not in ("rolling-back", "rolled-back"):
            return self._undo(movable)
        self._undone = True

        is_cron_job = movable.target.kind == "CronJob"
        pods = [] if is_cron_job else observed.pods_of(self._client, movable)
        changed = [pod for pod in pods if is_changed(pod) and not has_ended(pod)]
        if is_cron_job:
            self._free_cron_job(movable)
        elif movable.target.kind != "Deployment" and is_observed(movable):
            self._free(movable, [pod for pod in changed if not is_ready(pod)])
        due = any(is_replaced_unaided(movable, pod.metadata.name) for pod in changed)
        if waiting_for := outstanding(movable) or ("pods of the change are still there" if due else ""):
            return self._wait(movable, waiting_for)

        if movable.standing != "rolled-back":
            self._writer.note(movable, self._record.moved_to("rolled-back", self._failure))
        return Outcome("rolled-back", self._with_failure(self._describe(movable, pods, len(changed))))

    def _wait(self, movable: Movable, waiting_for: str) -> Outcome | None:
        """A refusal is said at once: the service may be down, and only a person can lift it."""
        since = movable.record.time if movable.record else self._record.time
        if not self._refusal and (refusals := observed.refusals(self._client, movable, (), since)):
            self._refusal = f" {observed.told(*refusals[0])}"
            self._session.say(f"{movable.target}: waiting, but its pods are REFUSED.{self._refusal}")
        if time.monotonic() < self._deadline:
            return None
        waited = f"after {spell_duration(self._session.limits.timeout)}, {waiting_for}"
        return self._outcome(f"The change is undone, but it is NOT healthy: {waited}.{self._refusal}")

    def _undo(self, movable: Movable) -> Outcome | None:
        value = value_on_rollback(movable.workload.spec.host_users, self._record, self._injects)
        try:
            self._writer.set_host_users(movable, value, self._record.moved_to("rolling-back", self._failure))
        except ApiError as error:
            if may_pass(error):
                raise
            return self._outcome(f"It could NOT be rolled back: {error}")
        self._undone = True
        why = ", as its namespace would otherwise inject a user namespace" if self._injects else ""
        how = f"hostUsers: true is written{why}" if value else "hostUsers is removed"
        self._session.say(f"{movable.target}: rolling back; {how}")
        return None

    def _free(self, movable: Movable, stuck: list[PodWithStatus]) -> None:
        """A StatefulSet waits for ever for a pod to become ready before it replaces it, even with a mended one."""
        for pod in stuck:
            if self._deletions[pod.metadata.name] < _DELETIONS_OF_A_POD:
                self._writer.delete(PODS, pod.metadata)
                self._deletions[pod.metadata.name] += 1
                self._session.say(f"{movable.target}: deleted pod {pod.metadata.name}, which was not ready")

    def _free_cron_job(self, movable: Movable) -> None:
        """A Job whose pods cannot start never ends, and under concurrencyPolicy: Forbid no other begins."""
        for job in observed.jobs_of(self._client, movable):
            if job.ending or not is_changed(job.spec.template):
                continue
            pods = observed.pods_of_job(self._client, job)
            if not any(container.state.running for pod in pods for container in pod.status.containers):
                self._writer.delete(JOBS, job.metadata)
                self._session.say(f"{movable.target}: deleted Job {job.metadata.name}, in which nothing was running")

    def _describe(self, movable: Movable, pods: list[PodWithStatus], changed: int) -> str:
        same = movable.template_hash == self._record.template_hash
        template = "its old template" if same else "a template that keeps what others have changed since"
        if movable.target.kind == "CronJob":
            return f"Its next run will be from {template}."
        if changed:
            left = f"leaves {counted(changed, 'pod')} in a user namespace until you {release(movable)}"
            return f"It has {template}, but {restraint(movable)}, which {left}."
        if not movable.workload.spec.host_users and any(keys.INJECTED in pod.metadata.annotations for pod in pods):
            return f"It has {template}, but injection gave its pods a user namespace; hostUsers: true ends that."
        if complaint := first_complaint(self._session.checks, movable.target):
            return f"Its pods are ready again, on {template}, but even so {complaint}."
        return f"It is healthy again, on {template}."

    def _outcome(self, trouble: str) -> Outcome:
        return Outcome("failed", self._with_failure(trouble))

    def _with_failure(self, text: str) -> str:
        return f"{text} Cause: {self._failure}" if self._failure else text
