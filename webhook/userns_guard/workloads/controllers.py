"""One adapter for each built-in kind that creates pods. Whatever differs by kind is asked of these."""

import hashlib
from functools import cache, cached_property
from typing import Annotated, ClassVar, NamedTuple, cast

import msgspec

from userns_guard.catalog.kinds import catalog_kinds, layout_of
from userns_guard.kube.resources import CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS
from userns_guard.model import keys, wire
from userns_guard.model.cluster import Cluster
from userns_guard.model.resource import Resource
from userns_guard.model.status import Condition, Event
from userns_guard.model.wire import Json, Meta, Object, Wire
from userns_guard.model.workload import Owner, Workload

_RESTART_ANNOTATIONS = (keys.RESTARTED_AT, keys.KUBECTL_RESTARTED_AT)
_SHARED_ACCESS_MODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})

_Percentage = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,10}%$")]


class _FieldManager(Wire):
    manager: str = ""


class ControllerMeta(Meta):
    generation: int = 0
    managed_fields: tuple[_FieldManager, ...] = ()


class _RollingUpdate(Wire):
    partition: int = 0
    max_surge: int | _Percentage | None = None
    max_unavailable: int | _Percentage | None = None


class _Strategy(Wire):
    type: str = ""
    rolling_update: _RollingUpdate = _RollingUpdate()


class _RolloutSpec(Wire):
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


class ControllerObject(Object):
    """The whole spec is kept, as any field of the template may be the one that someone changes."""

    metadata: ControllerMeta = ControllerMeta()
    spec: Json = {}
    status: _ControllerStatus = _ControllerStatus()


class RolloutObject(Object):
    """A controller without its template, which is far smaller. Reading a file as this checks what adapters read."""

    metadata: ControllerMeta = ControllerMeta()
    spec: _RolloutSpec = _RolloutSpec()
    status: _ControllerStatus = _ControllerStatus()

    def adapted(self, resource: Resource) -> "Controller":
        return controller_of(resource, ControllerObject(self.metadata, msgspec.to_builtins(self.spec), self.status))


class RunStatus(Wire):
    """What a Job's status says of how it ended."""

    conditions: tuple[Condition, ...] = ()
    start_time: str | None = None

    @property
    def ending(self) -> Condition | None:
        ends = (each for each in self.conditions if each.type in ("Complete", "Failed") and each.status == "True")
        return next(ends, None)


class PodCounts(NamedTuple):
    desired: int
    existing: int
    updated: int
    available: int


