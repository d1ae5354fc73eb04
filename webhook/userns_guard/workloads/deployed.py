"""Groups templates and live pods under the workload that a person deployed, keeping one of each distinct pod."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from userns_guard.catalog.kinds import ANY_SUFFIX, qualified_kind, without_random_suffix
from userns_guard.documents.reader import Document
from userns_guard.engine.mutation import was_injected, without_steering
from userns_guard.engine.resolve.ids import image_ids
from userns_guard.engine.resolve.ready_pods import ReadyPods
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.migration import NO_MIGRATIONS
from userns_guard.model.status import PodStatus
from userns_guard.model.users import RunsAs, users_of
from userns_guard.model.workload import ImageId, Owner, Workload
from userns_guard.policy.policy import Policy
from userns_guard.workloads.controllers import RunStatus, job_of
from userns_guard.workloads.likeness import Likeness
from userns_guard.workloads.live import FINISHED
from userns_guard.workloads.names import WorkloadKey
from userns_guard.workloads.owners import OwnerChains

_Key = tuple[str, Owner]  # with its namespace

_POD_ANNOTATIONS = (keys.MIRROR_POD, keys.OPENSHIFT_ADMITTING_SCC, keys.OPENSHIFT_REQUIRED_SCC)


class TemplateOrPod(Struct, frozen=True, gc=False):
    """A template, or a pod as it would be created again."""

    workload: Workload
    document: Document | None = None  # set where it came from a file
    has_template: bool = False  # for a pod: the template that makes it is among its owner's


class TroubledPod(Struct, frozen=True, gc=False):
    """A pod with hostUsers: false that is not ready, or has crashed at some time."""

    error: str  # the reason in its status, if there is one
    unready_since: str
    crashed: str  # when it last did


class _Run(NamedTuple):
    started: str
    name: str
    has_failed: bool
    asks: bool


class RunningPod(NamedTuple):
    name: str
    uid: str  # a snapshot has none
    node: str
    asks: bool
    since: str  # when the oldest of its running containers started, if that is known


class DeployedWorkload(Struct, gc=False):
    """A top owner. An operator's resource may have several templates, or none."""

    namespace: str
    kind: str
    name: str
    group: str
    templates: list[TemplateOrPod] = []
    pods: list[TemplateOrPod] = []  # one of each that differs from the others
    pod_count: int = 0  # neither finished nor being deleted
    running: int = 0
    in_user_namespace: int = 0  # running, and ready
    unready: int = 0  # the other pods with hostUsers: false
    troubled: list[TroubledPod] = []
    failed_run: str = ""  # its last Job that has finished, if that failed in a user namespace
    on_host_users: int = 0
    users: set[RunsAs] = set()  # of its live pods, as they run
    running_pods: list[RunningPod] = []  # with those in which only an init container runs
    debugged: list[Workload] = []  # its pods with debug containers that have not ended
    claims: set[str] = set()  # the PVCs of those pods that have no template, since `pods` keeps only one of those alike

    @property
    def identity(self) -> Owner:
        return Owner(self.kind, self.name, self.group)

    @property
    def keys(self) -> set[WorkloadKey]:
        """Its own, and those of the controllers that its operator made, which holds and records go by."""
        owners = (self.identity, *(item.workload.identity for item in self.templates))
        return {WorkloadKey(self.namespace, owner) for owner in owners}

    @property
    def title(self) -> str:
        return f"{qualified_kind(self.group, self.kind)} {self.namespace}/{self.name}"

    @property
    def template(self) -> Workload | None:
        """The owner's own template, which a person can edit."""
        own = (item.workload for item in self.templates)
        return next((workload for workload in own if workload.identity == self.identity), None)

    @property
    def templates_and_pods(self) -> list[TemplateOrPod]:
        return self.templates + self.pods

    @property
    def exception_patterns(self) -> tuple[str, ...]:
        """What an exception must list to cover its pods, including those whose names are yet to be generated."""
        names = {item.workload.goes_by for item in self.templates_and_pods}
        generated = {name for name in names if without_random_suffix(name) == self.name != name}
        return tuple(sorted({f"{self.name}-{ANY_SUFFIX}" if name in generated else name for name in names}))


