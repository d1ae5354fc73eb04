"""The record that `migrate apply` keeps on a workload, so that any machine can resume or undo the change."""

from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec.structs import replace

from userns_guard.model import keys
from userns_guard.model.migration import Migration, Phase
from userns_guard.model.stored import NewerVersionError, UnreadableRecordError, decode_record
from userns_guard.model.wire import Json, Meta
from userns_guard.rollout.actions import SetHostUsers
from userns_guard.workloads.controllers import Controller

# undone: someone else removed hostUsers: false. superseded: someone else set it after our rollback.
FieldState = Phase | Literal["untouched", "undone", "superseded"]
UNFINISHED = ("changed", "unverified", "rolling-back")


def record_on(meta: Meta) -> Migration | None:
    """Raises UnreadableRecordError, so that a record which we cannot read is never overwritten."""
    if (text := meta.annotations.get(keys.MIGRATION)) is None:
        return None
    try:
        record = decode_record(text, Migration)
        if record.state == "waiting":
            raise UnreadableRecordError("it is damaged (it has no state)")
    except UnreadableRecordError as error:
        way_out = "" if isinstance(error, NewerVersionError) else "; fix or remove it"
        raise UnreadableRecordError(f"its annotation {keys.MIGRATION} cannot be read: {error}{way_out}") from None
    return replace(record, method="field", turn=False, provisional=False)


def state_of(controller: Controller) -> FieldState:
    """The recorded state, unless the template contradicts it."""
    if (record := record_on(controller.meta)) is None:
        return "untouched"
    if record.expects_user_namespace == controller.workload.asks:
        return record.state
    return "superseded" if controller.workload.asks else "undone"


def record_in(states: Collection[str], controller: Controller | None) -> Migration | None:
    """Its record, if it is in one of these states."""
    return record_on(controller.meta) if controller and state_of(controller) in states else None


def patch_for(controller: Controller, record: Migration, change: SetHostUsers | None) -> Json | None:
    """None if the workload says as much already. A run that resumes starts its timeout and its soak time anew."""
    stored = record_on(controller.meta)
    is_set = change is None or controller.workload.spec.host_users == change.value
    if is_set and stored and (stored.state, stored.detail) == (record.state, record.detail):
        return None
    text = msgspec.json.encode(
        replace(record, began=None, soak_began=None, newest_steady_pod="", last_ready="")
    ).decode()
    metadata = {"resourceVersion": controller.meta.resource_version, "annotations": {keys.MIGRATION: text}}
    return {"metadata": metadata} | (controller.template_patch({"spec": {"hostUsers": change.value}}) if change else {})
