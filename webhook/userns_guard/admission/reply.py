"""Writes the answer to an AdmissionReview, within the limits that the API server sets."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from userns_guard.admission.review import Review
from userns_guard.model.text import printable, shorten

Outcome = Literal["allowed", "warned", "denied"]

# Past 4,096 characters of warnings from all webhooks together, the API server cuts each to 256 and drops the rest.
_WARNINGS_LIMIT = 3000
_REFUSAL_LIMIT = 6000
_LINE_LIMIT = 1000


class Answer(Struct, kw_only=True, gc=False):
    mode: Literal["audit", "enforce", "none"] = "none"  # "none" where nothing was judged
    warnings: Sequence[str] = ()
    refusals: Sequence[str] = ()
    rules: Sequence[str] = ()  # for the audit annotation
    patch: Sequence[dict[str, Any]] = ()

    @property
    def outcome(self) -> Outcome:
        return "denied" if self.refusals else "warned" if self.warnings else "allowed"


def encode_reply(review: Review, answer: Answer) -> bytes:
    response: dict[str, Any] = {"uid": review.request.uid, "allowed": not answer.refusals}
    if answer.refusals:
        message = " | ".join(_lines_that_fit(answer.refusals, _REFUSAL_LIMIT))
        response["status"] = {"code": 403, "reason": "Forbidden", "message": message}
    if answer.warnings:
        response["warnings"] = _lines_that_fit(answer.warnings, _WARNINGS_LIMIT)
    if answer.refusals or answer.warnings:
        findings = " | ".join(_lines_that_fit((*answer.refusals, *answer.warnings), _LINE_LIMIT + 100))
        response["auditAnnotations"] = {
            "outcome": answer.outcome,
            "mode": answer.mode,
            "rules": ",".join(answer.rules),
            "findings": findings,
        }
    if answer.patch:
        response["patchType"], response["patch"] = "JSONPatch", msgspec.json.encode(answer.patch)  # bytes go as base64
    return msgspec.json.encode({"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response})


def _lines_that_fit(lines: Sequence[str], limit: int) -> list[str]:
    """Whole lines, as many as fit. The API server silently drops a warning that holds a control character."""
    kept: list[str] = []
    for line in lines:
        line = shorten(printable(line[: _LINE_LIMIT + 1]), _LINE_LIMIT)
        limit -= len(line)
        if limit < 0:
            return [*kept, f"{len(lines) - len(kept):,} more: `userns-guard check` lists them all."]
        kept.append(line)
    return kept
