"""`migrate status`: the state of each workload that has a migration record or that its pods show, and what is next."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

from userns_guard.diagnose import explain_pod
from userns_guard.documents.output import SCHEMA, JsonRecord
from userns_guard.kube.errors import ForbiddenError
from userns_guard.kube.resources import PODS
from userns_guard.migrate.lock import current_holders
from userns_guard.migrate.plan_report import TargetRow
from userns_guard.migrate.watches import Watches
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.text import counted
from userns_guard.records.config_maps import unreadable_records
from userns_guard.report.autopilot import Forecast
from userns_guard.report.workloads import OwnerRow, judge_workloads
from userns_guard.rollout.annotation import record_on, state_of
from userns_guard.rollout.forecast import forecast_of
from userns_guard.rollout.health import described
from userns_guard.rollout.injection import why_not_injected
from userns_guard.sources.source import ClusterState
from userns_guard.workloads.deployed import DeployedWorkload
from userns_guard.workloads.live import LiveWorkload
from userns_guard.workloads.names import WorkloadKey

_ROLL_BACK = "If the user namespace is why, run `migrate rollback {name}`."
_TAKE_OUT = "If the user namespace is why, remove hostUsers: false where it is set."
_DELETE = "Its template has host users again, so delete the pod."
_NEXT = {
    "changed": "Not yet watched to the end. `migrate apply` resumes it, and `migrate rollback` undoes it.",
    "unverified": "`migrate apply` looks at it again.",
    "rolling-back": "Not yet seen to be healthy again. `migrate apply` or `migrate rollback` finishes that.",
    "undone": "Someone else has taken hostUsers: false out again.",
    "superseded": "Someone else has set hostUsers: false since the rollback.",
}


class StatusRow(TargetRow, kw_only=True):
    state: str
    since: str = ""
    detail: str = ""  # why it is unverified, failed or unreadable
    rollout: str = ""  # what its controller still has to do
    failure: str = ""  # how it fails in a user namespace now, whatever its state
    next: str = ""


class ObservedRow(TargetRow, kw_only=True):
    group: str
    state: str
    labelled: bool
    pods: int
    in_user_namespace: int
    injected: int
    since: str = ""
    cause: str = ""  # a hold's, or a diagnosis's
    detail: str = ""
    failure: str = ""  # as in StatusRow
    next: str = ""


class MigrationStatus(JsonRecord, kw_only=True):
    schema: int = SCHEMA
    running: str  # the runs that hold a lock
    workloads: tuple[StatusRow, ...]
    observed: tuple[ObservedRow, ...]
    autopilot: Forecast | None
    notes: tuple[str, ...]  # what could not be read

    @property
    def is_failing(self) -> bool:
        return any(row.failure for row in self.workloads) or any(row.failure for row in self.observed)


def status_of(watches: Watches, now: datetime) -> MigrationStatus:
    holders = []
    with suppress(ForbiddenError):
        holders = current_holders(watches.client)
    state, index, held = watches.source.read(), watches.index, watches.held()
    recorded = sorted(index.keys_annotated(keys.MIGRATION), key=lambda key: key.target)
    concerned = [each for each in state.workloads.deployed if _is_concerned(each, state) or held & each.keys]
    judged = judge_workloads(concerned, state.cluster, state.policy, now, installed=state.is_installed)
    rows = {WorkloadKey(each.row.namespace, each.deployed.identity): each.row for each in judged}
    # A hold may outlast all of its workload's pods.
    gone = held.difference(*(each.keys for each in concerned))
    observed = (_observed_row(index.get(key), rows.get(key), state, now) for key in sorted(rows.keys() | gone))
    forecast = forecast_of(watches.source, state, now, index)
    return MigrationStatus(
        running="; ".join(holders),
        workloads=tuple(_recorded_row(index.get(key), rows.get(key), state) for key in recorded),
        observed=tuple(filter(None, observed)),
        autopilot=forecast and forecast.with_failures(judged),
        notes=tuple(_notes(watches, state)),
    )


def _notes(watches: Watches, state: ClusterState) -> Iterator[str]:
    yield from (f"{why}." for why in unreadable_records(state.cluster))
    if state.cluster.holds_unlisted:
        yield "The holds in the release namespace could not be read, so no workload is shown as held."
    if NAMESPACES.plural in state.cluster.unlisted:
        yield "Not allowed to read namespaces, so what their labels inject or leave to the autopilot is missing."
    if not watches.sees(PODS):
        yield "Not allowed to list pods, so injected, operator-owned and failing workloads are missing."


def _is_concerned(deployed: DeployedWorkload, state: ClusterState) -> bool:
    """A quick test, so that only a few of a large cluster's workloads are judged."""
    is_chosen = any(each.workload.asks or each.workload.inject_label == "true" for each in deployed.templates_and_pods)
    has_moved = bool(deployed.in_user_namespace or deployed.unready)
    return is_chosen or has_moved or state.settings(deployed.namespace).injects


