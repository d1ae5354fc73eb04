"""Replicas can differ on holds, so the one that mutates a pod tells the one that validates it why it left it alone."""

from datetime import datetime

from msgspec import Raw

from userns_guard.admission.review import fields_sent
from userns_guard.model import keys
from userns_guard.model.wire import Json, timestamp
from userns_guard.model.workload import Workload


def mark_withheld(pod: Json, sent: Raw, now: datetime) -> None:
    """Does nothing where the mark could not be told from one that the client wrote."""
    if fields_sent(sent):
        meta = pod["metadata"]
        meta["annotations"] = (meta.get("annotations") or {}) | {keys.WITHHELD: timestamp(now)}


def was_just_withheld(pod: Workload, raw: Raw) -> bool:
    """Whether admission made the mark. One that the client sent counts for nothing."""
    if keys.WITHHELD not in pod.meta.annotations or not pod.is_pod:
        return False
    sent = [fields.get("f:metadata", {}).get("f:annotations", {}) for fields in fields_sent(raw)]
    return bool(sent) and not any(f"f:{keys.WITHHELD}" in annotations for annotations in sent)
