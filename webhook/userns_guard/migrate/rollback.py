"""`migrate rollback`: which workloads have something to undo, and undoing it one workload at a time."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from userns_guard.migrate.run import GONE, Run
from userns_guard.model import keys
from userns_guard.model.cluster import CLAIMS, NAMESPACES
from userns_guard.model.errors import GuardError
from userns_guard.model.migration import Migration
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.rollout.actions import Outcome
from userns_guard.rollout.annotation import UNFINISHED, record_in, state_of
from userns_guard.rollout.checks import UserChecks
from userns_guard.rollout.driver import Move
from userns_guard.rollout.injection import NOT_BEGUN, with_turn
from userns_guard.sources.source import not_allowed
from userns_guard.workloads.controllers import PATCHABLE, is_patchable
from userns_guard.workloads.live import LiveWorkload
from userns_guard.workloads.names import Target, WorkloadKey


def workloads_to_roll_back(run: Run, names: Sequence[str]) -> list[WorkloadKey]:
    """Without names, it is all that have a change to undo. The last changed comes first, and the injected ones last."""
    run.read_cluster([NAMESPACES, CLAIMS])
    keys_ = run.watches.named(names) if names else run.index.keys_annotated(keys.MIGRATION)
    changed, injected = [], []
    for live in map(run.index.get, keys_):
        if is_patchable(live.key.owner) and not run.watches.sees(resource := PATCHABLE[live.key.owner.kind]):
            raise GuardError(f"{not_allowed([resource.plural])}, so {live.target} cannot be rolled back")
        if (time := _changed_at(live)) is not None:
            changed.append((time, live.key))
        elif names and live.own and state_of(live.own) == "superseded":
            raise GuardError(f"someone else has set hostUsers: false on {live.target}; remove it where it is set")
        elif names and _is_injected(run, live):
            injected.append(live.key)
        elif names and not _has_record(live) and not live.hold_among(run.cluster.holds_in(live.namespace)):
            raise GuardError(
                f"{live.target} is not among the workloads that migrate has changed, and it is not injected"
            )
    return [key for _, key in sorted(changed, reverse=True)] + injected


def roll_back(run: Run, workloads: Sequence[WorkloadKey]) -> dict[Target, Outcome]:
    """Takes one at a time, so that a whole cluster never restarts at once. One that fails does not stop the rest."""
    return {key.target: run.move_alone(key.target, partial(_begin, run, key)) for key in workloads}


def _begin(run: Run, key: WorkloadKey) -> Move | Outcome:
    run.locks.take(key.target, at_once=True)
    live = run.index.get(key)
    if not live.exists:
        return Outcome("left", GONE)
    if record := _to_undo(live):
        return run.move_of(key, replace(record, began=run.clock()), UserChecks(), roll_back=True)
    if not _is_injected(run, live):
        return Outcome("left", "it has no change to undo")
    if not run.policy().allow_rollback:
        return Outcome("failed", "Nothing was changed, as the policy has allowRollback: false. Grant an exception.")
    return run.move_of(key, with_turn(NOT_BEGUN, live), UserChecks(), roll_back=True)


def _to_undo(live: LiveWorkload) -> Migration | None:
    """A pod that kept its user namespace through a rollback, as with OnDelete, may have failed since."""
    is_stuck = any(pod.asks and not pod.is_injected and not pod.is_ready for pod in live.serving_pods)
    return record_in((*UNFINISHED, "migrated", "undone", *["rolled-back"] * is_stuck), live.own)


def _has_record(live: LiveWorkload) -> bool:
    return live.own is not None and keys.MIGRATION in live.own.meta.annotations


def _changed_at(live: LiveWorkload) -> str | None:
    """None if it has no change to undo."""
    try:
        record = _to_undo(live)
    except UnreadableRecordError:  # it fails in its turn, and holds up no other
        return ""
    return record.time if record else None


def _is_injected(run: Run, live: LiveWorkload) -> bool:
    """True if it has injected pods, or its next pod may be injected, now or once a hold that we placed has ended."""
    if live.has_injected_pods:
        return True
    holds = live.holds_in(run.cluster).active
    is_opted_out = all(each.inject_label == "false" for each in live.injectable)
    if is_opted_out or any(hold.ends_with == "retry" for hold in holds):
        return False
    return live.is_labelled or run.settings(live.namespace).injects