class Workloads(Struct, frozen=True):
    deployed: list[DeployedWorkload]
    unlisted: frozenset[str] = frozenset()  # plurals of the kinds that we were not allowed to list
    # Namespace, kind and name of those that files define in several ways. The last definition is kept.
    rewritten: frozenset[tuple[str, str, str]] = frozenset()
    ready_pods: ReadyPods = field(default_factory=ReadyPods)
    image_ids: Mapping[_Key, Collection[ImageId]] = {}  # under each owner of the pods that show them

    def with_image_ids(self, workload: Workload) -> Workload:
        """Adds to a manifest what the running pods of the same workload show."""
        if not self.image_ids:
            return workload
        own, top = ((workload.namespace, owner) for owner in (workload.identity, workload.top_owner))
        return _with_ids(workload, self.image_ids.get(own) or self.image_ids.get(top, ()))


class Owners:
    """Add the controllers first, with those of short-lived kinds last, and then the pods.

    Without `cluster`, pods that differ only in their PVCs, or for a namespace's own exception, count as one.
    """

    def __init__(self, policy: Policy, cluster: Cluster | None = None) -> None:
        self._likeness = Likeness(policy, cluster or Cluster())
        self._rewritten: set[tuple[str, str, str]] = set()
        self._ready_pods = ReadyPods()
        self._image_ids: dict[_Key, set[ImageId]] = {}
        self._kinds, self._node_label = policy.known_kinds, policy.nodes.label
        self._chains, self._migrations = OwnerChains(self._kinds), cluster.migrations if cluster else {}
        self._last_runs: dict[_Key, _Run] = {}
        self._failed_pods_ask = defaultdict[tuple[str, str], bool](bool)  # by the namespace and name of their Job
        self._templates: dict[_Key, dict[str, TemplateOrPod]] = {}  # by the path of the pod spec
        self._with_pods: dict[_Key, DeployedWorkload] = {}
        self._seen: set[tuple[_Key, bytes]] = set()

    def add_controller(
        self, workload: Workload, document: Document | None = None, run: RunStatus | None = None
    ) -> None:
        if workload.is_old_revision:
            return
        key = workload.namespace, workload.identity
        self._chains.add(*key, workload.meta)
        owners = self._chains.of(workload)
        if run and run.ending:
            ended = _Run(run.start_time or "", workload.name, run.ending.type == "Failed", workload.asks)
            top = self._chains.top_of(workload, owners)
            self._last_runs[top] = max(ended, self._last_runs.get(top, ended))
        if self._template_of(workload.namespace, owners, skip=1):
            return  # a revision or a run, for which the template of its maker stands
        templates = self._templates.setdefault(key, {})
        if (known := templates.get(workload.path)) and _judged_part(known.workload) != _judged_part(workload):
            self._rewritten.add((workload.namespace, workload.kind, workload.name))
        templates[workload.path] = TemplateOrPod(_lean(workload), document)

    def add_pod(self, pod: Workload, status: PodStatus, document: Document | None = None) -> None:
        if status.phase == "Failed" and (job := job_of(pod.meta)):
            self._failed_pods_ask[pod.namespace, job] |= pod.asks
        if status.phase in FINISHED or pod.meta.deletion_timestamp:
            return
        owners = self._chains.of(pod)
        template, key = self._template_of(pod.namespace, owners[1:]), self._chains.top_of(pod, owners)
        deployed = self._with_pods.get(key) or self._with_pods.setdefault(key, DeployedWorkload(key[0], *key[1]))
        deployed.pod_count += 1
        deployed.running += status.phase == "Running"
        starts = [each.state.running.started_at or "" for each in status.containers if each.state.running]
        if status.phase == "Running" or starts:
            since = min(starts, default="")
            deployed.running_pods.append(RunningPod(pod.name, pod.meta.uid, pod.spec.node_name, pod.asks, since))
        if status.phase:
            deployed.users.update(users_of(pod.spec, status))
        if pod.spec.ephemeral_containers:
            deployed.debugged += _debugged(pod, status)
        if not pod.asks:
            deployed.on_host_users += bool(status.phase)  # a manifest has none
        else:
            _count_in_user_namespace(deployed, pod, status)
        if template is None:
            deployed.claims.update(pod.claim_names)
        self._ready_pods.add(pod.meta, pod.spec, status, claims_in=pod.namespace)
        if ids := set(image_ids(pod.spec, status)):
            for each in (key, *((pod.namespace, owner) for owner in owners[1:])):
                self._image_ids.setdefault(each, set()).update(ids)
        if owners[1:] and (cron_job := self._chains.cron_job_above(pod.namespace, owners[1])):
            pod = replace(pod, cron_job=cron_job)
        proves = pod.asks and status.is_ready
        pod = _as_submitted(pod, template, self._node_label)
        if (likeness := (key, self._likeness.of(pod, template, proves_its_claims=proves))) not in self._seen:
            self._seen.add(likeness)
            deployed.pods.append(TemplateOrPod(self._likeness.compact(_lean(pod)), document, template is not None))

    def workloads(self, unlisted: Collection[str] = ()) -> Workloads:
        rewritten = frozenset(self._rewritten)
        return Workloads(self._grouped(), frozenset(unlisted), rewritten, self._ready_pods, self._image_ids)

    def _grouped(self) -> list[DeployedWorkload]:
        found: dict[_Key, DeployedWorkload] = {
            key: replace(deployed, templates=[]) for key, deployed in self._with_pods.items()
        }
        for _, templates in sorted(self._templates.items()):
            for item in templates.values():
                top = self._chains.top_of(item.workload, self._chains.of(item.workload))
                found.setdefault(top, DeployedWorkload(top.namespace, *top.owner)).templates.append(item)
        for key in self._image_ids.keys() & found.keys():
            _add_image_ids(found[key], self._image_ids[key])
        for key, deployed in found.items():
            if (run := self._last_runs.get(key)) and run.has_failed and self._had_user_namespace(key, run):
                deployed.failed_run = run.name
            if deployed.in_user_namespace or deployed.unready:
                deployed.templates, deployed.pods = _as_moved(deployed.templates), _as_moved(deployed.pods)
        return [found[key] for key in sorted(found)]

    def _had_user_namespace(self, key: _Key, run: _Run) -> bool:
        """An injected Job's template does not tell. Its pods do, and once they are gone the controller's record."""
        namespace, owner = key
        record = self._migrations.get(namespace, NO_MIGRATIONS).of(owner)
        by_record = record is not None and record.expects_user_namespace and run.name not in record.earlier_jobs
        return run.asks or self._failed_pods_ask.get((namespace, run.name), by_record)

    def _template_of(self, namespace: str, owners: list[Owner], skip: int = 0) -> Workload | None:
        """The template of the first of these owners, or of the workload that it is a revision or a run of."""
        for owner in owners[skip:]:
            if owner is owners[0] or self._kinds.is_made_by(owners[0], owner):
                entry = self._kinds.with_pod_spec(owner.group, owner.kind)
                if entry and (item := self._templates.get((namespace, owner), {}).get(entry.pod_spec)):
                    return item.workload
        return None


