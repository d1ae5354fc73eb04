"""Gives every review an answer, also when judging it fails."""

import logging
import time
from datetime import UTC, datetime

import msgspec

from userns_guard.admission.mutation import mutate_pod
from userns_guard.admission.namespaces import validate_namespace
from userns_guard.admission.recorder import ReviewRecorder
from userns_guard.admission.reply import Answer, encode_reply
from userns_guard.admission.review import Request, read_review
from userns_guard.admission.validation import may_be_a_change, validate_workload
from userns_guard.admission.view import ClusterView, Deadline, WouldBlockError
from userns_guard.engine.decide import namespace_settings
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.errors import GuardError
from userns_guard.policy.policy import Policy
from userns_guard.serving.live import LivePolicy

log = logging.getLogger(__name__)


class Reviewer:
    def __init__(self, view: ClusterView, policy: LivePolicy, recorder: ReviewRecorder) -> None:
        self.metrics = recorder.metrics
        self._view, self._policy, self._recorder = view, policy, recorder

    def reply(self, endpoint: str, body: bytes | bytearray, arrived: float, deadline: Deadline | None = None) -> bytes:
        """Raises NotAReviewError. Without deadline it never waits: it raises WouldBlockError, having done nothing."""
        review, policy, now = read_review(body), self._policy.current, datetime.now(UTC)
        try:
            answer = self._answer(endpoint, review.request, policy, now, deadline)
        except WouldBlockError:
            raise
        except Exception as error:
            answer = self._answer_unjudged(endpoint, review.request, policy, now, error)
        reply = encode_reply(review, answer)
        self.metrics.reviews(endpoint, answer.mode, answer.outcome).inc()
        self.metrics.duration[endpoint].observe(time.monotonic() - arrived)
        return reply

    def _answer(
        self, endpoint: str, request: Request, policy: Policy, now: datetime, deadline: Deadline | None
    ) -> Answer:
        if request.holds_workload(policy.known_kinds):
            judge = validate_workload if endpoint == "validate" else mutate_pod
        elif endpoint == "validate" and (request.kind.group, request.kind.kind) == ("", "Namespace"):
            judge = validate_namespace
        else:
            return Answer()
        return judge(request, self._view, policy, self._recorder, now, deadline)

    def _answer_unjudged(
        self, endpoint: str, request: Request, policy: Policy, now: datetime, error: Exception
    ) -> Answer:
        """Fails closed only for a change in enforce mode, as the webhook's own absence does."""
        self.metrics.errors("judging").inc()
        # These two name a field or a limit. Any other error's text could quote the pod.
        cause = str(error) if isinstance(error, msgspec.ValidationError | GuardError) else type(error).__name__
        line = f"userns-guard could not judge this {request.kind.kind}: {cause}."
        view = self._view
        settings = namespace_settings(request.namespace, view.cluster, policy, now.date())
        answer = Answer(mode=settings.mode, warnings=[line])
        if (
            endpoint == "validate"
            and request.holds_workload(policy.known_kinds)
            and settings.mode == "enforce"
            and not settings.exempt
            and may_be_a_change(request, view.cluster, policy, now)
            and not (view.watched and NAMESPACES.plural in view.watched.stale)
        ):
            answer = Answer(mode="enforce", refusals=[f"{line} Correct it, or label the namespace {keys.MODE}=audit."])
        fields = {"uid": request.uid[:64], "namespace": request.namespace[:63], "cause": cause[:600]}
        log.error("judging failed", exc_info=error, extra=fields | {"outcome": answer.outcome})
        return answer
