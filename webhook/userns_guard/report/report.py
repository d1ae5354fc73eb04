"""The `report` command's result, built from a cluster's state and the ledger."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Literal

from msgspec.structs import replace

from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.engine.idmap import volume_problem
from userns_guard.engine.resolve.mounts import class_mount
from userns_guard.exceptions.register import ExceptionRow, exception_rows
from userns_guard.ledger import records
from userns_guard.model.cluster import Cluster
from userns_guard.model.probe import USUAL_ACCESS
from userns_guard.model.storage import Claim
from userns_guard.model.text import counted
from userns_guard.policy.policy import Policy
from userns_guard.report.autopilot import Forecast
from userns_guard.report.causes import Remedies
from userns_guard.report.commands import Commands
from userns_guard.report.fixes import Fix, best_fixes
from userns_guard.report.namespaces import NamespaceRow, WorkloadCounts, counts_of, namespace_rows
from userns_guard.report.nodes import NodeRow, PoolRow, node_rows, pool_rows, pools_confined_to
from userns_guard.report.review import Measurement, MeasurementRow, measurement_row, with_measurement
from userns_guard.report.workloads import JudgedWorkload, OwnerRow, judge_workloads
from userns_guard.sources.source import ClusterState
from userns_guard.sources.unjudged import Unjudged
from userns_guard.workloads.names import WorkloadKey

NO_WORKLOAD = "No workload was found."
_RELEASE_NOTES: dict[str | None, tuple[str]] = {
    "not-installed": ("userns-guard is not installed, so nothing enforces or injects, whatever the labels say.",),
    "unknown": (
        "Not allowed to list validatingwebhookconfigurations: what is said of enforcing and injecting holds only if "
        "userns-guard is installed.",
    ),
}

StorageStatus = Literal["supported", "unproven", "unsupported"]


class ClassRow(JsonRecord, kw_only=True):
    """Whether a new PVC of a StorageClass could be mounted in a user namespace."""

    name: str
    provisioner: str
    filesystem: str
    status: StorageStatus
    reason: str
    default: bool
    claims: int


class LedgerCoverage(JsonRecord, kw_only=True):
    observed: bool
    readable: bool
    since: datetime | None
    until: datetime | None
    dropped: int
    damaged: tuple[str, ...]


class Report(JsonRecord, kw_only=True):
    schema: int = SCHEMA
    as_of: date
    source: str
    policy: str
    not_installed: bool  # the cluster is known to have no webhook of userns-guard
    summary: WorkloadCounts
    unlisted: tuple[str, ...]
    unjudged: tuple[Unjudged, ...]
    notes: tuple[str, ...]
    namespaces: tuple[NamespaceRow, ...]
    fixes: tuple[Fix, ...]
    pools: tuple[PoolRow, ...]
    nodes: tuple[NodeRow, ...]
    storage_classes: tuple[ClassRow, ...]
    workloads: tuple[OwnerRow, ...]
    exceptions: tuple[ExceptionRow, ...]
    ledger: LedgerCoverage
    seen: tuple[records.LedgerRow, ...]
    measurement: MeasurementRow | None
    autopilot: Forecast | None  # None if no namespace has `inject: auto`


def build_report(
    state: ClusterState,
    ledger: records.Ledger | None,
    now: datetime,
    commands: Commands | None = None,
    measurement: Measurement | None = None,
    forecast: Forecast | None = None,
) -> Report:
    """`ledger` is None where it could not be read, and empty where there is none."""
    cluster, policy, today = state.cluster, state.policy, now.date()
    release = state.release.status if state.release else None
    judged = judge_workloads(state.workloads.deployed, cluster, policy, now, installed=release != "not-installed")
    forecast = forecast and forecast.with_failures(judged)
    if measurement:
        judged = with_measurement(judged, measurement)
    commands = commands or Commands()
    phases = {row.key: row.phase for row in forecast.workloads} if forecast else {}
    rows = tuple(_completed(each, state, commands, phases) for each in judged)
    nodes, coverage = node_rows(cluster, policy), _coverage_of(ledger)
    return Report(
        as_of=today,
        source=state.source,
        policy=state.chosen_policy.origin,
        not_installed=release == "not-installed",
        summary=counts_of(rows),
        unlisted=tuple(sorted(state.unlisted)),
        unjudged=tuple(state.unjudged),
        notes=(
            *(() if rows else (NO_WORKLOAD,)),
            *_RELEASE_NOTES.get(release, ()),
            *state.gaps(),
            *_ledger_gaps(coverage),
        ),
        namespaces=tuple(namespace_rows(state, judged, ledger, today)),
        fixes=best_fixes(rows, Remedies(cluster, nodes, commands)),
        pools=pool_rows(nodes),
        nodes=nodes,
        storage_classes=_class_rows(cluster, policy),
        workloads=rows,
        exceptions=exception_rows(state, today),
        ledger=coverage,
        seen=tuple(ledger.within(state.namespace).rows) if ledger else (),
        measurement=measurement_row(measurement, rows) if measurement else None,
        autopilot=forecast,
    )


def _completed(
    judged: JudgedWorkload, state: ClusterState, commands: Commands, phases: Mapping[WorkloadKey, str]
) -> OwnerRow:
    """Adds what only a report needs: its pools, its phase, and the whole command that ends its hold."""
    pools = pools_confined_to(judged.deployed.templates_and_pods[0].workload, state.cluster, state.policy)
    phase = next((phases[key] for key in sorted(judged.deployed.keys) if key in phases), "")
    row = replace(judged.row, pools=pools, autopilot=phase)
    if not row.hold:
        return row
    return replace(row, hold=replace(row.hold, retry=commands.in_namespace(row.hold.retry, row.namespace)))


def _class_rows(cluster: Cluster, policy: Policy) -> tuple[ClassRow, ...]:
    claims = Counter(_class_of(claim, cluster) for claim in cluster.claims.values())
    rows = []
    for name, storage_class in sorted(cluster.storage_classes.items()):
        mount = class_mount(storage_class, (USUAL_ACCESS,), policy.storage)
        status: StorageStatus = "supported"
        reason = "a probe passed" if mount.probe else ""
        if storage_class.idmap_annotation == "supported":
            reason = "marked supported"
        if problem := volume_problem(mount):
            status = "unsupported" if problem.certainty == "never" else "unproven"
            reason = problem.reason
        rows.append(
            ClassRow(
                name=name,
                provisioner=storage_class.backend.driver,
                filesystem=mount.filesystem.title if mount.filesystem else "",
                status=status,
                reason=reason,
                default=storage_class.default,
                claims=claims[name],
            )
        )
    return tuple(rows)


def _class_of(claim: Claim, cluster: Cluster) -> str:
    if claim.storage_class is not None:
        return claim.storage_class
    if claim.volume:  # a bound PVC never takes the default StorageClass
        return volume.storage_class if (volume := cluster.volumes.get(claim.volume)) else ""
    return default.name if (default := cluster.default_class) else ""


def _ledger_gaps(coverage: LedgerCoverage) -> Iterator[str]:
    if coverage.dropped:
        yield f"The ledger was full and dropped {counted(coverage.dropped, 'count')}."
    for damage in coverage.damaged:
        yield f"Part of the ledger was set aside: {damage}."


def _coverage_of(ledger: records.Ledger | None) -> LedgerCoverage:
    known = ledger or records.Ledger()
    return LedgerCoverage(
        observed=known.since is not None,
        readable=ledger is not None,
        since=known.since,
        until=known.until,
        dropped=known.dropped,
        damaged=tuple(known.damaged),
    )
