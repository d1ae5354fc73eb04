"""Gives every review an answer, also when judging it fails."""

import logging
import time
from datetime import UTC, datetime

import msgspec

from userns_guard.admission.context import ReviewContext
from userns_guard.admission.mutation import mutate_pod
from userns_guard.admission.namespaces import validate_namespace
from userns_guard.admission.recorder import ReviewRecorder
from userns_guard.admission.review import Answer, encode_reply, read_review
from userns_guard.admission.validation import may_be_a_change, validate_workload
from userns_guard.admission.view import ClusterView, Deadline, WouldBlockError
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.errors import GuardError
from userns_guard.serving.live import LivePolicy

log = logging.getLogger(__name__)


class Reviewer:
    def __init__(self, view: ClusterView, policy: LivePolicy, recorder: ReviewRecorder) -> None:
        self.metrics = recorder.metrics
        self._view, self._policy, self._recorder = view, policy, recorder

    def reply(self, endpoint: str, body: bytes | bytearray, arrived: float, deadline: Deadline | None = None) -> bytes:
        """Answers one AdmissionReview, or raises NotAReviewError.

        Without a deadline it never waits: where it would have to, it raises WouldBlockError, and has recorded nothing.
        """
        review, policy, now = read_review(body), self._policy.current, datetime.now(UTC)
        kind = policy.known_kinds.with_pod_spec(review.request.kind.group, review.request.kind.kind)
        context = ReviewContext(review.request, self._view, policy, self._recorder, now, deadline, kind)
        try:
            answer = _answer(endpoint, context)
        except WouldBlockError:
            raise
        except Exception as error:
            self.metrics.errors("judging").inc()
            answer = _answer_unjudged(endpoint, context, error)
        reply = encode_reply(review, answer)
        self.metrics.reviews(endpoint, answer.mode, answer.outcome).inc()
        self.metrics.duration[endpoint].observe(time.monotonic() - arrived)
        return reply


def _answer(endpoint: str, context: ReviewContext) -> Answer:
    request = context.request
    if context.kind:
        return validate_workload(context) if endpoint == "validate" else mutate_pod(context)
    if endpoint == "validate" and (request.kind.group, request.kind.kind) == ("", NAMESPACES.kind):
        return validate_namespace(context)
    return Answer()


def _answer_unjudged(endpoint: str, context: ReviewContext, error: Exception) -> Answer:
    """Fails closed only for a change in enforce mode, just as the API server does when the webhook is down."""
    request, view = context.request, context.view
    # These two name a field or a limit. Any other error's text could quote the pod.
    cause = str(error) if isinstance(error, msgspec.ValidationError | GuardError) else type(error).__name__
    line = f"userns-guard could not judge this {request.kind.kind}: {cause}."
    settings = context.settings(view.cluster)
    answer = Answer(mode=settings.mode, warnings=[line])
    if (
        endpoint == "validate"
        and context.kind
        and settings.mode == "enforce"
        and not settings.exempt
        and may_be_a_change(context)
        and not (view.watched and NAMESPACES.plural in view.watched.stale)
    ):
        answer = Answer(mode="enforce", refusals=[f"{line} Correct it, or label the namespace {keys.MODE}=audit."])
    fields = {"uid": request.uid[:64], "namespace": request.namespace[:63], "cause": cause[:600]}
    log.error("judging failed", exc_info=error, extra=fields | {"outcome": answer.outcome})
    return answer
