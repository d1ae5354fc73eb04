"""The pods of a workload and the Jobs of a CronJob, and what has gone wrong with them."""

from collections.abc import Iterator, Sequence

from userns_guard.diagnose import Diagnosis, events_by_subject, events_of, explain_pod, explain_refusal
from userns_guard.kube.client import Client
from userns_guard.kube.resources import JOBS, PODS
from userns_guard.migrate.movable import Movable, Selector
from userns_guard.migrate.rollout import outstanding
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.status import Condition, PodWithStatus
from userns_guard.model.wire import Meta, Object, Wire
from userns_guard.model.workload import Template, pod_workload
from userns_guard.sources.owners import FINISHED


class JobSpec(Wire):
    selector: Selector = Selector()
    template: Template = Template()


class JobStatus(Wire):
    conditions: tuple[Condition, ...] = ()


class Job(Object):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    @property
    def ending(self) -> Condition | None:
        endings = (c for c in self.status.conditions if c.type in ("Complete", "Failed") and c.status == "True")
        return next(endings, None)

    @property
    def failed(self) -> bool:
        return self.ending is not None and self.ending.type == "Failed"


def is_changed(pod: Template) -> bool:
    """It asks for a user namespace because its template does."""
    return pod.spec is not None and pod.spec.host_users is False and keys.INJECTED not in pod.metadata.annotations


def is_ready(pod: PodWithStatus) -> bool:
    return pod.status.condition("Ready").status == "True"


def has_ended(pod: PodWithStatus) -> bool:
    return pod.status.phase in FINISHED


def pods_of(client: Client, movable: Movable) -> list[PodWithStatus]:
    """Leaves out those that are being deleted, and those of others whose selectors overlap with its own."""
    target = movable.target
    return [
        pod
        for pod in _selected(client, target.namespace, movable.spec.selector)
        if (workload := pod_workload(pod, target.namespace)) and workload.top_owner == (target.kind, target.name)
    ]


def pods_of_job(client: Client, job: Job) -> list[PodWithStatus]:
    return list(_selected(client, job.metadata.namespace, job.spec.selector))


def jobs_of(client: Client, movable: Movable) -> list[Job]:
    """A CronJob's, oldest first."""
    if movable.target.kind != "CronJob":
        return []
    own = [
        job
        for job in client.items(JOBS, movable.target.namespace, shape=Job)
        if (owner := job.metadata.controller) and owner.uid == movable.meta.uid and not job.metadata.deletion_timestamp
    ]
    return sorted(own, key=lambda job: job.metadata.creation_timestamp or "")


def why_unhealthy(client: Client, movable: Movable) -> str:
    """Before a change: a failure that was there already could not be told from one of ours."""
    ended = [job for job in jobs_of(client, movable) if job.ending and not is_changed(job.spec.template)]
    if ended and ended[-1].failed:
        return f"its last run, Job {ended[-1].metadata.name}, failed"
    return outstanding(movable)


def diagnoses(client: Client, pods: Sequence[PodWithStatus], cluster: Cluster) -> list[tuple[str, Diagnosis]]:
    """Each with the name of its pod."""
    unready = [pod for pod in pods if not is_ready(pod)]
    if not unready:
        return []
    namespace = unready[0].metadata.namespace
    events = events_by_subject(client, namespace)
    return [
        (f"pod {pod.metadata.name}", found)
        for pod in unready
        if (found := explain_pod(pod, events.get(("Pod", namespace, pod.metadata.name), ()), cluster))
    ]


def refusals(client: Client, movable: Movable, jobs: Sequence[Job], since: str) -> list[tuple[str, Diagnosis]]:
    """Why pods cannot be made at all. Each with the name of what tries to make them."""
    if movable.target.kind == "Deployment":
        failures = (c for c in movable.status.conditions if c.type == "ReplicaFailure" and c.status == "True")
        return [("its ReplicaSet", explain_refusal(condition.message)) for condition in failures]
    makers: list[Meta] = [movable.meta, *(job.metadata for job in jobs if not job.ending)]
    return [
        (meta.name, explain_refusal(event.text))
        for meta in makers
        for event in events_of(client, meta)
        if event.reason == "FailedCreate" and event.time >= since
    ]


def told(subject: str, diagnosis: Diagnosis) -> str:
    return f"{subject}: {diagnosis}" + (f" Kubernetes said: {diagnosis.evidence}" if diagnosis.evidence else "")


def _selected(client: Client, namespace: str, selector: Selector) -> Iterator[PodWithStatus]:
    pods = client.items(PODS, namespace, shape=PodWithStatus, query={"labelSelector": str(selector)})
    return (pod for pod in pods if not pod.metadata.deletion_timestamp)
