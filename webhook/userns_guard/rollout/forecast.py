"""Each workload's phase with the autopilot, and what will move next. It asks `turns`, as the controller does."""

import math
import time
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace

from userns_guard.kube.errors import ClusterError
from userns_guard.kube.resources import DISRUPTION_BUDGETS, PODS
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.hold import held_as
from userns_guard.model.migration import EVERY_NAMESPACE, NO_MIGRATIONS, Migration
from userns_guard.model.status import DisruptionBudget, PodWithStatus
from userns_guard.model.wire import Object, timestamp
from userns_guard.policy.policy import Policy
from userns_guard.report.autopilot import ITS_TURN, Forecast, PhaseRow
from userns_guard.rollout import turns
from userns_guard.rollout.order import in_order
from userns_guard.sources.live import NOT_SUCCEEDED, LiveSource
from userns_guard.sources.source import ClusterState, Source
from userns_guard.workloads.controllers import ControllerObject, RolloutObject
from userns_guard.workloads.index import ObjectStore, WorkloadIndex
from userns_guard.workloads.live import LiveWorkload

# The controller renews its claim every few seconds. The rest is room for a restart, and for clocks that differ.
_RENEWED_WITHIN = timedelta(minutes=1)
# Manifests have no status, and a snapshot has no update strategies and no budgets.
_KNOWN_ONLY_LIVE = ("idle", "unhealthy", "window", "disruption-budget")
_FROM_FILES = (
    "Files do not show whether the autopilot runs, nor which workloads wait for their health, their "
    "PodDisruptionBudget or the window."
)
_NOT_READ = "That takes its records and the policy. To read them, you must list ConfigMaps in the release namespace."


def autopilot_of(state: ClusterState, now: datetime, *, is_live: bool = True) -> Forecast:
    """Whether it runs and what stops it, with no workload yet."""
    modes, pilot = _modes_of_auto_namespaces(state), state.cluster.autopilot_state
    is_known = is_live and not (state.cluster.holds_unlisted or pilot.unreadable)
    return Forecast(
        running=bool(pilot.renewed and now - pilot.renewed < _RENEWED_WITHIN) if is_known else None,
        paused={name: why for name, why in sorted(pilot.paused.items()) if name in modes or name == EVERY_NAMESPACE},
        back_off_until=timestamp(pilot.back_off_until) if turns.is_backing_off(pilot, now) else "",
        unregistered=pilot.unregistered,
        not_enforced=tuple(name for name, mode in modes.items() if mode != "enforce"),
    )


def forecast_of(
    source: Source, state: ClusterState, now: datetime, index: WorkloadIndex | None = None, deadline: float = math.inf
) -> Forecast | None:
    """None if no namespace has `inject: auto`. It reads the workloads from `source`, unless `index` has them.

    Raises ClusterError once time.monotonic() has passed `deadline`.
    """
    if not (namespaces := _modes_of_auto_namespaces(state)):
        return None
    is_live = isinstance(source, LiveSource)
    forecast = autopilot_of(state, now, is_live=is_live)
    if is_live and (state.cluster.holds_unlisted or not state.chosen_policy.known):
        return replace(forecast, is_known=False, notes=(_NOT_READ,))
    index = index or _read_index(source, state.policy, namespaces)
    cluster, sees_pods = (
        _enforcing(state.cluster, forecast.not_enforced),
        is_live and PODS.plural not in source.unlisted,
    )
    budgets = defaultdict(list)
    for budget in source.objects(DISRUPTION_BUDGETS, DisruptionBudget):
        budgets[budget.metadata.namespace].append(budget)

    rows, queue = {}, []
    for live in _workloads_in(index, namespaces):
        if time.monotonic() > deadline:
            raise ClusterError("time ran out before all workloads were judged")
        record = cluster.migrations.get(live.namespace, NO_MIGRATIONS).of(live.key.owner)
        if row := _under_way(live, record, cluster, state.policy):
            rows[live.key] = row
        elif turns.is_to_be_moved(live, record) or any(each.spec.host_users for each in live.templates_and_pods):
            waiting = turns.why_waits(live, record, cluster, state.policy, budgets[live.namespace], now)
            if waiting and (sees_pods or waiting.reason not in _KNOWN_ONLY_LIVE):
                rows[live.key] = _row(live, phase="waiting", reason=waiting.reason, detail=waiting.why)
            else:
                rows[live.key] = _row(live, phase="waiting", reason=ITS_TURN)
                queue.append(turns.candidate(live))
    for position, key in enumerate(in_order(queue), 1):
        rows[key] = replace(rows[key], position=position)
    notes = tuple(_notes(source, cluster)) if is_live else (_FROM_FILES,)
    return replace(forecast, notes=notes).with_rows(rows.values())


