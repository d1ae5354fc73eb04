"""Saves what the engine needs from a cluster, as a JSON List with one object a line, so that snapshots diff well.

Objects pass through the wire structs, which hold no command, environment or Secret. Of annotations, parameters and
mount options, which may hold anything, only those that the engine reads are kept.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from userns_guard.catalog.storage import Conditions, entries_for
from userns_guard.engine.mutation import was_injected
from userns_guard.engine.resolve.ready_pods import ReadyPods
from userns_guard.kube.resources import CONFIG_MAPS, PODS
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES, NODES, PARTS, RUNTIME_CLASSES, STORAGE_CLASSES, namespace_record
from userns_guard.model.errors import GuardError, InputError
from userns_guard.model.node import NodeSpec, NodeStatus
from userns_guard.model.patterns import matches
from userns_guard.model.probe import ReadyPodRecord
from userns_guard.model.resource import Resource
from userns_guard.model.status import Condition, ContainerState, ContainerStatus, PodStatus
from userns_guard.model.storage import Csi, PersistentVolumeSpec, StorageClassObject, backend_of
from userns_guard.model.stored import why_too_new
from userns_guard.model.wire import Meta, Object, Wire
from userns_guard.sources.snapshot_header import SNAPSHOT_KIND, SnapshotHeader
from userns_guard.workloads.controllers import RunStatus

if TYPE_CHECKING:
    from userns_guard.sources.live import LiveSource

_HEAD_BYTES = 4096
_ANNOTATIONS = keys.FOREIGN_ANNOTATIONS | {keys.IDMAP, keys.PROBE, keys.READY_PODS}
_WITH_INJECTION_MARKS = _ANNOTATIONS | {keys.INJECTED, keys.INJECTED_INTO, keys.STEERED}
_FILESYSTEM_PARAMETERS = ("csi.storage.k8s.io/fstype", "fstype")


def check_replaceable(path: Path) -> None:
    """Raises if the file is a later version's snapshot. The header comes first, so the rest is not read."""
    if path.is_file():
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES).decode(errors="replace")
        found = re.search(rf'"apiVersion":\s*"({re.escape(keys.PREFIX)}v\w+)"', head)
        if found and (why := why_too_new(found[1])):
            raise InputError(str(path), None, why)


