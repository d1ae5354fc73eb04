"""One run of `apply`, `verify`, `rollback` or `retry`: the commands' driver of the engine, and their one loop."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from datetime import datetime
from functools import partial
from typing import NamedTuple

from userns_guard.kube.errors import ApiError, ClusterError, ConflictError, is_transient
from userns_guard.kube.updates import retry_on_conflict
from userns_guard.migrate.lock import Locks
from userns_guard.migrate.ownership import Ownership, without_our_claim
from userns_guard.migrate.plan_file import Plan
from userns_guard.migrate.watches import Watches
from userns_guard.model.cluster import PARTS, Cluster, Part
from userns_guard.model.migration import Baseline, Migration
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.wire import Json
from userns_guard.rollout import annotation
from userns_guard.rollout.actions import SOON, Action, Failure, Outcome, SetHostUsers, Step
from userns_guard.rollout.baseline import measure
from userns_guard.rollout.checks import UserChecks
from userns_guard.rollout.driver import CannotGoOnError, Driver, Move
from userns_guard.rollout.health import PERMISSION_ERRORS
from userns_guard.rollout.logs import end_of_log
from userns_guard.rollout.situation import Evidence, Limits, Situation
from userns_guard.workloads.controllers import Controller
from userns_guard.workloads.names import Target, WorkloadKey

GONE = "it is not in the cluster any more"
# How many of the user's checks, and of reading logs, run at once
AT_ONCE = 8

# Gives a workload's move, or why it has none. None means "not yet". It is called again after a lost connection.
Begin = Callable[[], Move | Outcome | None]


class Comparison(NamedTuple):
    before: Baseline | None
    after: Baseline


class Run(Driver):
    """Take a workload's lock before its first write."""

    def __init__(
        self, watches: Watches, limits: Limits, tell: Callable[[str], None], pool: Executor, now: Callable[[], datetime]
    ) -> None:
        super().__init__(watches.view, watches.index, watches.records, lambda: watches.policy.policy, pool, now)
        self.watches, self.limits, self.tell, self.locks = watches, limits, tell, Locks(watches.client, tell)
        self.moves: dict[Target, Move] = {}
        self.comparisons: dict[Target, Comparison] = {}
        self.max_failures, self._failed = 0, set[Target]()
        self.stopped = ""  # why no other workload should be started
        self._pause = SOON
        watches.patience = min(watches.patience, limits.timeout)

    def read_cluster(self, parts: Sequence[Part] = PARTS) -> None:
        self.use_cluster(self.watches.source.cluster(parts))

    def use_cluster(self, cluster: Cluster) -> None:
        """Its holds stay current, as the controller may place one at any moment."""
        cluster.holds = self.view.cluster.holds
        self.cluster = cluster

    def move_of(self, key: WorkloadKey, record: Migration, checks: UserChecks, *, roll_back: bool = False) -> Move:
        known, can_hold = self.watches.policy.known, self.records is not None
        evidence = Evidence(roll_back, bool(checks), reads_logs=True, knows_policy=known, can_hold=can_hold)
        return Move(key, record, evidence, checks)

    def note_failure(self, target: Target, *, needs_a_person: bool = False) -> None:
        """What needs a person stops the run, however many failures are allowed."""
        self._failed.add(target)
        if needs_a_person or len(self._failed) > self.max_failures:
            self.stopped = self.stopped or f"the run stopped at {target}"

    def until_done(
        self, workloads: Mapping[Target, Begin], veto: Callable[[Move], Outcome | None] = lambda _: None
    ) -> dict[Target, Outcome]:
        """Moves them side by side. `veto` is asked before each step, until a move has changed something.

        A lost connection is retried for a minute, or for the timeout if that is shorter.
        """
        outcomes, lost_at = dict[Target, Outcome](), None
        while True:
            self._pause, error = SOON, None
            for target in [target for target in workloads if target not in outcomes]:
                try:
                    if outcome := _outcome_of(partial(self._poll, target, workloads[target], veto)):
                        outcomes[target] = self._end(target, outcome)
                except ClusterError as failure:
                    error = failure
            if len(outcomes) == len(workloads):
                return outcomes
            if error and lost_at is None:
                self.tell(f"{error}; trying again")
            lost_at = (lost_at or self.clock()) if error else None
            if error and lost_at and (self.clock() - lost_at).total_seconds() > self.watches.patience:
                raise error
            self.watches.wait(min(self._pause, 0.2) if error else self._pause)

    def move_alone(self, target: Target, begin: Begin) -> Outcome:
        return self.until_done({target: begin})[target]

    def _poll(self, target: Target, begin: Begin, veto: Callable[[Move], Outcome | None]) -> Outcome | None:
        if not isinstance(move := self.moves.get(target) or begin(), Move):
            return move
        self.moves[target] = move
        self.locks.raise_if_lost(target)
        if move.record.state == "waiting" and (outcome := veto(move)):
            return outcome
        own = self.index.get(move.key).own
        is_gone = move.uid not in ("", own.meta.uid) if own else move.uid or move.record.method == "field"
        if is_gone and move.record.method != "delivered":  # a GitOps tool may replace the object
            return Outcome("failed", "It was deleted while it was being watched.")
        move.uid = own.meta.uid if own else ""
        taken = self.advance(move, self.limits)
        self._pause = min(self._pause, SOON if taken.wait is None else taken.wait)
        return taken.outcome

    def _end(self, target: Target, outcome: Outcome) -> Outcome:
        self.locks.release(target)
        if outcome.is_failure and outcome.result != "not-started":
            self.note_failure(target, needs_a_person=outcome.result == "failed")
        return outcome

    def store(self, move: Move, situation: Situation, taken: Step) -> None:
        has_lasted = taken.outcome and taken.outcome.result in ("migrated", "unverified")
        if (taken.failure or has_lasted) and (pods := situation.ever_moved):
            self.comparisons[move.key.target] = Comparison(move.record.baseline, measure(situation, pods))
        if taken.failure and move.reported != taken.failure.text:
            move.reported = taken.failure.text
            self._report(move, taken.failure)
        if taken.record.method == "field" and taken.record.state != "waiting":
            self._write(move, situation.live.patchable, taken)

    def change(self, move: Move, action: Action) -> bool:
        self.locks.renew(move.key.target)
        return super().change(move, action)

    def say(self, move: Move, text: str) -> None:
        self.tell(f"{move.key.target}: {text}")

    def wake(self, move: Move) -> None:
        self.watches.wake()

    def _report(self, move: Move, failure: Failure) -> None:
        """At once, and before the rollback takes the pod and its log away."""
        self.note_failure(move.key.target)
        self.say(move, f"FAILED: {failure.text}")
        if pod := failure.pod:
            for name, lines in end_of_log(self.client, pod, with_errors=failure.cause == PERMISSION_ERRORS).items():
                self.say(move, f'from the log of pod {pod.name}, container "{name}":')
                for line in lines:
                    self.tell(f"  | {line}")

    def _write(self, move: Move, own: Controller, taken: Step) -> None:
        change = next((action for action in taken.actions if isinstance(action, SetHostUsers)), None)
        if (patch := annotation.patch_for(own, taken.record, change)) is None:
            return
        self.locks.renew(move.key.target)
        try:
            stored = self.patch(own, patch)
        except ApiError as error:
            if change and taken.record.state == "rolling-back" and not is_transient(error):
                cause = taken.record.detail and f" Cause: {taken.record.detail}"
                raise CannotGoOnError(f"It could NOT be rolled back: {error}{cause}") from None
            raise
        if Ownership.of_controller(own).managed_by and without_our_claim(stored):
            retry_on_conflict(str(move.key.target), lambda: self._give_up_claim(own))

    def _give_up_claim(self, own: Controller) -> None:
        stored = self.client.get(own.resource, own.meta.name, own.meta.namespace, shape=Json)
        if stored and (managers := without_our_claim(stored)):
            unchanged = {"resourceVersion": stored["metadata"]["resourceVersion"]}
            self.patch(own, {"metadata": unchanged | {"managedFields": managers}})


def verify(run: Run, plan: Plan, checks: Mapping[Target, UserChecks]) -> dict[Target, Outcome]:
    """Waits for a GitOps tool to deliver a plan's workloads, and then watches them. It writes nothing."""
    run.read_cluster()
    delivered, entries = Migration(method="delivered"), plan.entries.items()
    return run.until_done({name: partial(run.move_of, each.key, delivered, checks[name]) for name, each in entries})


def _outcome_of(poll: Callable[[], Outcome | None]) -> Outcome | None:
    try:
        return poll()
    except ConflictError:
        return None
    except (UnreadableRecordError, CannotGoOnError) as error:
        return Outcome("failed", str(error))
    except ApiError as error:
        if is_transient(error):
            raise
        return Outcome("failed", f"{error}. `migrate status` shows where that leaves it.")
