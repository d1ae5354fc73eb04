"""Watches every pod and its warnings, and keeps a few numbers about those that falling back may have to look at.

The watches only say when to look. Whatever is acted on is read afresh first.
"""

import math
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Set
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from userns_guard.catalog.node_errors import recognise
from userns_guard.controller.fallback import failures
from userns_guard.diagnose.events import WARNINGS
from userns_guard.engine.mutation import was_injected
from userns_guard.kube.client import Client
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import EVENTS, PODS
from userns_guard.model.cluster import Cluster
from userns_guard.model.hold import fingerprint
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy

CRASH_LOOP = "crash-loop"

_EARLY_WARNINGS = 10_000
_NO_CLUSTER = Cluster()

# Called with each pod that changes, on the watch's thread
PodListener = Callable[[Workload, PodWithStatus], None]


class WatchedPod(Struct, gc=False):
    """An injected pod that is not ready. Times are by time.monotonic()."""

    namespace: str
    uid: str
    likeness: int
    look_at: float = math.inf
    ended: bool = False  # for good, and without starting
    trouble: str = ""  # why it is left failing, as the metric's label
    hold_seen: tuple[str, float] | None = None  # the time in its hold, and when this controller first saw that


def likeness_of(pod: Workload) -> int:
    """Equal for one workload's pods that have the same spec."""
    return hash((pod.namespace, pod.top_owner, fingerprint(pod)))


class PodWatch:
    """Pods are kept by "namespace/name"."""

    def __init__(
        self, client: Client, policy: Callable[[], Policy], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.unready: dict[str, WatchedPod] = {}
        self.listeners: list[PodListener] = []
        self._policy, self._clock = policy, clock
        self._ready: dict[str, tuple[int, str]] = {}  # in a user namespace: the likeness, and the node
        self._warned_early: OrderedDict[str, None] = OrderedDict()
        self.pods = Reflector(client, PODS, PodWithStatus, self, query={"fieldSelector": "status.phase!=Succeeded"})
        query = {"fieldSelector": f"{WARNINGS},involvedObject.kind=Pod"}
        self.reflectors: list[Reflector[Any]] = [
            self.pods,
            Reflector(client, EVENTS, Event, _Warnings(self), "", query),
        ]

    def node_of_ready_sibling(self, likeness: int, other_than: str) -> str:
        return next((node for like, node in list(self._ready.values()) if like == likeness and node != other_than), "")

    def ended_siblings(self, likeness: int) -> int:
        return sum(pod.ended and pod.likeness == likeness for pod in list(self.unready.values()))

    def warned(self, key: str) -> None:
        self._warned_early[key] = None  # the Event can arrive before its pod does
        if pod := self.unready.get(key):
            pod.look_at = 0
            self._warned_early.pop(key, None)
        elif len(self._warned_early) > _EARLY_WARNINGS:
            self._warned_early.popitem(last=False)

    def put(self, item: PodWithStatus, *, listed: bool) -> None:
        meta, policy = item.metadata, self._policy()
        if (pod := policy.known_kinds.pod_workload(item, meta.namespace)) is None:
            return
        if not pod.asks or meta.deletion_timestamp:
            self.remove(meta.key)
        elif item.status.is_ready:
            self.unready.pop(meta.key, None)
            self._ready[meta.key] = likeness_of(pod), sys.intern(pod.spec.node_name)
        elif was_injected(meta):
            self._ready.pop(meta.key, None)
            self._note_unready(pod, item, policy)
        else:
            self.remove(meta.key)
        for listener in self.listeners:
            listener(pod, item)

    def remove(self, key: str) -> None:
        self.unready.pop(key, None)
        self._ready.pop(key, None)

    def keep_only(self, keys: Set[str]) -> None:
        for key in [key for key in (*self.unready, *self._ready) if key not in keys]:
            self.remove(key)

    def _note_unready(self, pod: Workload, item: PodWithStatus, policy: Policy) -> None:
        key, known = pod.meta.key, self.unready.get(pod.meta.key)
        if known is None or known.uid != pod.meta.uid:
            known = self.unready[key] = WatchedPod(sys.intern(pod.namespace), pod.meta.uid, likeness_of(pod))
        failure = failures.start_failure(item, (), _NO_CLUSTER, policy)
        known.ended = failure is not None and item.status.phase == "Failed"
        if failure and failure.cause == failures.STEERING:
            known.look_at = self._clock() + failures.autoscaler_time_left(item, datetime.now(UTC))
        elif failure or self._warned_early.pop(key, False) is None:
            known.look_at = 0
        if failure is None and known.trouble in ("", CRASH_LOOP):
            known.trouble = CRASH_LOOP if failures.is_crash_looping(item) else ""


class _Warnings:
    """A sandbox's failure shows only in Events."""

    def __init__(self, watch: PodWatch) -> None:
        self._watch = watch

    def put(self, item: Event, *, listed: bool) -> None:
        self._watch.pods.synced.wait()
        if item.reason in failures.START_EVENTS or recognise(item.text):
            self._watch.warned(f"{item.metadata.namespace}/{item.subject.name}")

    def remove(self, key: str) -> None:
        pass

    def keep_only(self, keys: Set[str]) -> None:
        pass