def _count_in_user_namespace(deployed: DeployedWorkload, pod: Workload, status: PodStatus) -> None:
    # An init container that has completed since has got over its crash.
    running = (each for each in status.init_container_statuses + status.container_statuses if each.state.running)
    ends = filter(None, (each.last_state.terminated for each in running))
    crashed = max((end.finished_at or "" for end in ends if end.exit_code and not end.lost_its_node), default="")
    if status.is_unready:
        deployed.unready += 1
        since = status.condition("Ready").last_transition_time or pod.meta.creation_timestamp or ""
        deployed.troubled.append(TroubledPod(status.error, since, crashed))
    elif status.phase == "Running":
        deployed.in_user_namespace += 1
        deployed.troubled += [TroubledPod("", "", crashed)] if crashed else []


def _debugged(pod: Workload, status: PodStatus) -> list[Workload]:
    """A debug container stays in the spec once it has ended, and cannot be started again."""
    ended = {each.name for each in status.ephemeral_container_statuses if each.state.terminated}
    left = tuple(each for each in pod.spec.ephemeral_containers if each.name not in ended)
    return [_lean(replace(pod, spec=replace(pod.spec, ephemeral_containers=left)))] if left else []


def _as_moved(items: list[TemplateOrPod]) -> list[TemplateOrPod]:
    return [
        item if item.workload.asks else replace(item, workload=replace(item.workload, has_moved=True)) for item in items
    ]


