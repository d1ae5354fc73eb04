"""The autopilot gives workloads their turns, a few at a time. All that follows in a turn is the engine's."""

import logging
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from userns_guard.controller.events import Announcer, News
from userns_guard.controller.migrations import MigrationRecords
from userns_guard.controller.queue import WorkloadQueue
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import DISRUPTION_BUDGETS
from userns_guard.model.errors import GuardError
from userns_guard.model.migration import AutopilotState, Turn
from userns_guard.model.status import DisruptionBudget
from userns_guard.records.config_maps import AUTOPILOT_RECORD
from userns_guard.rollout import turns
from userns_guard.rollout.driver import Driver
from userns_guard.rollout.holds import with_holds_ended
from userns_guard.rollout.injection import NOT_BEGUN, with_turn
from userns_guard.rollout.order import Candidate, in_order
from userns_guard.rollout.turns import Waiting
from userns_guard.workloads.index import ObjectStore
from userns_guard.workloads.live import LiveWorkload
from userns_guard.workloads.names import WorkloadKey

# The driver renews its claim this often, stops if it has not for that long, and is replaced after that long.
_RENEWAL_SECONDS, _DRIVING_SECONDS, _CLAIM_SECONDS = 3, 8, 10
# Nodes, scans, budgets and the time of day all bear on why a workload waits, so it is looked at again and again.
_BETWEEN_LOOKS, _LOOKS_A_SECOND = 5.0, 20
_STARTS_A_ROUND = 5
# Its owner can do nothing about the others, which pass by themselves.
_WORTH_AN_EVENT = ("not-injectable", "needs-label", "unscanned", "window", "disruption-budget")

log = logging.getLogger(__name__)