def _modes_of_auto_namespaces(state: ClusterState) -> dict[str, str]:
    return {name: each.mode for name in state.namespaces if (each := state.settings(name)).auto}


def _under_way(live: LiveWorkload, record: Migration | None, cluster: Cluster, policy: Policy) -> PhaseRow | None:
    """None unless it is held, moving or has moved."""
    if record and record.state == "rolling-back":
        return _row(live, phase="rolling-back", reason=record.cause, detail=record.detail, since=record.time)
    if hold := live.hold_among(cluster.holds_in(live.namespace)):
        way_out = f"`{hold.retry_command} -n {live.namespace}` ends the hold"
        detail = f"{hold.message.rstrip('.')}; {way_out}"
        return _row(live, phase="held", reason=hold.cause, detail=detail, since=hold.time)
    if record is None or turns.is_to_be_moved(live, record) or not (record.turn or record.expects_user_namespace):
        return None
    row = partial(_row, live, since=record.time)
    if record.state in ("migrated", "unverified"):
        return row(phase="verified") if record.state == "migrated" else row(phase="unverified", detail=record.detail)
    if record.soak_began:
        return row(
            phase="soaking", until=timestamp(record.soak_began + timedelta(seconds=policy.autopilot.soak_seconds))
        )
    return row(phase="moving", detail=live.why_unsettled(record.pods))


def _row(live: LiveWorkload, **fields: Any) -> PhaseRow:
    return PhaseRow(namespace=live.namespace, **live.key.owner._asdict(), **fields)


def _workloads_in(index: WorkloadIndex, namespaces: Iterable[str]) -> Iterator[LiveWorkload]:
    """Each once, under the name that its record has. A Job or a pod that has ended is none."""
    for key in sorted(key for namespace in namespaces for key in index.keys(namespace)):
        live = index.get(key)
        if (live.controllers or live.pods) and key.owner in map(held_as, live.templates_and_pods):
            yield live


def _enforcing(cluster: Cluster, names: Iterable[str]) -> Cluster:
    known = (cluster.namespace(name) for name in names)
    changed = {each.name: replace(each, labels=each.labels | {keys.MODE: "enforce"}) for each in known}
    return replace(cluster, namespaces=ChainMap(changed, cluster.namespaces))


def _notes(source: Source, cluster: Cluster) -> Iterator[str]:
    if cluster.autopilot_state.unreadable:
        yield "The autopilot's records could not be read: it may not be running, or have moved more than is shown."
    if DISRUPTION_BUDGETS.plural in source.unlisted:
        yield "PodDisruptionBudgets were not read: a workload whose budget allows no disruption waits too."


def _read_index(source: Source, policy: Policy, namespaces: Collection[str]) -> WorkloadIndex:
    index = WorkloadIndex(policy.known_kinds)
    for resource, store in index.controllers.items():
        if not isinstance(source, LiveSource):  # so that a mistake is named with its file and line
            list(source.objects(resource, RolloutObject))
        _fill(store, source.objects(resource, ControllerObject), namespaces)
    _fill(index.pods, source.objects(PODS, PodWithStatus, NOT_SUCCEEDED), namespaces)
    return index


def _fill(store: ObjectStore[Any], items: Iterable[Object], namespaces: Collection[str]) -> None:
    for item in items:
        if (meta := item.metadata).namespace in namespaces:  # files may have no UIDs
            store.put(replace(item, metadata=replace(meta, uid=meta.uid or meta.name)), listed=True)
