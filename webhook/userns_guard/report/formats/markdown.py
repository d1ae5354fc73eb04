"""For a pull request's comment, a job's summary or a wiki. Users' text is escaped, so it can add no link or markup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from userns_guard.documents.output import Table, escape_markdown, markdown_table
from userns_guard.report.formats import tables, wording

if TYPE_CHECKING:
    from userns_guard.report.check import CheckResult
    from userns_guard.report.report import Report
    from userns_guard.report.rows import FindingRow

_FINDING_COLUMNS = ("Level", "Rule", "Where", "Finding")


def check(result: CheckResult) -> str:
    rows = [
        (workload.title_and_origin, wording.outcome(workload), *_finding(finding))
        for workload in result.workloads
        for finding in workload.findings
    ]
    unreadable: list[tuple[str, ...]] = [(str(each),) for each in result.unreadable]
    lines = ["# userns-guard check", "", f"**{wording.check_summary(result)}**", ""]
    lines += markdown_table(Table("Could not be read", ("File",), unreadable))
    lines += markdown_table(tables.unjudged(result))
    lines += markdown_table(Table("Findings", ("Workload", "Enforce", *_FINDING_COLUMNS), rows))
    return "\n".join([*lines, *_items([*result.notes, wording.policy_and_date(result)])])


def report(report: Report) -> str:
    findings = [
        (workload.title, wording.state_and_remarks(workload), *_finding(finding))
        for workload in report.workloads
        for finding in workload.findings
    ]
    lines = [
        "# User namespace readiness",
        "",
        f"**{wording.headline(report.summary)}**",
        wording.running(report.summary),
    ]
    lines += ["", *_items(wording.caveats(report))]
    for table in (
        tables.namespaces(report),
        tables.refusals(report),
        tables.unjudged(report),
        tables.fixes(report),
        tables.pools(report),
        tables.storage(report),
        tables.seen(report),
        Table("Workloads with findings", ("Workload", "State", *_FINDING_COLUMNS), findings),
        tables.exceptions(report),
    ):
        lines += markdown_table(table)
    return "\n".join(lines)


def _finding(finding: FindingRow) -> tuple[str, ...]:
    return wording.level(finding), finding.rule, wording.location(finding), f"{finding.message} {finding.fix}"


def _items(sentences: Sequence[str]) -> list[str]:
    return [*(f"- {escape_markdown(sentence)}" for sentence in sentences), ""]
