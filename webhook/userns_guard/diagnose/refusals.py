"""Explains a controller that cannot make its pods. Such a refusal reaches no person: it is only on the controller."""

import re

from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.diagnose.pods import MAX_EVIDENCE
from userns_guard.model.text import shorten

_DENIED = re.compile(r'admission webhook "[^"]*userns-guard[^"]*" denied the request: (.*)', re.DOTALL)
_UNREACHABLE = re.compile(r'failed calling webhook "[^"]*userns-guard[^"]*"')
_INVALID = re.compile(r"is invalid: .*hostUsers", re.DOTALL | re.IGNORECASE)


def explain_refusal(text: str) -> Diagnosis:
    """`text` is the message of a FailedCreate event or a ReplicaFailure condition."""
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
    evidence = shorten(text, MAX_EVIDENCE)
    return Diagnosis(cause=cause, user_namespace=cause != "create-failed", message=message, fix=fix, evidence=evidence)
