"""Says for each namespace whether it is safe to turn on enforce mode."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from userns_guard.documents.output import JsonRecord
from userns_guard.engine.decide import decide, namespace_settings
from userns_guard.engine.request_type import classify_next_pod
from userns_guard.engine.rules import userns_required
from userns_guard.ledger import records
from userns_guard.ledger.recorder import ledger_name
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.decision import Mode
from userns_guard.model.text import counted, listed
from userns_guard.model.workload import Workload
from userns_guard.policy.exceptions import EVERY_RULE
from userns_guard.policy.settings import Settings
from userns_guard.report.workloads import JudgedWorkload, OwnerRow
from userns_guard.sources.source import ClusterState, not_allowed

Safety = Literal["safe", "unsafe", "unknown", "exempt"]

_NOTICE_DAYS = 30


class WorkloadCounts(JsonRecord, kw_only=True):
    """Each workload is in a user namespace, ready, uncertain, blocked, held or failing. The other counts overlap."""

    workloads: int
    in_user_namespace: int
    ready: int
    uncertain: int
    blocked: int
    excepted: int
    asking: int
    denied: int
    running_pods: int
    running_pods_in_user_namespace: int  # and ready
    failing_pods_in_user_namespace: int
    failing: int
    awaiting_restart: int
    withheld: int
    held: int
    host_root: int
    host_root_ready: int  # those of them that could move now
    host_root_unknown: int
    root_in_user_namespace: int  # and not on their node


class RefusalRow(JsonRecord, kw_only=True):
    kind: str
    name: str
    # change: its next change. replacement: a pod that replaces one of today's. seen: gone now, but in the ledger.
    occasion: Literal["replacement", "change", "seen"]
    rules: tuple[str, ...]


class NamespaceRow(JsonRecord, kw_only=True):
    name: str
    mode: Mode
    require: bool
    inject: bool
    auto: bool  # it injects each workload in its turn with the autopilot
    enforce: Safety
    refusals: tuple[RefusalRow, ...]
    doubts: tuple[str, ...]
    # How many workloads' new pods enforce mode changes
    injected: int
    steered: int
    mistakes: tuple[str, ...]
    counts: WorkloadCounts


def counts_of(rows: Sequence[OwnerRow]) -> WorkloadCounts:
    states, progress = [row.state for row in rows], [row.user_namespace for row in rows]
    return WorkloadCounts(
        workloads=len(rows),
        in_user_namespace=states.count("in-user-namespace"),
        ready=states.count("ready"),
        uncertain=states.count("uncertain"),
        blocked=states.count("blocked"),
        excepted=sum(row.excepted for row in rows),
        asking=sum(row.asks for row in rows),
        denied=sum(row.denied for row in rows),
        running_pods=sum(row.running for row in rows),
        running_pods_in_user_namespace=sum(row.running_in_user_namespace for row in rows),
        failing_pods_in_user_namespace=sum(row.failing_in_user_namespace for row in rows),
        failing=progress.count("failing"),
        awaiting_restart=progress.count("awaiting-restart"),
        withheld=progress.count("withheld"),
        held=progress.count("held"),
        host_root=sum(row.host_root is True for row in rows),
        host_root_ready=sum(row.host_root is True and row.could_move for row in rows),
        host_root_unknown=sum(row.host_root is None for row in rows),
        root_in_user_namespace=sum(row.root_in_user_namespace and not row.host_root for row in rows),
    )


def namespace_rows(
    state: ClusterState, judged: Sequence[JudgedWorkload], ledger: records.Ledger | None, today: date
) -> Iterator[NamespaceRow]:
    workloads, seen = defaultdict(list), defaultdict(list)
    for each in judged:
        workloads[each.row.namespace].append(each)
    if ledger and ledger.until:
        for row in ledger.rows:
            if row.would_refuse and ledger.until - row.last <= records.REMEMBERED:
                seen[row.namespace].append(row)
    unjudged = Counter(entry.namespace for entry in state.unjudged)
    for name in state.namespaces:
        settings = namespace_settings(name, state.cluster, state.policy, today)
        rows = [each.row for each in workloads[name]]
        doubts = [
            *_doubts(settings, rows, state),
            *_missing_from_files(name, unjudged, state),
            *_never_injected(rows),
            *_ending_for_operators(settings, workloads[name], state, today),
        ]
        if ledger is None or ledger.damaged:  # any part of it may hold this namespace's refusals
            doubts.append(f"{'part of ' if ledger else ''}the audit ledger could not be read")
        unexcepted = [row for row in seen[name] if not _is_excepted_now(row, settings, today)]
        gone, without_pods = _from_ledger(unexcepted, workloads[name])
        yield _row(settings, rows, [*_refusals(rows), *gone], [*doubts, *without_pods])


def _from_ledger(
    seen: Sequence[records.LedgerRow], judged: Sequence[JudgedWorkload]
) -> tuple[list[RefusalRow], list[str]]:
    """Returns the refusals of workloads that are gone, and the doubts about those that have no pod."""
    present = _by_ledger_name(judged) if seen else {}
    gone: dict[tuple[str, str], list[str]] = {}
    doubts = []
    for recorded in seen:
        owner = present.get((recorded.kind, recorded.name))
        if owner is None:
            gone.setdefault((recorded.kind, recorded.name), []).append(recorded.rule)
        elif not owner.pods and not owner.would_be_refused:
            # It may have been fixed, or the cause may lie in what other webhooks add to its pods.
            when = f"{recorded.rule}, last on {recorded.last.date()}"
            doubts.append(f"{owner.shown_kind} {owner.name} is in the ledger ({when}) and has no pod to judge now")
    refusals = [RefusalRow(kind=kind, name=name, occasion="seen", rules=tuple(r)) for (kind, name), r in gone.items()]
    return refusals, doubts


def _row(settings: Settings, rows: Sequence[OwnerRow], refusals: list[RefusalRow], doubts: list[str]) -> NamespaceRow:
    if settings.exempt:
        refusals, doubts = [], []
    return NamespaceRow(
        name=settings.namespace.name,
        mode=settings.mode,
        require=settings.require,
        inject=settings.inject,
        auto=settings.auto,
        enforce="exempt" if settings.exempt else "unsafe" if refusals else "unknown" if doubts else "safe",
        refusals=tuple(refusals),
        doubts=tuple(doubts),
        injected=sum(row.injected for row in rows),
        steered=sum(row.steered for row in rows),
        mistakes=tuple(mistake.message for mistake in settings.misconfigurations),
        counts=counts_of(rows),
    )


def _refusals(rows: Sequence[OwnerRow]) -> Iterator[RefusalRow]:
    for row in rows:
        if row.replacements_refused_by:
            yield RefusalRow(
                kind=row.shown_kind, name=row.name, occasion="replacement", rules=row.replacements_refused_by
            )
        if row.denied:
            yield RefusalRow(kind=row.shown_kind, name=row.name, occasion="change", rules=row.refused_by)


def _doubts(settings: Settings, rows: Sequence[OwnerRow], state: ClusterState) -> Iterator[str]:
    cluster = state.cluster
    # Nodes and storage matter only for a pod that is in a user namespace, or is to be given one.
    matters = settings.inject or any(
        row.asks or row.inject_label == "true" or row.running_in_user_namespace for row in rows
    )
    unlisted = state.workloads.unlisted | (cluster.unlisted if matters else cluster.unlisted & {NAMESPACES.plural})
    if unlisted:
        yield not_allowed(unlisted)
    elif matters and not cluster.nodes:
        yield "no node is known"
    if not state.chosen_policy.known:
        yield "the installed policy could not be read; give it with --policy"


def _missing_from_files(namespace: str, unjudged: Counter[str], state: ClusterState) -> Iterator[str]:
    """`unjudged` counts by namespace, where "" stands for any."""
    inventory = state.inventory
    if skipped := inventory.skipped_workloads.total() or unjudged[""] + unjudged[namespace]:
        yield f"{counted(skipped, 'object')} in the files could not be judged"
    hiding = {file for target in ("", namespace) for file in inventory.hiding_workloads.get(target, ())}
    # A snapshot holds the workloads themselves.
    if hiding and not any(header.namespace in ("", namespace) for header in inventory.snapshots):
        advice = "; try --render" if inventory.not_rendered else ""
        yield f"the workloads of {listed(sorted(hiding))} could not be read, and may run here{advice}"
    if rewritten := sum(name == namespace for name, _, _ in state.workloads.rewritten):
        yield f"the files hold several versions of {counted(rewritten, 'workload')}"


def _never_injected(rows: Sequence[OwnerRow]) -> Iterator[str]:
    """`require` lets these through, as their templates count as injected or an operator makes their pods."""
    for row in rows:
        required = any(finding.rule == userns_required.RULE.name for finding in row.reported)
        if required and row.withheld and not (row.hold or row.would_be_refused):
            yield (
                f"whether {row.shown_kind} {row.name} may keep host users: "
                f"it has no exception, and its pods are not injected, because {row.withheld}"
            )


def _ending_for_operators(
    settings: Settings, judged: Sequence[JudgedWorkload], state: ClusterState, today: date
) -> Iterator[str]:
    """With allowRollback: false, an operator can no longer replace its pods once their exception has expired."""
    for each in () if state.policy.allow_rollback else judged:
        last_days = [
            grant.entry.expires
            for item in each.deployed.pods
            if item.workload.meta.controller
            for grant in settings.grants_for(item.workload)
            if 0 <= (grant.entry.expires - today).days <= _NOTICE_DAYS
            and _is_refused_after(grant.entry.expires, item.workload, state)
        ]
        if last_days and not each.row.replacements_refused_by:
            name = f"{each.row.shown_kind} {each.row.name}"
            yield f"new pods of {name} are refused after {min(last_days)}, when its exception expires"


def _is_refused_after(day: date, pod: Workload, state: ClusterState) -> bool:
    next_day = datetime.combine(day + timedelta(days=1), time(), UTC)
    return decide(pod, state.cluster, state.policy, classify_next_pod(pod, state.policy), next_day).denied


def _by_ledger_name(judged: Sequence[JudgedWorkload]) -> dict[tuple[str, str], OwnerRow]:
    """The webhook names an owner from one object alone, so it may stop short of an operator's resource."""
    found: dict[tuple[str, str], OwnerRow] = {}
    for each in judged:
        found[each.row.shown_kind, each.row.name] = each.row
        for item in each.deployed.templates_and_pods:
            found.setdefault(ledger_name(item.workload.top_owner), each.row)
    return found


def _is_excepted_now(row: records.LedgerRow, settings: Settings, today: date) -> bool:
    """The ledger holds no labels, so exceptions with a selector are not counted."""
    if row.rule == userns_required.RULE.name and not settings.require:
        return True
    for grant in settings.grants_matching([row.name], {}):
        entry = grant.entry
        lifts = row.rule == userns_required.RULE.name if entry.keeps_host_users else row.rule in entry.waived
        if entry.selector is None and entry.expires >= today and (lifts or EVERY_RULE in entry.waived):
            return True
    return False
