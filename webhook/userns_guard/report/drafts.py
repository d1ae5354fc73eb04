"""Exceptions for what cannot run in a user namespace. They are invalid until a person gives a reason and approves."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from userns_guard.documents.writer import to_yaml
from userns_guard.engine.rules import RULES_BY_NAME, userns_required, windows
from userns_guard.model.text import printable
from userns_guard.policy.exceptions import ExceptionEntry
from userns_guard.report.workloads import OwnerRow, judge_workloads
from userns_guard.sources.source import ClusterState

USUAL_DAYS = 90

_HEADER = """\
# Each of these keeps host users. Fill in reason and approvedBy; until then they are invalid.
# Put them under `exceptions:` in the policy, or in that namespace's userns-guard.io/exceptions annotation.
"""


def draft_exceptions(state: ClusterState, now: datetime) -> str:
    """YAML, or "" where nothing needs one."""
    policy = state.policy
    expires = now.date() + timedelta(days=min(USUAL_DAYS, policy.namespace_exceptions.max_days))
    drafts = []
    for judged in judge_workloads(state.workloads.deployed, state.cluster, policy, now):
        if _needs_one(judged.row):
            names = tuple(sorted({member.workload.goes_by for member in judged.deployed.members}))
            entry = ExceptionEntry(
                namespace=judged.row.namespace, workloads=names, reason="", approved_by="", expires=expires
            )
            drafts.append("".join(f"# {printable(line)}\n" for line in _evidence(judged.row)) + to_yaml([entry]))
    return "\n".join([_HEADER, *drafts]) if drafts else ""


def _needs_one(row: OwnerRow) -> bool:
    """One that is ready needs only to ask, and a Windows pod is never required to."""
    if row.excepted or row.exempt or any(finding.rule == windows.RULE.name for finding in row.findings):
        return False
    return row.verdict == "blocked" or (row.verdict == "uncertain" and userns_required.RULE.name in row.refused_by)


def _evidence(row: OwnerRow) -> Iterator[str]:
    yield f"{row.title} is {row.verdict}:"
    for finding in row.findings:
        if finding.counts and RULES_BY_NAME[finding.rule].judges == "fitness":
            yield f"  {finding.rule}: {finding.message}"
    if row.asks:
        yield "  Remove its hostUsers: false too, as asking is refused under such an exception."
