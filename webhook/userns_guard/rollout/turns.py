"""Whose turn it is with the autopilot, and why the others wait. It does no I/O and reads no clock."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec.structs import replace

from userns_guard.engine.resolve.scans import claims_without_passed_scan
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.migration import EVERY_NAMESPACE, AutopilotState, Migration, Turn, TurnResult
from userns_guard.model.status import DisruptionBudget
from userns_guard.model.text import listed, shell_words
from userns_guard.model.wire import timestamp
from userns_guard.model.workload import Owner
from userns_guard.policy.policy import AutopilotSettings, Policy
from userns_guard.rollout.fallback import NOT_INJECTED
from userns_guard.rollout.injection import decide_next_pod, why_not_injected
from userns_guard.rollout.order import Candidate, Group, needed_for_recovery
from userns_guard.rollout.situation import DEFAULT_TIMEOUT
from userns_guard.workloads.controllers import keeps_state
from userns_guard.workloads.live import LiveWorkload
from userns_guard.workloads.names import WorkloadKey

Reason = Literal[
    "rollback-forbidden",
    "held",
    "not-injectable",
    "needs-label",
    "not-replaced",
    "unscanned",
    "postponed",
    "idle",
    "unhealthy",
    "window",
    "disruption-budget",
]

# A pod that has only just become ready gives no baseline.
_STEADY_SECONDS = 60
_SECOND_TRY = timedelta(hours=1)
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 60, 3600
_TURNS_KEPT, _KEPT_FOR = 100, timedelta(days=1)
# A namespace that has lately had this many failures, or this many turns, lets the others go first.
_FAILURES_BEFORE_YIELDING, _TURNS_BEFORE_YIELDING = 2, 20


class Waiting(NamedTuple):
    reason: Reason
    why: str  # worded to follow "because"


def is_to_be_moved(live: LiveWorkload, record: Migration | None) -> bool:
    """A verified workload comes again if some of its pods have host users, as after an outage of the webhook."""
    if record and (record.turn or record.state in ("changed", "rolling-back")):
        return False
    unmoved = [each for each in live.templates_and_pods if each.spec.host_users is None]
    if record and record.expects_user_namespace:
        return not live.runs_to_completion and any(each.is_pod for each in unmoved)
    return bool(unmoved) and not any(each.spec.host_users is False for each in live.templates)


def why_waits(
    live: LiveWorkload,
    record: Migration | None,
    cluster: Cluster,
    policy: Policy,
    budgets: Iterable[DisruptionBudget],
    now: datetime,
) -> Waiting | None:
    """None if only the others' turns stand before it. What a person must do comes before what passes by itself."""
    if not policy.allow_rollback:
        return Waiting("rollback-forbidden", "the policy has allowRollback: false, so it could not be put back")
    if lasting := _why_never(live, cluster, policy, now):
        return lasting
    if record and record.not_before and now < record.not_before:
        return Waiting("postponed", f"its last turn ended early, until {timestamp(record.not_before)}: {record.detail}")
    if live.runs_to_completion:
        last = next((job for job in reversed(live.jobs) if job.has_finished), None)
        return Waiting("unhealthy", f"its last run, Job {last.meta.name}, failed") if last and last.has_failed else None
    return _why_not_now(live, cluster, policy.autopilot, budgets, now)


