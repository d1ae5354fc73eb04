"""Finds a workload's pods and a CronJob's Jobs, and explains why they are not running."""

from collections.abc import Sequence
from typing import NamedTuple

from userns_guard.catalog.kinds import catalog_kinds
from userns_guard.diagnose import Diagnosis, events_by_subject, events_of, explain_pod, explain_refusal
from userns_guard.diagnose.controllers import ObservedController, RolloutSpec
from userns_guard.engine.mutation import was_injected
from userns_guard.kube.client import Client
from userns_guard.kube.resources import JOBS, PODS
from userns_guard.migrate.workload import LiveWorkload
from userns_guard.model import keys, wire
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.status import PodWithStatus
from userns_guard.model.workload import Template
from userns_guard.sources.owners import FINISHED
from userns_guard.sources.source import ClusterState


class _ObservedJobSpec(RolloutSpec):
    selector: LabelSelector = LabelSelector()
    template: Template = Template()


class ObservedJob(ObservedController):
    spec: _ObservedJobSpec = _ObservedJobSpec()

    @property
    def has_change(self) -> bool:
        return self.spec.template.spec is not None and self.spec.template.spec.host_users is False

    @property
    def is_labelled(self) -> bool:
        return self.spec.template.metadata.labels.get(keys.INJECT) == "true"


class PodProblem(NamedTuple):
    subject: str  # the pod, or the controller that cannot create it
    diagnosis: Diagnosis

    def __str__(self) -> str:
        evidence = self.diagnosis.evidence
        return f"{self.subject}: {self.diagnosis}" + (f" Kubernetes said: {evidence}" if evidence else "")


def has_change(pod: PodWithStatus) -> bool:
    """True if the pod has hostUsers: false from its template, and not by injection."""
    return in_user_namespace(pod) and not was_injected(pod.metadata)


def in_user_namespace(pod: PodWithStatus) -> bool:
    return pod.spec is not None and pod.spec.host_users is False


def has_ended(pod: PodWithStatus) -> bool:
    return pod.status.phase in FINISHED


def selector_of(live: LiveWorkload) -> LabelSelector:
    return wire.convert(live.raw["spec"]["selector"], LabelSelector)


def pods_of(client: Client, live: LiveWorkload) -> list[PodWithStatus]:
    """Leaves out pods that are being deleted, and those of other workloads with overlapping selectors."""
    if live.kind == "CronJob":  # its pods belong to its Jobs
        return []
    namespace, kinds = live.target.namespace, catalog_kinds()
    return [
        pod
        for pod in _selected(client, namespace, selector_of(live))
        if (workload := kinds.pod_workload(pod, namespace)) and workload.top_owner == live.workload.identity
    ]


def pods_of_job(client: Client, job: ObservedJob) -> list[PodWithStatus]:
    return _selected(client, job.metadata.namespace, job.spec.selector)


def jobs_of(client: Client, live: LiveWorkload) -> list[ObservedJob]:
    """Returns a CronJob's Jobs, oldest first. Other kinds have none."""
    if live.kind != "CronJob":
        return []
    own = [
        job
        for job in client.items(JOBS, live.target.namespace, shape=ObservedJob)
        if (owner := job.metadata.controller) and owner.uid == live.meta.uid and not job.metadata.deletion_timestamp
    ]
    return sorted(own, key=lambda job: job.metadata.creation_timestamp or "")


def start_problems(client: Client, pods: Sequence[PodWithStatus], state: ClusterState) -> list[PodProblem]:
    """Explains the pods that exist and are not ready."""
    unready = [pod for pod in pods if not pod.status.is_ready]
    if not unready:
        return []
    namespace = unready[0].metadata.namespace
    events, problems = events_by_subject(client, namespace), []
    for pod in unready:
        name = pod.metadata.name
        if found := explain_pod(pod, events.get((PODS.kind, namespace, name), ()), state.cluster, state.policy):
            problems.append(PodProblem(f"pod {name}", found))
    return problems


def creation_problems(client: Client, live: LiveWorkload, jobs: Sequence[ObservedJob], since: str) -> list[PodProblem]:
    """Explains why the API server refuses to create the workload's pods."""
    if live.kind == "Deployment":
        failure = live.rollout.replica_failure
        return [PodProblem("its ReplicaSet", explain_refusal(failure.message))] if failure else []
    return [
        PodProblem(meta.name, explain_refusal(event.text))
        for meta in (live.meta, *(job.metadata for job in jobs if not job.job_finished))
        for event in events_of(client, meta)
        if event.reason == "FailedCreate" and event.time >= since
    ]


def _selected(client: Client, namespace: str, selector: LabelSelector) -> list[PodWithStatus]:
    pods = client.items(PODS, namespace, shape=PodWithStatus, query={"labelSelector": str(selector)})
    return [pod for pod in pods if not pod.metadata.deletion_timestamp]
