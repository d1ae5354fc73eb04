"""Takes a migration through its steps: observes, stores the record, and carries out the actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from userns_guard.engine.decide import namespace_settings
from userns_guard.kube.errors import ApiError, ConflictError, NotFoundError, is_transient
from userns_guard.kube.resources import JOBS, PODS
from userns_guard.model import wire
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import NamespaceHolds
from userns_guard.model.migration import Migration
from userns_guard.model.resource import Resource
from userns_guard.model.wire import Json, Meta, timestamp
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings
from userns_guard.records.config_maps import HOLD_RECORDS, RecordStore
from userns_guard.rollout import actions
from userns_guard.rollout.actions import Action, Step
from userns_guard.rollout.checks import UserChecks
from userns_guard.rollout.field import ByDelivery, ByField
from userns_guard.rollout.holds import with_hold, with_holds_ended
from userns_guard.rollout.injection import ByInjection, ByTurn
from userns_guard.rollout.logs import read_log_errors
from userns_guard.rollout.situation import Evidence, Limits, RefusedEviction, Situation
from userns_guard.rollout.step import Method
from userns_guard.sources.watched import WatchedCluster
from userns_guard.workloads.controllers import Controller, ControllerObject
from userns_guard.workloads.index import WorkloadIndex
from userns_guard.workloads.live import LivePod
from userns_guard.workloads.names import WorkloadKey

_METHODS: dict[str, type[Method]] = {"field": ByField, "delivered": ByDelivery, "injection": ByInjection}
# A step that asks for no wait is followed by another at once, but never for ever.
_STEPS_AT_ONCE = 12


class CannotGoOnError(GuardError):
    """The workload needs a person, and the message says why."""


@dataclass
class Move:
    """A migration, while this process drives it."""

    key: WorkloadKey
    record: Migration
    evidence: Evidence = field(default_factory=Evidence)
    checks: UserChecks = field(default_factory=UserChecks)
    # Logs and checks can be slow, so they run elsewhere. Each gives what is to be done with its result.
    gathering: dict[type[Action], Future[Callable[[], None]]] = field(default_factory=dict)
    uid: str = ""  # of its controller, once that has been seen
    said: str = ""
    reported: str = ""


class Driver(ABC):
    """The commands and the controller differ only in where a record is stored, and in what they allow and report."""

    def __init__(
        self,
        view: WatchedCluster,
        index: WorkloadIndex,
        records: RecordStore | None,  # None if nothing shows where holds are kept
        policy: Callable[[], Policy],
        pool: Executor,
        clock: Callable[[], datetime],
    ) -> None:
        self.view, self.client, self.cluster, self.index = view, view.client, view.cluster, index
        self.records, self.policy, self.pool, self.clock = records, policy, pool, clock

    @abstractmethod
    def store(self, move: Move, situation: Situation, taken: Step) -> None:
        """Must raise unless the step's record is stored well enough for its actions. `move` still has the old one."""

    @abstractmethod
    def say(self, move: Move, text: str) -> None: ...

    @abstractmethod
    def wake(self, move: Move) -> None:
        """Called from any thread when something that the move waits for has come."""

    def settings(self, namespace: str) -> Settings:
        return namespace_settings(namespace, self.cluster, self.policy(), self.clock().date())

    def advance(self, move: Move, limits: Limits) -> Step:
        """Safe to call again after any error."""
        for _ in range(_STEPS_AT_ONCE):
            for kind in [kind for kind, future in move.gathering.items() if future.done()]:
                move.gathering.pop(kind).result()()
            method, live = ByTurn if move.record.turn else _METHODS[move.record.method], self.index.get(move.key)
            situation = method(move.record, live, self.cluster, self.policy(), move.evidence, limits, self.clock())
            with self.view.lock:
                taken = situation.step()
            self.store(move, situation, taken)
            move.record = taken.record
            for action in taken.actions:
                self._perform(move, action)
            if taken.wait != 0 or taken.outcome:
                return taken
        return taken._replace(wait=actions.SOON)

    def _perform(self, move: Move, action: Action) -> None:
        match action:
            case actions.SetHostUsers():
                pass  # `store` has written it
            case actions.Say(text):
                self._say_once(move, text)
            case actions.ReadLogs(pods):
                self._gather(move, action, partial(self._read_logs, move.evidence, pods, self.clock()))
            case actions.RunChecks():
                self._gather(move, action, partial(_run_checks, move, self.clock()))
            case _:
                self.change(move, action)

    def change(self, move: Move, action: Action) -> bool:
        """Carries out an action that changes the cluster. Returns whether it did."""
        match action:
            case actions.PlaceHold(hold):
                is_new = self._hold(move, lambda record: with_hold(record, hold))
                move.evidence.held.add((hold.owner, hold.rollback))
                return is_new
            case actions.EndHold(hold):
                return self._hold(move, lambda record: with_holds_ended(record, [hold], self.clock()))
            case actions.Restart(controller, annotation):
                self.patch(controller, controller.restart_patch(annotation))
                self._say_once(move, "restarted; old pods serve until new ones are ready")
            case actions.DeletePod(pod) if self._delete(PODS, pod.meta):
                move.evidence.deletions[pod.name] += 1
                self._has_removed(move, pod, f"deleted pod {pod.name}, which was not ready")
            case actions.DeleteJob(job) if self._delete(JOBS, job.meta):
                self.index.controllers[JOBS].remove(job.meta.key)
                self._say_once(move, f"deleted Job {job.meta.name}, in which nothing was running")
            case actions.EvictOne(pods):
                return any(self._evict(move, pod) for pod in pods)
            case _:
                return False
        return True

    def patch(self, controller: Controller, patch: Json) -> Json:
        """Our own write is in the index at once, so that no step goes by what it has replaced."""
        stored = self.client.patch(controller.resource, controller.meta.name, controller.meta.namespace, patch)
        self.index.controllers[controller.resource].update(wire.convert(stored, ControllerObject))
        return stored

    def change_holds(self, namespace: str, edit: Callable[[NamespaceHolds], NamespaceHolds]) -> bool:
        if self.records is None:
            raise GuardError("nothing shows in which namespace the webhook reads holds; give --release-namespace")
        return self.records.change(HOLD_RECORDS, namespace, edit)

    def _hold(self, move: Move, edit: Callable[[NamespaceHolds], NamespaceHolds]) -> bool:
        try:
            return self.change_holds(move.key.namespace, edit)
        except GuardError as error:
            if is_transient(error):
                raise
            if move.record.method == "injection":
                raise CannotGoOnError(f"It could NOT be held, so no pod was replaced: {error}") from None
            move.evidence.not_held = str(error)
            return False

    def _delete(self, resource: Resource, meta: Meta) -> bool:
        """With its resource version, what has changed since it was judged, as by becoming ready, is spared."""
        unchanged = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        try:
            options = {"preconditions": unchanged, "propagationPolicy": "Background"}
            return self.client.delete(resource, meta.name, meta.namespace, options)
        except ConflictError:
            return False

    def _evict(self, move: Move, pod: LivePod) -> bool:
        """Returns whether the pod is going, so that no other may."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        body = eviction | {"deleteOptions": {"preconditions": {"uid": pod.uid}}}
        try:
            self.client.request("POST", f"{PODS.path(pod.meta.namespace, pod.name)}/eviction", body=body)
        except (NotFoundError, ConflictError):
            pass
        except ApiError as error:
            return self._note_refusal(move, pod, error)
        move.evidence.refused.clear()
        self._has_removed(move, pod, f"evicted pod {pod.name}")
        return True

    def _note_refusal(self, move: Move, pod: LivePod, error: ApiError) -> bool:
        """The API server gives a webhook's denial and a budget's no status of their own, so only the text tells."""
        if by_operator := "denied the request" in str(error) and "admission webhook" in str(error):
            why = f"pod {pod.name} is left to whoever refused its eviction: {error}"
        elif "more than one PodDisruptionBudget" in str(error):
            why = f"pod {pod.name} has several PodDisruptionBudgets, and cannot be evicted"
        elif error.status == 429:
            why = f"a PodDisruptionBudget does not allow pod {pod.name} to be evicted"
        else:
            raise error
        before = move.evidence.refused.get(pod.uid)
        tries = before.tries + 1 if before else 1
        move.evidence.refused[pod.uid] = RefusedEviction(self.clock(), tries, why, by_operator)
        if before is None:
            self._say_once(move, why)
        return by_operator

    def _has_removed(self, move: Move, pod: LivePod, text: str) -> None:
        """The watch may be slower than our next step, which must not take the pod for one that serves."""
        going = replace(pod.meta, deletion_timestamp=timestamp(self.clock()))
        self.index.pods.update(replace(pod.item, metadata=going))
        self._say_once(move, text)

    def _gather(self, move: Move, action: Action, work: Callable[[], Callable[[], None]]) -> None:
        if type(action) not in move.gathering:
            future = move.gathering[type(action)] = self.pool.submit(work)
            future.add_done_callback(lambda _: self.wake(move))

    def _read_logs(self, evidence: Evidence, pods: Sequence[LivePod], began: datetime) -> Callable[[], None]:
        return partial(evidence.note_logs, read_log_errors(self.client, pods), began)

    def _say_once(self, move: Move, text: str) -> None:
        if text != move.said:
            self.say(move, text)
        move.said = text


def _run_checks(move: Move, began: datetime) -> Callable[[], None]:
    return partial(move.evidence.note_check, *move.checks.run(move.key.target), began)