def _why_never(live: LiveWorkload, cluster: Cluster, policy: Policy, now: datetime) -> Waiting | None:
    # Live pods show what other webhooks add. Replicas are alike, and their template stands for each one's PVCs.
    next_pods = [*live.templates, *(pod.workload for pod in live.pods[-1:] if not pod.asks)]
    for workload in next_pods:
        decision = decide_next_pod(workload, cluster, policy, now)
        only_waits = decision.awaits_turn and not workload.spec.host_users
        if not only_waits and (why := why_not_injected([workload], cluster, policy, now)):
            return Waiting("held" if decision.hold else "not-injectable", why)
    role = next(filter(None, map(needed_for_recovery, next_pods)), "")
    is_operators = live.own is None or live.own.meta.controller is not None
    if live.own is None and not any(pod.is_replaced for pod in live.pods):
        return Waiting(
            "not-replaced", f"nothing would replace its pods; give the next ones the label {keys.INJECT}=true"
        )
    if (role or is_operators) and not live.is_labelled:
        who = f"a recovery needs it ({role})" if role else "an operator owns it"
        return Waiting("needs-label", f"{who}, so it takes the pod label {keys.INJECT}=true")
    with_claims = live.templates or [pod.workload for pod in live.pods]
    if claims := sorted({name for each in with_claims for name in claims_without_passed_scan(each, cluster, policy)}):
        command = shell_words("userns-guard", "probe", "claim", "--all", "-n", live.namespace)
        return Waiting("unscanned", f"no scan of PVC {listed(claims)} has passed; run `{command}`")
    return None


def _why_not_now(
    live: LiveWorkload,
    cluster: Cluster,
    settings: AutopilotSettings,
    budgets: Iterable[DisruptionBudget],
    now: datetime,
) -> Waiting | None:
    own, pods = live.own, live.serving_pods
    if why := own and (own.why_idle or ("it is paused" if own.is_paused else "")):
        return Waiting("idle", why)
    if why := live.why_unsettled() or ("" if not own or own.is_current else "not all of its pods are of its template"):
        return Waiting("unhealthy", why)
    if len(pods) < 2 and not live.can_surge(cluster) and not settings.is_within_window(now):
        when = f"the window is {settings.window} UTC" if settings.window else "the policy has no autopilot.window"
        return Waiting("window", f"it would have no ready pod while its one pod is replaced, and {when}")
    for budget in budgets:
        if not budget.status.disruptions_allowed and any(budget.selects(pod.meta.labels) for pod in pods):
            return Waiting("disruption-budget", f"PodDisruptionBudget {budget.metadata.name} allows no disruption")
    steady_since = timestamp(now - timedelta(seconds=min(_STEADY_SECONDS, settings.soak_seconds)))
    if all(pod.since > steady_since for pod in pods):
        return Waiting("unhealthy", "its pods have only just become ready")
    return None


def is_due_a_second_try(live: LiveWorkload, record: Migration, cluster: Cluster, now: datetime) -> bool:
    """The fault may just have passed as its pods were replaced. It is tried once more, where that costs no downtime."""
    is_doubtful = (record.state, record.blame, record.attempts) == ("rolled-back", "suspected", 1)
    is_harmless = record.was_harmless and live.can_surge(cluster)
    return is_doubtful and is_harmless and record.time <= timestamp(now - _SECOND_TRY)


def candidate(live: LiveWorkload) -> Candidate[WorkloadKey]:
    workload = live.templates_and_pods[0]
    group: Group = "daemon set" if workload.entry.every_node else "stateless"
    if workload.claim_names or keeps_state(workload.identity):
        group = "stateful"
    elif live.own is None or live.runs_to_completion:
        group = "unverifiable" if live.own else "operator"
    recreates = live.own is not None and live.own.failure_means_downtime
    name, recovery = live.key.owner.name, needed_for_recovery(workload)
    return Candidate(live.key, live.namespace, name, group, recovery, pods=len(live.pods), recreates=recreates)


def key_of(turn: Turn) -> WorkloadKey:
    return WorkloadKey(turn.namespace, Owner.from_key(turn.workload))


def result_of(record: Migration | None) -> TurnResult:
    """How a turn has ended, or "" while it goes on."""
    if record is None:
        return "withdrawn"
    if record.blame == "unrelated":
        return "missed" if record.cause == NOT_INJECTED else "withdrawn"
    if record.turn:
        return ""
    if record.state == "migrated":
        return "verified"
    return "failed" if record.state == "rolled-back" and record.attempts else "withdrawn"


