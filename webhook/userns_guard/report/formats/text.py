"""For people at a terminal. The caller strips the colours where they are not wanted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from click import style

from userns_guard.documents.output import coloured, text_table
from userns_guard.model.text import printable
from userns_guard.report.formats import tables, wording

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


def report(report: Report) -> str:
    lines = [style(wording.headline(report.summary), bold=True), wording.running(report.summary), ""]
    for table in (tables.namespaces(report), tables.refusals(report), tables.unjudged(report), tables.fixes(report)):
        lines += text_table(table)
    lines += [*map(printable, wording.caveats(report)), ""]
    for table in (tables.pools(report), tables.storage(report), tables.seen(report)):
        lines += text_table(table)
    if found := [
        workload
        for workload in report.workloads
        if workload.findings or workload.needs_steering or wording.progress(workload)
    ]:
        lines.append(style("Workloads with findings", bold=True))
        for workload in found:
            lines.append(printable(f"{workload.title}: {wording.state_and_remarks(workload)}"))
            for finding in workload.findings:
                lines += _finding(finding, urgent=finding.counts)
        lines.append("")
    return "\n".join([*lines, *text_table(tables.exceptions(report))])


def _finding(finding: FindingRow, *, urgent: bool) -> Iterator[str]:
    level = coloured(wording.level(finding)) if urgent else wording.level(finding)
    yield f"  {printable(wording.location(finding))}: {level} {finding.rule}: {printable(finding.message)}"
    if urgent:
        yield f"    {printable(finding.fix)}"
