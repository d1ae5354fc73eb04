"""From a cluster's state and the ledger to everything that a report says."""

from collections import defaultdict
from datetime import date, datetime

from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.engine.decide import namespace_settings
from userns_guard.exceptions.register import ExceptionRow, exception_rows
from userns_guard.ledger import records
from userns_guard.report.fixes import Fix, best_fixes
from userns_guard.report.namespaces import Counts, NamespaceRow, counts_of, namespace_row
from userns_guard.report.nodes import NodeRow, PoolRow, node_rows, pool_rows
from userns_guard.report.seen import Coverage, coverage_of, holes_in, recent_refusals, why_unread
from userns_guard.report.storage import ClassRow, class_rows
from userns_guard.report.workloads import Judged, OwnerRow, judge_workloads
from userns_guard.sources.source import ClusterState

NO_WORKLOAD = "No workload was found."


class Report(JsonRecord, kw_only=True):
    schema: int = SCHEMA
    as_of: date
    source: str
    policy: str
    summary: Counts
    unlisted: tuple[str, ...]
    notes: tuple[str, ...]
    namespaces: tuple[NamespaceRow, ...]
    fixes: tuple[Fix, ...]
    pools: tuple[PoolRow, ...]
    nodes: tuple[NodeRow, ...]
    storage_classes: tuple[ClassRow, ...]
    workloads: tuple[OwnerRow, ...]
    exceptions: tuple[ExceptionRow, ...]
    ledger: Coverage
    seen: tuple[records.LedgerRow, ...]


def build_report(state: ClusterState, ledger: records.Ledger | None, now: datetime) -> Report:
    """`ledger` is None where it could not be read, and empty where there is none."""
    cluster, policy, today = state.cluster, state.policy, now.date()
    judged = judge_workloads(state.workloads.deployed, cluster, policy, now)
    rows, nodes, coverage = tuple(each.row for each in judged), node_rows(cluster, policy), coverage_of(ledger)
    return Report(
        as_of=today,
        source=state.source,
        policy=state.chosen_policy.origin,
        summary=counts_of(rows),
        unlisted=tuple(sorted(state.unlisted)),
        notes=(*(() if rows else (NO_WORKLOAD,)), *state.gaps(), *holes_in(coverage)),
        namespaces=_namespaces(state, judged, ledger, today),
        fixes=best_fixes(rows),
        pools=pool_rows(nodes),
        nodes=nodes,
        storage_classes=class_rows(cluster, policy),
        workloads=rows,
        exceptions=exception_rows(state, today),
        ledger=coverage,
        seen=tuple(ledger.within(state.namespace).rows) if ledger else (),
    )


def _namespaces(
    state: ClusterState, judged: list[Judged], ledger: records.Ledger | None, today: date
) -> tuple[NamespaceRow, ...]:
    workloads, seen = defaultdict(list), defaultdict(list)
    for each in judged:
        workloads[each.row.namespace].append(each)
    for row in recent_refusals(ledger) if ledger else ():
        seen[row.namespace].append(row)
    cluster, policy, unread = state.cluster, state.policy, why_unread(ledger)
    return tuple(
        namespace_row(
            namespace_settings(name, cluster, policy, today), workloads[name], seen[name], unread, state, today
        )
        for name in state.namespaces
    )
