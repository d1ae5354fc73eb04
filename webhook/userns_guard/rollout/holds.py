"""Which holds a failure calls for, how they share a namespace's record, and when each is over."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import groupby

import msgspec
from msgspec.structs import replace

from userns_guard.catalog.node_errors import node_errors
from userns_guard.engine.resolve.ids import ids_of, image_ids
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import ROLLED_BACK, RUNS_WITH_HIGH_ID, EndsWith, Hold, NamespaceHolds, fingerprint, held_as
from userns_guard.model.migration import Migration
from userns_guard.model.text import sentence
from userns_guard.model.wire import timestamp
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy
from userns_guard.records.config_maps import MAX_BYTES
from userns_guard.rollout.health import APPLICATION_CAUSES
from userns_guard.rollout.situation import Situation
from userns_guard.workloads.controllers import is_patchable, is_pod, is_run
from userns_guard.workloads.live import LivePod, LiveWorkload

MAX_HOLDS = 1000
# Where no template shows what the next pod will be: for an operator to replace a pod, and for a workload to come again
_REPLACEMENT_TIME, _LONG_ABSENCE = timedelta(minutes=10), timedelta(days=35)


class HoldsFullError(GuardError):
    """A namespace's record is full of holds that matter as much."""


def missing_holds(situation: Situation) -> list[Hold]:
    """The holds that an injected workload's rollback needs, and does not have yet."""
    record, live, ends_with = situation.record, situation.live, _ends_with(situation.record)
    if ends_with == "retry":
        held = {hold.owner for hold in situation.holds.active if hold.ends_with == "retry"}
        wanted = [each for each in live.injectable if held_as(each) not in held]
    else:
        pods = [pod for pod in situation.ever_moved if not pod.is_ready] or situation.ever_moved
        wanted = _with_templates(live, pods) if pods else live.templates
        wanted = wanted if any(not situation.holds.on(each) for each in wanted) else []
    message = sentence(record.detail) if record.blame else "`migrate rollback` took it out of injection."
    return [
        _hold(list(group), record, record.cause or ROLLED_BACK, message, situation.now, ends_with)
        for _, group in groupby(sorted(wanted, key=held_as), held_as)
    ]


def rollback_hold(live: LiveWorkload, record: Migration, now: datetime, *, trusted: bool) -> Hold | None:
    """What keeps a workload whose field was rolled back from being injected later.

    A tenant can write the record, so one that is not `trusted` never gives a hold that only a person can end.
    """
    ends_with = _ends_with(record)
    ends_with = "access" if ends_with == "retry" and not trusted else ends_with
    if record.blame == "unrelated":
        return None
    if live.own is None or (ends_with != "retry" and record.fingerprint not in ((), fingerprint(live.own.workload))):
        return None  # it has changed since it was tried
    message = sentence(f"`migrate` rolled it back. {record.detail}".rstrip())
    workloads = [live.own.workload, *(pod.workload for pod in live.serving_pods)]
    return _hold(workloads, replace(record, rollback=rollback_time(record)), ROLLED_BACK, message, now, ends_with)


def rollback_time(record: Migration) -> str:
    return record.rollback or record.time


def high_id_hold(live: LiveWorkload, holds: NamespaceHolds, policy: Policy, now: datetime) -> Hold | None:
    """For pods that run with an ID out of range. An ended hold counts, or they would undo `migrate retry` at once."""
    for pod in live.pods:
        if (why := why_id_is_high(pod, policy)) and not any(hold.covers(pod.workload) for hold in holds.holds):
            return Hold.of(_with_templates(live, [pod]), RUNS_WITH_HIGH_ID, why, timestamp(now))
    return None


def why_id_is_high(pod: LivePod, policy: Policy) -> str:
    """Says which ID from an image is out of range. One in the spec needs no hold, as the webhook sees it."""
    workload, limit = pod.workload, policy.ids_per_pod
    if workload.spec.host_users is not None or workload.is_mirror:
        return ""
    found = max(image_ids(workload.spec, pod.status), default=None)
    if not found or found.value < limit or any(ids_of(workload, workload.spec.all_containers(), (), limit)):
        return ""
    return f'container "{found.container}" runs with ID {found.value}, which lies outside a user namespace\'s range.'


def with_hold(record: NamespaceHolds, hold: Hold) -> NamespaceHolds:
    """A full record gives up the oldest of the holds that matter least. Raises HoldsFullError if all matter more."""
    if any(_is_repeated(other, hold) for other in record.holds):
        return record
    kept = [other for other in record.holds if not _is_superseded(other, hold)]
    size = len(msgspec.json.encode([*kept, hold])) + 64
    while len(kept) >= MAX_HOLDS or size > MAX_BYTES:
        least = min(kept, key=_weight)
        if _weight(least) > _weight(hold) or (_weight(least) == _weight(hold) and not _always_fits(hold)):
            raise HoldsFullError(f"its namespace has no room for more than {len(kept):,} holds")
        kept.remove(least)
        size -= len(msgspec.json.encode(least)) + 1
    return replace(record, holds=(*kept, hold))


