"""Explains one pod from its status and Events, without I/O or a clock."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from userns_guard.catalog.node_errors import is_unrelated, recognise
from userns_guard.catalog.platforms import managed_by
from userns_guard.diagnose.diagnosis import MAX_EVIDENCE, Diagnosis
from userns_guard.diagnose.events import warnings_about
from userns_guard.diagnose.ids import explain_id
from userns_guard.diagnose.nodes import FailedPod, explain_node
from userns_guard.diagnose.volumes import explain_volume
from userns_guard.engine import fixes
from userns_guard.engine.decide import decide, namespace_settings
from userns_guard.engine.mutation import was_injected, without_steering
from userns_guard.engine.resolve.candidates import allowed_by_spec, selected_by
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.decision import RequestType
from userns_guard.model.status import ContainerStatus, Event, PodWithStatus
from userns_guard.model.text import listed, shorten
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy, default_policy

_STARTING = ("", "ContainerCreating", "PodInitializing")
_PULL_ERRORS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
)
_EVENT_CAUSES = {
    "FailedCreatePodSandBox": "sandbox-failed",
    "FailedMount": "mount-failed",
    "FailedAttachVolume": "mount-failed",
    "FailedMapVolume": "mount-failed",
    "Failed": "start-failed",
}
# The causes that the node error table does not know
_OTHER_CAUSES = {
    "unschedulable": "the scheduler finds no node that fits it.",
    "image-pull-failed": "an image cannot be pulled.",
    "mount-failed": "a volume cannot be attached or mounted on the node.",
    "sandbox-failed": "the node cannot create the pod's sandbox.",
    "start-failed": "a container cannot be started.",
    "crashed": "a container started, and then failed.",
    "stopped": "the node refused the pod, or ended it.",
}
# Of those, the ones that a user namespace can be behind
_MAY_BE_OURS = ("sandbox-failed", "start-failed", "crashed")


class Symptom(NamedTuple):
    cause: str  # unless the text shows a better one
    text: str
    container: str = ""
    before_runtime: bool = False  # the kubelet could not even describe the container, as when a Secret is missing

    @property
    def is_unrelated(self) -> bool:
        return self.before_runtime or is_unrelated(self.text)


def explain_pod(
    pod: PodWithStatus,
    events: Iterable[Event] = (),
    cluster: Cluster | None = None,
    policy: Policy | None = None,
    now: datetime | None = None,
) -> Diagnosis | None:
    """None for a pod that runs, has finished, is being deleted, or is starting with no complaint so far.

    Events about other objects are ignored. With a cluster, a fault is followed through PVCs to a volume's driver, and
    the fix fits the node. With `now`, the namespace's settings count, and what is not recognised gets its findings.
    """
    cluster, policy = cluster or Cluster(), policy or default_policy()
    workload = policy.known_kinds.pod_workload(pod, pod.metadata.namespace)
    if workload is None or pod.metadata.deletion_timestamp or pod.status.phase == "Succeeded":
        return None
    # One container's known trouble must not clear another's unknown start error.
    symptoms = sorted(_in_status(pod), key=lambda each: not (workload.asks and _is_unknown_start_error(each)))
    symptoms = symptoms or list(_in_events(pod, events))
    for symptom in symptoms:
        if found := _user_namespace_cause(symptom, workload, cluster, policy):
            # A probe's pod is nobody's to change, and one bad ID range is no reason to give up.
            stays = keys.PROBE in pod.metadata.labels or found.cause == "last-id-range" or not workload.asks
            fix = fixes.either(found.fix, "" if stays else _way_to_host_users(workload, cluster, policy, now))
            return replace(found, fix=f"{fix}.", evidence=shorten(symptom.text, MAX_EVIDENCE))
    if not symptoms:
        return None
    cause = symptoms[0].cause
    evidence = shorten(symptoms[0].text, MAX_EVIDENCE)
    found = Diagnosis(cause=cause, user_namespace=False, message=_OTHER_CAUSES[cause], evidence=evidence)
    if not workload.asks or cause not in _MAY_BE_OURS or symptoms[0].is_unrelated:
        return found
    findings = decide(workload, cluster, policy, RequestType.REPLACEMENT, now).findings if now else ()
    return replace(found, recognised=False, fix=_how_to_find_out(cause, workload), findings=findings)


def _way_to_host_users(workload: Workload, cluster: Cluster, policy: Policy, now: datetime | None) -> str:
    settings = namespace_settings(workload.namespace, cluster, policy, now.date()) if now else None
    required = bool(settings and settings.require)
    way = fixes.way_to_host_users(workload, required, cluster.namespace(workload.namespace))
    injects = workload.inject_label == "true" or (workload.inject_label != "false" and settings and settings.inject)
    if injects and not was_injected(workload.meta) and not required:
        way += f' and label its pod template {keys.INJECT}: "false", or it may be injected'
    return way


def _is_unknown_start_error(symptom: Symptom) -> bool:
    return symptom.cause == "start-failed" and not symptom.is_unrelated


def _how_to_find_out(cause: str, workload: Workload) -> str:
    if cause != "crashed":
        return f"Run {fixes.probe_workload_command(workload)}, which starts the pod with host users too and compares."
    fix = "Read its logs, and see whether it also fails with host users."
    for volume in workload.spec.volumes:
        if claim := volume.persistent_volume_claim:
            probe = fixes.probe_command("claim", [claim.claim_name], "-n", workload.namespace)
            fix += f" {probe} lists the files whose owner it cannot map."
    return fix


def _user_namespace_cause(symptom: Symptom, workload: Workload, cluster: Cluster, policy: Policy) -> Diagnosis | None:
    if symptom.cause == "unschedulable":
        return _explain_steering(workload, symptom.text, cluster, policy.nodes.label)
    if workload.spec.host_users is None or not (recognised := recognise(symptom.text)):
        return None
    error, caught = recognised
    if not workload.asks and error.cause != "kubelet-gate-off":
        return None
    pod = FailedPod(workload, symptom.container, cluster, policy)
    if error.blames == "volume":
        return explain_volume(error, caught, pod)
    return explain_id(error, caught, pod) if error.blames == "id" else explain_node(error, caught, pod)


def _explain_steering(workload: Workload, scheduler_message: str, cluster: Cluster, label: str) -> Diagnosis | None:
    """Returns None if the pod would be Pending without steering too."""
    spec, nodes = workload.spec, cluster.nodes
    required, own = spec.affinity.node_affinity.required, without_steering(workload, label)
    if required is None or own == spec or "node affinity" not in scheduler_message:
        return None

    which, verb = "nodes that cannot run a user namespace", "Add or upgrade nodes"
    if nodes.everything:
        runtime_class = cluster.runtime_classes.get(spec.runtime_class_name)
        scheduling = runtime_class.scheduling if runtime_class else Scheduling()
        allowed = allowed_by_spec(own, scheduling, nodes)
        barred = allowed & ~selected_by(required, nodes)
        if not barred:
            return None
        names = nodes.names(barred)
        which += f" ({listed(names)})"
        if all(managed_by(nodes[name]) for name in names):
            verb = "Add a managed node group"
    return Diagnosis(
        cause="held-by-steering",
        user_namespace=True,
        message=f"steering keeps the pod off {which}, and no other node can take it.",
        fix=f"{verb} (`userns-guard report` gives each node's reasons)",
        path="spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution",
    )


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
        yield Symptom(cause, waiting.message or waiting.reason, name, waiting.reason == "CreateContainerConfigError")
        last = container.last_state.terminated
        ended = last if last and last.never_ran and cause == "start-failed" else None
    if ended and ended.never_ran:
        yield Symptom("start-failed", ended.message, name)
    elif ended and ended.exit_code:
        # Its termination message is left out: that is the application's text, and may hold anything.
        yield Symptom("crashed", f'container "{name}" exited with {ended.exit_code} ({ended.reason or "Error"})', name)


def _in_events(pod: PodWithStatus, events: Iterable[Event]) -> Iterator[Symptom]:
    """An Event outlives its failure, so those about a step that the pod has since completed are ignored."""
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
