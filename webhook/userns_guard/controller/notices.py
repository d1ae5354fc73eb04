"""Puts a workload into the queue when a watch brings something that bears on it."""

from functools import partial

from userns_guard.controller.migrations import MigrationRecords
from userns_guard.controller.queue import WorkloadQueue
from userns_guard.kube.resources import JOBS, PODS
from userns_guard.model import keys
from userns_guard.model.hold import NO_HOLDS, NamespaceHolds, held_as
from userns_guard.model.resource import Resource
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.workload import Owner
from userns_guard.rollout.driver import Driver
from userns_guard.rollout.holds import why_id_is_high
from userns_guard.workloads.controllers import ControllerObject
from userns_guard.workloads.names import WorkloadKey


class Notices:
    """Its listeners run on the watches' threads."""

    def __init__(self, driver: Driver, queue: WorkloadQueue) -> None:
        self._driver, self._index, self._queue = driver, driver.index, queue
        self._namespaces: dict[str, tuple[object, NamespaceHolds]] = {}  # as they were at the last round
        driver.index.pods.listeners.append(self._notice_pod)
        driver.index.events.listeners.append(self._notice_event)
        for resource, controllers in driver.index.controllers.items():
            controllers.listeners.append(partial(self._notice_controller, resource))

    def compare_namespaces(self, migrations: MigrationRecords) -> None:
        """A new label or policy concerns every workload of the namespace, and a changed hold its own."""
        cluster, policy, before = self._driver.cluster, self._driver.policy(), self._namespaces
        with self._driver.view.lock:
            names = {*cluster.namespaces, *cluster.holds, *cluster.migrations}
            self._namespaces = {n: ((cluster.namespaces.get(n), policy), cluster.holds_in(n)) for n in names}
        for name, (settings, record) in self._namespaces.items():
            old_settings, old_record = before.get(name, (None, NO_HOLDS))
            holds = set() if record is old_record else {*record.holds} ^ {*old_record.holds}
            changed = {WorkloadKey(name, hold.owner) for hold in holds}
            if settings != old_settings and (old_settings or self._is_followed(name)):
                changed |= {*self._index.keys(name), *migrations.keys(name)}
                changed |= {WorkloadKey(name, hold.owner) for hold in record.holds}
            for key in changed:
                self._queue.add(key, 0)

    def _notice_pod(self, item: PodWithStatus) -> None:
        pod = self._index.live_pod(item)
        if pod and (self._is_followed(pod.meta.namespace) or why_id_is_high(pod, self._driver.policy())):
            key = WorkloadKey(pod.meta.namespace, held_as(pod.workload))
            self._queue.add(key, 0, urgent=pod.is_injected and not pod.is_ready)

    def _notice_event(self, event: Event) -> None:
        """A sandbox's failure shows only in Events."""
        namespace, subject = event.metadata.namespace, event.subject
        if subject.kind == PODS.kind and (item := self._index.pods.get(namespace, subject.name)):
            self._notice_pod(item)

    def _notice_controller(self, resource: Resource, item: ControllerObject) -> None:
        meta = item.metadata
        if self._is_followed(meta.namespace) or keys.MIGRATION in meta.annotations:
            owner = Owner(resource.kind, meta.name, resource.group)
            if resource is JOBS and meta.controller:
                owner = self._index.kinds.owner(meta.controller)
            self._queue.add(WorkloadKey(meta.namespace, owner), 0)

    def _is_followed(self, namespace: str) -> bool:
        cluster = self._driver.cluster
        has_records = namespace in cluster.holds or namespace in cluster.migrations
        return has_records or self._driver.settings(namespace).mode == "enforce"
