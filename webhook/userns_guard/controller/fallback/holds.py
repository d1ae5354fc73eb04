"""Places holds and says so: in an Event on the workload, in the metrics and in the log."""

import hashlib
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge

from userns_guard.catalog.kinds import layout_of
from userns_guard.catalog.node_errors import node_errors
from userns_guard.controller.audit import BoundedGauge
from userns_guard.controller.fallback.failures import STEERING, UNEXPLAINED
from userns_guard.engine.decide import namespace_settings
from userns_guard.holds.store import MAX_HOLDS, HoldStore
from userns_guard.kube.errors import ClusterError, ConflictError
from userns_guard.kube.resources import CONTROLLERS, EVENTS
from userns_guard.model.hold import NO_HOLDS, ROLLED_BACK, RUNS_WITH_HIGH_ID, Hold, NamespaceHolds, fingerprint, held_as
from userns_guard.model.text import shorten
from userns_guard.model.wire import Object, timestamp
from userns_guard.model.workload import Owner, Workload
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings
from userns_guard.sources.watched import WatchedCluster

_COMPONENT = "userns-guard"
_EVENTS_REMEMBERED = 10_000
_MAX_EVENT_MESSAGE = 1024
_BUILT_IN = {(resource.group, resource.kind): resource for resource in CONTROLLERS}

log = logging.getLogger(__name__)


class RateLimit:
    """So many a minute in all, and half of that in one namespace, so that none can crowd out the others."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit, self._clock = per_minute, clock
        self._recent: deque[tuple[float, str]] = deque()

    def take(self, namespace: str) -> bool:
        now = self._clock()
        while self._recent and now - self._recent[0][0] >= 60:
            self._recent.popleft()
        own = sum(name == namespace for _, name in self._recent)
        if allowed := len(self._recent) < self._limit and own < self._limit // 2:
            self._recent.append((now, namespace))
        return allowed


class HoldKeeper:
    """What the tasks of falling back share. It reads holds from the watch, just as the webhook does."""

    def __init__(
        self, view: WatchedCluster, store: HoldStore, policy: Callable[[], Policy], registry: CollectorRegistry
    ) -> None:
        self.view, self.client, self.store, self.policy = view, view.client, store, policy
        self._announced: OrderedDict[str, None] = OrderedDict()
        self._placed = Counter("userns_guard_fallbacks", "Holds that were placed", ["cause"], registry=registry)
        for cause in (*node_errors(), STEERING, *UNEXPLAINED, ROLLED_BACK, RUNS_WITH_HIGH_ID):
            self._placed.labels(cause)  # a series that starts at 1 shows no increase
        self._holds = BoundedGauge("holds", "Holds that keep a workload on host users", ["cause"], registry)
        self._unreadable = Gauge(
            "userns_guard_holds_unreadable", "Namespaces whose holds cannot be read", registry=registry
        )

    def holds_of(self, namespace: str) -> NamespaceHolds:
        return self.view.cluster.holds.get(namespace, NO_HOLDS)

    def everything(self) -> dict[str, NamespaceHolds]:
        with self.view.lock:
            return dict(self.view.cluster.holds)

    def settings(self, namespace: str) -> Settings:
        return namespace_settings(namespace, self.view.cluster, self.policy(), datetime.now(UTC).date())

    def count(self) -> None:
        records = self.everything().values()
        self._holds.count((hold.cause,) for record in records for hold in record.active)
        self._unreadable.set(sum(bool(record.unreadable) for record in records))

    def hold_for(self, pod: Workload, cause: str, message: str) -> Hold:
        """With the pod's template, without which a volume that was taken out looks like one that admission adds."""
        kinds, templates = self.policy().known_kinds, []
        if reference := pod.meta.controller:
            owner = kinds.owner(reference)
            with suppress(ClusterError):
                if (entry := kinds.get(owner.group, owner.kind)) and (item := self._built_in(pod.namespace, owner)):
                    template = kinds.workload(entry, item, pod.namespace)
                    # A StatefulSet's or DaemonSet's template may have changed since the pod was made.
                    if template and (entry.short_lived or set(fingerprint(template)).issubset(fingerprint(pod))):
                        templates.append(template)
        return Hold.of([pod, *templates], cause, message, timestamp())

    def place(self, namespace: str, hold: Hold, room: int = MAX_HOLDS) -> None:
        if self.store.add(namespace, hold, room):
            self._placed.labels(hold.cause).inc()
            facts = {"namespace": namespace, "kind": hold.kind, "object": hold.name, "cause": hold.cause}
            log.warning("a workload is held on host users", extra=facts | {"detail": hold.message})

    def announce_hold(self, workload: Workload, hold: Hold, outcome: str = "") -> None:
        text = f"{hold.kind} {hold.name} is held on host users ({hold.cause}): {hold.message} {outcome}".rstrip()
        way_out = f"To try again: {hold.retry_command} -n {workload.namespace}"
        self.announce(workload, "FallbackToHostUsers", f"{text} {way_out}", (hold.identity, hold.time))

    def announce(self, workload: Workload, reason: str, message: str, occasion: object) -> None:
        """Writes one Event for each `occasion`, however many controllers try. Nothing waits for a failed one."""
        digest = hashlib.sha256(repr((workload.namespace, reason, occasion)).encode()).hexdigest()[:16]
        if digest in self._announced:
            return
        try:
            with suppress(ConflictError):
                self._create_event(workload, f"{_COMPONENT}.{digest}", reason, shorten(message, _MAX_EVENT_MESSAGE))
        except ClusterError as error:
            log.warning("an Event could not be written", extra={"namespace": workload.namespace, "cause": str(error)})
            return
        self._announced[digest] = None
        if len(self._announced) > _EVENTS_REMEMBERED:
            self._announced.popitem(last=False)

    def _create_event(self, workload: Workload, name: str, reason: str, message: str) -> None:
        now = timestamp()
        event = {
            "metadata": {"name": name},
            "involvedObject": {"namespace": workload.namespace, **self._subject(workload)},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": _COMPONENT},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        self.client.create(EVENTS, event, workload.namespace)

    def _subject(self, workload: Workload) -> dict[str, str]:
        """The object that outlives the pod. `kubectl describe` finds its Events by its UID."""
        held = held_as(workload)
        if item := self._built_in(workload.namespace, held):
            api_version = _BUILT_IN[held.group, held.kind].api_version
            return {"apiVersion": api_version, "kind": held.kind, "name": held.name, "uid": item.metadata.uid}
        if owner := workload.meta.controller:
            return {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
        return {"apiVersion": "v1", "kind": workload.kind, "name": workload.name, "uid": workload.meta.uid}

    def _built_in(self, namespace: str, owner: Owner) -> Object | None:
        """By a list, as the controller may not get every one of these kinds."""
        if (resource := _BUILT_IN.get((owner.group, owner.kind))) is None:
            return None
        shape = layout_of(self.policy().known_kinds[owner.group, owner.kind]).shape
        query = {"fieldSelector": f"metadata.name={owner.name}"}
        return next(iter(self.client.items(resource, namespace, shape=shape, query=query)), None)
