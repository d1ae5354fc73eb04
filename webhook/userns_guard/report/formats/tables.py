"""A report's tables as plain cells, which the text, Markdown and HTML formats each lay out in their own way."""

from __future__ import annotations

from typing import TYPE_CHECKING

from userns_guard.documents.output import Table
from userns_guard.model.text import counted, listed
from userns_guard.report.formats import wording
from userns_guard.sources.unjudged import by_cause

if TYPE_CHECKING:
    from userns_guard.report.check import CheckResult
    from userns_guard.report.namespaces import NamespaceRow
    from userns_guard.report.report import Report

_URGENT_FIRST = ("unsafe", "unknown", "safe", "exempt")
_NAMESPACES_IN_FULL = 5
_NAMES_IN_A_ROW = 12


def by_urgency(report: Report) -> list[NamespaceRow]:
    return sorted(report.namespaces, key=lambda row: _URGENT_FIRST.index(row.enforce))


def namespaces(report: Report, *, whole: bool) -> Table:
    """Unless `whole` is set, those with the same result share a row."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for row in by_urgency(report):
        brief = not whole and len(report.namespaces) > _NAMESPACES_IN_FULL and row.enforce == "safe"
        effect = "Refuses nothing." if brief else wording.effect(row)
        alike.setdefault((row.name * whole, wording.mode(row, report), row.enforce, effect), []).append(row.name)
    rows = [
        (names[0], mode, enforce, effect)
        if len(names) == 1
        else (counted(len(names), "namespace"), mode, enforce, f"{effect} ({listed(names, limit=_NAMES_IN_A_ROW)})")
        for (_, mode, enforce, effect), names in alike.items()
    ]
    return Table("Can I turn on enforce?", ("Namespace", "Mode", "Enforce", "What it does"), rows, 2)


def details(report: Report) -> list[Table]:
    """Those that text and Markdown show one after the other."""
    from userns_guard.exceptions.output import register_table  # `check` starts sooner without it

    return [unjudged(report), register_table(report.exceptions), _pools(report), storage(report), seen(report)]


def unjudged(result: CheckResult | Report) -> Table:
    """A row for each cause."""
    rows: list[tuple[str, ...]] = []
    for entries, lost in by_cause(result.unjudged):
        titles, places = [each.title for each in entries], [f"{each.file}:{each.line}" for each in entries]
        others = f". Lost with it: {listed([each.title for each in lost])}" if lost else ""
        rows.append((listed(titles), listed(places), entries[0].reason + others))
    return Table("Not judged", ("Object", "Where", "Why"), rows)


def _pools(report: Report) -> Table:
    rows = [(pool.name, pool.status, listed(pool.nodes), "; ".join(pool.reasons)) for pool in report.pools]
    return Table("Nodes", ("Pool", "Status", "Nodes", "Why"), rows, 1)


def storage(report: Report) -> Table:
    rows = [
        (
            row.name + " (default)" * row.default,
            row.status,
            f"{row.claims:,}",
            f"{row.provisioner} gives {row.filesystem}" + (f"; {row.reason}" if row.reason else ""),
        )
        for row in report.storage_classes
    ]
    return Table("Storage classes", ("StorageClass", "Status", "PVCs", "Why"), rows, 1)


def seen(report: Report) -> Table:
    rows = [
        (
            f"{row.kind} {row.namespace}/{row.name}",
            row.rule,
            f"{row.count:,}",
            f"{row.would_refuse:,}",
            wording.utc_minute(row.first),
            wording.utc_minute(row.last),
            row.message,
        )
        for row in report.seen
    ]
    columns = ("Workload", "Rule", "Count", "Enforce refuses", "First", "Last", "Latest message")
    return Table("Seen by the webhook", columns, rows)
