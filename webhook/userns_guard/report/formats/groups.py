"""What a report has to say of workloads beside the fixes. Each thing is said once, with the workloads it concerns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from userns_guard.engine.rules import FITNESS_RULES, windows
from userns_guard.model.text import counted, sentence
from userns_guard.report.formats import wording

if TYPE_CHECKING:
    from userns_guard.report.report import Report
    from userns_guard.report.rows import FindingRow

_WHAT_IS_REFUSED = {"replacement": "replacement pods", "change": "the next change", "seen": "the next run (gone now)"}
_URGENT_FIRST = ("failing", "held", "withheld", "awaiting-restart", "awaiting-enforce")


class Group(NamedTuple):
    statement: str
    workloads: list[str]  # as KIND NAMESPACE/NAME
    command: str = ""  # that tries a held workload again


class Section(NamedTuple):
    title: str
    groups: list[Group]


def sections(report: Report) -> dict[str, Section]:
    """By the id that each has on the HTML page. None is empty."""
    found = {
        "refusals": Section("What enforce would refuse", _refusals(report)),
        "remarks": Section("Also worth knowing", _remarks(report)),
    }
    return {name: section for name, section in found.items() if section.groups}


def _refusals(report: Report) -> list[Group]:
    refused = defaultdict(list)
    for namespace in report.namespaces:
        for each in namespace.refusals:
            refused[f"{each.kind} {namespace.name}/{each.name}", each.rules].append(_WHAT_IS_REFUSED[each.occasion])
    alike = defaultdict(list)
    for (title, rules), when in refused.items():
        alike[f"Refuses {' and '.join(when)}, for {', '.join(rules)}"].append(title)
    return [Group(words, alike[words]) for words in sorted(alike, reverse=True, key=lambda each: "replacement" in each)]


def _remarks(report: Report) -> list[Group]:
    """The most urgent first."""
    alike = defaultdict(list)
    under_way = [row for state in _URGENT_FIRST for row in report.workloads if row.user_namespace == state]
    for row in under_way:
        if progress := wording.progress(row):
            alike[progress, row.hold.retry if row.hold else ""].append(row.title)
    for row in report.workloads:
        if row.lacks_steering and not (row.exempt or row.excepted):
            alike[wording.LACKS_STEERING, ""].append(row.title)
    found = (
        Group(sentence(f"{counted(len(titles), 'workload')}: {words}"), titles, retry)
        for (words, retry), titles in alike.items()
    )
    return [*found, *_other_findings(report)]


def _other_findings(report: Report) -> Iterator[Group]:
    """Those that no fix deals with, and that are not among the refusals."""
    from userns_guard.report.causes import common_message  # `check` starts sooner without it

    fixed = {title for fix in report.fixes for title in fix.workloads}
    found: dict[str, dict[str, FindingRow]] = defaultdict(dict)
    for row in report.workloads:
        for each in () if row.exempt else row.findings:
            has_fix = row.title in fixed and each.rule in FITNESS_RULES
            if each.counts and not (has_fix or each.refuses) and (each.applies or each.rule == windows.RULE.name):
                found[each.rule].setdefault(row.title, each)
    for rule, findings in sorted(found.items()):
        yield Group(f"{rule}: {common_message([*findings.values()])}", [*findings])
