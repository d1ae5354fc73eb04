"""`migrate retry`: ends a workload's hold, and moves its pods if asked to."""

from collections.abc import Sequence
from functools import partial

from userns_guard.migrate.lock import LockedError
from userns_guard.migrate.run import Run
from userns_guard.model.errors import GuardError
from userns_guard.rollout.actions import Outcome
from userns_guard.rollout.checks import UserChecks
from userns_guard.rollout.holds import with_holds_ended
from userns_guard.rollout.injection import NOT_BEGUN, why_not_injected, with_turn
from userns_guard.workloads.live import LivePod, LiveWorkload
from userns_guard.workloads.names import Target, WorkloadKey


def workloads_to_retry(run: Run, names: Sequence[str]) -> list[WorkloadKey]:
    """Without names, it is all that are held. Raises if holds cannot be read, as none would then seem to be there."""
    run.read_cluster()
    if run.cluster.holds_unlisted:
        raise GuardError("the holds in the release namespace cannot be read; it takes `list` on its ConfigMaps")
    keys = run.watches.named(names) if names else sorted(run.watches.held())
    for namespace in {key.namespace for key in keys} if names else run.cluster.holds:
        if run.watches.namespace in ("", namespace) and (why := run.cluster.holds_in(namespace).unreadable):
            raise GuardError(why)
    return keys


def retry(run: Run, workloads: Sequence[WorkloadKey], checks: UserChecks, *, restart: bool) -> dict[Target, Outcome]:
    """Takes one at a time. With `restart`, one that fails stops the rest."""
    return {
        key.target: Outcome("not-started", run.stopped) if run.stopped else _retry(run, key, checks, restart)
        for key in workloads
    }


def _retry(run: Run, key: WorkloadKey, checks: UserChecks, restart: bool) -> Outcome:
    live, now = run.index.get(key), run.clock()
    try:
        if restart:
            run.locks.take(key.target)
    except LockedError as error:
        run.note_failure(key.target)
        return Outcome("refused", str(error))
    ended = run.records is not None and run.change_holds(
        key.namespace, lambda record: with_holds_ended(record, live.holds_among(record).active, now)
    )
    unmoved = [each for each in live.templates_and_pods if not each.asks]
    withheld = why_not_injected(unmoved, run.cluster, run.policy(), now)
    waiting = [pod for pod in live.pods if pod.workload.spec.host_users is None]
    if not ended and (withheld or not waiting):
        why = f", and is not injected because {withheld}" if withheld else ""
        return Outcome("left", f"there is nothing to retry: it is not held{why}.")
    if withheld:
        return Outcome("retried", f"Its hold has ended, but it is still not injected, because {withheld}.")
    if restart and any(pod.is_replaced for pod in waiting):
        outcome = run.move_alone(key.target, partial(run.move_of, key, with_turn(NOT_BEGUN, live), checks))
        return Outcome("retried", "It works in a user namespace.") if outcome.result == "migrated" else outcome
    how = _how_to_restart(live, waiting)
    if not ended:
        return Outcome("left", f"there is nothing to retry: it is not held, and its next pod is injected.{how}")
    return Outcome("retried", f"Its hold has ended, and its next pod is injected.{how}")


def _how_to_restart(live: LiveWorkload, waiting: Sequence[LivePod]) -> str:
    """Not `kubectl rollout restart`: Flux undoes that, with a second rollout."""
    if not any(pod.is_replaced for pod in waiting):
        return " Its present pods keep host users until they end." if waiting else ""
    return f" To replace its present pods, run `userns-guard migrate retry {live.target.argument} --restart`."
