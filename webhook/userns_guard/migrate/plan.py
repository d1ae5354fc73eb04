"""`migrate plan`: orders the workloads into waves so that the first failure costs least, and lists what is left."""

import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

import msgspec

from userns_guard.catalog.kinds import qualified_kind
from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.documents.strict import explain
from userns_guard.migrate.eligibility import Category, Eligibility, Exclusion, can_patch
from userns_guard.migrate.plan_file import FROM_FILES, Plan, Wave, check_names, cluster_identity
from userns_guard.migrate.run import settings_of
from userns_guard.migrate.workload import UNFINISHED, LiveWorkload, Target, fetch_all, find_targets
from userns_guard.model.errors import GuardError
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.report.nodes import NodeRow, node_rows
from userns_guard.sources.live import LiveSource
from userns_guard.sources.owners import DeployedWorkload
from userns_guard.sources.source import ClusterState, Source

FROM_FILES_NOTE = "This plan was made from files, so it names no cluster, and cannot tell what has changed since."

_LARGEST_WAVE = 8
# The groups in the order in which they move, with the sizes of their first and largest waves
_WAVE_SIZES = {
    "resume": (sys.maxsize, sys.maxsize),
    "stateless": (1, _LARGEST_WAVE),
    "unverifiable": (_LARGEST_WAVE, _LARGEST_WAVE),
    "daemon set": (1, 1),
    "stateful": (1, 1),
    "uncertain": (1, 1),
}


class TargetRow(JsonRecord, kw_only=True):
    namespace: str
    kind: str
    name: str

    @property
    def target(self) -> Target:
        return Target(self.namespace, self.kind, self.name)


class PlannedRow(TargetRow, kw_only=True):
    managed_by: str
    accept: tuple[str, ...]
    notes: tuple[str, ...]
    template_hash: str
    opted_out: bool  # its template says hostUsers: true


class WaveRow(JsonRecord, kw_only=True):
    number: int
    name: str
    workloads: tuple[PlannedRow, ...]


class RemainingRow(TargetRow, kw_only=True):
    """A workload that the plan leaves with host users."""

    group: str
    pods: int
    category: Category
    why: str
    remedy: str
    # These two are those of its exception, if it has one.
    until: date | None = None
    approved_by: str = ""

    @property
    def target(self) -> Target:
        return Target(self.namespace, qualified_kind(self.group, self.kind), self.name)


class PlanReport(JsonRecord, kw_only=True):
    """The plan, with all that the user should know before running it."""

    schema: int = SCHEMA
    as_of: date
    source: str
    cluster: str
    policy: str
    notes: tuple[str, ...]
    nodes: tuple[NodeRow, ...]  # those to fix or to probe
    waves: tuple[WaveRow, ...]
    asking_already: int
    remaining: tuple[RemainingRow, ...]

    @property
    def plan(self) -> Plan:
        waves = msgspec.convert(self.waves, tuple[Wave, ...], from_attributes=True)
        return Plan("userns-guard.io/v1", "MigrationPlan", self.cluster, waves)


class _ToMove(NamedTuple):
    live: LiveWorkload
    eligibility: Eligibility


def make_plan(source: Source, include: Sequence[str]) -> PlanReport:
    state, client = source.read(), source.client if isinstance(source, LiveSource) else None
    found = fetch_all(client, state.namespace) if client else _workloads_in_files(state)
    workloads = {live.target: live for live in found}
    included = find_targets(include, state.namespace, workloads, "the workloads that migrate can change")
    to_move, remaining, asking = [], [], 0
    for deployed in state.workloads.deployed:
        target, eligibility = Target(deployed.namespace, deployed.kind, deployed.name), Eligibility(deployed, state)
        live = workloads.get(target) if can_patch(deployed) else None
        is_included = live is not None and target in included
        try:
            unfinished = live is not None and live.state in UNFINISHED
            exclusion = None if unfinished else eligibility.why_not_planned(is_included)
        except UnreadableRecordError as error:
            unfinished, exclusion = False, Exclusion("by-hand", f"{error}.")
        asks = all(item.workload.asks for item in deployed.templates or deployed.pods)
        if not unfinished and (asks or (exclusion and eligibility.row.state == "in-user-namespace")):
            asking += 1
        elif exclusion and is_included:
            raise GuardError(f"{target} cannot be included: {exclusion.why} {exclusion.remedy}".rstrip())
        elif exclusion:
            remaining.append(_remaining_row(deployed, exclusion, state))
        elif live:
            to_move.append(_ToMove(live, eligibility))

    waves = (
        WaveRow(number=number, name=name, workloads=tuple(_planned_row(*each, client is None) for each in wave))
        for number, (name, wave) in enumerate(_in_waves(to_move), 1)
    )
    return PlanReport(
        as_of=datetime.now(UTC).date(),
        source=state.source,
        cluster=cluster_identity(client, state.namespace) if client else FROM_FILES,
        policy=state.chosen_policy.origin,
        notes=(
            *state.gaps(),
            *(f"Not judged: {entry}" for entry in state.unjudged),
            *(() if client else (FROM_FILES_NOTE,)),
        ),
        nodes=tuple(node for node in node_rows(state.cluster, state.policy) if node.status != "compatible"),
        waves=tuple(waves),
        asking_already=asking,
        remaining=tuple(remaining),
    )


