"""Tells the log, the metrics and the ledger what a review found. None of them is given any more of the pod."""

import logging
from collections.abc import Sequence
from datetime import datetime

from userns_guard.admission.metrics import Metrics
from userns_guard.admission.reply import Answer
from userns_guard.admission.review import Request
from userns_guard.ledger.recorder import LedgerRecorder
from userns_guard.ledger.records import INJECTION_WITHHELD
from userns_guard.model.decision import Decision, Occasion
from userns_guard.model.text import shorten
from userns_guard.model.workload import Workload

_FINDINGS_LOGGED = 5

log = logging.getLogger(__name__)


class ReviewRecorder:
    def __init__(self, metrics: Metrics, ledger: LedgerRecorder | None) -> None:
        self.metrics = metrics
        self._ledger = ledger

    def findings(
        self,
        request: Request,
        workload: Workload,
        occasion: Occasion,
        decision: Decision,
        answer: Answer,
        now: datetime,
    ) -> None:
        refusing = {finding.rule for finding in decision.refusals}
        messages = {finding.rule: finding.message for finding in reversed(decision.concerns)}
        for rule, message in messages.items():
            refused = rule in refusing and answer.outcome == "denied"
            self.metrics.decisions(rule, answer.mode, "denied" if refused else "warned").inc()
            if self._ledger and not request.dry_run:
                self._ledger.record(workload, rule, message, now, would_refuse=rule in refusing, refused=refused)
        self.log(request, workload.name, answer, occasion=occasion.value, wouldRefuse=decision.denied)

    def withheld(self, request: Request, pod: Workload, reason: str, now: datetime) -> None:
        self.metrics.mutations("withheld").inc()
        if self._ledger and not request.dry_run:
            message = f"not given a user namespace, because {reason}."
            self._ledger.record(pod, INJECTION_WITHHELD, message, now, would_refuse=False, refused=False)

    def log(self, request: Request, name: str, answer: Answer, **more: object) -> None:
        lines: Sequence[str] = (*answer.refusals, *answer.warnings)[:_FINDINGS_LOGGED]
        fields = {
            "uid": request.uid[:64],
            "mode": answer.mode,
            "namespace": request.namespace[:63],
            "kind": request.kind.kind[:63],
            "object": name[:253],
            "operation": request.operation[:16],
            "user": request.user_info.username[:253],
            "dryRun": request.dry_run,
            "rules": answer.rules,
            "findings": [shorten(line, 600) for line in lines],
        }
        log.info(answer.outcome, extra=fields | more)
