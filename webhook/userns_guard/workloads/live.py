"""A workload as it is now: its controllers, its Jobs, its pods and their Events."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from userns_guard.engine.mutation import was_injected
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.hold import Hold, NamespaceHolds, fingerprint, held_as
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.workload import Workload
from userns_guard.workloads.controllers import Controller, JobController, job_of
from userns_guard.workloads.names import Target, WorkloadKey

FINISHED = ("Succeeded", "Failed")


class LivePod:
    def __init__(self, item: PodWithStatus, workload: Workload, *, is_replaced: bool) -> None:
        self.item, self.workload, self.meta, self.status = item, workload, item.metadata, item.status
        self.name, self.uid, self.created = self.meta.name, self.meta.uid, self.meta.creation_timestamp or ""
        self.asks, self.is_ready = workload.asks, item.status.is_ready
        self.is_replaced = is_replaced  # its controller is known to make another when it is deleted
        self.has_ended = item.status.phase in FINISHED
        self.is_terminating = bool(self.meta.deletion_timestamp) and not self.has_ended
        # When it last became ready or stopped being so
        self.since = item.status.condition("Ready").last_transition_time or self.created

    @cached_property
    def is_injected(self) -> bool:
        return self.asks and was_injected(self.meta)

    @property
    def job(self) -> str:
        """The name of the Job that it belongs to, or ""."""
        return job_of(self.meta)

    @property
    def has_run(self) -> bool:
        return any(each.has_run for each in self.status.containers)

    @property
    def is_disrupted(self) -> bool:
        """A drain, preemption or the loss of its node ends it, which says nothing about the pod."""
        return self.status.condition("DisruptionTarget").status == "True" or self.status.reason == "Evicted"

    @property
    def restarted_at(self) -> str:
        return self.meta.annotations.get(keys.RESTARTED_AT, "")


@dataclass(frozen=True)
class LiveWorkload:
    """One of which nothing is there is empty: an operator may be about to replace its only pod."""

    key: WorkloadKey
    controllers: Sequence[Controller] = ()  # its own, or those that its operator made
    jobs: Sequence[JobController] = ()  # oldest first
    all_pods: Sequence[LivePod] = ()  # oldest first, with those that have ended or are terminating
    events: Mapping[str, Sequence[Event]] = field(default_factory=dict)  # warnings, by the UID of their subject

    @property
    def namespace(self) -> str:
        return self.key.namespace

    @property
    def target(self) -> Target:
        return self.key.target

    @property
    def exists(self) -> bool:
        return bool(self.controllers or self.jobs or self.all_pods)

    @cached_property
    def own(self) -> Controller | None:
        """The controller whose template a person edits. An operator's workload has none."""
        return next((each for each in self.controllers if each.identity == self.key.owner), None)

    @property
    def patchable(self) -> Controller:
        """For where it is known to have its own controller."""
        assert self.own is not None
        return self.own

    @cached_property
    def pods(self) -> list[LivePod]:
        """Those that have not ended, and are not being deleted."""
        return [pod for pod in self.all_pods if not pod.has_ended and not pod.is_terminating]

    @property
    def newest_pod_time(self) -> str:
        return self.all_pods[-1].created if self.all_pods else ""

    @cached_property
    def runs_to_completion(self) -> bool:
        if self.controllers:
            return all(each.runs_to_completion for each in self.controllers)
        return bool(self.all_pods or self.jobs) and all(pod.job for pod in self.all_pods)

    @cached_property
    def serving_pods(self) -> list[LivePod]:
        """An operator may run Jobs beside them, which are never meant to stay ready."""
        return [pod for pod in self.pods if not pod.job]

    @cached_property
    def templates(self) -> list[Workload]:
        return [each.workload for each in self.controllers or self.jobs]

    @property
    def templates_and_pods(self) -> list[Workload]:
        return [*self.templates, *(pod.workload for pod in self.pods)]

    @property
    def is_labelled(self) -> bool:
        return any(each.inject_label == "true" for each in self.templates or self.templates_and_pods)

    @property
    def has_injected_pods(self) -> bool:
        return any(pod.is_injected for pod in self.pods)

    @property
    def injectable(self) -> list[Workload]:
        """Its templates and pods in which nobody but injection has set hostUsers."""
        unset = [template for template in self.templates if template.spec.host_users is None]
        return unset + [pod.workload for pod in self.pods if pod.is_injected or pod.workload.spec.host_users is None]

    @cached_property
    def spec_key(self) -> str:
        """Changes when someone deploys. Empty while neither a template nor a pod tells."""
        keys = {each.spec_key for each in self.controllers} or {
            "".join(fingerprint(pod.workload)) for pod in self.serving_pods or self.pods
        }
        return hashlib.sha256("".join(sorted(keys)).encode()).hexdigest()[:10] if keys else ""

    @property
    def desired(self) -> int | None:
        """How many pods it should have. An operator that makes pods itself does not tell."""
        return sum(each.pod_counts.desired for each in self.controllers) if self.controllers else None

    def holds_among(self, record: NamespaceHolds) -> NamespaceHolds:
        """An operator's workload may be held under several names: those of the StatefulSets that it makes, say."""
        if not record.holds:
            return record
        names = {self.key.owner, *map(held_as, self.templates), *(held_as(pod.workload) for pod in self.all_pods)}
        return replace(record, holds=tuple(hold for hold in record.holds if hold.owner in names))

    def holds_in(self, cluster: Cluster) -> NamespaceHolds:
        return self.holds_among(cluster.holds_in(self.namespace))

    def hold_among(self, record: NamespaceHolds) -> Hold | None:
        """The hold in force. One for an earlier spec stays in the record until the controller removes it."""
        if not self.templates_and_pods:
            return next(iter(self.holds_among(record).active), None)
        return next(filter(None, map(record.on, self.injectable)), None)

    def can_surge(self, cluster: Cluster) -> bool:
        return self.own is not None and self.own.can_surge(cluster)

    def events_of(self, pod: LivePod) -> Sequence[Event]:
        return self.events.get(pod.uid, ())

    def pods_of(self, job: JobController) -> list[LivePod]:
        return [pod for pod in self.all_pods if pod.job == job.meta.name]

    def why_unsettled(self, pods_before: int = 0) -> str:
        """Says what keeps it from having all of its pods ready. `pods_before` stands in for an operator's wish."""
        pods, wanted = self.serving_pods, pods_before if self.desired is None else self.desired
        if unready := [pod.name for pod in pods if not pod.is_ready]:
            return f"pod {unready[0]} is not ready"
        if why := next(filter(None, (each.why_not_rolled_out for each in self.controllers)), ""):
            return why
        # A controller's status lags behind an eviction.
        return f"{len(pods)} of {wanted} pods exist" if len(pods) < wanted else ""
