"""`migrate rollback`: restores hostUsers, deletes the pods that are stuck, and waits until the workload is healthy."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from userns_guard.catalog.kinds import catalog_kinds
from userns_guard.engine.mutation import was_injected
from userns_guard.holds.store import ROOM_FOR_PRECAUTIONS, HoldStore
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ApiError
from userns_guard.kube.resources import JOBS, PODS
from userns_guard.migrate.injected import InjectionRollback, find_named, is_injected
from userns_guard.migrate.limits import format_duration
from userns_guard.migrate.observed import ObservedWorkload
from userns_guard.migrate.pods import creation_problems, has_change, has_ended, jobs_of, pods_of, pods_of_job
from userns_guard.migrate.run import GONE, Migration, Outcome, is_transient
from userns_guard.migrate.workload import LiveWorkload, MigrationRecord, Target, fetch, fetch_recorded, find_targets
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import ROLLED_BACK, Hold, fingerprint
from userns_guard.model.status import PodWithStatus
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.text import counted
from userns_guard.model.wire import timestamp

_CHANGED = "the workloads that migrate has changed"
_NOTHING_TO_UNDO = ("untouched", "rolled-back", "superseded")
# A StatefulSet can create a pod from the failed revision once more. Beyond that, deleting it does not help.
_MAX_DELETIONS_PER_POD = 3


# For each workload, None if it has a change to undo; otherwise it is injected, and this is what was seen of it.
Rollbacks = dict[Target, ObservedWorkload | None]


def targets_to_roll_back(run: Migration, names: Sequence[str], namespace: str) -> Rollbacks:
    """Without names, it is all that have a change to undo. The last changed comes first, and the injected ones last."""
    recorded = {live.target: live for live in fetch_recorded(run.client, namespace)}
    named, unrecorded = set[Target](), []
    for name in names:
        try:
            named |= find_targets([name], namespace, recorded, _CHANGED)
        except GuardError:
            unrecorded.append(name)
    changed = []
    for target in named if names else recorded:
        live = recorded[target]
        try:
            if live.record and live.state not in _NOTHING_TO_UNDO:
                changed.append((live.record.time, target))
        except UnreadableRecordError:  # it fails in its turn, and holds up no other
            changed.append(("", target))
    found: Rollbacks = {target: None for _, target in sorted(changed, reverse=True)}
    others = [*unrecorded, *(target.argument for target in sorted(named - found.keys()))]
    for observed in find_named(run, others, namespace):
        if is_injected(run, observed):
            found.setdefault(observed.target, observed)
        elif observed.target not in recorded and not observed.hold:
            raise GuardError(f"{observed.target} is not among {_CHANGED}, and it is not injected")
    return found


def roll_back(run: Migration, targets: Rollbacks) -> dict[Target, Outcome]:
    """Takes one at a time, so that a whole cluster never restarts at once. One that fails does not stop the rest."""
    by_uid: dict[str, Rollback] = {}

    def poll(target: Target) -> Outcome | None:
        live = fetch(run.client, target)
        if live is None:
            return Outcome("left", GONE)
        if live.meta.uid not in by_uid:
            if live.record is None or live.state in _NOTHING_TO_UNDO:
                return Outcome("left", "it has no change to undo")
            failure = live.record.detail if live.record.state == "rolling-back" else ""
            by_uid[live.meta.uid] = Rollback(run, live.record, failure, run.injects(target))
        return by_uid[live.meta.uid].poll(live)

    polls = {t: InjectionRollback(run, seen).poll if seen else partial(poll, t) for t, seen in targets.items()}
    return {target: run.poll_until_done({target: each})[target] for target, each in polls.items()}


def host_users_after_rollback(current: bool | None, record: MigrationRecord, injects: bool) -> bool | None:
    if injects:  # a template without the field would get a user namespace all the same
        return True
    if current is not False:  # someone else has changed it since
        return current
    return True if record.host_users == "true" else None


def rollback_hold(client: Client, live: LiveWorkload, record: MigrationRecord) -> Hold | None:
    """What keeps a rolled-back workload from being injected later. None if it has changed since it was tried."""
    if record.fingerprint not in ((), fingerprint(live.workload)):
        return None
    namespace, message = live.target.namespace, f"`migrate` rolled it back. {record.detail}".rstrip()
    pods = filter(None, (catalog_kinds().pod_workload(pod, namespace) for pod in pods_of(client, live)))
    return Hold.of([live.workload, *pods], ROLLED_BACK, message, timestamp(), record.time)


class Rollback:
    """Rolls one workload back. `failure` is the cause, and is empty if the user asked for the rollback."""

    def __init__(self, run: Migration, record: MigrationRecord, failure: str, injects: bool) -> None:
        self._run, self._client = run, run.client
        self._record, self._failure, self._injects = record, failure, injects
        self._deadline = time.monotonic() + run.limits.timeout
        self._deletions: Counter[str] = Counter()
        self._restored = not record.expects_user_namespace
        self._refusal = ""
        self._held_for = ""  # the time of the record that was last answered with a hold
        self._not_held = ""

    def poll(self, live: LiveWorkload) -> Outcome | None:
        if live.asks and self._restored:
            return self._failed("Someone else has set hostUsers: false again since the rollback.")
        if live.state not in ("rolling-back", "rolled-back"):
            return self._restore(live)
        self._restored = True
        self._hold(live, live.record or self._record)

        pods = pods_of(self._client, live)
        changed = [pod for pod in pods if has_change(pod) and not has_ended(pod)]
        if live.kind == "CronJob":
            self._delete_stuck_jobs(live)
        elif live.kind != "Deployment" and live.rollout.is_observed:
            self._delete_stuck_pods(live, [pod for pod in changed if not pod.status.is_ready])
        if live.why_not_rolled_out or any(_will_be_replaced(live, pod) for pod in changed):
            return self._wait(live, live.why_not_rolled_out or "pods with hostUsers: false are still there")

        if live.state != "rolled-back":
            self._run.write(live, record := self._record.with_state("rolled-back", self._failure))
            self._hold(live, record)
        return Outcome("rolled-back", self._with_cause(self._describe(live, pods, len(changed)) + self._not_held))

    def _hold(self, live: LiveWorkload, record: MigrationRecord) -> None:
        """The controller does the same, but may be off or down. The rollback goes on whatever happens here."""
        if self._held_for == record.time:
            return
        self._held_for, self._not_held, namespace = record.time, "", live.target.namespace
        try:
            if (store := HoldStore.find(self._client, namespace)) and (
                hold := rollback_hold(self._client, live, record)
            ):
                store.add(namespace, hold, ROOM_FOR_PRECAUTIONS)
        except GuardError as error:
            self._not_held = f" Only the controller can now hold it against later injection: {error}."

    def _restore(self, live: LiveWorkload) -> Outcome | None:
        value = host_users_after_rollback(live.host_users, self._record, self._injects or live.is_labelled)
        try:
            self._run.write(live, self._record.with_state("rolling-back", self._failure), {"hostUsers": value})
        except ApiError as error:
            if is_transient(error):
                raise
            return self._failed(f"It could NOT be rolled back: {error}")
        self._restored = True
        source = "namespace" if self._injects else "label" if live.is_labelled else ""
        why = source and f", as its {source} would otherwise inject a user namespace"
        how = f"hostUsers: true is written{why}" if value else "hostUsers is removed"
        self._run.say(f"{live.target}: rolling back; {how}")
        return None

    def _delete_stuck_pods(self, live: LiveWorkload, stuck: list[PodWithStatus]) -> None:
        """A StatefulSet waits for ever for a pod to become ready before it replaces it, even with a fixed template."""
        for pod in stuck:
            if self._deletions[pod.metadata.name] < _MAX_DELETIONS_PER_POD:
                self._run.delete(PODS, pod.metadata)
                self._deletions[pod.metadata.name] += 1
                self._run.say(f"{live.target}: deleted pod {pod.metadata.name}, which was not ready")

    def _delete_stuck_jobs(self, live: LiveWorkload) -> None:
        """A Job whose pods cannot start never ends, and under concurrencyPolicy: Forbid no other begins."""
        for job in jobs_of(self._client, live):
            if job.job_finished or not job.has_change:
                continue
            pods = pods_of_job(self._client, job)
            if not any(container.state.running for pod in pods for container in pod.status.containers):
                self._run.delete(JOBS, job.metadata)
                self._run.say(f"{live.target}: deleted Job {job.metadata.name}, in which nothing was running")

    def _wait(self, live: LiveWorkload, waiting_for: str) -> Outcome | None:
        # Refused pods are reported at once: the service may be down, and only a person can lift the refusal.
        since = (live.record or self._record).time
        if not self._refusal and (problems := creation_problems(self._client, live, (), since)):
            self._refusal = f" {problems[0]}"
            self._run.say(f"{live.target}: waiting, but its pods are REFUSED.{self._refusal}")
        if time.monotonic() < self._deadline:
            return None
        waited = f"after {format_duration(self._run.limits.timeout)}, {waiting_for}"
        return self._failed(f"The change is undone, but it is NOT healthy: {waited}.{self._refusal}")

    def _describe(self, live: LiveWorkload, pods: list[PodWithStatus], still_changed: int) -> str:
        same = live.template_hash == self._record.template_hash
        template = "its old template" if same else "a template that keeps what others have changed since"
        if live.kind == "CronJob":
            return f"Its next run will be from {template}."
        if still_changed:
            # Under a pause or a partition, a deleted pod comes back as it was.
            way_out = "lower the partition" if live.rollout.replaces_pods else "delete those pods"
            way_out = "resume it" if live.rollout.spec.paused else way_out
            left = f"leaves {counted(still_changed, 'pod')} in a user namespace until you {way_out}"
            return f"It has {template}, but {live.why_not_rolling}, which {left}."
        if not live.host_users and any(was_injected(pod.metadata) for pod in pods):
            return f"It has {template}, but injection gave its pods a user namespace; run this again to hold it."
        if failure := self._run.why_checks_fail(live.target):
            return f"Its pods are ready again, on {template}, but even so {failure}."
        return f"It is healthy again, on {template}."

    def _failed(self, text: str) -> Outcome:
        return Outcome("failed", self._with_cause(text))

    def _with_cause(self, text: str) -> str:
        return f"{text} Cause: {self._failure}" if self._failure else text


def _will_be_replaced(live: LiveWorkload, pod: PodWithStatus) -> bool:
    """True if the controller gives this pod the new template by itself."""
    partition, ordinal = live.rollout.partition, pod.metadata.name.rpartition("-")[2]
    if partition and ordinal.isdecimal() and int(ordinal) - live.workload.ordinals.start < partition:
        return False
    return live.rollout.replaces_pods
