"""Gathers what `diagnose` looks at, from the live cluster or from files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.diagnose.controllers import ObservedController
from userns_guard.diagnose.events import EventKey, by_subject, events_by_subject
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.kube.resources import CONTROLLERS, PODS
from userns_guard.model.cluster import Cluster
from userns_guard.model.errors import GuardError
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.wire import Object
from userns_guard.sources.live import LiveSource
from userns_guard.sources.manifests import decode_document
from userns_guard.sources.offline import FileSource

T = TypeVar("T", bound=Object)

_KINDS = frozenset(resource.kind for resource in CONTROLLERS)


class Scene(Struct):
    cluster: Cluster
    pods: Iterable[PodWithStatus]  # may be read only once
    controllers: dict[EventKey, ObservedController] = {}
    events: dict[EventKey, list[Event]] = {}
    notes: list[str] = []


def live_scene(client: Client, namespace: str) -> Scene:
    scene = Scene(LiveSource(client, namespace).cluster(), client.items(PODS, namespace, shape=PodWithStatus))
    try:
        scene.events = events_by_subject(client, namespace)
    except ForbiddenError:
        scene.notes.append("You may not list events, where alone the cause of a sandbox's failure is.")
    unlisted = []
    for resource in CONTROLLERS:
        try:
            for controller in client.items(resource, namespace, shape=ObservedController):
                scene.controllers[resource.kind, controller.metadata.namespace, controller.metadata.name] = controller
        except ForbiddenError:
            unlisted.append(resource.plural)
    if unlisted:
        scene.notes.append(f"You may not list {', '.join(unlisted)}, so those were not looked at.")
    return scene


def saved_scene(paths: Sequence[str], namespace: str) -> Scene:
    default = namespace or "default"
    inventory = FileSource(paths, namespace).inventory

    def objects(kind: str, shape: type[T]) -> Iterator[T]:
        for workload, document in inventory.manifests:
            if workload.kind == kind and namespace in ("", workload.namespace):
                found = decode_document(document, shape)
                yield replace(found, metadata=replace(found.metadata, namespace=workload.namespace))

    if not inventory.manifests:
        raise GuardError("these files hold no pod and no controller; save them with `kubectl get pods,events -o yaml`")
    scene = Scene(inventory.cluster, objects("Pod", PodWithStatus))
    for kind in sorted(_KINDS):
        for controller in objects(kind, ObservedController):
            scene.controllers[kind, controller.metadata.namespace, controller.metadata.name] = controller
    scene.events = by_subject((decode_document(document, Event) for document in inventory.others), default)
    if not scene.events:
        scene.notes.append("These files hold no events, where alone the cause of a sandbox's failure is.")
    return scene
