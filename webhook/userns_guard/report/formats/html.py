"""One self-contained page. Workloads travel as data and are drawn a page at a time, so 10,000 stay quick."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2

from userns_guard.documents.output import TONES
from userns_guard.exceptions.output import exception_effect, exception_scope
from userns_guard.exceptions.register import ExceptionRow
from userns_guard.model.text import counted, printable
from userns_guard.report.causes import pools_of
from userns_guard.report.formats import groups, review, tables, wording
from userns_guard.report.report import Report
from userns_guard.report.workloads import OwnerRow, State


class _StateLabel(NamedTuple):
    name: State
    field: str  # in WorkloadCounts
    title: str
    meaning: str


_STATES = (
    _StateLabel("in-user-namespace", "in_user_namespace", "In a user namespace", "Its pods run in one, and are Ready"),
    _StateLabel("ready", "ready", "Ready", "No known blocker; not yet tried"),
    _StateLabel("uncertain", "uncertain", "Uncertain", "A risk that the API cannot settle"),
    _StateLabel("blocked", "blocked", "Blocked", "It would fail to start"),
    _StateLabel("held", "held", "Held", "Kept on host users, as it broke"),
    _StateLabel("failing", "failing", "Failing", "Broken in a user namespace"),
)


def report(report: Report) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_as_text
    )
    environment.filters |= {"counted": counted, "scope": exception_scope, "effect": exception_effect}
    fixes = _numbers_by_workload(fix.workloads for fix in report.fixes)
    exceptions = _numbers_by_workload(row.covers for row in report.exceptions)
    review_tables = {name: table for name, table in review.tables(report).items() if table.rows}
    page = environment.from_string(_asset("report.html")).render(
        report=report,
        states=_STATES,
        groups=groups,
        review=review,
        review_tables=review_tables,
        exception_totals=Counter(row.status for row in report.exceptions),
        tables=tables,
        tones=TONES,
        wording=wording,
        rules=sorted({finding.rule for workload in report.workloads for finding in workload.findings}),
        data={
            "workloads": [_workload(row, fixes[row.title], exceptions[row.title]) for row in report.workloads],
            "fixes": [printable(fix.action) for fix in report.fixes],
            "exceptions": [*map(_exception, report.exceptions)],
            "tables": {
                name: {"rows": [[*map(printable, row)] for row in table.rows], "status": table.status}
                for name, table in review_tables.items()
            },
            "tones": TONES,
        },
        style=style,
        script=script,
        content_policy=f"default-src 'none'; img-src data:; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
    )
    return page + "\n"


def _numbers_by_workload(lists: Iterable[Sequence[str]]) -> defaultdict[str, list[int]]:
    """For each workload, the numbers of the lists that name it, from 1."""
    numbers = defaultdict(list)
    for number, titles in enumerate(lists, 1):
        for title in titles:
            numbers[title].append(number)
    return numbers


def _exception(row: ExceptionRow) -> str:
    what = f"{row.status.capitalize()} exception for {exception_scope(row)}"
    return printable(f"{what}, approved by {row.approved_by}, {row.ends} {row.expires}")


def _workload(workload: OwnerRow, fixes: list[int], exceptions: list[int]) -> dict[str, object]:
    pods = f"{workload.running_in_user_namespace:,} of {counted(workload.running, 'pod')} in a user namespace"
    return {
        "namespace": printable(workload.namespace),
        "kind": printable(workload.shown_kind),
        "name": printable(workload.name),
        "state": workload.state,
        "standing": printable("; ".join(wording.remarks(workload))),
        "refused": workload.would_be_refused,
        "pods": pods if workload.running_in_user_namespace else "",
        "pools": [*map(printable, workload.pools)],
        "fixes": fixes,
        "exceptions": exceptions,
        "findings": [
            [*map(printable, (wording.level(f), f.rule, f.message, f.fix, wording.location(f), ", ".join(pools_of(f))))]
            for f in sorted(workload.findings, key=lambda f: (not f.counts, f.level != "blocker"))
        ],
    }


def _as_text(value: object) -> object:
    """What the template has marked as safe is a subclass of str, and passes as it is."""
    return printable(value) if type(value) is str else value


def _asset(name: str) -> str:
    return (files("userns_guard.report.formats") / "page" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
