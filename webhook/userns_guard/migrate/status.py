"""`migrate status`: the state of each workload that has a migration record or that its pods show, and what is next."""

from contextlib import suppress
from functools import cached_property

from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.migrate.lock import current_holder
from userns_guard.migrate.observed import ObservedWorkload, Survey, why_not_injected
from userns_guard.migrate.plan_report import TargetRow
from userns_guard.migrate.pods import start_problems
from userns_guard.migrate.workload import LiveWorkload, fetch_recorded
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.workload import Workload
from userns_guard.sources.live import LiveSource
from userns_guard.sources.owners import Workloads
from userns_guard.sources.source import ClusterState

_NEXT = {
    "changed": "Not yet watched to the end. `migrate apply` resumes it, and `migrate rollback` undoes it.",
    "unverified": "`migrate apply` looks at it again.",
    "rolling-back": "Not yet seen to be healthy again. `migrate apply` or `migrate rollback` finishes that.",
    "undone": "Someone else has taken hostUsers: false out again.",
    "superseded": "Someone else has set hostUsers: false since the rollback.",
}


class StatusRow(TargetRow, kw_only=True):
    state: str
    since: str = ""
    detail: str = ""  # why it is unverified, failed or unreadable
    rollout: str = ""  # what its controller still has to do
    next: str = ""


class ObservedRow(TargetRow, kw_only=True):
    group: str
    state: str
    labelled: bool
    pods: int
    in_user_namespace: int
    injected: int
    since: str = ""
    cause: str = ""  # a hold's, or a diagnosis's
    detail: str = ""
    next: str = ""


class MigrationStatus(JsonRecord, kw_only=True):
    schema: int = SCHEMA
    running: str  # who holds the lock
    workloads: tuple[StatusRow, ...]
    observed: tuple[ObservedRow, ...]
    notes: tuple[str, ...]  # what could not be read


def status_of(client: Client, namespace: str) -> MigrationStatus:
    holder = ""
    with suppress(ForbiddenError):
        holder = current_holder(client)
    recorded = sorted(fetch_recorded(client, namespace), key=lambda live: live.target)
    by_pods = _StatusByPods(LiveSource(client, namespace))
    return MigrationStatus(
        running=holder, workloads=tuple(map(_row, recorded)), observed=by_pods.rows(), notes=by_pods.notes()
    )


def _row(live: LiveWorkload) -> StatusRow:
    try:
        record = live.record
    except UnreadableRecordError as error:
        return StatusRow(**live.target._asdict(), state="unreadable", detail=str(error))
    return StatusRow(
        **live.target._asdict(),
        state=live.state,
        since=record.time if record and record.state == live.state else "",
        detail=record.detail if record else "",
        rollout=live.why_not_rolled_out,
        next=_NEXT.get(live.state, ""),
    )


class _StatusByPods:
    def __init__(self, source: LiveSource) -> None:
        self._source, self._holds = source, source.holds()

    def rows(self) -> tuple[ObservedRow, ...]:
        return tuple(map(self._row, filter(_is_shown, Survey(self._source, self._holds or {}, self._matters))))

    def notes(self) -> tuple[str, ...]:
        notes = [f"{record.unreadable}." for _, record in sorted((self._holds or {}).items()) if record.unreadable]
        if self._holds is None:
            notes.append("Not allowed to list ConfigMaps, which keep the holds, so no workload is shown as held.")
        if "pods" in self._source.unlisted:
            notes.append("Not allowed to list pods, so injected and operator-owned workloads are missing.")
        return tuple(notes)

    @cached_property
    def _state(self) -> ClusterState:
        """Read only when a pod needs explaining."""
        return ClusterState(self._source.cluster(), self._source.policy(required=False), Workloads([]))

    def _matters(self, pod: Workload) -> bool:
        return pod.asks or pod.inject_label == "true" or pod.namespace in (self._holds or {})

    def _row(self, observed: ObservedWorkload) -> ObservedRow:
        return ObservedRow(
            namespace=observed.namespace,
            kind=observed.owner.kind,
            name=observed.owner.name,
            group=observed.owner.group,
            labelled=observed.is_labelled,
            pods=len(observed.pods) + observed.pods_left_out,
            in_user_namespace=sum(pod.workload.asks for pod in observed.pods),
            injected=sum(pod.is_injected for pod in observed.pods),
            **self._explain(observed),
        )

    def _explain(self, observed: ObservedWorkload) -> dict[str, str]:
        name, moved = observed.target.argument, [pod for pod in observed.pods if pod.workload.asks]
        if hold := observed.hold:
            way_out = f"`migrate retry {name}` ends the hold."
            if any(pod.is_injected for pod in moved):
                way_out = f"`migrate rollback {name}` replaces the pods that are still injected. {way_out}"
            return {"state": "held", "since": hold.time, "cause": hold.cause, "detail": hold.message, "next": way_out}
        if unready := [pod for pod in moved if not pod.item.status.is_ready]:
            problems = []
            with suppress(ForbiddenError):
                problems = start_problems(self._source.client, [pod.item for pod in unready], self._state)
            if not problems:
                return {"state": "not-ready", "detail": f"pod {unready[0].name} is not ready"}
            way_out = f"If the user namespace is why, run `migrate rollback {name}`." * unready[0].is_injected
            return {
                "state": "failing",
                "cause": problems[0].diagnosis.cause,
                "detail": str(problems[0]),
                "next": way_out,
            }
        others = [pod.workload for pod in observed.pods if not pod.workload.asks]
        if moved and not others and not observed.pods_left_out:
            return {"state": "injected" if any(pod.is_injected for pod in moved) else "migrated"}
        next_pods = [template for template in observed.templates if not template.asks] or others
        if (
            observed.is_labelled
            and self._state.chosen_policy.known
            and (why := why_not_injected(next_pods, self._state))
        ):
            return {"state": "withheld", "detail": why}
        return {"state": "waiting", "next": "A pod gets a user namespace only when it is created."}


def _is_shown(observed: ObservedWorkload) -> bool:
    if observed.hold or any(pod.is_injected or (pod.workload.asks and observed.is_operators) for pod in observed.pods):
        return True
    return any(each.inject_label == "true" and not each.asks for each in observed.templates_and_pods)
