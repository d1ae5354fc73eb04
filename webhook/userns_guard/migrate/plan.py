"""`migrate plan`: decides which workloads may move, puts them in waves, and lists what is left."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from userns_guard.documents.strict import explain
from userns_guard.migrate.cluster_services import ClusterServices
from userns_guard.migrate.eligibility import Eligibility, Exclusion, can_patch
from userns_guard.migrate.ownership import Ownership
from userns_guard.migrate.plan_file import FROM_FILES, check_names, cluster_identity
from userns_guard.migrate.plan_report import CauseRow, PlannedRow, PlanReport, RemainingRow, TargetRow, WaveRow
from userns_guard.migrate.run import settings_today
from userns_guard.migrate.waves import Candidate, in_waves
from userns_guard.migrate.workload import UNFINISHED, LiveWorkload, Target, fetch_all, find_targets
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.patterns import matches
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.workload import Workload
from userns_guard.report.causes import Case, Remedies, Remedy, topic_of
from userns_guard.report.commands import Commands
from userns_guard.report.nodes import node_rows
from userns_guard.sources.live import LiveSource
from userns_guard.sources.owners import DeployedWorkload
from userns_guard.sources.repository.reading import RenderedDocument
from userns_guard.sources.source import ClusterState, Source

FROM_FILES_NOTE = "This plan was made from files, so it names no cluster, and cannot tell what has changed since."
_INJECTED_NOTE = "its namespace injects, so a restart moves it too"


class PlanOptions(NamedTuple):
    include: Sequence[str] = ()  # uncertain workloads that the user wants moved
    selector: LabelSelector | None = None
    first: Sequence[str] = ()  # globs of the namespaces that move before the others


class _ToMove(NamedTuple):
    live: LiveWorkload | None  # None for an operator's workload
    eligibility: Eligibility
    ownership: Ownership


def make_plan(
    source: Source, state: ClusterState, options: PlanOptions, commands: Commands | None = None
) -> PlanReport:
    client = source.client if isinstance(source, LiveSource) else None
    found = fetch_all(client, state.namespace) if client else _workloads_in_files(state)
    workloads = {live.target: live for live in found}
    included = find_targets(options.include, state.namespace, workloads, "the workloads that migrate can change")
    commands = commands or Commands()
    to_move, remaining, injected, asking = {}, [], [], 0
    left: list[tuple[Eligibility, Exclusion]] = []
    for deployed in _selected(state, options):
        target, eligibility = Target(deployed.namespace, deployed.kind, deployed.name), Eligibility(deployed, state)
        live = workloads.get(target) if can_patch(deployed) else None
        is_included = live is not None and target in included
        try:
            unfinished = live is not None and live.state in UNFINISHED
            exclusion = None if unfinished else eligibility.why_not_planned(is_included, commands)
        except UnreadableRecordError as error:
            unfinished, exclusion = False, Exclusion("by-hand", f"{error}.")
        asks = all(_asks(item.workload, eligibility) for item in deployed.templates or deployed.pods)
        if not unfinished and (asks or (exclusion and eligibility.row.state == "in-user-namespace")):
            asking += 1
        elif exclusion and is_included:
            raise GuardError(f"{target} cannot be included: {exclusion.why} {exclusion.remedy}".rstrip())
        elif exclusion:
            remaining.append(_remaining_row(deployed, exclusion, state))
            left.append((eligibility, exclusion))
        elif eligibility.is_moved_by_injection and not (unfinished or is_included):
            injected.append(TargetRow(namespace=target.namespace, kind=target.kind, name=target.name))
        elif live or not can_patch(deployed):
            to_move[target] = _ToMove(live, eligibility, _ownership(deployed, live))

    services = ClusterServices(source) if to_move else None
    candidates = [_candidate(target, each, services) for target, each in to_move.items() if services]
    waves = (
        WaveRow(number=number, name=name, workloads=tuple(_planned_row(*to_move[t], not client) for t in targets))
        for number, (name, targets) in enumerate(in_waves(candidates, options.first), 1)
    )
    nodes = node_rows(state.cluster, state.policy)
    return PlanReport(
        as_of=datetime.now(UTC).date(),
        source=state.source,
        cluster=cluster_identity(client, state.namespace) if client else FROM_FILES,
        policy=state.chosen_policy.origin,
        notes=(
            *state.gaps(),
            *_scope_notes(state, options),
            *(f"Not judged: {entry}" for entry in state.unjudged),
            *(() if client else (FROM_FILES_NOTE,)),
        ),
        nodes=tuple(node for node in nodes if node.status != "compatible"),
        waves=tuple(waves),
        asking_already=asking,
        injected_already=tuple(injected),
        remaining=tuple(remaining),
        causes=tuple(_causes(left, Remedies(state.cluster, nodes, commands))),
    )


def _causes(left: Sequence[tuple[Eligibility, Exclusion]], remedies: Remedies) -> Iterator[CauseRow]:
    """The commonest first."""
    alike: dict[object, list[tuple[Eligibility, Exclusion]]] = {}
    for eligibility, each in left:
        if each.category not in ("excepted", "exempt"):
            cause = topic_of(each.finding) if each.finding else (each.why, each.remedy)
            alike.setdefault((each.category == "ci-runner", cause), []).append((eligibility, each))
    for group in sorted(alike.values(), key=len, reverse=True):
        first, titles = group[0][1], tuple(eligibility.row.title for eligibility, _ in group)
        if first.finding:
            cases = [Case(eligibility.row, each.finding) for eligibility, each in group if each.finding]
            remedy = remedies.of(topic_of(first.finding), cases)
        elif first.command:
            action, commands = "Fix the cause, and retry", (first.command,)
            remedy = Remedy(
                action=action, why=first.why, rules=(), purpose="Retry", commands=commands, workloads=titles
            )
        else:
            remedy = Remedy(action=first.remedy, why=first.why, rules=(), workloads=titles)
        # Two old nodes block some workloads and make others uncertain, and are still one cause.
        category = min((each.category for _, each in group), key=lambda each: each == "uncertain")
        movable = (each.deployed for each, _ in group if can_patch(each.deployed))
        named = next(movable, None) if category in ("uncertain", "ci-runner") else None
        include = Target(named.namespace, named.kind, named.name).argument if named else ""
        yield CauseRow(**asdict(remedy), category=category, include=include)


def _workloads_in_files(state: ClusterState) -> Iterator[LiveWorkload]:
    for deployed in filter(can_patch, state.workloads.deployed):
        if document := deployed.templates[0].document:
            try:
                live = LiveWorkload(deployed.kind, document.data, deployed.namespace)
            except msgspec.ValidationError as error:
                raise explain(document, error) from None
            check_names(live.target, document, ("metadata",))
            yield live


def _selected(state: ClusterState, options: PlanOptions) -> Iterator[DeployedWorkload]:
    """A selector sees a workload's own labels and its pods'. Many manifests label only the pods."""
    for deployed in state.workloads.deployed:
        workload = deployed.templates_and_pods[0].workload
        if options.selector is None or options.selector.selects(workload.pod_meta.labels | workload.meta.labels):
            yield deployed


def _scope_notes(state: ClusterState, options: PlanOptions) -> Iterator[str]:
    if options.selector:
        yield f"Only workloads that match {options.selector} are planned or counted."
    for glob in options.first:
        if not any(matches(namespace, glob) for namespace in state.namespaces):
            yield f"--first {glob} matches no namespace."


def _asks(workload: Workload, eligibility: Eligibility) -> bool:
    is_labelled = workload.pod_meta.labels.get(keys.INJECT) == "true"
    return workload.asks or (is_labelled and eligibility.is_injected)


def _ownership(deployed: DeployedWorkload, live: LiveWorkload | None) -> Ownership:
    """An operator passes its resource's labels on to what it makes, so those often name the release."""
    first = deployed.templates_and_pods[0]
    marked = live.ownership if live else Ownership.of_object(first.workload.meta, deployed.namespace)
    if isinstance(first.document, RenderedDocument):
        rendered = Ownership.of_origin(first.document.rendered.origin)
        return rendered if rendered.managed_by else marked._replace(overlay=rendered.overlay)
    return marked


