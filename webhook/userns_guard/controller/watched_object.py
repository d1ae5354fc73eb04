"""One object, watched by name, which is all that the controller's role allows."""

from collections.abc import Set
from typing import Generic, TypeVar

from userns_guard.kube.client import Client
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import Resource
from userns_guard.model.wire import Object

T = TypeVar("T", bound=Object)


class WatchedObject(Generic[T]):
    """`current` is None while there is no such object."""

    def __init__(self, client: Client, resource: Resource, shape: type[T], name: str, namespace: str = "") -> None:
        self.resource, self.name, self.namespace = resource, name, namespace
        self.current: T | None = None
        self.reflector = Reflector(client, resource, shape, self, namespace, {"fieldSelector": f"metadata.name={name}"})

    def put(self, item: T, *, listed: bool) -> None:
        self.current = item

    def remove(self, key: str) -> None:
        self.current = None

    def keep_only(self, keys: Set[str]) -> None:
        if not keys:
            self.current = None
