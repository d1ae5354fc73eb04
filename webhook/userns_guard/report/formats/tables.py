"""A report's tables as plain cells, which the text, Markdown and HTML formats each lay out in their own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from userns_guard.model.text import counted, listed
from userns_guard.report.formats import wording

if TYPE_CHECKING:
    from userns_guard.report.namespaces import NamespaceRow
    from userns_guard.report.register import ExceptionRow
    from userns_guard.report.report import Report

# What a word in a status column means to a reader, for formats that have colour
TONES = {
    **dict.fromkeys(("safe", "compatible", "supported", "active"), "good"),
    **dict.fromkeys(("unknown", "unproven", "risk"), "doubtful"),
    **dict.fromkeys(("unsafe", "incompatible", "unsupported", "expired", "void", "blocker"), "bad"),
}

_URGENT_FIRST = ("unsafe", "unknown", "safe", "exempt")
_OCCASIONS = {"replacement": "replacement pods", "change": "its next change", "seen": "its next run (gone now)"}
_NAMESPACES_IN_FULL = 10


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    status: int | None = None  # the column whose words are among TONES


def by_urgency(report: Report) -> list[NamespaceRow]:
    return sorted(report.namespaces, key=lambda row: _URGENT_FIRST.index(row.enforce))


def namespaces(report: Report) -> Table:
    """Where there are many, those that fare alike share a row."""
    many = len(report.namespaces) > _NAMESPACES_IN_FULL
    alike: dict[tuple[str, ...], list[str]] = {}
    for row in by_urgency(report):
        apart = "" if many and not row.refusals else row.name
        alike.setdefault((apart, row.mode, row.enforce, wording.effect(row)), []).append(row.name)
    rows: list[tuple[str, ...]] = [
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


def fixes(report: Report) -> Table:
    rows: list[tuple[str, ...]] = []
    for number, fix in enumerate(report.fixes, 1):
        more = f"; also needed by {fix.helps - fix.frees:,} more" if fix.helps > fix.frees else ""
        rows.append((f"{number}. {fix.action}", f"{counted(fix.frees, 'workload')}{more}"))
    return Table("What to fix, in this order", ("Fix", "Frees"), rows)


def pools(report: Report) -> Table:
    rows: list[tuple[str, ...]] = [
        (pool.name, pool.status, listed(pool.nodes, limit=2), "; ".join(pool.reasons)) for pool in report.pools
    ]
    return Table("Nodes", ("Pool", "Status", "Nodes", "Why"), rows, 1)


def storage(report: Report) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            row.name + " (default)" * row.default,
            row.status,
            f"{row.claims:,}",
            f"{row.provisioner} gives {row.filesystem}" + (f"; {row.reason}" if row.reason else ""),
        )
        for row in report.storage_classes
    ]
    return Table("Storage classes", ("Class", "Status", "Claims", "Why"), rows, 1)


def seen(report: Report) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            f"{row.kind} {row.namespace}/{row.name}",
            row.rule,
            f"{row.count:,}",
            f"{row.would_refuse:,}",
            wording.moment(row.first),
            wording.moment(row.last),
            row.message,
        )
        for row in report.seen
    ]
    columns = ("Workload", "Rule", "Count", "Enforce refuses", "First", "Last", "Latest message")
    return Table("Seen by the webhook", columns, rows)


def exceptions(register: Sequence[ExceptionRow]) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            row.namespace,
            scope(row),
            row.status,
            str(row.expires),
            row.approved_by,
            f"{row.origin} #{row.entry}",
            _why(row),
        )
        for row in register
    ]
    return Table("Exceptions", ("Namespace", "Workloads", "Status", "Expires", "Approved by", "From", "Why"), rows, 2)


def scope(row: ExceptionRow) -> str:
    chosen = list(row.workloads or ())
    if row.selector:
        terms = [f"{key}={value}" for key, value in row.selector.match_labels.items()]
        terms += [f"{t.key} {t.operator} {'|'.join(t.values)}".rstrip() for t in row.selector.match_expressions]
        chosen.append(f"labels {' and '.join(terms)}")
    return ", ".join(chosen) or "all"


def grant(row: ExceptionRow) -> str:
    return "Keeps host users" if row.waive is None else f"Waives {', '.join(row.waive)}"


def _why(row: ExceptionRow) -> str:
    controls = f" Controls: {'; '.join(row.controls)}." if row.controls else ""
    return f"{row.reason.strip().rstrip('.')}.{controls} {grant(row)} for {counted(len(row.covers), 'workload')} today."
