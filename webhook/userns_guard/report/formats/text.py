"""For people at a terminal. The caller strips the colours where they are not wanted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from click import style

from userns_guard.documents.output import coloured
from userns_guard.model.text import printable
from userns_guard.report.formats import wording

if TYPE_CHECKING:
    from userns_guard.report.check import CheckResult
    from userns_guard.report.report import Report
    from userns_guard.report.rows import FindingRow


def check(result: CheckResult) -> str:
    lines = []
    for workload in result.workloads:
        if workload.findings:
            colour = "red" if workload.denied else "yellow" if workload.reported else None
            lines.append(
                f"{style(printable(workload.title_and_origin), bold=True)}: {style(wording.outcome(workload), colour)}"
            )
            for finding in workload.findings:
                lines += _finding(finding, urgent=finding.applies)
            lines.append("")
    for entry in result.unjudged:
        outcome = style("not judged", "red" if result.fails_for(entry) else "yellow")
        lines.append(f"{style(printable(entry.title), bold=True)}: {outcome}")
        lines += [printable(f"  {entry.file}:{entry.line}: {entry.reason}"), ""]
    lines += map(printable, (*result.notes, wording.policy_and_date(result)))
    failed = result.has_errors or result.has_failures
    colour = "red" if failed else "green" if result.workloads and not result.unjudged else "yellow"
    return "\n".join([*lines, style(wording.check_summary(result), colour, bold=True), ""])


def report(report: Report, *, whole: bool = False) -> str:
    from userns_guard.report.formats.summary import in_full, summary  # `check` starts sooner without it

    return in_full(report) if whole else summary(report)


def _finding(finding: FindingRow, *, urgent: bool) -> Iterator[str]:
    level = coloured(wording.level(finding)) if urgent else wording.level(finding)
    yield f"  {printable(wording.location(finding))}: {level} {finding.rule}: {printable(finding.message)}"
    if urgent:
        yield f"    {printable(finding.fix)}"