def _as_submitted(pod: Workload, template: Workload | None, node_label: str) -> Workload:
    """A live pod without what the scheduler, a debugger and our own webhook added to it."""
    spec = without_steering(pod, node_label, template)
    if spec.ephemeral_containers:
        spec = replace(spec, ephemeral_containers=())
    if was_injected(pod.meta):
        spec = replace(spec, host_users=None)
    # Nothing replaces a bare pod, so its present node is all that there is to judge.
    if pod.meta.controller and not pod.is_mirror:
        spec = replace(spec, node_name=template.spec.node_name if template else "")
    if template and template.inject_label != pod.inject_label:  # the pod is older than the label, or than its removal
        labels = {key: value for key, value in pod.meta.labels.items() if key != keys.INJECT}
        meta = replace(
            pod.meta, labels=labels | {k: v for k, v in template.pod_meta.labels.items() if k == keys.INJECT}
        )
        pod = replace(pod, meta=meta, pod_meta=meta)
    if template and template.entry.every_node:
        # Its controller pins each pod to a node. Judged as the controller, one pod stands for them all.
        entry, spec = replace(template.entry, pod_spec=pod.path), replace(spec, affinity=template.spec.affinity)
        return replace(pod, entry=entry, meta=template.meta, spec=spec)
    return replace(pod, spec=spec)


def _with_ids(workload: Workload, ids: Collection[ImageId]) -> Workload:
    return replace(workload, image_ids=tuple(sorted(ids))) if ids else workload


def _add_image_ids(deployed: DeployedWorkload, ids: set[ImageId]) -> None:
    """A template speaks for its own containers, whose images it may have changed. Its pods show only the added ones."""
    written = {each.name for item in deployed.templates for _, each in item.workload.spec.all_containers()}
    added = [each for each in ids if each.container not in written]
    deployed.templates = [replace(item, workload=_with_ids(item.workload, ids)) for item in deployed.templates]
    deployed.pods = [
        replace(item, workload=_with_ids(item.workload, added if item.has_template else ids)) for item in deployed.pods
    ]


def _judged_part(workload: Workload) -> object:
    return workload.spec, workload.claim_templates, workload.pod_meta.labels


def _lean(workload: Workload) -> Workload:
    """Drops annotations that nothing reads, as they can be far larger than the rest."""
    annotations = workload.pod_meta.annotations
    pod_meta = replace(workload.pod_meta, annotations={k: annotations[k] for k in _POD_ANNOTATIONS if k in annotations})
    if workload.meta is workload.pod_meta:
        return replace(workload, meta=pod_meta, pod_meta=pod_meta)
    if keys.LAST_APPLIED not in workload.meta.annotations:
        return replace(workload, pod_meta=pod_meta)
    others = {key: value for key, value in workload.meta.annotations.items() if key != keys.LAST_APPLIED}
    return replace(workload, meta=replace(workload.meta, annotations=others), pod_meta=pod_meta)