class Controller:
    """As it is, this fits a ReplicaSet or a ReplicationController."""

    runs_to_completion: ClassVar[bool] = False
    # What a rollback has to delete, because the controller would wait for it for ever
    gets_stuck_on: ClassVar[Resource | None] = None

    def __init__(self, resource: Resource, item: ControllerObject) -> None:
        self.resource, self.item, self.meta, self._status = resource, item, item.metadata, item.status
        self.identity = Owner(resource.kind, item.metadata.name, resource.group)
        self._entry = catalog_kinds()[resource.group, resource.kind]
        self._spec = wire.convert(item.spec, _RolloutSpec)

    @cached_property
    def workload(self) -> Workload:
        data = {"metadata": msgspec.to_builtins(self.meta), "spec": self.item.spec}
        item = wire.convert(data, layout_of(self._entry).shape)
        found = catalog_kinds().workload(self._entry, item, self.meta.namespace)
        assert found is not None  # the API server takes none of these kinds without a template
        return found

    @property
    def template(self) -> Json:
        found = self.item.spec
        for key in self._entry.pod_spec.split(".")[1:-1]:
            found = found[key]
        return found

    def template_patch(self, fields: Json) -> Json:
        """Nests the fields as deep as this kind keeps its pod template."""
        for key in reversed(self._entry.pod_spec.split(".")[:-1]):
            fields = {key: fields}
        return fields

    def restart_patch(self, annotation: str) -> Json:
        """It fails if the workload has changed since it was read. An empty annotation is taken out."""
        patch = self.template_patch({"metadata": {"annotations": {keys.RESTARTED_AT: annotation or None}}})
        return patch | {"metadata": {"resourceVersion": self.meta.resource_version}}

    @property
    def restarted_at(self) -> str:
        return self.workload.pod_meta.annotations.get(keys.RESTARTED_AT, "")

    @cached_property
    def template_hash(self) -> str:
        """Changes only when someone edits the template: neither hostUsers nor a restart counts."""
        return _digest(self._template_without(_RESTART_ANNOTATIONS))

    def has_template(self, stored_hash: str) -> bool:
        """Plans and records of earlier releases have kubectl's restart annotation in their hash."""
        return stored_hash in (self.template_hash, _digest(self._template_without([keys.RESTARTED_AT])))

    @cached_property
    def spec_key(self) -> str:
        """As the template's hash, but without the labels. Adding the inject label changes nothing else in a pod."""
        template = self._template_without(_RESTART_ANNOTATIONS)
        return _digest([template["spec"], template.get("metadata", {}).get("annotations", {})])

    def _template_without(self, restarts: tuple[str, ...] | list[str]) -> Json:
        template = self.template | {"spec": {k: v for k, v in self.template["spec"].items() if k != "hostUsers"}}
        if (meta := template.get("metadata")) and "annotations" in meta:
            kept = {key: value for key, value in meta["annotations"].items() if key not in restarts}
            others = {key: value for key, value in meta.items() if key != "annotations"}
            template["metadata"] = others | ({"annotations": kept} if kept else {})
        return template

    @property
    def longest_start(self) -> int:
        """The seconds that its probes give a container to start."""

        def seconds(probe: Json | None) -> int:
            tries = probe.get("failureThreshold", 3) * probe.get("periodSeconds", 10) if probe else 0
            return int((probe or {}).get("initialDelaySeconds", 0) + tries)

        containers = self.template["spec"]["containers"]
        return max(seconds(each.get(probe)) for each in containers for probe in ("startupProbe", "readinessProbe"))

    @property
    def is_observed(self) -> bool:
        """False while the status, and any new pod, may still belong to an earlier template."""
        return self._status.observed_generation >= self.meta.generation

    @property
    def pod_counts(self) -> PodCounts:
        status = self._status
        return PodCounts(self._spec.replicas, status.replicas, status.updated_replicas, status.available_replicas)

    @property
    def is_current(self) -> bool:
        """All of its pods come from its present template."""
        return self.is_observed and self.pod_counts.updated == self.pod_counts.existing

    @property
    def fewest_ready(self) -> int:
        """How many ready pods it keeps while it rolls out, if its strategy has a floor."""
        return self.pod_counts.desired

    @property
    def is_paused(self) -> bool:
        return self._spec.paused

    @property
    def why_not_rolled_out(self) -> str:
        """Says what the controller still has to do, as `kubectl rollout status` would. Empty once it is done."""
        if not self.is_observed:
            return "its controller has not yet seen the template"
        pods = self.pod_counts
        to_update = pods.desired - self._partition if self._rolls else 0
        if pods.updated < to_update:
            return f"{pods.updated} of {to_update} pods are updated"
        if pods.available < pods.desired:
            return f"{pods.available} of {pods.desired} pods are available"
        return "old pods are still running" if pods.existing > pods.desired and not self.is_paused else ""

    @property
    def why_idle(self) -> str:
        """Says why it has no pods to show."""
        return "" if self._spec.replicas else "it is scaled to zero"

    @property
    def why_not_rolling(self) -> str:
        """Says why a new template does not reach every pod by itself. Empty if it does."""
        if not self._rolls and not self.why_idle:
            return "it is paused" if self.is_paused else "its update strategy is OnDelete"
        partition = self._partition
        return self.why_idle or (f"its partition of {partition} keeps the lower pods as they are" if partition else "")

    @property
    def how_to_roll(self) -> str:
        """What makes a new template reach the rest of its pods, worded to follow "until you"."""
        return "resume it" if self.is_paused else "lower the partition" if self._rolls else "delete those pods"

    def updates(self, pod_name: str) -> bool:
        """Whether the controller gives this pod the new template by itself."""
        ordinal = pod_name.rpartition("-")[2]
        below = self._partition and ordinal.isdecimal() and int(ordinal) - self.workload.first_ordinal < self._partition
        return self._rolls and not below

    @property
    def recreates(self) -> bool:
        return self._spec.strategy.type == "Recreate"

    def can_surge(self, cluster: Cluster) -> bool:
        """Whether a rolling restart keeps old pods serving until new ones are ready."""
        return False

    @property
    def failure_means_downtime(self) -> bool:
        """True if a rollout stops a pod that nothing stands in for before it has seen a new one start."""
        return False

    @property
    def replica_failure(self) -> Condition | None:
        return self._condition("ReplicaFailure")

    def lacks_pods_since(self, refusal: Event) -> bool:
        """An Event stays for an hour after the problem has passed."""
        return self.pod_counts.existing < self.pod_counts.desired

    @property
    def last_scheduled(self) -> str:
        """When it last started a run by its schedule, if it has one that goes on."""
        return ""

    @property
    def is_suspended(self) -> bool:
        return self._spec.suspend

    @property
    def _rolls(self) -> bool:
        return not self.is_paused and self._spec.update_strategy.type != "OnDelete"

    @property
    def _partition(self) -> int:
        return self._spec.update_strategy.rolling_update.partition

    def _condition(self, name: str) -> Condition | None:
        return next((each for each in self._status.conditions if (each.type, each.status) == (name, "True")), None)