def _workloads_in_files(state: ClusterState) -> Iterator[LiveWorkload]:
    for deployed in filter(can_patch, state.workloads.deployed):
        if document := deployed.templates[0].document:
            try:
                live = LiveWorkload(deployed.kind, document.data, deployed.namespace)
            except msgspec.ValidationError as error:
                raise explain(document, error) from None
            check_names(live.target, document, ("metadata",))
            yield live


def _in_waves(to_move: Sequence[_ToMove]) -> Iterator[tuple[str, list[_ToMove]]]:
    ordered = sorted(to_move, key=_cost_of_failure)
    for group, (size, largest) in _WAVE_SIZES.items():
        left = [each for each in ordered if _group_of(*each) == group]
        while left:
            yield "canary" if (group, size) == ("stateless", 1) else group, left[:size]
            left, size = left[size:], min(2 * size, largest)


def _group_of(live: LiveWorkload, eligibility: Eligibility) -> str:
    if live.state in UNFINISHED:
        return "resume"
    if eligibility.rules_to_accept:
        return "uncertain"
    if eligibility.stateful:
        return "stateful"
    if live.why_not_rolling:
        return "unverifiable"
    return "daemon set" if live.workload.entry.every_node else "stateless"


def _cost_of_failure(each: _ToMove) -> tuple[object, ...]:
    """Recreate stops the old pods before the new ones are ready, so it comes last. Otherwise the smallest is first."""
    live = each.live
    return live.rollout.spec.strategy.type == "Recreate", live.rollout.pod_counts(live.kind).desired, live.target


def _planned_row(live: LiveWorkload, eligibility: Eligibility, from_files: bool) -> PlannedRow:
    return PlannedRow(
        **live.target._asdict(),
        managed_by=live.managed_by,
        accept=() if live.asks else eligibility.rules_to_accept,
        notes=tuple(_notes(live)),
        # The API server fills in defaults, so a file's template never equals the live one.
        template_hash="" if from_files else live.template_hash,
        opted_out=live.host_users is True,
    )


def _notes(live: LiveWorkload) -> Iterator[str]:
    if live.state in UNFINISHED:
        yield f"an earlier run left it {live.state}"
        return
    if live.state == "rolled-back" and live.record and live.record.detail:
        yield "it failed before, and needs --retry"
    elif live.state == "undone":
        yield "someone took an earlier change out, so it needs --retry"
    elif live.host_users:
        yield "it says hostUsers: true"
    if live.kind == "CronJob":
        yield "unverified until it has run"
    elif live.why_not_rolling:
        yield f"will be unverified, as {live.why_not_rolling}"


def _remaining_row(deployed: DeployedWorkload, exclusion: Exclusion, state: ClusterState) -> RemainingRow:
    why, until, approved_by = exclusion.why, None, ""
    if exclusion.category == "excepted":
        workload = deployed.templates_and_pods[0].workload
        grants = settings_of(state, deployed.namespace).grants_for(workload)
        entry = max((grant.entry for grant in grants if grant.entry.keeps_host_users), key=lambda e: e.expires)
        why, until, approved_by = entry.reason, entry.expires, entry.approved_by
    return RemainingRow(
        namespace=deployed.namespace,
        kind=deployed.kind,
        name=deployed.name,
        group=deployed.group,
        pods=deployed.pod_count,
        category=exclusion.category,
        why=why,
        remedy=exclusion.remedy,
        until=until,
        approved_by=approved_by,
    )
