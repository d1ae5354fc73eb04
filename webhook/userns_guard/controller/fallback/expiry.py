"""Removes the holds that cover nothing any more.

The webhook does not wait for this: a hold stops covering a workload the moment that its spec differs.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from userns_guard.controller.fallback.holds import HoldKeeper
from userns_guard.engine.mutation import was_injected
from userns_guard.migrate.observed import ObservedWorkload, Survey
from userns_guard.migrate.workload import RESOURCES, Target
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import Hold
from userns_guard.model.status import PodWithStatus
from userns_guard.model.wire import timestamp
from userns_guard.model.workload import Workload
from userns_guard.sources.live import LiveSource
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.source import not_allowed

# A namespace is looked at this often, and soon after a held workload's pod goes.
_EVERY_SECONDS, _SOON_SECONDS = 600.0, 5.0
# Where no template shows what the next pod will be: for an operator to replace a pod, and for a run to come again
_REPLACEMENT_TIME, _BETWEEN_RUNS = timedelta(minutes=10), timedelta(days=35)

log = logging.getLogger(__name__)


class Expiry:
    def __init__(
        self, keeper: HoldKeeper, rollbacks: Mapping[Target, str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._keeper, self._rollbacks, self._clock = keeper, rollbacks, clock
        self._look_at: dict[str, float] = {}
        self._unused: dict[str, set[object]] = {}  # at the last look: a pod may have been about to be replaced

    def notice_pod(self, pod: Workload, item: PodWithStatus) -> None:
        if pod.meta.deletion_timestamp and any(h.is_about(pod) for h in self._keeper.holds_of(pod.namespace).holds):
            self._look_within(pod.namespace, _SOON_SECONDS)

    def reconcile(self) -> None:
        """Looks at one namespace at most, as that lists all of its workloads."""
        if self._keeper.view.stale:
            return
        records = {name: record for name, record in self._keeper.everything().items() if not record.unreadable}
        for name in self._look_at.keys() - records.keys():
            del self._look_at[name]
            self._unused.pop(name, None)
        for name in records.keys() - self._look_at.keys():
            self._look_within(name, _SOON_SECONDS)
        namespace = min(records, key=self._look_at.__getitem__, default="")
        if namespace and self._look_at[namespace] <= self._clock():
            self._look_at[namespace] = self._clock() + _EVERY_SECONDS
            self._sweep(namespace, records[namespace].holds)

    def _look_within(self, namespace: str, seconds: float) -> None:
        self._look_at[namespace] = min(self._look_at.get(namespace, float("inf")), self._clock() + seconds)

    def _sweep(self, namespace: str, holds: Sequence[Hold]) -> None:
        source = LiveSource(self._keeper.client, namespace, ChosenPolicy(self._keeper.policy(), ""))
        survey = Survey(source, {}, keep=lambda pod: any(hold.is_about(pod) for hold in holds))
        if source.unlisted:
            raise GuardError(not_allowed(source.unlisted))
        gone = namespace not in self._keeper.view.cluster.namespaces
        unused: set[object] = {hold for hold in holds if gone or self._is_over(hold, survey.get(namespace, hold.owner))}
        over = unused & self._unused.get(namespace, set())
        self._unused[namespace] = unused
        if unused - over:
            self._look_within(namespace, _SOON_SECONDS)
        if over and self._keeper.store.change(namespace, lambda stored: list(self._without(over, stored, namespace))):
            log.info("holds have ended", extra={"namespace": namespace})

    def _without(self, over: set[object], holds: Sequence[Hold], namespace: str) -> Iterator[Hold]:
        for hold in holds:
            if hold not in over:
                yield hold
            elif self._rollbacks.get(Target(namespace, hold.kind, hold.name)) == hold.rollback:
                yield replace(hold, ended=hold.ended or timestamp())

    def _is_over(self, hold: Hold, seen: ObservedWorkload) -> bool:
        # Whoever writes hostUsers: false has taken the decision over.
        if any(hold.covers(each) and (not each.asks or was_injected(each.meta)) for each in seen.templates_and_pods):
            return False
        if any(map(hold.is_about, seen.templates)):  # its template is not always known, if admission rewrites pods
            return bool(seen.pods or hold.template)
        if hold.kind in RESOURCES and hold.group == RESOURCES[hold.kind].group:
            return True  # it has been deleted
        entry = self._keeper.policy().known_kinds.get(hold.group, hold.kind)
        kept_for = _REPLACEMENT_TIME if seen.pods and entry and entry.replaces_pods else _BETWEEN_RUNS
        return hold.time < timestamp(datetime.now(UTC) - kept_for)
