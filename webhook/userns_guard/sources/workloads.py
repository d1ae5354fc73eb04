"""Lists what runs, from the live cluster or from files."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from userns_guard.kube.errors import ClusterError, ForbiddenError
from userns_guard.kube.resources import CONTROLLERS, PODS, Resource
from userns_guard.model.workload import ControllerObject, PodObject, pod_workload, template_workload
from userns_guard.sources.manifests import Inventory
from userns_guard.sources.owners import FINISHED, REVISIONS, Owners, Workloads
from userns_guard.sources.progress import Progress, silent

if TYPE_CHECKING:
    from userns_guard.kube.client import Client

T = TypeVar("T")

_UNFINISHED = {"fieldSelector": ",".join(f"status.phase!={phase}" for phase in FINISHED)}
_PAGE_TIMEOUT = 60.0


class Lister:
    """Streams objects a page at a time. A kind that we may not list yields nothing, and is named in `unlisted`."""

    def __init__(
        self, client: "Client", namespace: str = "", timeout: float | None = None, progress: Progress = silent
    ) -> None:
        self.unlisted: set[str] = set()
        self._client, self._namespace, self._progress = client, namespace, progress
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def controllers(self) -> Iterator[tuple[Resource, ControllerObject]]:
        for resource in CONTROLLERS:
            for controller in self._items(resource, ControllerObject, {}):
                yield resource, controller

    def pods(self) -> Iterator[PodObject]:
        """Ask for them last. With no right to list anything at all, there is nothing to report but that."""
        yield from self._items(PODS, PodObject, _UNFINISHED)
        if len(self.unlisted) > len(CONTROLLERS):
            where = f"in namespace {self._namespace}" if self._namespace else "across the cluster; try one with -n"
            raise ForbiddenError(403, f"not allowed to list pods, or any other kind of workload, {where}")

    def _items(self, resource: Resource, shape: type[T], query: dict[str, str]) -> Iterator[T]:
        done, timeout = 0, self._time_left(resource)
        try:
            for page in self._client.pages(resource, self._namespace, shape=shape, query=query, timeout=timeout):
                yield from page.items
                done += len(page.items)
                self._progress(resource.plural, done)
                if page.metadata.continue_token:
                    self._time_left(resource)
        except ForbiddenError:
            self.unlisted.add(resource.plural)

    def _time_left(self, resource: Resource) -> float:
        left = _PAGE_TIMEOUT if self._deadline is None else self._deadline - time.monotonic()
        if left <= 0:
            raise ClusterError(f"time ran out before all {resource.plural} were listed")
        return left


def list_workloads(
    client: "Client", namespace: str = "", *, timeout: float | None = None, progress: Progress = silent
) -> Workloads:
    """Once `timeout` seconds have passed no further page is asked for, and ClusterError is raised."""
    lister, owners = Lister(client, namespace, timeout, progress), Owners()
    for resource, controller in lister.controllers():
        if workload := template_workload(resource.group, resource.kind, controller, controller.metadata.namespace):
            owners.add_controller(workload, controller.spec.replicas)
    for pod in lister.pods():
        if workload := pod_workload(pod, pod.metadata.namespace):
            owners.add_pod(workload, pod.status.phase)
    return Workloads(owners.grouped(), frozenset(lister.unlisted))


def workloads_in(inventory: Inventory, namespace: str = "") -> Workloads:
    owners = Owners()
    manifests = [manifest for manifest in inventory.manifests if namespace in ("", manifest.workload.namespace)]
    manifests.sort(key=lambda manifest: (manifest.workload.kind == "Pod", manifest.workload.kind in REVISIONS))
    for workload, document in manifests:
        if workload.kind == "Pod":
            owners.add_pod(workload, (document.data.get("status") or {}).get("phase") or "", document)
        else:
            owners.add_controller(workload, document.data["spec"].get("replicas"), document)
    unlisted = {plural for snapshot in inventory.snapshots for plural in snapshot.unlisted}
    unlisted &= {resource.plural for resource in (*CONTROLLERS, PODS)}
    return Workloads(owners.grouped(), frozenset(unlisted), frozenset(owners.rewritten))
