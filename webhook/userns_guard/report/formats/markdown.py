"""For a pull request's comment, a job's summary or a wiki. Users' text is escaped, so it can add no link or markup."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from userns_guard.model.text import printable
from userns_guard.report.formats import tables, wording

if TYPE_CHECKING:
    from userns_guard.report.check import Check
    from userns_guard.report.register import ExceptionRow
    from userns_guard.report.report import Report
    from userns_guard.report.rows import FindingRow

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_FINDING_COLUMNS = ("Level", "Rule", "Where", "Finding")


def check(result: Check) -> str:
    rows = [
        (workload.title, wording.outcome(workload), *_finding(finding))
        for workload in result.workloads
        for finding in workload.findings
    ]
    unreadable: list[tuple[str, ...]] = [(str(each),) for each in result.unreadable]
    lines = ["# userns-guard check", "", f"**{wording.check_summary(result)}**", ""]
    lines += _table(tables.Table("Could not be read", ("File",), unreadable))
    lines += _table(tables.Table("Findings", ("Workload", "Enforce", *_FINDING_COLUMNS), rows))
    return "\n".join([*lines, *_items([*result.notes, wording.basis(result)])])


def report(report: Report) -> str:
    findings = [
        (workload.title, wording.standing(workload), *_finding(finding))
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
        tables.fixes(report),
        tables.pools(report),
        tables.storage(report),
        tables.seen(report),
        tables.Table("Workloads with findings", ("Workload", "State", *_FINDING_COLUMNS), findings),
        tables.exceptions(report.exceptions),
    ):
        lines += _table(table)
    return "\n".join(lines)


def exceptions(register: Sequence[ExceptionRow]) -> str:
    return "\n".join(_table(tables.exceptions(register))) or "No exceptions.\n"


def _finding(finding: FindingRow) -> tuple[str, ...]:
    return wording.level(finding), finding.rule, wording.place(finding), f"{finding.message} {finding.fix}"


def _items(sentences: Sequence[str]) -> list[str]:
    return [*(f"- {_escaped(sentence)}" for sentence in sentences), ""]


def _table(table: tables.Table) -> Iterator[str]:
    if table.rows:
        yield from (f"## {table.title}", "", _row(table.columns), "|" + "---|" * len(table.columns))
        yield from (*map(_row, table.rows), "")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
