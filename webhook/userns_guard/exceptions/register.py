"""The list of exceptions for an auditor: who approved what, why, until when, and what it covers today."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Literal

from userns_guard.documents.output import JsonRecord
from userns_guard.engine.decide import namespace_settings
from userns_guard.engine.rules import RULES_BY_NAME
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.errors import GuardError, InputError
from userns_guard.model.patterns import matches
from userns_guard.policy.exceptions import ExceptionEntry, PodSelector, read_annotation
from userns_guard.policy.settings import Settings
from userns_guard.sources.source import ClusterState, not_allowed


class ExceptionRow(JsonRecord, kw_only=True):
    namespace: str
    workloads: tuple[str, ...] | None
    selector: PodSelector | None
    waive: tuple[str, ...] | None
    reason: str
    approved_by: str
    controls: tuple[str, ...]
    expires: date
    days_left: int
    status: Literal["active", "expired", "void"]  # void: the policy does not let the annotation grant it
    origin: Literal["policy", "annotation"]
    entry: int  # its number there, from 1
    covers: tuple[str, ...]

    @property
    def ends(self) -> str:
        """The word before its last day."""
        return "until" if self.days_left >= 0 else "ended"


def exception_rows(state: ClusterState, today: date) -> tuple[ExceptionRow, ...]:
    """Soonest to expire first."""
    policy = state.policy
    settings = {name: namespace_settings(name, state.cluster, policy, today) for name in state.namespaces}
    covered = _covered(state, settings)
    rows = [
        _row(entry, entry.namespace, "policy", number, covered[id(entry)], today)
        for number, entry in enumerate(policy.exceptions, 1)
        if not state.namespace or matches(state.namespace, entry.namespace)
    ]
    for name, known in settings.items():
        for number, (entry, granted) in enumerate(_annotated(known), 1):
            rows.append(_row(entry, name, "annotation", number, covered[id(entry)] if granted else None, today))
    return tuple(sorted(rows, key=lambda row: (row.expires, row.namespace, row.origin, row.entry)))


def whole_register(state: ClusterState, today: date) -> tuple[ExceptionRow, ...]:
    """Like `exception_rows`, but raises if an exception could be missing from the list."""
    if NAMESPACES.plural in state.cluster.unlisted:
        raise GuardError("not allowed to read namespaces, whose annotations hold exceptions")
    if not state.chosen_policy.known:
        raise GuardError("the installed policy, which holds exceptions, could not be read; give it with --policy")
    return exception_rows(state, today)


def register_warnings(state: ClusterState, today: date) -> Iterator[str]:
    if state.workloads.unlisted:
        yield f"{not_allowed(state.workloads.unlisted)}, so the exceptions may cover more workloads than are shown"
    yield from state.snapshot_gaps()
    for name in state.namespaces:
        for mistake in namespace_settings(name, state.cluster, state.policy, today).misconfigurations:
            yield f"on namespace {name}, {mistake.message}"


def _covered(state: ClusterState, settings: Mapping[str, Settings]) -> defaultdict[int, list[str]]:
    """The workloads that each entry covers, by the entry's id(), as two entries may be equal."""
    covered = defaultdict(list)
    for deployed in state.workloads.deployed:
        if (known := settings[deployed.namespace]).grants:
            workloads = (item.workload for item in deployed.templates_and_pods)
            for entry in {id(g.entry) for w in workloads for g in known.grants_for(w)}:
                covered[entry].append(deployed.title)
    return covered


def _annotated(settings: Settings) -> Iterator[tuple[ExceptionEntry, bool]]:
    """Each entry as written, and whether it was granted. A malformed annotation is among the namespace's mistakes."""
    namespace = settings.namespace
    try:
        written = read_annotation(namespace.annotations.get(keys.EXCEPTIONS, ""), namespace.name, RULES_BY_NAME)
    except InputError:
        return
    granted = [grant.entry for grant in reversed(settings.grants) if grant.origin == "annotation"]
    for entry in written:
        yield (granted.pop(), True) if granted and granted[-1] == entry else (entry, False)


def _row(
    entry: ExceptionEntry,
    namespace: str,
    origin: Literal["policy", "annotation"],
    number: int,
    covers: list[str] | None,
    today: date,
) -> ExceptionRow:
    return ExceptionRow(
        namespace=namespace,
        workloads=entry.workloads,
        selector=entry.selector,
        waive=None if entry.keeps_host_users else entry.waived,
        reason=entry.reason,
        approved_by=entry.approved_by,
        controls=entry.controls,
        expires=entry.expires,
        days_left=(entry.expires - today).days,
        status="void" if covers is None else "expired" if entry.expires < today else "active",
        origin=origin,
        entry=number,
        covers=tuple(covers or ()),
    )
