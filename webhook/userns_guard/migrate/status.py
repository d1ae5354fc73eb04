"""Where each workload that `migrate` has touched stands, and what comes next for it."""

from contextlib import suppress

from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.migrate.lock import running
from userns_guard.migrate.movable import Movable, fetch_recorded
from userns_guard.migrate.record import RecordError
from userns_guard.migrate.rollout import outstanding

_MEANINGS = {
    "changed": "Not yet watched to the end. `migrate apply` resumes it, and `migrate rollback` undoes it.",
    "unverified": "`migrate apply` looks at it again.",
    "rolling-back": "Not yet seen to be healthy again. `migrate apply` or `migrate rollback` finishes that.",
    "undone": "Someone else has taken hostUsers: false out again.",
    "superseded": "Someone else has set hostUsers: false since the rollback.",
}


class StatusRow(JsonRecord, kw_only=True):
    namespace: str
    kind: str
    name: str
    state: str
    since: str = ""
    detail: str = ""  # why it is unverified, failed or unreadable
    rollout: str = ""  # what its controller has yet to do
    next: str = ""


class Status(JsonRecord, kw_only=True):
    schema: int = SCHEMA
    running: str  # who holds the lock
    workloads: tuple[StatusRow, ...]


def status_of(client: Client, namespace: str) -> Status:
    holder = ""
    with suppress(ForbiddenError):
        holder = running(client)
    touched = fetch_recorded(client, namespace)
    return Status(running=holder, workloads=tuple(map(_row, sorted(touched, key=lambda movable: movable.target))))


def _row(movable: Movable) -> StatusRow:
    namespace, kind, name = movable.target
    try:
        record = movable.record
    except RecordError as error:
        return StatusRow(namespace=namespace, kind=kind, name=name, state="unreadable", detail=str(error))
    return StatusRow(
        namespace=namespace,
        kind=kind,
        name=name,
        state=movable.standing,
        since=record.time if record and record.state == movable.standing else "",
        detail=record.detail if record else "",
        rollout=outstanding(movable),
        next=_MEANINGS.get(movable.standing, ""),
    )
