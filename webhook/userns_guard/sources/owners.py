"""Groups templates and pods under what a person deployed, and keeps one pod of each sort."""

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.documents.reader import Document
from userns_guard.model import keys
from userns_guard.model.wire import Meta, OwnerReference
from userns_guard.model.workload import Workload
from userns_guard.sources.live_pods import as_submitted, likeness

FINISHED = ("Succeeded", "Failed")
# A kind that is only a revision or a run of another, and the kinds that make it from a template of their own
REVISIONS = {
    "ReplicaSet": ("Deployment", "Rollout"),
    "ReplicationController": ("DeploymentConfig",),
    "Job": ("CronJob", "ScaledJob"),
}

_Key = tuple[str, str, str]  # namespace, kind, name

_MAX_OWNERS_DEEP = 16  # references can form a ring
_POD_ANNOTATIONS = (keys.MIRROR_POD, keys.OPENSHIFT_REQUIRED_SCC)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Member(Struct, frozen=True, gc=False):
    """A template, or a pod as it would be made again."""

    workload: Workload
    document: Document | None = None  # where it came from a file
    has_template: bool = False  # for a pod: the template that makes it is among its owner's


class Deployed(Struct, gc=False):
    """A top owner. An operator's resource may have several templates, or none."""

    namespace: str
    kind: str
    name: str
    templates: list[Member] = []
    pods: list[Member] = []  # one of each sort
    pod_count: int = 0  # neither finished nor being deleted
    running: int = 0
    in_user_namespace: int = 0  # of those running

    @property
    def template(self) -> Workload | None:
        """Its own, which a person can edit."""
        own = (member.workload for member in self.templates)
        return next((workload for workload in own if (workload.kind, workload.name) == (self.kind, self.name)), None)

    @property
    def members(self) -> list[Member]:
        return self.templates + self.pods


class Workloads(Struct, frozen=True):
    deployed: list[Deployed]
    unlisted: frozenset[str] = frozenset()  # plurals of the kinds that we were not allowed to list
    rewritten: frozenset[_Key] = frozenset()  # those that files give in several ways, of which the last is kept


class Owners:
    """Give it the controllers, with the kinds in REVISIONS last, and then the pods."""

    def __init__(self) -> None:
        self.rewritten: set[_Key] = set()
        self._controller_of: dict[_Key, OwnerReference] = {}
        self._templates: dict[_Key, Member] = {}
        self._pods: dict[_Key, Deployed] = {}
        self._sorts: set[tuple[_Key, bytes]] = set()

    def add_controller(self, workload: Workload, replicas: int | None, document: Document | None = None) -> None:
        key = (workload.namespace, workload.kind, workload.name)
        if controller := workload.meta.controller:
            if is_old_revision(workload.kind, workload.meta, replicas):
                return
            self._controller_of[key] = controller
            if self._maker_of(key):
                return
        if (known := self._templates.get(key)) and _judged_part(known.workload) != _judged_part(workload):
            self.rewritten.add(key)
        self._templates[key] = Member(_lean(workload), document)

    def add_pod(self, pod: Workload, phase: str, document: Document | None = None) -> None:
        if phase in FINISHED or pod.meta.deletion_timestamp:
            return
        parent = self._parent_of(pod)
        member = self._templates.get(parent) or self._maker_of(parent)
        template = member.workload if member else None
        key = self._top_of(parent)
        deployed = self._pods.get(key) or self._pods.setdefault(key, Deployed(*key))
        deployed.pod_count += 1
        if phase == "Running":
            deployed.running += 1
            deployed.in_user_namespace += pod.asks
        if parent[1] == "Job" and (owner := self._controller_of.get(parent)) and owner.kind == "CronJob":
            pod = replace(pod, cron_job=owner.name)
        pod = as_submitted(pod, template)
        if (sort := (key, likeness(pod, template))) not in self._sorts:
            self._sorts.add(sort)
            deployed.pods.append(Member(_lean(pod), document, template is not None))

    def grouped(self) -> list[Deployed]:
        found = {key: replace(deployed, templates=[]) for key, deployed in self._pods.items()}
        for key in sorted(self._templates):
            top = self._top_of(key)
            found.setdefault(top, Deployed(*top)).templates.append(self._templates[key])
        return [found[key] for key in sorted(found)]

    def _parent_of(self, pod: Workload) -> _Key:
        controller = pod.meta.controller
        if controller is None or pod.is_mirror:
            return pod.namespace, "Pod", pod.meta.generate_name.rstrip("-") or pod.name
        key = (pod.namespace, controller.kind, controller.name)
        if controller.kind in REVISIONS and key not in self._controller_of and key not in self._templates:
            return pod.namespace, *pod.top_owner
        return key

    def _maker_of(self, key: _Key) -> Member | None:
        controller = self._controller_of.get(key)
        if controller and controller.kind in REVISIONS.get(key[1], ()):
            return self._templates.get((key[0], controller.kind, controller.name))
        return None

    def _top_of(self, key: _Key) -> _Key:
        for _ in range(_MAX_OWNERS_DEEP):
            if (controller := self._controller_of.get(key)) is None:
                break
            key = (key[0], controller.kind, controller.name)
        if key[1] == "Job" and (job := self._templates.get(key)) and (prefix := job.workload.meta.generate_name):
            return key[0], "Job", prefix.rstrip("-")
        return key


def is_old_revision(kind: str, meta: Meta, replicas: int | None) -> bool:
    return replicas == 0 and kind in REVISIONS and meta.controller is not None


def _judged_part(workload: Workload) -> object:
    return workload.spec, workload.claim_templates, workload.pod_meta.labels


def _lean(workload: Workload) -> Workload:
    """A pod's annotations can be far larger than all else that we keep of it."""
    annotations = workload.pod_meta.annotations
    pod_meta = replace(workload.pod_meta, annotations={k: annotations[k] for k in _POD_ANNOTATIONS if k in annotations})
    if workload.meta is workload.pod_meta:
        return replace(workload, meta=pod_meta, pod_meta=pod_meta)
    if _LAST_APPLIED not in workload.meta.annotations:
        return replace(workload, pod_meta=pod_meta)
    others = {key: value for key, value in workload.meta.annotations.items() if key != _LAST_APPLIED}
    return replace(workload, meta=replace(workload.meta, annotations=others), pod_meta=pod_meta)
