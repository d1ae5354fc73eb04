"""Places the holds that need no failure first, and removes those whose cause has gone."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from userns_guard.controller import events
from userns_guard.controller.queue import AFTER_ERROR, Absences, RateLimitedError
from userns_guard.model.migration import ROLLING_BACK, Migration
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.policy.settings import Settings
from userns_guard.rollout import holds
from userns_guard.rollout.actions import PlaceHold
from userns_guard.rollout.annotation import record_in
from userns_guard.rollout.driver import Driver, Move
from userns_guard.workloads.live import LiveWorkload

BETWEEN_LOOKS_AT_HOLDS = 120.0
_GRACE = 5.0

log = logging.getLogger(__name__)


class HoldKeeper:
    def __init__(self, driver: Driver, announcer: events.Announcer) -> None:
        self._driver, self._announcer, self._absences = driver, announcer, Absences()

    def tend(self, live: LiveWorkload, followed: Migration | None, settings: Settings) -> Iterator[float]:
        """Holds what is known to fail, in audit mode too, so that the hold is there when the namespace is labelled."""
        driver, now, rolled_back = self._driver, self._driver.clock(), None
        with suppress(UnreadableRecordError):
            rolled_back = record_in(ROLLING_BACK, live.own)  # by `migrate`
        if (record := live.holds_in(driver.cluster)).unreadable:
            return
        answer = holds.rollback_time(rolled_back) if rolled_back else None
        due = holds.high_id_hold(live, record, driver.policy(), now)
        is_verified = followed is not None and followed.state == "migrated"  # which outranks what a tenant can write
        if rolled_back and not is_verified and not any(hold.rollback == answer for hold in record.holds):
            due = holds.rollback_hold(live, rolled_back, now, trusted=False) or due
        try:  # one that can never be written is no error: the workload still falls back if it fails
            if due and not settings.exempt:
                driver.change(Move(live.key, Migration()), PlaceHold(due))
        except RateLimitedError:
            yield AFTER_ERROR
        for hold in live.holds_in(driver.cluster).active if settings.mode == "enforce" else ():
            self._announcer.announce(live, events.news_of_hold(hold, live.namespace, now))

        own = [hold for hold in record.holds if hold.owner == live.key.owner]
        is_gone = live.namespace not in driver.cluster.namespaces
        unused = [hold for hold in own if is_gone or holds.is_over(hold, live, driver.policy(), now)]
        # Without its hold, the rollback in the workload's annotation would be held again.
        unused = [hold for hold in unused if not (hold.ended and hold.rollback == answer)]
        absent_for = self._absences.note(live.key, unused, now.timestamp())
        if over := [hold for hold in unused if absent_for[hold] >= _GRACE]:
            driver.change_holds(live.namespace, lambda stored: holds.without(stored, over, answer, now))
            log.info("a hold has ended", extra=events.about(live.key))
        if own:
            yield _GRACE if unused else BETWEEN_LOOKS_AT_HOLDS
