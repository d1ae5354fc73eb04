"""The report for a terminal: a screenful that says each cause once, or with --all everything."""

from collections.abc import Iterator, Sequence

from click import style

from userns_guard.documents.output import Table, text_table
from userns_guard.documents.terminal import (
    command_lines,
    first_that_fits,
    heading,
    line_width,
    name_lines,
    paragraphs,
    wrapped,
)
from userns_guard.exceptions.output import exception_scope
from userns_guard.model.text import counted
from userns_guard.report.causes import Remedy
from userns_guard.report.formats import groups, review, tables, wording
from userns_guard.report.report import Report

# Ever shorter: how many fixes are shown, how many of those with their reason, and how many entries each other list has
_LENGTHS = (
    (16, 16, 12), (12, 12, 6), (12, 6, 6), (12, 3, 4), (10, 2, 3), (8, 2, 3), (6, 2, 3), (5, 1, 3), (5, 1, 2),
    (4, 1, 2), (3, 1, 2), (3, 1, 1), (2, 1, 1),
)  # fmt: skip


def summary(report: Report) -> str:
    sections = groups.sections(report).values()
    return first_that_fits(
        paragraphs(
            _headline(report),
            _fixes(report, shown, explained),
            _table(tables.namespaces(report, whole=False), limit + 2),
            _autopilot(report, limit + 2),
            *(_section(section, limit) for section in sections),
            _table(tables.unjudged(report), limit),
            _exceptions(report, limit),
            _review(report),
            _basis(report, "--all adds every workload, the nodes and the storage; -o html gives a page to share."),
        )
        for shown, explained, limit in _LENGTHS
    )


def in_full(report: Report) -> str:
    return paragraphs(
        _headline(report),
        _fixes(report, len(report.fixes), len(report.fixes), whole=True),
        _table(tables.namespaces(report, whole=True)),
        _autopilot(report),
        *map(_section, groups.sections(report).values()),
        *map(_table, tables.details(report)),
        _review(report),
        *map(_table, review.tables(report).values()),
        _workloads(report),
        _basis(report),
    )


def remedy_lines(remedy: Remedy, indent: int, *, explained: bool, whole: bool) -> Iterator[str]:
    """Yields what stands beneath a remedy's action: why, for which workloads, and the command."""
    if explained:
        yield from wrapped(f"{remedy.rules[0]}: {remedy.why}" if len(remedy.rules) == 1 else remedy.why, indent)
    yield from workload_lines(remedy.workloads, indent, whole=whole)
    shown = remedy.commands if whole else remedy.commands[:1]
    purpose = remedy.purpose + f" (1 of {len(remedy.commands)})" * (len(shown) < len(remedy.commands))
    for command in shown:
        yield from command_lines(purpose, command, indent)


def workload_lines(titles: Sequence[str], indent: int, *, whole: bool) -> list[str]:
    """Leaves out the kinds, to fit more names. A kind holds no space."""
    names = [title.partition(" ")[2] for title in titles]
    return [style(line, dim=True) for line in name_lines(names, indent, whole=whole)]


def _headline(report: Report) -> list[str]:
    rest = f"{wording.running(report.summary)} {wording.enforce_summary(report)}".rstrip()
    return [*heading(wording.headline(report.summary)), *wrapped(rest)]


def _fixes(report: Report, shown: int, explained: int, *, whole: bool = False) -> Iterator[str]:
    fixes = report.fixes
    if fixes:
        yield from heading("What to fix, in this order")
    for number, fix in enumerate(fixes[:shown], 1):
        title = f"{number:>2}. {fix.action} ({counted(fix.helps, 'workload')}; {wording.gain(fixes, number)})"
        yield from (style(line, bold=True) for line in wrapped(title, 1, 4))
        yield from remedy_lines(fix, 5, explained=number <= explained, whole=whole)
    yield from _left_out(len(fixes) - shown)


def _section(section: groups.Section, limit: int | None = None) -> Iterator[str]:
    shown = section.groups[:limit]
    yield from heading(section.title)
    for statement, workloads, command in shown:
        yield from wrapped(statement, 2, 2)
        yield from workload_lines(workloads, 5, whole=limit is None)
        yield from command_lines("To try again", command, 5) if command else ()
    yield from _left_out(len(section.groups) - len(shown))


def _table(table: Table, limit: int | None = None) -> list[str]:
    shown = table.rows[:limit]
    lines = [line for line in text_table(table._replace(rows=shown), line_width()) if line]
    return [*lines, *_left_out(len(table.rows) - len(shown))]


def _autopilot(report: Report, limit: int | None = None) -> Iterator[str]:
    if forecast := report.autopilot:
        yield from _table(forecast.table(whole=limit is None), limit)
        yield from (line for text in forecast.sentences for line in wrapped(text, 2, 2))


def _exceptions(report: Report, limit: int) -> Iterator[str]:
    if report.exceptions:
        yield from heading("Exceptions (userns-guard exceptions list)")
    for row in report.exceptions[:limit]:
        status = {"active": f"until {row.expires}", "expired": f"expired on {row.expires}", "void": "void"}[row.status]
        names = [title.partition("/")[2] for title in row.covers] or ["no workload"]
        yield from name_lines(names, 2, before=f"{row.namespace}/{exception_scope(row)}: {status}; matches ")
    yield from _left_out(len(report.exceptions) - limit)


def _review(report: Report) -> Iterator[str]:
    if report.workloads:
        yield from heading(review.TITLE)
        yield from (line for text in review.findings(report) for line in wrapped(text, 2, 2))


def _workloads(report: Report) -> Iterator[str]:
    if report.workloads:
        yield from heading("Workloads")
    for workload in report.workloads:
        yield from wrapped(f"{workload.title}: {wording.state_and_remarks(workload)}", 2, 4)
        for each in workload.findings:
            yield from wrapped(f"{wording.location(each)}: {wording.level(each)} {each.rule}: {each.message}", 4, 2)
            yield from wrapped(each.fix, 6) if each.counts else ()


def _basis(report: Report, *more: str) -> list[str]:
    return [line for text in (*wording.caveats(report), *more) for line in wrapped(text, hanging=2)]


def _left_out(number: int) -> list[str]:
    return [f"  and {number:,} more (--all)"] if number > 0 else []
