"""Holds a workload before it can fail: one that `migrate` rolled back, or whose pods run with an ID out of range.

It does so in audit mode too, where a hold changes nothing, so that the hold is there when the namespace is labelled.
"""

import time
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial

from userns_guard.controller.fallback.holds import HoldKeeper
from userns_guard.controller.fallback.pods import likeness_of
from userns_guard.engine.resolve.ids import ids_of, image_ids
from userns_guard.holds.store import ROOM_FOR_PRECAUTIONS, HoldsFullError
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import PODS
from userns_guard.migrate.rollback import rollback_hold
from userns_guard.migrate.workload import RESOURCES, MigrationRecord, Target, fetch
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import RUNS_WITH_HIGH_ID, Hold
from userns_guard.model.status import PodWithStatus
from userns_guard.model.stored import UnreadableRecordError, decode_record
from userns_guard.model.text import counted
from userns_guard.model.wire import Object
from userns_guard.model.workload import Workload

_HOLDS_A_ROUND = 8
_MAX_PENDING = 10_000
_RETRY_SECONDS = 30.0
_ROLLED_BACK = ("rolling-back", "rolled-back")


class Precautions:
    def __init__(self, keeper: HoldKeeper) -> None:
        self._keeper, self._client = keeper, keeper.client
        self.rollbacks: dict[Target, str] = {}  # the time in each one's migration record
        # What is still to be held, with when to try; by Target, or by the pods' likeness
        self._pending: dict[object, tuple[float, Callable[[], None]]] = {}
        self.reflectors = [
            Reflector(self._client, resource, Object, _MigrationRecords(self, kind))
            for kind, resource in RESOURCES.items()
        ]

    def notice_rollback(self, target: Target, recorded_at: str) -> None:
        if self.rollbacks.get(target) != recorded_at:
            self.rollbacks[target] = recorded_at
            self._pending[target] = 0, partial(self._hold_rolled_back, target)

    def notice_pod(self, pod: Workload, item: PodWithStatus) -> None:
        if self._high_id(pod, item) and len(self._pending) < _MAX_PENDING and self._may_hold(pod):
            self._pending[likeness_of(pod)] = 0, partial(self._hold_for_ids, pod.namespace, pod.name)

    def reconcile(self) -> None:
        if self._keeper.view.stale:
            return
        now, errors = time.monotonic(), []
        for key in [key for key, (at, _) in list(self._pending.items()) if at <= now][:_HOLDS_A_ROUND]:
            _, place = self._pending.pop(key)
            try:
                with suppress(HoldsFullError):  # it still falls back if it fails
                    place()
            except GuardError as error:
                self._pending.setdefault(key, (now + _RETRY_SECONDS, place))
                errors.append(error)
        if errors:
            raise GuardError(f"{counted(len(errors), 'workload')} could not be held; {errors[0]}")

    def _hold_rolled_back(self, target: Target) -> None:
        live = fetch(self._client, target)
        if not live or not live.record or live.state not in _ROLLED_BACK:
            return
        holds = self._keeper.holds_of(target.namespace).holds
        if placed := next((h for h in holds if h.rollback == live.record.time and h.is_about(live.workload)), None):
            if not placed.ended:  # `migrate` came first
                self._announce(live.workload, placed)
        elif hold := rollback_hold(self._client, live, live.record):
            self._place(live.workload, hold)

    def _hold_for_ids(self, namespace: str, name: str) -> None:
        item = self._client.get(PODS, name, namespace, shape=PodWithStatus)
        pod = self._keeper.policy().known_kinds.pod_workload(item, namespace) if item else None
        if item and pod and self._may_hold(pod) and (message := self._high_id(pod, item)):
            self._place(pod, self._keeper.hold_for(pod, RUNS_WITH_HIGH_ID, message))

    def _place(self, workload: Workload, hold: Hold) -> None:
        if not self._keeper.settings(workload.namespace).exempt:
            self._keeper.place(workload.namespace, hold, ROOM_FOR_PRECAUTIONS)
            self._announce(workload, hold)

    def _announce(self, workload: Workload, hold: Hold) -> None:
        if self._keeper.settings(workload.namespace).mode == "enforce":
            self._keeper.announce_hold(workload, hold)

    def _may_hold(self, pod: Workload) -> bool:
        """An ended hold counts, so that `migrate retry` is not undone at once by the pods that still run."""
        record = self._keeper.holds_of(pod.namespace)
        return len(record.active) < ROOM_FOR_PRECAUTIONS and not any(hold.covers(pod) for hold in record.holds)

    def _high_id(self, pod: Workload, item: PodWithStatus) -> str:
        """Says which ID from an image is out of range. One in the spec needs no hold, as the webhook sees it."""
        if pod.spec.host_users is not None or pod.is_mirror or pod.meta.deletion_timestamp:
            return ""
        limit = self._keeper.policy().ids_per_pod
        found = max(image_ids(pod.spec, item.status), default=None)
        if not found or found.value < limit or any(ids_of(pod, pod.spec.all_containers(), (), limit)):
            return ""
        return (
            f'container "{found.container}" runs with ID {found.value}, which lies outside a user namespace\'s range.'
        )


class _MigrationRecords:
    """Follows the migration records on one kind of workload."""

    def __init__(self, precautions: Precautions, kind: str) -> None:
        self._precautions, self._kind = precautions, kind

    def put(self, item: Object, *, listed: bool) -> None:
        meta = item.metadata
        with suppress(KeyError, UnreadableRecordError):
            if (record := decode_record(meta.annotations[keys.MIGRATION], MigrationRecord)).state in _ROLLED_BACK:
                self._precautions.notice_rollback(Target(meta.namespace, self._kind, meta.name), record.time)
                return
        self.remove(meta.key)

    def remove(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        self._precautions.rollbacks.pop(Target(namespace, self._kind, name), None)

    def keep_only(self, keys: Set[str]) -> None:
        for namespace, kind, name in list(self._precautions.rollbacks):
            if kind == self._kind and f"{namespace}/{name}" not in keys:
                self.remove(f"{namespace}/{name}")
