"""A pod, or anything that makes pods, in the one shape that the engine judges."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from userns_guard.model import keys
from userns_guard.model.pod import PodSpec
from userns_guard.model.storage import ClaimObject
from userns_guard.model.wire import Meta, Object, Wire

_TEMPLATE = "spec.template.spec"

# (API group, kind) -> where its pod spec is
POD_SPEC_PATHS = {
    ("", "Pod"): "spec",
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("batch", "CronJob"): "spec.jobTemplate.spec.template.spec",
    ("batch", "Job"): _TEMPLATE,
    ("extensions", "DaemonSet"): _TEMPLATE,
    ("extensions", "Deployment"): _TEMPLATE,
    ("extensions", "ReplicaSet"): _TEMPLATE,
    ("", "DeploymentConfig"): _TEMPLATE,
    ("actions.github.com", "AutoscalingRunnerSet"): _TEMPLATE,
    ("apps.kruise.io", "BroadcastJob"): _TEMPLATE,
    ("apps.kruise.io", "CloneSet"): _TEMPLATE,
    ("apps.kruise.io", "DaemonSet"): _TEMPLATE,
    ("apps.kruise.io", "StatefulSet"): _TEMPLATE,
    ("apps.openshift.io", "DeploymentConfig"): _TEMPLATE,
    ("argoproj.io", "Rollout"): _TEMPLATE,
    ("keda.sh", "ScaledJob"): "spec.jobTargetRef.template.spec",
}

_TEMPLATE_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_SCHEDULE_SUFFIX = re.compile(r"(.+)-(\d{8,10})")
# A CronJob's suffix counts minutes since 1970. One below this is from before 2017, and more likely a date.
_FIRST_SCHEDULED_MINUTE = 25_000_000
_RANDOM_SUFFIX = re.compile(r"(.+)-[bcdfghjklmnpqrstvwxz2456789]{5}")


class Template(Object):
    spec: PodSpec | None = None


class JobSpec(Wire):
    template: Template | None = None


class JobTemplate(Wire):
    spec: JobSpec = JobSpec()


class Ordinals(Wire):
    start: int = 0


class ControllerSpec(JobSpec):
    job_template: JobTemplate | None = None
    job_target_ref: JobSpec | None = None
    replicas: int | None = None
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[ClaimObject, ...] = ()


class ControllerObject(Object):
    """Any kind in POD_SPEC_PATHS but Pod."""

    spec: ControllerSpec = ControllerSpec()

    @property
    def template(self) -> Template | None:
        spec = self.spec
        return (spec.job_template.spec if spec.job_template else spec.job_target_ref or spec).template


class PodStatus(Wire):
    phase: str = ""


class PodObject(Template):
    status: PodStatus = PodStatus()


class Owner(NamedTuple):
    kind: str
    name: str


class Workload(Struct, frozen=True, gc=False):
    namespace: str
    kind: str
    meta: Meta
    pod_meta: Meta
    spec: PodSpec
    path: str  # of the pod spec within the object
    claim_templates: tuple[ClaimObject, ...] = ()
    ordinals: range = range(0)
    cron_job: str = ""  # for a pod: the CronJob that owns its Job, where the Job has been looked up

    @property
    def name(self) -> str:
        return self.meta.name or self.meta.generate_name.rstrip("-")

    @property
    def asks(self) -> bool:
        return self.spec.host_users is False

    @property
    def is_mirror(self) -> bool:
        return self.kind == "Pod" and keys.MIRROR_POD in self.meta.annotations

    @property
    def goes_by(self) -> str:
        """The name that exceptions match: the one that its pods can tell without an API call."""
        return self.exception_names[0]

    @property
    def exception_names(self) -> tuple[str, ...]:
        """A Job from `kubectl create job --from=cronjob/NAME`, and its pods, go by the CronJob's name as well."""
        cron_job = cron_job_of(self.meta) if self.kind == "Job" else self.cron_job
        return (cron_job, self._told().name) if cron_job else (self._told().name,)

    @property
    def top_owner(self) -> Owner:
        """The best guess at what a person deployed, with generated names collapsed."""
        if self.kind != "Pod" and (controller := self.meta.controller):
            owner = Owner(controller.kind, controller.name)
        elif self.meta.generate_name and not self.meta.controller:
            return Owner(self.kind, self.meta.generate_name.rstrip("-"))
        else:
            owner = self._told()
        long_lived = owner.kind in ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
        if not long_lived and (generated := _RANDOM_SUFFIX.fullmatch(owner.name)):
            return Owner(owner.kind, generated[1])
        return owner

    def replica_claim(self, template_name: str, ordinal: int) -> str:
        return f"{template_name}-{self.name}-{ordinal}"

    def _told(self) -> Owner:
        if self.kind != "Pod":
            # The API server will fill in the rest of a generated name. This stands for it, and is a glob that fits.
            name = self.meta.name or (self.meta.generate_name and f"{self.meta.generate_name}?????")
            return _without_revision(self.kind, name, self.pod_meta.labels)
        if controller := self.meta.controller:
            return _without_revision(controller.kind, controller.name, self.meta.labels)
        # A mutating webhook sees no generated name, so the prefix is all that every caller can agree on.
        return Owner("Pod", self.meta.generate_name.rstrip("-") or self.meta.name)


def cron_job_of(job: Meta) -> str:
    """The name of the CronJob that owns a Job, or "". Older kubectl does not mark it as the controller."""
    return next((owner.name for owner in job.owner_references if owner.kind == "CronJob"), "")


def _without_revision(kind: str, name: str, pod_labels: Mapping[str, str]) -> Owner:
    if kind == "ReplicaSet":
        for label, maker in _TEMPLATE_HASH_LABELS.items():
            if label in pod_labels and name.endswith(suffix := "-" + pod_labels[label]):
                return Owner(maker, name.removesuffix(suffix))
    elif kind == "Job" and (match := _SCHEDULE_SUFFIX.fullmatch(name)):
        return Owner("CronJob" if int(match[2]) >= _FIRST_SCHEDULED_MINUTE else kind, match[1])
    elif kind == "ReplicationController" and name.rpartition("-")[0] == pod_labels.get("deploymentconfig"):
        return Owner("DeploymentConfig", pod_labels["deploymentconfig"])
    return Owner(kind, name)


def pod_workload(pod: Template, namespace: str) -> Workload | None:
    return Workload(namespace, "Pod", pod.metadata, pod.metadata, pod.spec, "spec") if pod.spec else None


def template_workload(group: str, kind: str, controller: ControllerObject, namespace: str) -> Workload | None:
    """None where there is no template, as in a Rollout that refers to a Deployment."""
    template, spec = controller.template, controller.spec
    if template is None or template.spec is None:
        return None
    # One that is scaled to zero is judged as the first replica that it will have.
    ordinals = range(spec.ordinals.start, spec.ordinals.start + max(spec.replicas or 1, 1))
    path = POD_SPEC_PATHS[group, kind]
    return Workload(
        namespace,
        kind,
        controller.metadata,
        template.metadata,
        template.spec,
        path,
        spec.volume_claim_templates,
        ordinals,
    )