def with_holds_ended(record: NamespaceHolds, ending: Collection[Hold], now: datetime) -> NamespaceHolds:
    return replace(record, holds=tuple(replace(h, ended=timestamp(now)) if h in ending else h for h in record.holds))


def without(record: NamespaceHolds, over: Collection[Hold], rollback: str | None, now: datetime) -> NamespaceHolds:
    """The hold for a `rollback` that the workload still records is only ended, or it would be placed again."""
    ended = with_holds_ended(record, [hold for hold in over if hold.rollback == rollback], now)
    return replace(ended, holds=tuple(hold for hold in ended.holds if hold not in over))


def is_over(hold: Hold, live: LiveWorkload, policy: Policy, now: datetime) -> bool:
    """Whether it covers nothing any more. The webhook does not wait for that: it compares each pod with the hold."""
    is_old = (hold.ended or hold.time) < timestamp(now - _LONG_ABSENCE)
    if any(map(hold.covers, live.injectable)):
        return is_old and bool(hold.ended)
    if hold.ends_with == "retry" and any(each.spec.host_users and hold.is_about(each) for each in live.templates):
        return bool(hold.ended)  # the rollback wrote hostUsers: true, which the next deploy may take out
    if any(map(hold.is_about, live.templates)):  # its template is not always known, if admission rewrites pods
        return bool(live.pods or hold.template or hold.ends_with == "retry")
    if _is_one_off(hold) or (is_patchable(hold.owner) and hold.ends_with != "retry"):
        return not live.exists
    entry = policy.known_kinds.get(hold.group, hold.kind)
    return is_old or bool(
        live.pods and entry and entry.replaces_pods and hold.time < timestamp(now - _REPLACEMENT_TIME)
    )


def _ends_with(record: Migration) -> EndsWith:
    if not record.detail:
        return "retry"
    if record.cause in (*APPLICATION_CAUSES, ""):
        return "access"
    return "volume" if record.volume else "image"


def _hold(
    workloads: Sequence[Workload], record: Migration, cause: str, message: str, now: datetime, ends_with: EndsWith
) -> Hold:
    time = timestamp(now)
    return Hold.of(workloads, cause, message, time, ends_with=ends_with, volume=record.volume, rollback=record.rollback)


def _with_templates(live: LiveWorkload, pods: Sequence[LivePod]) -> list[Workload]:
    """Without its template, a volume that was taken out would look like one that admission adds to a pod."""
    found = [pod.workload for pod in pods]
    for controller in live.controllers or live.jobs:
        parts = set(fingerprint(controller.workload))
        name = held_as(controller.workload)
        own = [pod.workload for pod in pods if controller is live.own or held_as(pod.workload) == name]
        if own and (controller.is_current or any(parts.issubset(fingerprint(each)) for each in own)):
            found.append(controller.workload)
    return found


def _is_one_off(hold: Hold) -> bool:
    return is_run(hold.owner) or is_pod(hold.owner)


def _always_fits(hold: Hold) -> bool:
    return hold.ends_with == "retry" or hold.cause in node_errors()


def _weight(hold: Hold) -> tuple[bool, bool, bool, bool, bool]:
    """What was placed before any failure weighs little, as that workload still falls back if it fails."""
    is_precaution = hold.cause in (RUNS_WITH_HIGH_ID, ROLLED_BACK)
    return (
        not hold.ended,
        hold.ends_with == "retry",
        not _is_one_off(hold),
        hold.cause in node_errors(),
        not is_precaution,
    )


def _is_repeated(old: Hold, new: Hold) -> bool:
    """One rollback is held once, even if that hold has been ended since."""
    if new.cause != ROLLED_BACK:
        return old.identity == new.identity and not old.ended
    is_same = (old.owner, old.rollback, old.cause) == (new.owner, new.rollback, new.cause)
    return is_same and (bool(old.ended) or old.ends_with == "retry" or new.ends_with != "retry")


def _is_superseded(old: Hold, new: Hold) -> bool:
    """Only a later rollback replaces a rollback's hold. Without it, the controller would hold the workload again."""
    if old.cause != ROLLED_BACK:
        return old.identity == new.identity
    is_kept = old.ends_with == "retry" and not old.ended and new.ends_with != "retry"
    return (old.owner, old.cause) == (new.owner, new.cause) and not is_kept