def _candidate(target: Target, each: _ToMove, services: ClusterServices) -> Candidate:
    live, deployed = each.live, each.eligibility.deployed
    group = _group_of(live, each.eligibility, services.served_by(deployed.templates_and_pods[0].workload))
    pods = live.rollout.pod_counts(live.kind).desired if live else deployed.pod_count
    recreates = live is not None and live.rollout.spec.strategy.type == "Recreate"
    return Candidate(target, group, each.ownership, pods, recreates)


def _group_of(live: LiveWorkload | None, eligibility: Eligibility, serves: str) -> str:
    if live and live.state in UNFINISHED:
        return "resume"
    if serves or eligibility.rules_to_accept:
        return serves or "uncertain"
    if eligibility.stateful:
        return "stateful"
    if live is None:
        return "operator"
    if live.why_not_rolling:
        return "unverifiable"
    return "daemon set" if live.workload.entry.every_node else "stateless"


def _planned_row(
    live: LiveWorkload | None, eligibility: Eligibility, ownership: Ownership, from_files: bool
) -> PlannedRow:
    deployed = eligibility.deployed
    return PlannedRow(
        namespace=deployed.namespace,
        kind=deployed.kind,
        name=deployed.name,
        group="" if live else deployed.group,
        managed_by=ownership.managed_by,
        release=ownership.release,
        chart=ownership.chart,
        overlay=ownership.overlay,
        enforced=eligibility.enforced,
        not_injected=eligibility.why_not_injected() if eligibility.enforced else "",
        accept=() if live and live.asks else eligibility.rules_to_accept,
        notes=(*(_notes(live) if live else ()), *([_INJECTED_NOTE] if eligibility.is_injected else ())),
        # The API server fills in defaults, so a file's template never equals the live one.
        template_hash=live.template_hash if live and not from_files else "",
        opted_out=live is not None and live.host_users is True,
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
        grants = settings_today(state, deployed.namespace).grants_for(workload)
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