def _failure(live: LiveWorkload, row: OwnerRow | None, state: ClusterState) -> tuple[str, str]:
    """The cause and the words. Events, which a report does not read, show a sandbox's failure at once."""
    for pod in (pod for pod in live.pods if pod.asks and not pod.is_ready):
        if found := explain_pod(pod.item, live.events_of(pod), state.cluster, state.policy):
            return found.cause, described(pod, found)
    return "", row.failure if row else ""


def _recorded_row(live: LiveWorkload, row: OwnerRow | None, state: ClusterState) -> StatusRow:
    own, failure = live.patchable, _failure(live, row, state)[1]
    made = partial(StatusRow, **live.target._asdict(), failure=failure)
    try:
        record, shown = record_on(own.meta), str(state_of(own))
    except UnreadableRecordError as error:
        return made(state="unreadable", detail=str(error))
    since, detail = (record.time if record.state == shown else "", record.detail) if record else ("", "")
    way_on = _NEXT.get(shown, "")
    if failure and own.workload.asks:
        way_on = _TAKE_OUT if shown == "superseded" else _ROLL_BACK.format(name=live.target.argument)
        shown, since, detail = "failing", "", failure
    elif failure and not live.has_injected_pods:
        way_on = way_on or _DELETE
    return made(state=shown, since=since, detail=detail, rollout=own.why_not_rolled_out, next=way_on)


def _observed_row(live: LiveWorkload, row: OwnerRow | None, state: ClusterState, now: datetime) -> ObservedRow | None:
    """Words a report's stage under the names that this command has for it. None if there is nothing to say."""
    name, (cause, failure) = live.target.argument, _failure(live, row, state)
    injected, is_injected = sum(pod.is_injected for pod in live.pods), any(pod.is_injected for pod in live.all_pods)
    made = partial(
        ObservedRow,
        namespace=live.namespace,
        **live.key.owner._asdict(),
        labelled=live.is_labelled,
        pods=len(live.pods),
        in_user_namespace=sum(pod.asks for pod in live.pods),
        injected=injected,
        failure=failure,
    )
    if hold := live.hold_among(state.cluster.holds_in(live.namespace)):
        way_out = f"`migrate rollback {name}` replaces the pods that are still injected. " * bool(injected)
        way_out += f"`migrate retry {name}` ends the hold."
        return made(state="held", since=hold.time, cause=hold.cause, detail=hold.message, next=way_out)
    if row is None or (live.own and row.asks and keys.MIGRATION in live.own.meta.annotations):
        return None
    if failure:
        is_left_over = live.own and live.pods and not is_injected
        way_out = _TAKE_OUT if row.asks else _DELETE if is_left_over else _ROLL_BACK.format(name=name)
        return made(state="failing", cause=cause, detail=failure, next=way_out)
    if not _is_worth_a_row(live, row):
        return None
    match row.user_namespace:
        case "starting":
            return made(state="not-ready", detail=live.why_unsettled())
        case "ready":
            return made(state="injected" if is_injected else "migrated")
        case "none" if is_injected:  # between two runs
            return made(state="injected")
        case "awaiting-turn":
            return made(state="waiting", detail="the autopilot has not come to it")
    next_pods = [each for each in live.templates or live.templates_and_pods if not each.asks]
    why = row.withheld or ("" if row.asks else why_not_injected(next_pods, state.cluster, state.policy, now))
    if why and state.chosen_policy.known:
        return made(state="withheld", detail=why)
    missed = counted(sum(not pod.asks for pod in live.pods), "pod")
    detail = f"it should be injected, and has {missed} with host users" if row.lacks_injection and live.pods else ""
    return made(state="waiting", detail=detail, next="A pod gets a user namespace only when it is created.")


def _is_worth_a_row(live: LiveWorkload, row: OwnerRow) -> bool:
    """One that sets hostUsers: false itself needs no word while it works, and neither does a Job that has ended."""
    if not (live.controllers or live.pods):
        return False
    is_operators = live.own is None and any(pod.asks for pod in live.serving_pods)
    is_meant = live.is_labelled or (row.enforced and bool(row.injected or row.withheld or row.awaits_turn))
    return is_operators or (is_meant and not row.asks) or any(pod.is_injected for pod in live.all_pods)