class Autopilot:
    def __init__(
        self,
        driver: Driver,
        migrations: MigrationRecords,
        queue: WorkloadQueue,
        announcer: Announcer,
        identity: str,
        *,
        reads_logs: bool,
        has_webhook: Callable[[], bool],
    ) -> None:
        self.reads_logs, self._has_webhook = reads_logs, has_webhook
        self.waiting: dict[WorkloadKey, Waiting | None] = {}  # None: only for its turn
        self.budgets = ObjectStore(DisruptionBudget, lambda _: ("",))
        self.reflector = Reflector(driver.client, DISRUPTION_BUDGETS, DisruptionBudget, self.budgets)
        self._driver, self._view, self._policy, self._clock = driver, driver.view, driver.policy, driver.clock
        self._migrations, self._queue, self._announcer, self._identity = migrations, queue, announcer, identity
        self._ready: dict[WorkloadKey, Candidate[WorkloadKey]] = {}

    @property
    def is_driving(self) -> bool:
        state = self._view.cluster.autopilot_state
        return state.driver == self._identity and self._age(state) < _DRIVING_SECONDS and self._has_webhook()

    def why_paused(self, namespace: str) -> str:
        """Why a turn that has begun moves no further pod."""
        if not self._has_webhook():  # as after the emergency exit, when a pod would be replaced for nothing
            return "the MutatingWebhookConfiguration is missing"
        if self._view.cluster.autopilot_state.why_paused(namespace):
            return "the autopilot was paused"
        return "" if self.is_driving else "the controller could not renew its claim to drive the autopilot"

    @property
    def is_driven_elsewhere(self) -> bool:
        return self._is_claimed(self._view.cluster.autopilot_state)

    def forget(self, key: WorkloadKey) -> None:
        self.waiting.pop(key, None)
        self._ready.pop(key, None)

    def consider(self, live: LiveWorkload) -> Iterator[float]:
        """Notes whether the workload is ready for its turn. Yields the seconds until it should be looked at again."""
        record, cluster, now = self._migrations.get(live.key), self._view.cluster, self._clock()
        is_due = record and self.is_driving and turns.is_due_a_second_try(live, record, cluster, now)
        if record and is_due and (holds := live.holds_in(cluster).placed_by(record.rollback)):
            self._driver.change_holds(live.namespace, lambda stored: with_holds_ended(stored, holds, now))
        if not turns.is_to_be_moved(live, record):
            return
        with self._view.lock:
            budgets = self.budgets.under(live.namespace, "")
            waiting = self.waiting[live.key] = turns.why_waits(live, record, cluster, self._policy(), budgets, now)
        if waiting is None:
            self._ready[live.key] = turns.candidate(live)
            return  # it is looked at again when its turn comes
        if waiting.reason in _WORTH_AN_EVENT:
            text = f"The autopilot does not move it yet, because {waiting.why}."
            self._announcer.announce(live, News("MigrationWaiting", text, (waiting.reason, now.date()), "Normal"))
        yield max(_BETWEEN_LOOKS, (len(self.waiting) - len(self._ready)) / _LOOKS_A_SECOND)

    def keep_state(self) -> None:
        """Takes or renews the claim to drive it, and notes how turns have ended."""
        before = self._view.cluster.autopilot_state
        if before.unreadable:
            raise GuardError(before.unreadable)
        if self._is_claimed(before):
            return
        if self._age(before) >= _RENEWAL_SECONDS or self._with_results(before) != before:
            self._migrations.store.change(AUTOPILOT_RECORD, "", self._renewed)
        for namespace, why in self._view.cluster.autopilot_state.paused.items():
            if namespace not in before.paused:
                log.warning("the autopilot has paused", extra={"namespace": namespace, "cause": why})

    def start_turns(self) -> None:
        cluster, settings = self._view.cluster, self._policy().autopilot
        if not self.is_driving or self.reflector.stale:
            return
        if turns.next_turn(cluster.autopilot_state, list(self._ready), settings, self._clock()) is None:
            return
        order = in_order(self._ready.values())
        for _ in range(_STARTS_A_ROUND):
            if (key := turns.next_turn(cluster.autopilot_state, order, settings, self._clock())) is None:
                return
            order.remove(key)
            self._start(key)

    def _start(self, key: WorkloadKey) -> None:
        cluster, live, now = self._view.cluster, self._driver.index.get(key), self._clock()
        self.forget(key)
        if self._driver.settings(key.namespace).is_piloted:
            list(self.consider(live))
        if self._ready.pop(key, None) is None:
            self._queue.add(key, 0)
            return
        del self.waiting[key]
        self._queue.add(key, now.timestamp() + _BETWEEN_LOOKS)  # should a write fail
        record = self._migrations.get(key) or NOT_BEGUN
        if not live.runs_to_completion:  # a CronJob's next run may be days away, so it holds no slot
            turn = Turn(key.namespace, key.owner.key, now, counts=not record.attempts)
            self._migrations.store.change(AUTOPILOT_RECORD, "", lambda state: self._with_turn(state, turn))
            if turn not in cluster.autopilot_state.turns:
                return
        self._migrations.write(key, with_turn(record, live))
        self._queue.add(key, 0, urgent=True)

    def _with_turn(self, state: AutopilotState, turn: Turn) -> AutopilotState:
        """Someone may have paused it, or taken it over, a moment ago."""
        may_start = state.driver == self._identity and not state.why_paused(turn.namespace)
        return replace(state, turns=(*state.turns, turn)) if may_start else state

    def _renewed(self, state: AutopilotState) -> AutopilotState:
        if self._is_claimed(state):
            return state
        state = replace(self._with_results(state), unregistered=not self._has_webhook())
        return replace(state, driver=self._identity, renewed=self._clock())

    def _with_results(self, state: AutopilotState) -> AutopilotState:
        open_turns = (turns.key_of(turn) for turn in state.turns if not turn.result)
        results = {key: turns.result_of(self._migrations.get(key)) for key in open_turns}
        return turns.with_results(state, results, self._policy().autopilot, self._clock())

    def _is_claimed(self, state: AutopilotState) -> bool:
        return state.driver != self._identity and self._age(state) < _CLAIM_SECONDS

    def _age(self, state: AutopilotState) -> float:
        return (self._clock() - state.renewed).total_seconds() if state.renewed else float("inf")
