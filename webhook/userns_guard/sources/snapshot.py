"""What the engine needs from a cluster, as one JSON List with an object on each line, so that two compare well.

Objects pass through the wire structs, which hold no command, environment or Secret. Of annotations, parameters and
mount options, where anything may stand, only those that are read are kept.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from userns_guard.catalog.storage import Conditions, entries_for
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.kube.resources import CONFIG_MAPS, PODS, Resource, resource_of
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES, PARTS, STORAGE_CLASSES, namespace_record
from userns_guard.model.errors import GuardError
from userns_guard.model.patterns import matches
from userns_guard.model.storage import Csi, PersistentVolumeSpec, StorageClassObject, backend_of
from userns_guard.model.wire import Meta, Object, Wire
from userns_guard.policy.policy import Policy, default_policy
from userns_guard.sources.live import objects_of
from userns_guard.sources.owners import is_old_revision
from userns_guard.sources.progress import Progress
from userns_guard.sources.snapshot_header import KIND, Header
from userns_guard.sources.workloads import Lister

_ANNOTATIONS = keys.FOREIGN_ANNOTATIONS | {keys.IDMAP, keys.INJECTED, keys.PROBE, keys.STEERED}
_FILESYSTEM_PARAMETERS = ("csi.storage.k8s.io/fstype", "fstype")


class Snapshot:
    """`policy` is None where the installed one could not be read."""

    def __init__(self, client: Client, policy: Policy | None, namespace: str, progress: Progress) -> None:
        self.unlisted = set() if policy else {CONFIG_MAPS.plural}
        self._policy, self._namespace = policy, namespace
        self._trimmer = _Trimmer(policy or default_policy())
        self._objects = [*self._parts(client), *self._workloads(Lister(client, namespace, progress=progress))]

    def chunks(self, ledger: object) -> Iterator[bytes]:
        unlisted = tuple(sorted(self.unlisted))
        header = Header(keys.API_VERSION, KIND, self._namespace, unlisted, msgspec.to_builtins(ledger))
        yield b'{"apiVersion":"v1","kind":"List","items":[\n' + msgspec.json.encode(header)
        for line in ([msgspec.json.encode(self._policy)] if self._policy else []) + self._objects:
            yield b",\n" + line
        yield b"\n]}\n"

    def _parts(self, client: Client) -> Iterator[bytes]:
        for part in PARTS:
            try:
                lines = [self._line(resource_of(part), item) for item in objects_of(client, part, self._namespace)]
            except ForbiddenError:
                self.unlisted.add(part.plural)
                continue
            if part is NAMESPACES and self._namespace and not lines:
                raise GuardError(f'there is no namespace "{self._namespace}"')
            yield from lines

    def _workloads(self, lister: Lister) -> Iterator[bytes]:
        for resource, controller in lister.controllers():
            if not is_old_revision(resource.kind, controller.metadata, controller.spec.replicas):
                yield self._line(resource, controller)
        yield from (self._line(PODS, pod) for pod in lister.pods())
        self.unlisted |= lister.unlisted

    def _line(self, resource: Resource, item: Object) -> bytes:
        trimmed = self._trimmer.trimmed(item)
        if resource.kind == NAMESPACES.kind:
            record = namespace_record(item)
            trimmed = Object(Meta(record.name, labels=record.labels, annotations=record.annotations))
        elif resource.kind == STORAGE_CLASSES.kind:  # the newest of several defaults wins
            created = item.metadata.creation_timestamp
            trimmed = replace(trimmed, metadata=replace(trimmed.metadata, creation_timestamp=created))
        head = {"apiVersion": resource.api_version, "kind": resource.kind}
        return msgspec.json.encode(head | msgspec.to_builtins(trimmed, order="deterministic"))


class _Trimmer:
    def __init__(self, policy: Policy) -> None:
        self._own = policy.storage

    def trimmed(self, value: Any) -> Any:
        """Walks every struct, so that a template within a template is trimmed like the rest."""
        if isinstance(value, tuple):
            return tuple(map(self.trimmed, value))
        if not isinstance(value, Wire):
            return value
        # A default is left out of the file only while it is that very object.
        before = {name: getattr(value, name) for name in value.__struct_fields__}
        after = {name: self.trimmed(field) for name, field in before.items()} | self._changes(value)
        changed = {name: field for name, field in after.items() if field != before[name]}
        return replace(value, **changed) if changed else value

    def _changes(self, value: Wire) -> dict[str, object]:
        if isinstance(value, Meta):
            return {
                "uid": "",
                "resource_version": "",
                "creation_timestamp": None,
                "annotations": {key: text for key, text in value.annotations.items() if key in _ANNOTATIONS},
            }
        if isinstance(value, Csi):
            return {"volume_attributes": self._parameters(value.driver, value.volume_attributes)}
        if isinstance(value, StorageClassObject):
            return {
                "parameters": self._parameters(value.provisioner, value.parameters),
                "mount_options": self._mount_options(value.provisioner, value.mount_options),
            }
        if isinstance(value, PersistentVolumeSpec):
            source = backend_of(value)
            return {"mount_options": self._mount_options(source[0].driver, value.mount_options) if source else ()}
        return {}

    def _parameters(self, driver: str, parameters: dict[str, str]) -> dict[str, str]:
        read = {*_FILESYSTEM_PARAMETERS, *(key.lower() for when in self._conditions(driver) for key in when.parameters)}
        return {key: value for key, value in parameters.items() if key.lower() in read}

    def _mount_options(self, driver: str, options: tuple[str, ...]) -> tuple[str, ...]:
        patterns = [pattern.lower() for when in self._conditions(driver) for pattern in when.mount_options]
        single = ",".join(options).split(",")
        return tuple(option for option in single if any(matches(option.strip().lower(), p) for p in patterns))

    def _conditions(self, driver: str) -> list[Conditions]:
        return [entry.when for entry in entries_for(driver, self._own) if entry.when]