class Snapshot:
    def __init__(self, source: "LiveSource") -> None:
        from userns_guard.kube.discovery import served_apis, server_version  # reading files needs no client

        chosen = source.policy()
        self._policy = chosen.policy
        self._lines = [msgspec.json.encode(chosen.policy)] if chosen.known else []
        self._lines += (self._line(resource, item) for resource, item in self._objects(source))
        unlisted = sorted(source.unlisted if chosen.known else {*source.unlisted, CONFIG_MAPS.plural})
        ledger = source.ledger()
        saved = msgspec.to_builtins(ledger.within(source.namespace)) if ledger else None
        records = source.cluster(parts=())
        self.header = SnapshotHeader(
            keys.API_VERSION,
            SNAPSHOT_KIND,
            source.namespace,
            tuple(unlisted),
            saved,
            None if records.holds_unlisted else dict(records.holds),
            server_version(source.client),
            served_apis(source.client),
            dict(records.migrations),
            source.release().status,
        )

    def chunks(self) -> Iterator[bytes]:
        yield b'{"apiVersion":"v1","kind":"List","items":[\n' + msgspec.json.encode(self.header)
        for line in self._lines:
            yield b",\n" + line
        yield b"\n]}\n"

    def _objects(self, source: "LiveSource") -> Iterator[tuple[Resource, Object]]:
        for part in PARTS:
            items = list(source.objects(part, part.shape))
            if part is NAMESPACES and source.namespace and not items and not source.unlisted:
                raise GuardError(f'there is no namespace "{source.namespace}"')
            if part is NODES and source.namespace:
                items = self._with_ready_pods_recorded(items, source)
            yield from ((part, item) for item in items)
        yield from ((resource, item) for resource, item, _ in source.controllers(self._policy.known_kinds))
        yield from ((PODS, pod) for pod in source.pods())

    def _with_ready_pods_recorded(self, nodes: list[Object], source: "LiveSource") -> list[Object]:
        """The pods of other namespaces are not saved, so what they prove is written as an undated record."""
        cluster, ready_pods = source.cluster([NODES, RUNTIME_CLASSES]), ReadyPods()
        source.add_pods_on_unproven_nodes(ready_pods, cluster)
        ready_pods.settle(cluster, self._policy.nodes, keep_recorded=True)
        as_recorded = cluster.without_evidence_of_pods().nodes

        def recorded(item: Object) -> Object:
            node = cluster.nodes.get(item.metadata.name)
            if node is None or node == as_recorded[node.name]:
                return item
            record = ReadyPodRecord(1, "", *node.traits.info.software, tuple(sorted(node.traits.proven_handlers)))
            annotations = item.metadata.annotations | {keys.READY_PODS: msgspec.json.encode(record).decode()}
            return replace(item, metadata=replace(item.metadata, annotations=annotations))

        return list(map(recorded, nodes))

    def _line(self, resource: Resource, item: Object) -> bytes:
        trimmed = self._trimmed(item)
        if resource is NAMESPACES:
            record = namespace_record(item)
            trimmed = Object(Meta(record.name, labels=record.labels, annotations=record.annotations))
        elif resource is STORAGE_CLASSES:  # the newest of several defaults wins
            created = item.metadata.creation_timestamp
            trimmed = replace(trimmed, metadata=replace(trimmed.metadata, creation_timestamp=created))
        head = {"apiVersion": resource.api_version, "kind": resource.kind}
        return msgspec.json.encode(head | msgspec.to_builtins(trimmed, order="deterministic"))

    def _trimmed(self, value: Any) -> Any:
        """Walks every struct, so that a template within a template is trimmed like the rest."""
        if isinstance(value, tuple):
            return tuple(map(self._trimmed, value))
        if isinstance(value, PodStatus):
            return _evidence_in(value)
        if isinstance(value, RunStatus):
            return (
                RunStatus((Condition(end.type, end.status),), value.start_time)
                if (end := value.ending)
                else RunStatus()
            )
        if not isinstance(value, Wire):
            return value
        # A default is left out of the file only while it is that very object.
        before = {name: getattr(value, name) for name in value.__struct_fields__}
        after = {name: self._trimmed(field) for name, field in before.items()} | self._changes(value)
        changed = {name: field for name, field in after.items() if field != before[name]}
        return replace(value, **changed) if changed else value

    def _changes(self, value: Wire) -> dict[str, object]:
        if isinstance(value, Meta):
            # Without the time of creation, a copied mark could no longer be told from a true one.
            kept = _WITH_INJECTION_MARKS if was_injected(value) else _ANNOTATIONS
            return {
                "uid": "",
                "resource_version": "",
                "creation_timestamp": None,
                "annotations": {key: text for key, text in value.annotations.items() if key in kept},
            }
        if isinstance(value, NodeSpec):
            return {"provider_id": value.provider}
        if isinstance(value, NodeStatus):
            ready = value.ready
            return {
                "conditions": (Condition(ready.type, ready.status, "", "", ready.last_transition_time),)
                if ready
                else ()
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
        return [entry.when for entry in entries_for(driver, self._policy.storage) if entry.when]


def _evidence_in(status: PodStatus) -> PodStatus:
    """Leaves out every message, as a container may write anything into one."""

    def state_of(state: ContainerState) -> ContainerState:
        waiting, ended = state.waiting, state.terminated
        return ContainerState(
            replace(waiting, message="") if waiting else None,
            state.running,
            replace(ended, message="") if ended else None,
        )

    def kept(containers: tuple[ContainerStatus, ...]) -> tuple[ContainerStatus, ...]:
        found = ((each, ContainerStatus(each.name, state=state_of(each.state), user=each.user)) for each in containers)
        return tuple(
            replace(short, last_state=state_of(each.last_state)) if each.last_state.terminated else short
            for each, short in found
        )

    unmet = [each for each in status.conditions if each.type in ("Ready", "PodScheduled") and each.status != "True"]
    return PodStatus(
        status.phase,
        conditions=(Condition("Ready", "True"),)
        if status.is_ready
        else tuple(replace(each, message="") for each in unmet),
        init_container_statuses=kept(status.init_container_statuses),
        container_statuses=kept(status.container_statuses),
        ephemeral_container_statuses=kept(status.ephemeral_container_statuses),
    )
