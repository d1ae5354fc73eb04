"""Tells whether a controller is, even now, unable to make its pods."""

from collections.abc import Iterable

from userns_guard.diagnose.diagnosis import Diagnosis, explain_refusal
from userns_guard.diagnose.events import warnings_about
from userns_guard.model.status import Condition, Event
from userns_guard.model.wire import Object, Wire


class Wanted(Wire):
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False


class Progress(Wire):
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    active: int | list[object] = 0  # a CronJob lists its Jobs
    succeeded: int = 0
    last_schedule_time: str | None = None


class ObservedController(Object):
    spec: Wanted = Wanted()
    status: Progress = Progress()


def explain_controller(kind: str, controller: ObservedController, events: Iterable[Event]) -> Diagnosis | None:
    if controller.metadata.deletion_timestamp or controller.spec.suspend:
        return None
    for condition in controller.status.conditions:
        if (condition.type, condition.status, condition.reason) == ("ReplicaFailure", "True", "FailedCreate"):
            return explain_refusal(condition.message)
    # Most kinds have no such condition, and an event stays for an hour after the trouble has passed.
    refusal = next((e for e in warnings_about(controller.metadata, events) if e.reason == "FailedCreate"), None)
    return explain_refusal(refusal.text) if refusal and _still_short(kind, controller, refusal) else None


def _still_short(kind: str, controller: ObservedController, refusal: Event) -> bool:
    spec, status = controller.spec, controller.status
    if kind == "CronJob":
        return refusal.time > (status.last_schedule_time or "")
    if kind == "DaemonSet":
        return status.current_number_scheduled < max(status.desired_number_scheduled, 1)
    if kind == "Job":
        ended = any(c.type in ("Complete", "Failed") and c.status == "True" for c in status.conditions)
        left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
        return not ended and isinstance(status.active, int) and status.active < min(spec.parallelism, left)
    return status.replicas < spec.replicas
