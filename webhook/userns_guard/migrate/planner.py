"""From a cluster's state to a plan, and to all that a person should know before running it."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime

import msgspec

from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.documents.strict import explain
from userns_guard.kube.client import Client
from userns_guard.migrate.fitness import Fitness, Hold, fitness_of
from userns_guard.migrate.gitops import manager_of
from userns_guard.migrate.movable import Movable, fetch_all
from userns_guard.migrate.move import UNDER_WAY
from userns_guard.migrate.plan import FROM_FILES, Plan, Step, Wave, cluster_identity
from userns_guard.migrate.record import RecordError
from userns_guard.migrate.remainder import Remaining, hold_on, is_movable, remaining
from userns_guard.migrate.rollout import restraint
from userns_guard.migrate.session import View
from userns_guard.migrate.target import NAME, Target, choose
from userns_guard.migrate.waves import Candidate, in_waves
from userns_guard.model.errors import GuardError
from userns_guard.report.nodes import NodeRow, node_rows
from userns_guard.sources.owners import Deployed
from userns_guard.sources.source import ClusterState

FROM_FILES_NOTE = "This plan was made from files, so it names no cluster, and cannot tell what has changed since."


class StepRow(JsonRecord, kw_only=True):
    namespace: str
    kind: str
    name: str
    managed_by: str
    accept: tuple[str, ...]
    notes: tuple[str, ...]
    template_hash: str
    opted_out: bool  # its template says hostUsers: true


class WaveRow(JsonRecord, kw_only=True):
    number: int
    name: str
    workloads: tuple[StepRow, ...]


class Proposal(JsonRecord, kw_only=True):
    schema: int = SCHEMA
    as_of: date
    source: str
    cluster: str
    policy: str
    notes: tuple[str, ...]
    nodes: tuple[NodeRow, ...]  # those to fix or to probe
    waves: tuple[WaveRow, ...]
    asking_already: int
    remaining: tuple[Remaining, ...]

    @property
    def plan(self) -> Plan:
        waves = [Wave(name=w.name, workloads=tuple(map(_step, w.workloads))) for w in self.waves]
        return Plan("userns-guard.io/v1", "MigrationPlan", self.cluster, tuple(waves))


def _movables_in_files(state: ClusterState) -> Iterator[Movable]:
    for deployed in filter(is_movable, state.workloads.deployed):
        if document := deployed.templates[0].document:
            try:
                movable = Movable(deployed.kind, document.data, deployed.namespace)
            except msgspec.ValidationError as error:
                raise explain(document, error) from None
            for key, name in (("namespace", deployed.namespace), ("name", movable.target.name)):
                if not NAME.fullmatch(name):
                    raise document.error(("metadata", key), f'"{name}" cannot be a {key} in Kubernetes')
            yield movable


def propose(state: ClusterState, client: Client | None, included: Sequence[str], now: datetime) -> Proposal:
    """`client` is None where the state is of files."""
    found = fetch_all(client, state.namespace) if client else _movables_in_files(state)
    movables = {movable.target: movable for movable in found}
    view = View(state.cluster, state.chosen_policy, now)
    named = choose(included, state.namespace, movables, "the workloads that migrate can change")
    candidates, left, asking = [], [], 0
    for deployed in state.workloads.deployed:
        target = Target(deployed.namespace, deployed.kind, deployed.name)
        movable, fitness = movables.get(target), fitness_of(deployed, view)
        try:
            under_way = movable is not None and movable.standing in UNDER_WAY
            hold = None if under_way else hold_on(deployed, fitness, target in named)
        except RecordError as error:
            under_way, hold = False, Hold("by-hand", f"{error}.", "")
        if not under_way and (_asks(deployed) or (hold and fitness.row.state == "in-user-namespace")):
            asking += 1
        elif hold and target in named:
            raise GuardError(f"{target} cannot be included: {hold.why} {hold.remedy}".rstrip())
        elif hold:
            left.append(remaining(deployed, hold, view))
        elif movable:
            candidates.append(Candidate(movable, fitness))

    live = client is not None
    waves = (
        WaveRow(number=number, name=name, workloads=tuple(_row(*candidate, live) for candidate in batch))
        for number, (name, batch) in enumerate(in_waves(candidates), 1)
    )
    return Proposal(
        as_of=now.date(),
        source=state.source,
        cluster=cluster_identity(client) if client else FROM_FILES,
        policy=state.chosen_policy.origin,
        notes=(*state.gaps(), *(() if live else (FROM_FILES_NOTE,))),
        nodes=tuple(node for node in node_rows(state.cluster, view.policy) if node.status != "compatible"),
        waves=tuple(waves),
        asking_already=asking,
        remaining=tuple(left),
    )


def _asks(deployed: Deployed) -> bool:
    return all(member.workload.asks for member in deployed.templates or deployed.pods)


def _row(movable: Movable, fitness: Fitness, live: bool) -> StepRow:
    namespace, kind, name = movable.target
    return StepRow(
        namespace=namespace,
        kind=kind,
        name=name,
        managed_by=manager_of(movable),
        accept=fitness.doubted_rules if not movable.asks else (),
        notes=tuple(_notes(movable)),
        # The API server fills in defaults, so a file's template never equals the live one.
        template_hash=movable.template_hash if live else "",
        opted_out=movable.workload.spec.host_users is True,
    )


def _notes(movable: Movable) -> Iterator[str]:
    if movable.standing in UNDER_WAY:
        yield f"an earlier run left it {movable.standing}"
        return
    if movable.standing == "rolled-back" and movable.record and movable.record.detail:
        yield "it failed before, and needs --retry"
    elif movable.standing == "undone":
        yield "someone took an earlier change out, so it needs --retry"
    elif movable.workload.spec.host_users:
        yield "it says hostUsers: true"
    if movable.target.kind == "CronJob":
        yield "unverified until it has run"
    elif reason := restraint(movable):
        yield f"will be unverified, as {reason}"


def _step(row: StepRow) -> Step:
    return msgspec.convert(row, Step, from_attributes=True)
