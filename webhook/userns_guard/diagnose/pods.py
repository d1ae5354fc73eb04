"""Explains one pod. No I/O and no clock."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from userns_guard.catalog.node_errors import recognise
from userns_guard.diagnose.diagnosis import Diagnosis, diagnosis_of
from userns_guard.diagnose.events import warnings_about
from userns_guard.diagnose.ids import blame_id
from userns_guard.diagnose.steering import blame_steering
from userns_guard.diagnose.volumes import blame_volume
from userns_guard.model.cluster import Cluster
from userns_guard.model.status import ContainerStatus, Event, PodWithStatus
from userns_guard.model.text import shorten
from userns_guard.model.workload import Workload, pod_workload

MAX_EVIDENCE = 1000

_STARTING = ("", "ContainerCreating", "PodInitializing")
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_EVENT_CAUSES = {
    "FailedCreatePodSandBox": "sandbox-failed",
    "FailedMount": "mount-failed",
    "FailedAttachVolume": "mount-failed",
    "FailedMapVolume": "mount-failed",
    "Failed": "start-failed",
}
# The causes that the node error table does not know
OTHER_CAUSES = {
    "unschedulable": "no node has room for it, or suits it.",
    "image-pull-failed": "an image cannot be pulled.",
    "mount-failed": "a volume cannot be attached or mounted on the node.",
    "sandbox-failed": "the node cannot make the pod's sandbox.",
    "start-failed": "a container cannot be started.",
    "crashed": "a container started, and then failed.",
    "stopped": "the node refused the pod, or ended it.",
}
_CRASH_HINT = (
    "Read its logs. If it runs with host users, look for a capability that has no effect here (`userns-guard check`) "
    "or for files with high owners (`userns-guard probe claim`)."
)


class Symptom(NamedTuple):
    cause: str  # unless the text shows a better one
    text: str
    container: str = ""


def explain_pod(pod: PodWithStatus, events: Iterable[Event] = (), cluster: Cluster | None = None) -> Diagnosis | None:
    """None for a pod that runs, has finished, is being deleted, or is starting with no complaint so far.

    Events about other objects are ignored. With a cluster, a fault is followed through claims to a volume's driver.
    """
    workload = pod_workload(pod, pod.metadata.namespace)
    if workload is None or pod.metadata.deletion_timestamp or pod.status.phase == "Succeeded":
        return None
    cluster = cluster or Cluster()
    symptoms = list(_in_status(pod)) or list(_in_events(pod, events))
    for symptom in symptoms:
        if found := _blame(symptom, workload, cluster):
            return replace(found, evidence=shorten(symptom.text, MAX_EVIDENCE))
    if not symptoms:
        return None
    cause, text, _ = symptoms[0]
    fix = _CRASH_HINT if cause == "crashed" and workload.asks else ""
    evidence = shorten(text, MAX_EVIDENCE)
    return Diagnosis(cause=cause, user_namespace=False, message=OTHER_CAUSES[cause], fix=fix, evidence=evidence)


def _blame(symptom: Symptom, workload: Workload, cluster: Cluster) -> Diagnosis | None:
    if symptom.cause == "unschedulable":
        return blame_steering(workload, symptom.text, cluster)
    if workload.spec.host_users is None or not (recognised := recognise(symptom.text)):
        return None
    error, caught = recognised
    if not workload.asks and error.cause != "kubelet-gate-off":
        return None
    if error.blames == "volume":
        return blame_volume(error, caught, workload, symptom.container, cluster)
    if error.blames == "id":
        return blame_id(error, caught, workload, symptom.container, cluster)
    return diagnosis_of(error)


def _in_status(pod: PodWithStatus) -> Iterator[Symptom]:
    status = pod.status
    scheduled = status.condition("PodScheduled")
    if scheduled.status == "False" and scheduled.reason == "Unschedulable":
        yield Symptom("unschedulable", scheduled.message)
    if status.phase == "Failed" and status.reason:
        yield Symptom("stopped", f"{status.reason}: {status.message}")
    for container in status.init_container_statuses + status.container_statuses:
        yield from _in_container(container)
    # A debugging shell that exits with an error leaves its pod as healthy as it was.
    for container in status.ephemeral_container_statuses:
        yield from (symptom for symptom in _in_container(container) if symptom.cause != "crashed")


def _in_container(container: ContainerStatus) -> Iterator[Symptom]:
    name, waiting, ended = container.name, container.state.waiting, container.state.terminated
    if waiting and waiting.reason == "CrashLoopBackOff":
        ended = container.last_state.terminated
        if ended is None or not ended.exit_code:
            yield Symptom("crashed", f'container "{name}" keeps exiting', name)
    elif waiting and waiting.reason not in _STARTING:
        cause = "image-pull-failed" if waiting.reason in _PULL_ERRORS else "start-failed"
        yield Symptom(cause, waiting.message or waiting.reason, name)
        last = container.last_state.terminated
        ended = last if last and last.never_ran and cause == "start-failed" else None
    if ended and ended.never_ran:
        yield Symptom("start-failed", ended.message, name)
    elif ended and ended.exit_code:
        # Its termination message is left out: that is the application's text, and may hold anything.
        yield Symptom("crashed", f'container "{name}" exited with {ended.exit_code} ({ended.reason or "Error"})', name)


def _in_events(pod: PodWithStatus, events: Iterable[Event]) -> Iterator[Symptom]:
    """Events outlive the trouble that they tell of, so only those count that the pod has not got past."""
    status = pod.status
    if status.phase not in ("", "Pending"):
        return
    begun = {container.name for container in status.containers if container.state.running or container.state.terminated}
    has_sandbox = bool(begun) or status.condition("PodReadyToStartContainers").status == "True"
    for event in warnings_about(pod.metadata, events):
        container = event.subject.field_path.partition("{")[2].removesuffix("}")
        passed = container in begun if container else has_sandbox
        if not passed and (event.reason in _EVENT_CAUSES or recognise(event.text)):
            # A pull's event has the same reason as any other failure's, and can come before the status.
            pulling = event.text.startswith("Failed to pull image") or event.text.endswith(_PULL_ERRORS)
            cause = "image-pull-failed" if pulling else _EVENT_CAUSES.get(event.reason, "start-failed")
            yield Symptom(cause, event.text, container)
