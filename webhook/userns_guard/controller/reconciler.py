"""Follows each workload that injection may move: keeps its baseline, judges it, and falls back."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from userns_guard.controller import events
from userns_guard.controller.autopilot import Autopilot
from userns_guard.controller.holds import BETWEEN_LOOKS_AT_HOLDS, HoldKeeper
from userns_guard.controller.metrics import MigrationMetrics
from userns_guard.controller.migrations import MigrationRecords
from userns_guard.controller.notices import Notices
from userns_guard.controller.queue import AFTER_ERROR, Absences, RateLimit, RateLimitedError, WorkloadQueue
from userns_guard.kube.errors import ConflictError
from userns_guard.kube.resources import JOBS
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import held_as
from userns_guard.model.migration import ROLLING_BACK, Migration
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings
from userns_guard.records.config_maps import RecordStore
from userns_guard.rollout.actions import Action, DeletePod, PlaceHold, Step
from userns_guard.rollout.driver import Driver, Move
from userns_guard.rollout.injection import NOT_BEGUN
from userns_guard.rollout.situation import Limits, Situation
from userns_guard.sources.watched import WatchedCluster
from userns_guard.sources.watched_workloads import WatchedWorkloads
from userns_guard.workloads.controllers import is_patchable
from userns_guard.workloads.live import LiveWorkload
from userns_guard.workloads.names import WorkloadKey

DELETIONS_A_MINUTE, HOLDS_A_MINUTE = 40, 120

_ROUND_SECONDS = 0.5
_BETWEEN_FLUSHES = 1.0
_BETWEEN_JOB_LISTS = 2.0
# An operator's workload is known only by its pods, so its record outlasts them by this long.
_OPERATOR_GRACE = 600.0

log = logging.getLogger(__name__)


class Reconciler(Driver):
    """The controller's driver of the engine. It runs on one thread."""

    def __init__(
        self,
        view: WatchedCluster,
        workloads: WatchedWorkloads,
        store: RecordStore,
        policy: Callable[[], Policy],
        metrics: MigrationMetrics,
        pool: Executor,
        clock: Callable[[], datetime],
    ) -> None:
        super().__init__(view, workloads.index, store, policy, pool, clock)
        self.autopilot: Autopilot | None = None
        self.migrations, self.queue = MigrationRecords(view.cluster, store), WorkloadQueue()
        self.announcer, self._workloads, self._metrics = events.Announcer(view.client, clock), workloads, metrics
        self._holds, self._notices = HoldKeeper(self, self.announcer), Notices(self, self.queue)
        self._rates = {DeletePod: RateLimit(DELETIONS_A_MINUTE), PlaceHold: RateLimit(HOLDS_A_MINUTE)}
        self._moves: dict[WorkloadKey, Move] = {}  # those under way, for what they have gathered
        self._absences, self._jobs_listed = Absences(), dict[str, float]()
        self._flushed = self._caught_up = 0.0

    def run_round(self) -> None:
        """Does nothing on an old view, in which a namespace may no longer enforce, or a pod have become ready."""
        if self.view.stale or self._workloads.is_stale:
            return
        self.index.kinds = self.policy().known_kinds
        self._notices.compare_namespaces(self.migrations)
        errors = _errors_of(self.autopilot.keep_state) if self.autopilot else []
        errors += self._work_off_queue()
        # While workloads wait to be looked at, one of those may come first in the order.
        if self.autopilot and self._now() - self._caught_up < AFTER_ERROR:
            errors += _errors_of(self.autopilot.start_turns)
        if errors := errors + _errors_of(self._flush):
            raise GuardError(errors[0])

    def _work_off_queue(self) -> Iterator[str]:
        ends, now, done = time.monotonic() + _ROUND_SECONDS, self._now(), set()
        while key := self.queue.pop(now):
            if key in done:  # each gets one look a round
                self.queue.add(key, now + 0.01)
                continue
            done.add(key)
            yield from self._reconcile_safely(key)
            if time.monotonic() > ends:
                return
        self._caught_up = now

    def _reconcile_safely(self, key: WorkloadKey) -> Iterator[str]:
        waits, started = list[float](), time.monotonic()
        try:
            waits += self._reconcile(key)
        except ConflictError:
            waits.append(0.1)
        except GuardError as error:
            waits.append(AFTER_ERROR)
            failing = _failing_pods(self.index.get(key))
            self._metrics.note_trouble(key, "error" if failing else "", failing)
            yield f"{key.target}: {error}"
        except Exception:  # one workload must not end the others' fallback
            waits.append(AFTER_ERROR)
            log.exception("a workload could not be reconciled", extra={"namespace": key.namespace})
        if waits:  # a workload of thousands of pods must leave time for the rest
            self.queue.add(key, self._now() + max(min(waits), 4 * (time.monotonic() - started)))

    def _reconcile(self, key: WorkloadKey) -> Iterator[float]:
        """Yields the seconds after which each of its concerns wants another look."""
        settings, live = self.settings(key.namespace), self.index.get(key)
        names = {*map(held_as, live.templates), *(held_as(pod.workload) for pod in live.all_pods)}
        if names and key.owner not in names:  # a revision, or an operator's resource: its pods go by another name
            return
        if self._needs_jobs(live, settings):
            yield _BETWEEN_JOB_LISTS
            if self._now() - self._jobs_listed.get(key.namespace, 0) >= _BETWEEN_JOB_LISTS:
                self._jobs_listed[key.namespace] = self._now()
                self._workloads.list_jobs(key.namespace)
                live = self.index.get(key)
        self._metrics.note_trouble(key, "", 0)
        yield from self._follow(live, settings)
        yield from self._holds.tend(live, self.migrations.get(key), settings)

    def _follow(self, live: LiveWorkload, settings: Settings) -> Iterator[float]:
        key, record, pilot = live.key, self.migrations.get(live.key), self.autopilot
        if pilot:
            pilot.forget(key)
            if pilot.is_driven_elsewhere and (settings.is_piloted or (record and record.turn)):
                yield AFTER_ERROR / 2
                return
        is_operators = not is_patchable(key.owner) and not self.index.kinds.is_short_lived(key.owner)
        absent = [key] if record and is_operators and not live.exists else []
        if (seconds := self._absences.note(key, absent, self._now()).get(key, _OPERATOR_GRACE)) < _OPERATOR_GRACE:
            yield _OPERATOR_GRACE - seconds
            return
        pilot = pilot if settings.is_piloted else None
        # Taking the label away, or going to audit mode, restarts nothing.
        record = record and replace(record, turn=record.turn and pilot is not None)
        is_injectable = live.injectable or any(pod.is_injected for pod in live.all_pods)
        if not is_injectable or settings.mode != "enforce" or settings.exempt:
            self._moves.pop(key, None)
            self.migrations.put(key, record if is_injectable else None)
            return
        yield from self._advance(live, record or NOT_BEGUN, pilot)
        yield from pilot.consider(live) if pilot else ()

    def _advance(self, live: LiveWorkload, record: Migration, pilot: Autopilot | None) -> Iterator[float]:
        move = self._moves.get(key := live.key)
        if move is None or (record.turn and not move.record.turn):
            move = self._moves[key] = Move(key, record)
        has_logs = record.turn or (record.baseline is not None and record.baseline.log_errors is not None)
        move.record, move.evidence.reads_logs = record, bool(pilot and pilot.reads_logs and has_logs)
        chosen, paused = self.policy().autopilot, pilot.why_paused(key.namespace) if pilot else ""
        limits = Limits(soak=chosen.soak_seconds, allows_downtime=chosen.is_within_window(self.clock()), paused=paused)
        try:
            taken = self.advance(move, limits)
        except RateLimitedError:
            taken = Step(move.record, trouble="rate-limited")
        if not (move.record.turn or move.record.provisional or move.record.state == "changed"):
            del self._moves[key]
        self._metrics.note_trouble(key, taken.trouble, _failing_pods(live))
        self.announcer.announce(live, events.news_of_trouble(taken.trouble, move.record))
        if taken.wait is not None:
            yield taken.wait

    def store(self, move: Move, situation: Situation, taken: Step) -> None:
        """A turn does nothing that is not stored. Falling back needs only its hold."""
        key, record, live = move.key, taken.record, situation.live
        if record.turn and record.state not in ROLLING_BACK and record != self.migrations.get(key):
            self.migrations.write(key, record)
        else:
            is_injected = live.is_labelled or situation.settings.inject or live.has_injected_pods
            if not is_injected and record.state == "migrated":
                record = NOT_BEGUN
            is_worth_it = record.state != "waiting" or (is_injected and bool(record.baseline or record.not_before))
            self.migrations.put(key, record, store=is_worth_it and not self.index.kinds.is_short_lived(key.owner))
            if record.state != move.record.state and "rolling-back" in (record.state, move.record.state):
                with suppress(GuardError):  # the next flush tries again, and reports it
                    self.migrations.flush(key.namespace)
        self.announcer.announce(live, events.news_of_change(move.record, record))
        if taken.failure:
            facts = {"cause": taken.failure.cause, "detail": taken.failure.text}
            log.warning("a workload failed in a user namespace", extra=events.about(key) | facts)

    def change(self, move: Move, action: Action) -> bool:
        if isinstance(action, DeletePod | PlaceHold):
            self._rates[type(action)].take(move.key.namespace, self._now())
        if has_changed := super().change(move, action):
            self._metrics.note_action(action)
        return has_changed

    def say(self, move: Move, text: str) -> None:
        if move.record.turn or move.record.state in ROLLING_BACK:
            log.info(text, extra=events.about(move.key))

    def wake(self, move: Move) -> None:
        self.queue.add(move.key, 0)

    def _needs_jobs(self, live: LiveWorkload, settings: Settings) -> bool:
        """Only the autopilot may watch Jobs. Otherwise they are listed when a run's end is yet to be seen."""
        if JOBS in self._workloads.reflectors or live.key.owner.group != JOBS.group:
            return False
        if not live.all_pods and live.holds_in(self.cluster).holds and live.own is None:
            return self._now() - self._jobs_listed.get(live.namespace, 0) > BETWEEN_LOOKS_AT_HOLDS / 2
        if not (settings.injects or (live.is_labelled and settings.mode == "enforce")):
            return False
        finished = {job.meta.name for job in live.jobs if job.has_finished}
        begun = {job.meta.name for job in live.jobs if not job.is_suspended and live.own}
        ended = {pod.job for pod in live.all_pods if pod.has_ended} | begun
        return bool(ended - finished - {pod.job for pod in live.pods}) or any(
            pod.job not in {job.meta.name for job in live.jobs} and pod.is_injected and live.own for pod in live.pods
        )

    def _flush(self) -> None:
        if self._now() - self._flushed < _BETWEEN_FLUSHES:
            return
        self._metrics.count(self.view, self.autopilot.waiting if self.autopilot else {}, self.clock())
        self._flushed = self._now() + AFTER_ERROR
        self.migrations.flush()
        self._flushed = self._now()

    def _now(self) -> float:
        return self.clock().timestamp()


def _failing_pods(live: LiveWorkload) -> int:
    return sum(pod.is_injected and not pod.is_ready for pod in live.pods)


def _errors_of(work: Callable[[], None]) -> list[str]:
    try:
        work()
    except GuardError as error:
        return [str(error)]
    return []
