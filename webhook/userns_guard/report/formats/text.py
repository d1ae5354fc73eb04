"""For people at a terminal. Whoever prints it strips the colours where they are not wanted."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from click import style

from userns_guard.model.text import printable
from userns_guard.report.formats import tables, wording

if TYPE_CHECKING:
    from userns_guard.report.check import Check
    from userns_guard.report.register import ExceptionRow
    from userns_guard.report.report import Report
    from userns_guard.report.rows import FindingRow

_COLOURS = {"good": "green", "doubtful": "yellow", "bad": "red"}
_NARROWEST_COLUMN = 30
_WIDEST_COLUMN = 60


def check(result: Check) -> str:
    lines = []
    for workload in result.workloads:
        if workload.findings:
            colour = "red" if workload.denied else "yellow" if workload.spoken else None
            lines.append(f"{style(printable(workload.title), bold=True)}: {style(wording.outcome(workload), colour)}")
            for finding in workload.findings:
                lines += _finding(finding, urgent=finding.applies)
            lines.append("")
    lines += map(printable, (*result.notes, wording.basis(result)))
    failed = result.unreadable or any(map(result.fails, result.workloads))
    colour = "red" if failed else "green" if result.workloads else "yellow"
    return "\n".join([*lines, style(wording.check_summary(result), colour, bold=True), ""])


def report(report: Report) -> str:
    lines = [style(wording.headline(report.summary), bold=True), wording.running(report.summary), ""]
    for table in (tables.namespaces(report), tables.refusals(report), tables.fixes(report)):
        lines += _table(table)
    lines += [*map(printable, wording.caveats(report)), ""]
    for table in (tables.pools(report), tables.storage(report), tables.seen(report)):
        lines += _table(table)
    if found := [workload for workload in report.workloads if workload.findings or workload.needs_steering]:
        lines.append(style("Workloads with findings", bold=True))
        for workload in found:
            lines.append(printable(f"{workload.title}: {wording.standing(workload)}"))
            for finding in workload.findings:
                lines += _finding(finding, urgent=finding.counts)
        lines.append("")
    return "\n".join([*lines, *_table(tables.exceptions(report.exceptions))])


def exceptions(register: Sequence[ExceptionRow]) -> str:
    return "\n".join(_table(tables.exceptions(register))) or "No exceptions.\n"


def _finding(finding: FindingRow, *, urgent: bool) -> Iterator[str]:
    level = _toned(wording.level(finding)) if urgent else wording.level(finding)
    yield f"  {printable(wording.place(finding))}: {level} {finding.rule}: {printable(finding.message)}"
    if urgent:
        yield f"    {printable(finding.fix)}"


def _toned(cell: str) -> str:
    return style(cell, _COLOURS.get(tables.TONES.get(cell.strip(), "")))


def _table(table: tables.Table) -> Iterator[str]:
    """On a terminal the last column wraps. In a pipe each row stays one line, for grep."""
    if not table.rows:
        return
    rows = [[column.upper() for column in table.columns], *([*map(printable, row)] for row in table.rows)]
    widths = [min(max(len(row[index]) for row in rows), _WIDEST_COLUMN) for index in range(len(table.columns) - 1)]
    indent = 2 + sum(width + 2 for width in widths)
    room = shutil.get_terminal_size((0, 0)).columns - indent
    yield style(table.title, bold=True)
    for number, (*cells, last) in enumerate(rows):
        cells = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        if number and table.status is not None:
            cells[table.status] = _toned(cells[table.status])
        if len(last) > room >= _NARROWEST_COLUMN:
            last = ("\n" + " " * indent).join(textwrap.wrap(last, room, break_on_hyphens=False))
        line = "  ".join(["", *cells, last]).rstrip()
        yield line if number else style(line, dim=True)
    yield ""
