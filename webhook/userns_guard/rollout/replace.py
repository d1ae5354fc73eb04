"""Replaces a workload's pods so that admission decides anew, with no more downtime than its own rollout would have."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from userns_guard.model.migration import Migration
from userns_guard.model.text import listed
from userns_guard.model.wire import timestamp
from userns_guard.rollout.actions import SOON, Action, DeletePod, EvictOne, Restart, Say
from userns_guard.rollout.situation import Situation
from userns_guard.sources.watched import KNOWN_SECONDS
from userns_guard.workloads.controllers import Controller
from userns_guard.workloads.live import LivePod

# A budget that still refuses after this many tries, with all pods ready, is not just slow to catch up.
_TRIES_BEFORE_LEAVING = 5
_LONGEST_PAUSE = 120
# A pod that crashes soon after it is ready should do so before the next one is taken.
_SECONDS_BETWEEN_MOVES = 10
_OVERDUE_SECONDS = 60
_UNDER_WAY = "its pods are being replaced"


class Replacing(NamedTuple):
    record: Migration
    actions: Sequence[Action] = ()
    waiting_for: str = ""  # empty once all that can be replaced has been, and is ready
    wait: float = SOON
    came_back: LivePod | None = None  # a replacement that is as the old pods were, which ends the attempt
    was_undone: bool = False  # and so does this


def replace_pods(situation: Situation, outdated: Sequence[LivePod], *, ready_too: bool) -> Replacing:
    """Call it once the hold or the turn is stored. Without `ready_too`, it only deletes the pods that are not ready."""
    record = situation.record
    if record.replace_at is None:
        waiting = Say(f"waiting {KNOWN_SECONDS} seconds, until every webhook replica knows")
        return Replacing(replace(record, replace_at=situation.after(KNOWN_SECONDS)), [waiting], _UNDER_WAY)
    if (left := -situation.seconds_since(record.replace_at)) > 0:
        return Replacing(record, (), _UNDER_WAY, left)
    if not record.newest_old_pod:
        newest = situation.live.newest_pod_time or timestamp(situation.now)
        record = replace(record, newest_old_pod=newest, began=situation.now)

    outdated = [pod for pod in outdated if pod.is_replaced and (ready_too or not pod.is_ready)]
    if again := next((pod for pod in outdated if pod.created > record.newest_old_pod), None):
        return Replacing(record, came_back=again)
    # A pod that is not ready serves nobody. A budget would protect it, and a StatefulSet wait for it, for ever.
    if stuck := [DeletePod(pod) for pod in outdated if pod.is_injected and not pod.is_ready]:
        return Replacing(record, stuck, _UNDER_WAY)
    if not ready_too:
        return Replacing(record)
    if (own := situation.live.own) and own.can_surge(situation.cluster):
        return _restart(situation, record, own, outdated)
    return _evict(situation, record, outdated)


def left_over(outdated: Sequence[LivePod]) -> str:
    """Sentences about the outdated pods that remain at the end, if any do."""
    text = ""
    if kept := [pod.name for pod in outdated if pod.is_replaced]:
        text += (
            f" Left to its operator, as a PodDisruptionBudget never allows the eviction: {listed(kept, limit=10)}. "
            "Have the operator restart it, or switch over."
        )
    if kept := [pod.name for pod in outdated if not pod.is_replaced]:
        text += (
            f" Not deleted, as that can fail a Job, or as nothing is known to replace them: {listed(kept, limit=10)}. "
            "Let them finish, or delete them yourself."
        )
    return text


def _restart(situation: Situation, record: Migration, own: Controller, outdated: Sequence[LivePod]) -> Replacing:
    """Pods carry the annotation of the template that made them, so they show whether a restart is under way."""
    if all(pod.restarted_at != own.restarted_at for pod in outdated):
        waiting_for = situation.live.why_unsettled() or (_UNDER_WAY if outdated else _why_not_gone(situation))
        return Replacing(replace(record, restarted=True), (), waiting_for)
    if record.restarted:
        return Replacing(record, (), "someone else has taken the restart back", was_undone=True)
    return Replacing(record, [Restart(own, timestamp(situation.now))], _UNDER_WAY)


def _evict(situation: Situation, record: Migration, outdated: Sequence[LivePod]) -> Replacing:
    live, refused = situation.live, situation.evidence.refused
    unready = [pod for pod in outdated if not pod.is_ready]
    if not unready and (waiting_for := live.why_unsettled(record.pods) or _why_not_gone(situation)):
        return Replacing(record, (), waiting_for)
    if not outdated:
        return Replacing(record)
    if record.expects_user_namespace and not unready:
        shortest = min((situation.seconds_since(pod.since) for pod in situation.moved), default=_SECONDS_BETWEEN_MOVES)
        if (left := min(_SECONDS_BETWEEN_MOVES, situation.limits.soak) - max(shortest, 0)) > 0:
            return Replacing(record, (), _UNDER_WAY, left)

    # From the highest ordinal down, as a StatefulSet rolls. One that its operator is replacing goes alone.
    taken_over = [pod for pod in outdated if pod.uid in refused and refused[pod.uid].by_operator]
    candidates = taken_over or unready or sorted(outdated, key=lambda pod: (len(pod.name), pod.name), reverse=True)
    refusals = [refused[pod.uid] for pod in candidates if pod.uid in refused]
    if len(refusals) < len(candidates):
        return Replacing(record, [EvictOne(candidates)], _UNDER_WAY)
    tries, is_operators = min(each.tries for each in refusals), not live.own or live.own.meta.controller
    if is_operators and not taken_over and tries >= _TRIES_BEFORE_LEAVING:
        return Replacing(record)
    left = min(2 ** (tries - 1), _LONGEST_PAUSE) - situation.seconds_since(max(each.at for each in refusals))
    return Replacing(record, () if left > 0 else [EvictOne(candidates)], refusals[0].why, min(max(left, 0.1), SOON))


def _why_not_gone(situation: Situation) -> str:
    """One whose node has failed stays terminating, and is not waited for."""
    going = [pod for pod in situation.live.all_pods if pod.is_terminating]
    is_going = any(situation.seconds_since(pod.meta.deletion_timestamp) < _OVERDUE_SECONDS for pod in going)
    return "an old pod is still terminating" if is_going else ""