class Deployment(Controller):
    @property
    def fewest_ready(self) -> int:
        strategy, replicas = self._spec.strategy, self._spec.replicas
        if self.recreates:
            return replicas
        written = strategy.rolling_update.max_unavailable
        unavailable = "25%" if written is None else written
        if isinstance(unavailable, str):
            unavailable = replicas * int(unavailable.removesuffix("%")) // 100
        # With no surge, the controller takes one pod down even where the percentage rounds to none.
        return replicas - max(unavailable, not self._surges)

    @property
    def failure_means_downtime(self) -> bool:
        return bool(self._spec.replicas) and (self.recreates or self.fewest_ready <= 0)

    def can_surge(self, cluster: Cluster) -> bool:
        spec = self.workload.spec
        if self.failure_means_downtime or not self._surges or self.is_paused or self.meta.controller:
            return False  # an operator would undo the restart
        if any(port.host_port for _, each in spec.all_containers() for port in each.ports):
            return False
        names = (each.persistent_volume_claim.claim_name for each in spec.volumes if each.persistent_volume_claim)
        claims = (cluster.claims.get(f"{self.meta.namespace}/{name}") for name in names)
        return all(claim and _SHARED_ACCESS_MODES.intersection(claim.access_modes) for claim in claims)

    @property
    def _surges(self) -> bool:
        return self._spec.strategy.rolling_update.max_surge not in (0, "0%")


class StatefulSet(Controller):
    gets_stuck_on = PODS

    @property
    def failure_means_downtime(self) -> bool:
        return True


class DaemonSet(Controller):
    gets_stuck_on = PODS

    @property
    def pod_counts(self) -> PodCounts:
        status = self._status
        return PodCounts(
            status.desired_number_scheduled,
            status.current_number_scheduled,
            status.updated_number_scheduled,
            status.number_available,
        )

    @property
    def why_idle(self) -> str:
        return "it runs on no node" if self._status.observed_generation and not self.pod_counts.desired else ""

    @property
    def failure_means_downtime(self) -> bool:
        return self._spec.update_strategy.rolling_update.max_surge in (None, 0, "0%")

    def lacks_pods_since(self, refusal: Event) -> bool:
        return self.pod_counts.existing < max(self.pod_counts.desired, 1)


class _BatchController(Controller):
    runs_to_completion = True

    @property
    def why_not_rolled_out(self) -> str:
        return ""

    @property
    def pod_counts(self) -> PodCounts:
        return PodCounts(0, 0, 0, 0)


class CronJob(_BatchController):
    gets_stuck_on = JOBS

    @property
    def last_scheduled(self) -> str:
        return "" if self.is_suspended else self._status.last_schedule_time or ""

    @property
    def why_idle(self) -> str:
        return "it is suspended" if self.is_suspended else "it has not run since the change"

    def lacks_pods_since(self, refusal: Event) -> bool:
        return refusal.time > (self._status.last_schedule_time or "")


class JobController(_BatchController):
    @property
    def has_failed(self) -> bool:
        return self._condition("Failed") is not None

    @property
    def has_finished(self) -> bool:
        return self.has_failed or self._condition("Complete") is not None

    def lacks_pods_since(self, refusal: Event) -> bool:
        spec, status = self._spec, self._status
        left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
        return not self.has_finished and isinstance(status.active, int) and status.active < min(spec.parallelism, left)


_ADAPTERS: dict[Resource, type[Controller]] = {
    DEPLOYMENTS: Deployment,
    STATEFUL_SETS: StatefulSet,
    DAEMON_SETS: DaemonSet,
    CRON_JOBS: CronJob,
    JOBS: JobController,
}
# The kinds whose template `migrate` can change
PATCHABLE = {resource.kind: resource for resource in _ADAPTERS if resource is not JOBS}


def controller_of(resource: Resource, item: ControllerObject) -> Controller:
    return _ADAPTERS.get(resource, Controller)(resource, item)


@cache
def shape_to_judge(resource: Resource) -> type[Object]:
    """What the rules read of a built-in kind, and of a Job its status too. `run_status_of` gives that."""
    shape = layout_of(catalog_kinds()[resource.group, resource.kind]).shape
    if resource is not JOBS:
        return shape
    extended = msgspec.defstruct("JobWithStatus", [("status", RunStatus, RunStatus())], bases=(shape,))
    return cast("type[Object]", extended)


def run_status_of(item: Object) -> RunStatus | None:
    return getattr(item, "status", None)


def job_of(pod: Meta) -> str:
    """The name of the Job that it belongs to, or ""."""
    return owner.name if (owner := pod.controller) and owner.kind == JOBS.kind else ""


def is_pod(owner: Owner) -> bool:
    return (owner.group, owner.kind) == (PODS.group, PODS.kind)


def is_run(owner: Owner) -> bool:
    return (owner.group, owner.kind) == (JOBS.group, JOBS.kind)


def runs_on_schedule(owner: Owner) -> bool:
    """Each run starts new pods, and between runs it has none."""
    return (owner.group, owner.kind) == (CRON_JOBS.group, CRON_JOBS.kind)


def keeps_state(owner: Owner) -> bool:
    """Its pods have identities, so it counts as stateful even without a PVC. Kruise has a kind of this name too."""
    return owner.kind == STATEFUL_SETS.kind


def is_patchable(owner: Owner) -> bool:
    """False for another API group's kind of the same name."""
    return owner.kind in PATCHABLE and PATCHABLE[owner.kind].group == owner.group


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
