"""Every write that `migrate` makes. Each is a compare-and-swap, and a change travels with its record."""

from userns_guard.kube.client import Client, Json
from userns_guard.kube.resources import Resource
from userns_guard.migrate.lock import Lock
from userns_guard.migrate.movable import Movable, in_pod_spec
from userns_guard.migrate.record import Record
from userns_guard.model import keys
from userns_guard.model.wire import Meta


def patch_of(movable: Movable, record: Record, pod_spec: Json | None = None) -> Json:
    metadata = {"resourceVersion": movable.meta.resource_version, "annotations": {keys.MIGRATION: record.encode()}}
    return {"metadata": metadata} | (in_pod_spec(movable.target.kind, pod_spec) if pod_spec else {})


class Writer:
    """Raises ConflictError where the object has changed since it was read, and LockError where the lock is lost."""

    def __init__(self, client: Client, lock: Lock) -> None:
        self._client = client
        self.lock = lock

    def set_host_users(self, movable: Movable, value: bool | None, record: Record) -> None:
        self._patch(movable, patch_of(movable, record, {"hostUsers": value}))

    def note(self, movable: Movable, record: Record) -> None:
        self._patch(movable, patch_of(movable, record))

    def delete(self, resource: Resource, meta: Meta) -> None:
        self.lock.confirm()
        unchanged = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        options = {"preconditions": unchanged, "propagationPolicy": "Background"}
        self._client.delete(resource, meta.name, meta.namespace, options)

    def _patch(self, movable: Movable, patch: Json) -> None:
        self.lock.confirm()
        self._client.patch(movable.resource, movable.target.name, movable.target.namespace, patch)
