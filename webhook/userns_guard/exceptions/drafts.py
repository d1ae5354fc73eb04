"""Exceptions for what cannot run in a user namespace. They are invalid until a person gives a reason and approves."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from userns_guard.documents.writer import to_yaml
from userns_guard.engine.decide import decide
from userns_guard.engine.rules import RULES_BY_NAME, userns_required, windows
from userns_guard.model.decision import Decision, Occasion
from userns_guard.model.text import printable
from userns_guard.policy.exceptions import ExceptionEntry
from userns_guard.sources.owners import DeployedWorkload, TemplateOrPod
from userns_guard.sources.source import ClusterState

USUAL_DAYS = 90

_HEADER = """\
# Each of these keeps host users. Fill in reason and approvedBy; until then they are invalid.
# Put them under `exceptions:` in the policy, or in that namespace's userns-guard.io/exceptions annotation.
"""


def draft_exceptions(state: ClusterState, now: datetime) -> str:
    """Returns the drafts as YAML, or "" if no workload needs an exception."""
    policy = state.policy
    expires = now.date() + timedelta(days=min(USUAL_DAYS, policy.namespace_exceptions.max_days))
    drafts = []
    for owner in state.workloads.deployed:
        judged = [
            (item, decide(item.workload, state.cluster, policy, Occasion.CHANGE, now))
            for item in owner.templates_and_pods
        ]
        # A template that counts as injected is admitted, although what other webhooks add may keep its pods from that.
        injected = any(decision.inject for _, decision in judged[: len(owner.templates)])
        if needing := [each for each in judged if _needs_exception(*each, template_is_injected=injected)]:
            names = owner.exception_patterns
            entry = ExceptionEntry(
                namespace=owner.namespace, workloads=names, reason="", approved_by="", expires=expires
            )
            comments = dict.fromkeys(_evidence(owner, needing))
            drafts.append("".join(f"# {printable(line)}\n" for line in comments) + to_yaml([entry]))
    return "\n".join([_HEADER, *drafts]) if drafts else ""


def _needs_exception(item: TemplateOrPod, decision: Decision, *, template_is_injected: bool) -> bool:
    """A ready workload only has to set hostUsers: false, and a Windows pod is never required to."""
    if decision.excepted or decision.exempt or any(finding.rule == windows.RULE.name for finding in decision.findings):
        return False
    lacks_one = not decision.hold and any(finding.rule == userns_required.RULE.name for finding in decision.concerns)
    required = lacks_one and (template_is_injected or not item.has_template)
    return decision.verdict == "blocked" or (decision.verdict == "uncertain" and required)


def _evidence(owner: DeployedWorkload, needing: Sequence[tuple[TemplateOrPod, Decision]]) -> Iterator[str]:
    blocked = any(decision.verdict == "blocked" for _, decision in needing)
    yield f"{owner.title} is {'blocked' if blocked else 'uncertain'}:"
    for _, decision in needing:
        for finding in decision.findings:
            if not finding.waived and finding.level != "note" and RULES_BY_NAME[finding.rule].judges == "fitness":
                yield f"  {finding.rule}: {finding.message}"
    if any(item.workload.asks and not item.has_template for item in owner.templates_and_pods):
        yield "  Remove its hostUsers: false too, as asking is refused under such an exception."
