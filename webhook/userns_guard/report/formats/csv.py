"""For spreadsheets. No cell can be taken for a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from userns_guard.model.text import printable
from userns_guard.report.formats import tables
from userns_guard.report.register import ExceptionRow
from userns_guard.report.report import Report

Cell = str | int | bool | None

_STARTS_A_FORMULA = (
    "=",
    "+",
    "-",
    "@",
    "\uff1d",
    "\uff0b",
    "\uff0d",
    "\uff20",
)  # full-width forms count in some locales
_WORKLOAD = "namespace,enforce,kind,name,state,verdict,asks,denied,replacementsRefused,excepted,running"
_FINDING = "rule,level,waived,path,message,fix,file,line,pod"
_EXCEPTION = "namespace,workloads,grants,status,expires,daysLeft,approvedBy,reason,controls,origin,entry,covers"


def report(report: Report) -> str:
    return _written(f"{_WORKLOAD},{_FINDING}", _findings(report))


def exceptions(register: Sequence[ExceptionRow]) -> str:
    return _written(_EXCEPTION, map(_exception, register))


def _findings(report: Report) -> Iterator[tuple[Cell, ...]]:
    """One row a finding, and one for a workload that has none."""
    enforce = {namespace.name: namespace.enforce for namespace in report.namespaces}
    for w in report.workloads:
        start = (w.namespace, enforce[w.namespace], w.kind, w.name, w.state, w.verdict, w.asks, w.denied)
        workload = (*start, bool(w.replacements_refused_by), w.excepted, w.running)
        for f in w.findings:
            yield (*workload, f.rule, f.level, f.waived, f.path, f.message, f.fix, f.file, f.line, f.pod)
        if not w.findings:
            yield (*workload, *(None for _ in _FINDING.split(",")))


def _exception(row: ExceptionRow) -> tuple[Cell, ...]:
    what = (row.namespace, tables.scope(row), tables.grant(row), row.status, str(row.expires), row.days_left)
    return (*what, row.approved_by, row.reason, "; ".join(row.controls), row.origin, row.entry, "; ".join(row.covers))


def _written(header: str, rows: Iterable[Sequence[Cell]]) -> str:
    text = io.StringIO()
    # Quoted, a cell stays whole where a spreadsheet splits on semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header.split(","))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Cell) -> str | int:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return value
    text = printable(value or "")
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