def with_results(
    state: AutopilotState, results: Mapping[WorkloadKey, TurnResult], settings: AutopilotSettings, now: datetime
) -> AutopilotState:
    """Each success lets one more go at a time, and a failure halves that."""
    turns = [turn if turn.result else replace(turn, result=results.get(key_of(turn), "")) for turn in state.turns]
    for result in (new.result for old, new in zip(state.turns, turns, strict=True) if new is not old):
        if result == "verified":
            state = replace(state, width=min(state.width + 1, settings.max_concurrent), back_offs=0)
        elif result == "failed":
            state = replace(state, width=max(state.width // 2, 1))
        elif result == "missed" and not is_backing_off(state, now):
            seconds = min(_FIRST_BACK_OFF * 2 ** min(state.back_offs, 10), _LONGEST_BACK_OFF)
            state = replace(
                state, width=1, back_offs=state.back_offs + 1, back_off_until=now + timedelta(seconds=seconds)
            )
    while turns and turns[0].result and (len(turns) > _TURNS_KEPT or turns[0].started < now - _KEPT_FOR):
        del turns[0]
    return _with_pauses(replace(state, turns=tuple(turns)), settings.max_failures)


def is_backing_off(state: AutopilotState, now: datetime) -> bool:
    return state.back_off_until is not None and now < state.back_off_until


def next_turn(
    state: AutopilotState, in_order: Sequence[WorkloadKey], settings: AutopilotSettings, now: datetime
) -> WorkloadKey | None:
    """Goes by the plan's order, but no namespace can use up the turns while another waits."""
    width, moving = min(state.width, settings.max_concurrent), Counter(t.namespace for t in state.turns if not t.result)
    if is_backing_off(state, now):
        return None
    # A turn that drags on keeps the rest of its namespace waiting, and no other.
    slow_since = now - timedelta(seconds=settings.soak_seconds + 2 * DEFAULT_TIMEOUT)
    prompt = sum(not turn.result and turn.started > slow_since for turn in state.turns)
    if prompt >= width:
        return None
    had = Counter(turn.namespace for turn in state.turns)
    failed = Counter(turn.namespace for turn in state.turns if turn.result in ("failed", "withdrawn"))
    # After a failure a namespace goes one at a time, until something has worked there again.
    latest = {turn.namespace: turn.result for turn in state.turns if turn.result in ("failed", "verified")}

    def may_go(key: WorkloadKey) -> bool:
        most = 1 if latest.get(key.namespace) == "failed" else width
        return not state.why_paused(key.namespace) and moving[key.namespace] < most

    def greed(key: WorkloadKey) -> tuple[bool, int]:
        used = failed[key.namespace] // _FAILURES_BEFORE_YIELDING + had[key.namespace] // _TURNS_BEFORE_YIELDING
        return 2 * moving[key.namespace] >= width, used

    return min(filter(may_go, in_order), key=greed, default=None)


def _with_pauses(state: AutopilotState, limit: int) -> AutopilotState:
    """A failure comes sooner than a success, so turns count in the order in which they started."""
    counted = [turn for turn in state.turns if turn.counts and turn.result in ("", "verified", "failed")]
    for row in _failures_in_a_row(counted):
        if len({turn.namespace for turn in row}) >= limit:
            return _paused(state, EVERY_NAMESPACE, row)
    for namespace in {turn.namespace for turn in counted if turn.result == "failed"}:
        for row in _failures_in_a_row([turn for turn in counted if turn.namespace == namespace]):
            if len(row) >= limit:
                state = _paused(state, namespace, row)
    return state


def _failures_in_a_row(turns: Sequence[Turn]) -> list[list[Turn]]:
    return [list(row) for result, row in groupby(turns, lambda turn: turn.result) if result == "failed"]


def _paused(state: AutopilotState, namespace: str, failures: Sequence[Turn]) -> AutopilotState:
    """These failures count no more, or they would pause it again as soon as a person resumes."""
    why = f"{len(failures)} workloads in a row failed ({listed([str(key_of(turn).target) for turn in failures])})"
    turns = tuple(replace(turn, counts=False) if turn in failures else turn for turn in state.turns)
    return replace(state, turns=turns, paused=state.paused | {namespace: why})
