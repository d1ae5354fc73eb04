"""Reads a controller's status: how far its rollout has got, and whether it is unable to create pods."""

from collections.abc import Iterable
from typing import NamedTuple

from userns_guard.diagnose.diagnosis import Diagnosis, explain_refusal
from userns_guard.diagnose.events import warnings_about
from userns_guard.model.status import Condition, Event
from userns_guard.model.wire import Meta, Object, Wire


class _RollingUpdate(Wire):
    partition: int = 0


class _Strategy(Wire):
    type: str = ""
    rolling_update: _RollingUpdate = _RollingUpdate()


class RolloutSpec(Wire):
    replicas: int = 1
    paused: bool = False
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()
    # Of a Job or CronJob
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None


class _ControllerStatus(Wire):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    # Of a DaemonSet
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0
    # Of a Job or CronJob
    active: int | list[object] = 0  # a CronJob lists its Jobs
    succeeded: int = 0
    last_schedule_time: str | None = None


class _ControllerMeta(Meta):
    generation: int = 0


class PodCounts(NamedTuple):
    desired: int
    existing: int
    updated: int
    available: int


class ObservedController(Object):
    """Any built-in kind that creates pods. Methods take the kind, as the items of a list do not carry it."""

    metadata: _ControllerMeta = _ControllerMeta()
    spec: RolloutSpec = RolloutSpec()
    status: _ControllerStatus = _ControllerStatus()

    @property
    def is_observed(self) -> bool:
        """False while the status, and any new pod, may still belong to an earlier template."""
        return self.status.observed_generation >= self.metadata.generation

    @property
    def partition(self) -> int:
        return self.spec.update_strategy.rolling_update.partition

    @property
    def replaces_pods(self) -> bool:
        """False if a new template reaches no pod until a person acts."""
        return not self.spec.paused and self.spec.update_strategy.type != "OnDelete"

    @property
    def job_failed(self) -> bool:
        return self._condition("Failed") is not None

    @property
    def job_finished(self) -> bool:
        return self.job_failed or self._condition("Complete") is not None

    @property
    def replica_failure(self) -> Condition | None:
        return self._condition("ReplicaFailure")

    def pod_counts(self, kind: str) -> PodCounts:
        status = self.status
        if kind == "DaemonSet":
            return PodCounts(
                status.desired_number_scheduled,
                status.current_number_scheduled,
                status.updated_number_scheduled,
                status.number_available,
            )
        return PodCounts(self.spec.replicas, status.replicas, status.updated_replicas, status.available_replicas)

    def why_not_rolled_out(self, kind: str) -> str:
        """Says what the controller still has to do, as `kubectl rollout status` would. Empty once it is done."""
        if kind == "CronJob":
            return ""
        if not self.is_observed:
            return "its controller has not yet seen the template"
        pods = self.pod_counts(kind)
        to_update = pods.desired - self.partition if self.replaces_pods else 0
        if pods.updated < to_update:
            return f"{pods.updated} of {to_update} pods are updated"
        if pods.available < pods.desired:
            return f"{pods.available} of {pods.desired} pods are available"
        if pods.existing > pods.desired and not self.spec.paused:
            return "old pods are still running"
        return ""

    def why_not_rolling(self, kind: str) -> str:
        """Says why a new template does not reach every pod by itself. Empty if it does."""
        if kind == "CronJob":
            return "it is suspended" if self.spec.suspend else "it has not run since the change"
        if kind != "DaemonSet" and not self.spec.replicas:
            return "it is scaled to zero"
        if kind == "DaemonSet" and self.status.observed_generation and not self.pod_counts(kind).desired:
            return "it runs on no node"
        if not self.replaces_pods:
            return "it is paused" if self.spec.paused else "its update strategy is OnDelete"
        return f"its partition of {self.partition} keeps the lower pods as they are" if self.partition else ""

    def _condition(self, name: str) -> Condition | None:
        return next((found for found in self.status.conditions if (found.type, found.status) == (name, "True")), None)


def explain_controller(kind: str, controller: ObservedController, events: Iterable[Event]) -> Diagnosis | None:
    """Returns the reason why the controller cannot create its pods right now, if there is one."""
    if controller.metadata.deletion_timestamp or controller.spec.suspend:
        return None
    if (failure := controller.replica_failure) and failure.reason == "FailedCreate":
        return explain_refusal(failure.message)
    # Most kinds have no such condition, and an Event stays for an hour after the problem has passed.
    refusal = next((e for e in warnings_about(controller.metadata, events) if e.reason == "FailedCreate"), None)
    return explain_refusal(refusal.text) if refusal and _still_lacks_pods(kind, controller, refusal) else None


def _still_lacks_pods(kind: str, controller: ObservedController, refusal: Event) -> bool:
    spec, status = controller.spec, controller.status
    if kind == "CronJob":
        return refusal.time > (status.last_schedule_time or "")
    if kind == "Job":
        left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
        desired = min(spec.parallelism, left)
        return not controller.job_finished and isinstance(status.active, int) and status.active < desired
    pods = controller.pod_counts(kind)
    return pods.existing < (max(pods.desired, 1) if kind == "DaemonSet" else pods.desired)
