"""Tells why a controller is unable to create its pods."""

import re
from collections.abc import Iterable

from userns_guard.diagnose.diagnosis import MAX_EVIDENCE, Diagnosis
from userns_guard.diagnose.events import warnings_about
from userns_guard.model.status import Event
from userns_guard.model.text import shorten
from userns_guard.workloads.controllers import Controller

_DENIED = re.compile(r'admission webhook "[^"]*userns-guard[^"]*" denied the request: (.*)', re.DOTALL)
_UNREACHABLE = re.compile(r'failed calling webhook "[^"]*userns-guard[^"]*"')
_ROOT_REFUSED = re.compile(r"violates PodSecurity.*(runAsNonRoot|runAsUser=0)", re.DOTALL)
_INVALID = re.compile(r"is invalid: .*hostUsers", re.DOTALL | re.IGNORECASE)


def explain_controller(controller: Controller, events: Iterable[Event]) -> Diagnosis | None:
    """Returns the reason why the controller cannot create its pods right now, if there is one."""
    if controller.meta.deletion_timestamp or controller.is_suspended:
        return None
    if (failure := controller.replica_failure) and failure.reason == "FailedCreate":
        return explain_refusal(failure.message)
    # Most kinds have no such condition.
    refusal = next((each for each in warnings_about(controller.meta, events) if each.reason == "FailedCreate"), None)
    return explain_refusal(refusal.text) if refusal and controller.lacks_pods_since(refusal) else None


def explain_refusal(text: str) -> Diagnosis:
    """Explains a controller's FailedCreate Event or ReplicaFailure condition, given its message."""
    text = text[: 8 * MAX_EVIDENCE]
    cause, message, fix = "create-failed", "its pods cannot be created.", ""
    if denied := _DENIED.search(text):
        # The refusal holds the rule and the way out already.
        cause, message, text = "refused-by-webhook", f"userns-guard refuses its pods: {denied[1]}", ""
    elif _UNREACHABLE.search(text):
        cause, message = "webhook-unreachable", "its pods cannot be created while userns-guard does not answer."
        fix = "Bring the webhook back, or label the namespace userns-guard.io/mode=audit."
    elif _INVALID.search(text):
        cause, message = "invalid-with-userns", "the API server does not allow its pods as they are written."
        fix = "Run `userns-guard check` on the manifest."
    elif "violates PodSecurity" in text and "procMount" in text:
        message = "Pod Security refuses its pods."
        fix = "Remove procMount. From Kubernetes 1.35, the level baseline allows it with hostUsers: false."
    elif _ROOT_REFUSED.search(text):
        message = "Pod Security refuses its pods."
        fix = "Run as non-root with runAsNonRoot: true. From Kubernetes 1.35, a pod with hostUsers: false need not."
    elif "security context constraint" in text:
        message = "no SCC admits its pods."
        fix = (
            "restricted-v3 takes hostUsers: false and IDs from 1000 to 65534, and restricted-v2 the namespace's range."
        )
    # OpenShift lists what each SCC objects to, so there the field is the cause only if one SCC was tried.
    ours = cause != "create-failed" or ("hostUsers" in text and text.count("provider ") <= 1)
    return Diagnosis(cause=cause, user_namespace=ours, message=message, fix=fix, evidence=shorten(text, MAX_EVIDENCE))
