"""A report's tables as plain cells, which the text, Markdown and HTML formats each lay out in their own way."""

from __future__ import annotations

from typing import TYPE_CHECKING

from userns_guard.documents.output import Table
from userns_guard.model.text import counted, listed
from userns_guard.report.formats import wording

if TYPE_CHECKING:
    from userns_guard.report.check import CheckResult
    from userns_guard.report.namespaces import NamespaceRow
    from userns_guard.report.report import Report

_URGENT_FIRST = ("unsafe", "unknown", "safe", "exempt")
_OCCASIONS = {"replacement": "replacement pods", "change": "its next change", "seen": "its next run (gone now)"}
_NAMESPACES_IN_FULL = 10


def by_urgency(report: Report) -> list[NamespaceRow]:
    return sorted(report.namespaces, key=lambda row: _URGENT_FIRST.index(row.enforce))


def namespaces(report: Report) -> Table:
    """Where there are many, those with the same result share a row."""
    many = len(report.namespaces) > _NAMESPACES_IN_FULL
    alike: dict[tuple[str, ...], list[str]] = {}
    for row in by_urgency(report):
        apart = "" if many and not row.refusals else row.name
        alike.setdefault((apart, row.mode, row.enforce, wording.effect(row)), []).append(row.name)
    rows = [
        (names[0], mode, enforce, effect)
        if len(names) == 1
        else (counted(len(names), "namespace"), mode, enforce, f"{effect} ({', '.join(names)})")
        for (_, mode, enforce, effect), names in alike.items()
    ]
    return Table("Can I turn on enforce?", ("Namespace", "Mode", "Enforce", "What it does"), rows, 2)


def refusals(report: Report) -> Table:
    rows: list[tuple[str, ...]] = []
    for namespace in report.namespaces:
        occasions: dict[tuple[str, str], list[str]] = {}
        for each in namespace.refusals:
            workload = f"{each.kind} {namespace.name}/{each.name}"
            occasions.setdefault((workload, ", ".join(each.rules)), []).append(_OCCASIONS[each.occasion])
        rows += [(workload, " and ".join(when), rules) for (workload, rules), when in occasions.items()]
    return Table("What enforce would refuse", ("Workload", "Refused", "Rules"), rows)


def unjudged(result: CheckResult | Report) -> Table:
    rows: list[tuple[str, ...]] = [(each.title, f"{each.file}:{each.line}", each.reason) for each in result.unjudged]
    return Table("Not judged", ("Object", "Where", "Why"), rows)


def fixes(report: Report) -> Table:
    rows: list[tuple[str, ...]] = []
    for number, fix in enumerate(report.fixes, 1):
        more = f"; also needed by {fix.helps - fix.frees:,} more" if fix.helps > fix.frees else ""
        rows.append((f"{number}. {fix.action}", f"{counted(fix.frees, 'workload')}{more}"))
    return Table("What to fix, in this order", ("Fix", "Frees"), rows)


def pools(report: Report) -> Table:
    rows = [(pool.name, pool.status, listed(pool.nodes, limit=2), "; ".join(pool.reasons)) for pool in report.pools]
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


def exceptions(report: Report) -> Table:
    from userns_guard.exceptions.register import register_table  # `check` starts sooner without it

    return register_table(report.exceptions)
