"""For a pull request's comment, a job's summary or a wiki. Users' text is escaped, so it can add no link or markup."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from userns_guard.documents.output import Table, escape_markdown, markdown_table
from userns_guard.model.text import counted, listed
from userns_guard.report.formats import groups, tables, wording

if TYPE_CHECKING:
    from userns_guard.report.check import CheckResult
    from userns_guard.report.report import Report
    from userns_guard.report.rows import FindingRow

_FINDING_COLUMNS = ("Level", "Rule", "Where", "Finding")
_NAMES_SHOWN = 10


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


def report(report: Report, *, whole: bool = False) -> str:
    from userns_guard.report.formats import review  # `check` starts sooner without it

    lines = ["# User namespace readiness", "", f"**{wording.headline(report.summary)}**"]
    lines += [wording.running(report.summary), wording.enforce_summary(report), "", *_fixes(report, whole)]
    lines += markdown_table(tables.namespaces(report, whole=whole))
    if forecast := report.autopilot:
        lines += [*markdown_table(forecast.table(whole=whole)), *_items(forecast.sentences)]
    lines += (line for section in groups.sections(report).values() for line in _section(section, whole))
    lines += (line for table in tables.details(report) for line in markdown_table(table))
    lines += [f"## {review.TITLE}", "", *_items(review.findings(report))]
    if whole:
        lines += (line for table in review.tables(report).values() for line in markdown_table(table))
        rows = [
            (workload.title, wording.state_and_remarks(workload), *cells)
            for workload in report.workloads
            for cells in [*map(_finding, workload.findings)] or [("",) * len(_FINDING_COLUMNS)]
        ]
        lines += markdown_table(Table("Workloads", ("Workload", "State", *_FINDING_COLUMNS), rows))
    return "\n".join([*lines, "## Basis", "", *_items(wording.caveats(report))])


def _fixes(report: Report, whole: bool) -> Iterator[str]:
    if report.fixes:
        yield from ("## What to fix, in this order", "")
    for number, fix in enumerate(report.fixes, 1):
        figures = f"{counted(fix.helps, 'workload')}; {wording.gain(report.fixes, number)}."
        yield from (f"### {number}. {escape_markdown(fix.action)}", "")
        yield from _items([fix.why, figures, _names(fix.workloads, whole)])
        # A command is one line that starts with a program's name, so it cannot close the fence.
        yield from (f"{fix.purpose}:", "", "```sh", *fix.commands, "```", "")


def _section(section: groups.Section, whole: bool) -> Iterator[str]:
    yield from (f"## {section.title}", "")
    for statement, workloads, command in section.groups:
        yield from (f"- {escape_markdown(statement)}", f"  - {escape_markdown(_names(workloads, whole))}")
        yield from ("", "    ```sh", f"    {command}", "    ```") if command else ()
    yield ""


def _names(workloads: Sequence[str], whole: bool) -> str:
    return listed(workloads, limit=len(workloads) if whole else _NAMES_SHOWN)


def _finding(finding: FindingRow) -> tuple[str, ...]:
    return wording.level(finding), finding.rule, wording.location(finding), f"{finding.message} {finding.fix}"


def _items(sentences: Sequence[str]) -> list[str]:
    return [*(f"- {escape_markdown(sentence)}" for sentence in sentences), ""]
