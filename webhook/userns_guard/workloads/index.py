"""Keeps controllers, pods and warnings so that all that belongs to one workload can be found at once."""

import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from userns_guard.catalog.kinds import Kinds
from userns_guard.catalog.node_errors import recognise
from userns_guard.kube.resources import CRON_JOBS, JOBS
from userns_guard.model import keys, wire
from userns_guard.model.resource import Resource
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.wire import Meta, Object
from userns_guard.model.workload import Owner
from userns_guard.workloads.controllers import (
    PATCHABLE,
    ControllerObject,
    JobController,
    controller_of,
    runs_on_schedule,
)
from userns_guard.workloads.live import LivePod, LiveWorkload
from userns_guard.workloads.names import WorkloadKey

T = TypeVar("T", bound=Object)
S = TypeVar("S")

INDEXED_CONTROLLERS = (*PATCHABLE.values(), JOBS)

_DICTIONARY_BYTES = 2048
# A window of 4 KiB and little working memory: setting up the compressor costs more than an object does.
_WINDOW_BITS, _MEMORY_LEVEL = -12, 4


class ObjectStore(Generic[T]):
    """One kind of object, each under the names that `file_under` gives it within its namespace.

    Objects of a kind are much alike, so each is compressed against the first. 150,000 pods then fit a controller.
    """

    def __init__(self, shape: type[T], file_under: Callable[[T], tuple[str, ...]]) -> None:
        # Each is called, on the writer's thread, with an object that has changed or has gone
        self.listeners: list[Callable[[T], None]] = []
        self._shape, self._file_under, self._lock = shape, file_under, threading.RLock()
        self._dictionary = b""
        self._packed: dict[str, dict[str, bytes]] = {}  # by namespace and name
        self._filed: dict[str, dict[str, list[str]]] = {}  # the objects' names, by namespace and heading

    def put(self, item: T, *, listed: bool = False) -> None:
        """Only a list goes back to an older version, as the response to our own write can overtake earlier events."""
        meta = item.metadata
        with self._lock:
            old = self._get(meta.namespace, meta.name)
            if old and not listed and _version(meta) < _version(old.metadata):
                return
            headings, before = self._file_under(item), self._file_under(old) if old else ()
            if not headings and not old:
                return
            self._refile(meta, before, headings)
            if headings:
                self._packed.setdefault(meta.namespace, {})[meta.name] = self._pack(item)
            elif old:
                del self._packed[meta.namespace][meta.name]
        if headings:
            self._tell(item)

    def is_newer(self, item: T) -> bool:
        old = self.get(item.metadata.namespace, item.metadata.name)
        return old is None or _version(item.metadata) > _version(old.metadata)

    def update(self, item: T) -> None:
        """For what our own write has done, which must not bring back an object that has gone since."""
        with self._lock:
            if self.get(item.metadata.namespace, item.metadata.name):
                self.put(item)

    def remove(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        with self._lock:
            if (old := self._get(namespace, name)) is None:
                return
            self._refile(old.metadata, self._file_under(old), ())
            del self._packed[namespace][name]
            if not self._packed[namespace]:
                del self._packed[namespace], self._filed[namespace]
        self._tell(old)

    def keep_only(self, keys: Set[str], namespace: str = "") -> None:
        for each in [namespace] if namespace else list(self._packed):
            for key in [key for name in list(self._packed.get(each, ())) if (key := f"{each}/{name}") not in keys]:
                self.remove(key)

    def get(self, namespace: str, name: str) -> T | None:
        with self._lock:
            return self._get(namespace, name)

    def under(self, namespace: str, heading: str) -> list[T]:
        with self._lock:
            names = self._filed.get(namespace, {}).get(heading, ())
            packed = [self._packed[namespace].get(name) for name in names]
        return [self._unpack(each, self._shape) for each in packed if each]

    def headings(self, namespace: str = "") -> list[tuple[str, str]]:
        with self._lock:
            return [(each, name) for each, filed in self._filed.items() if namespace in ("", each) for name in filed]

    def items(self, shape: type[S], namespace: str = "") -> Iterator[S]:
        """`shape` may be any that needs no more than the store's own."""
        for each in [namespace] if namespace else sorted(self._packed):
            with self._lock:
                packed = sorted(self._packed.get(each, {}).items())
            yield from (self._unpack(data, shape) for _, data in packed)

    def _get(self, namespace: str, name: str) -> T | None:
        packed = self._packed.get(namespace, {}).get(name)
        return None if packed is None else self._unpack(packed, self._shape)

    def _refile(self, meta: Meta, before: tuple[str, ...], after: tuple[str, ...]) -> None:
        filed = self._filed.setdefault(meta.namespace, {})
        for heading in set(before).difference(after):
            if meta.name in (names := filed.get(heading, [])):  # a new policy may name its owner otherwise
                names.remove(meta.name)
            if not names:
                filed.pop(heading, None)
        for heading in set(after).difference(before):
            filed.setdefault(sys.intern(heading), []).append(meta.name)

    def _pack(self, item: T) -> bytes:
        if keys.LAST_APPLIED in (annotations := item.metadata.annotations):  # large, and never read
            others = {key: value for key, value in annotations.items() if key != keys.LAST_APPLIED}
            item = replace(item, metadata=replace(item.metadata, annotations=others))
        text = msgspec.json.encode(item)
        self._dictionary = self._dictionary or text[:_DICTIONARY_BYTES]
        compressor = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=self._dictionary)
        return compressor.compress(text) + compressor.flush()

    def _unpack(self, packed: bytes, shape: type[S]) -> S:
        return wire.decode(zlib.decompressobj(_WINDOW_BITS, self._dictionary).decompress(packed), shape)

    def _tell(self, item: T) -> None:
        for listener in self.listeners:
            listener(item)


