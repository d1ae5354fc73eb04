"""`migrate status`: the state of each workload that has a migration record, and what to do next."""

from contextlib import suppress

from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.migrate.lock import current_holder
from userns_guard.migrate.plan import TargetRow
from userns_guard.migrate.workload import LiveWorkload, fetch_recorded
from userns_guard.model.stored import UnreadableRecordError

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


class MigrationStatus(JsonRecord, kw_only=True):
    schema: int = SCHEMA
    running: str  # who holds the lock
    workloads: tuple[StatusRow, ...]


def status_of(client: Client, namespace: str) -> MigrationStatus:
    holder = ""
    with suppress(ForbiddenError):
        holder = current_holder(client)
    recorded = sorted(fetch_recorded(client, namespace), key=lambda live: live.target)
    return MigrationStatus(running=holder, workloads=tuple(map(_row, recorded)))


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