class WorkloadIndex:
    """A workload can be found under the name of each of its owners. ReplicaSets are not needed: pods tell."""

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds
        self.pods = ObjectStore(PodWithStatus, self._owners_of_pod)
        self.events = ObjectStore(Event, _subject_of)
        self.controllers = {
            resource: ObjectStore(ControllerObject, self._owners_by(resource)) for resource in INDEXED_CONTROLLERS
        }
        # A Job may be deleted the moment that it ends, by its TTL or its CronJob's history limit.
        self._last_runs: dict[WorkloadKey, JobController] = {}
        self.controllers[JOBS].listeners.append(self._note_run)
        self.controllers[CRON_JOBS].listeners.append(self._forget_run)

    def get(self, key: WorkloadKey) -> LiveWorkload:
        namespace, owners, controllers = key.namespace, [key.owner], {}
        for owner in owners:  # grows as it goes down from an operator's resource or a CronJob
            for resource, store in self.controllers.items():
                for item in store.under(namespace, owner.key):
                    controller = controller_of(resource, item)
                    if controller.identity not in controllers and not item.metadata.deletion_timestamp:
                        controllers[controller.identity] = controller
                        owners.append(controller.identity)
        items = {item.metadata.uid: item for owner in set(owners) for item in self.pods.under(namespace, owner.key)}
        pods = sorted(filter(None, map(self.live_pod, items.values())), key=lambda pod: (pod.created, pod.name))
        jobs = [each for each in controllers.values() if isinstance(each, JobController)]
        if (last := self._last_runs.get(key)) and last.identity not in controllers:
            jobs.append(last)
        subjects = [each.meta.uid for each in controllers.values()] + [pod.uid for pod in pods]
        return LiveWorkload(
            key,
            [each for each in controllers.values() if not isinstance(each, JobController)],
            sorted(jobs, key=lambda job: (job.meta.creation_timestamp or "", job.meta.name)),
            pods,
            {uid: found for uid in subjects if (found := self.events.under(namespace, uid))},
        )

    def keys(self, namespace: str = "") -> set[WorkloadKey]:
        """Every name under which something can be found."""
        stores: list[ObjectStore[Any]] = [self.pods, *self.controllers.values()]
        return {WorkloadKey(each, Owner.from_key(name)) for store in stores for each, name in store.headings(namespace)}

    def keys_annotated(self, annotation: str) -> list[WorkloadKey]:
        found = (
            (resource, item.metadata) for resource, store in self.controllers.items() for item in store.items(Object)
        )
        return sorted(
            WorkloadKey(meta.namespace, Owner(resource.kind, meta.name, resource.group))
            for resource, meta in found
            if annotation in meta.annotations and resource is not JOBS and not meta.deletion_timestamp
        )

    def live_pod(self, item: PodWithStatus) -> LivePod | None:
        workload = self.kinds.pod_workload(item, item.metadata.namespace)
        return LivePod(item, workload, is_replaced=self.kinds.is_replaced(item.metadata)) if workload else None

    def _note_run(self, item: ControllerObject) -> None:
        meta, job = item.metadata, JobController(JOBS, item)
        if job.has_finished and meta.controller and runs_on_schedule(owner := self.kinds.owner(meta.controller)):
            last = self._last_runs.get(key := WorkloadKey(meta.namespace, owner), job)
            is_latest = (meta.creation_timestamp or "") >= (last.meta.creation_timestamp or "")
            if is_latest and self.controllers[CRON_JOBS].get(meta.namespace, owner.name):
                self._last_runs[key] = job

    def _forget_run(self, item: ControllerObject) -> None:
        meta = item.metadata
        if self.controllers[CRON_JOBS].get(meta.namespace, meta.name) is None:
            self._last_runs.pop(WorkloadKey(meta.namespace, Owner(CRON_JOBS.kind, meta.name, CRON_JOBS.group)), None)

    def _owners_of_pod(self, item: PodWithStatus) -> tuple[str, ...]:
        if (pod := self.kinds.pod_workload(item, item.metadata.namespace)) is None:
            return ()
        owner = self.kinds.owner(reference) if (reference := item.metadata.controller) else pod.identity
        return _headings([pod.top_owner, owner])

    def _owners_by(self, resource: Resource) -> Callable[[ControllerObject], tuple[str, ...]]:
        def owners(item: ControllerObject) -> tuple[str, ...]:
            found = [Owner(resource.kind, item.metadata.name, resource.group)]
            found += [self.kinds.owner(reference)] if (reference := item.metadata.controller) else []
            if resource is JOBS:
                found.append(self.kinds.naming(controller_of(resource, item).workload)[1])
            return _headings(found)

        return owners


def _subject_of(event: Event) -> tuple[str, ...]:
    """Only what tells why a pod cannot be created or started is kept."""
    is_wanted = event.reason.startswith("Failed") and event.reason != "FailedScheduling"
    return (event.subject.uid,) if is_wanted or event.reason == "NetworkNotReady" or recognise(event.text) else ()


def _headings(owners: Iterable[Owner]) -> tuple[str, ...]:
    return tuple({owner.key for owner in owners})


def _version(meta: Meta) -> int:
    """Resource versions of one kind are numbers that only grow."""
    return int(meta.resource_version or 0)
