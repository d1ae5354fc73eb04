"""Takes one workload from wherever it stands to migrated, or back. Each step goes by the record on the workload."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from userns_guard.migrate.checks import CHECK_SECONDS
from userns_guard.migrate.limits import spell_duration
from userns_guard.migrate.movable import Movable, fetch
from userns_guard.migrate.plan import Step
from userns_guard.migrate.preflight import first_record, why_not_change, why_stale
from userns_guard.migrate.record import Record
from userns_guard.migrate.recovery import Recovery
from userns_guard.migrate.session import Session, View
from userns_guard.migrate.trial import Trial
from userns_guard.migrate.watching import Outcome
from userns_guard.migrate.writes import Writer
from userns_guard.model import keys

UNDER_WAY = ("changed", "unverified", "rolling-back")

_UNDONE = "someone else took hostUsers: false out again. If a GitOps tool did, use `migrate plan --patches`."


class Batch:
    """The moves of one wave. Once one is in trouble no other begins, but those that have begun are seen through."""

    def __init__(self, session: Session, writer: Writer, steps: Sequence[Step]) -> None:
        self.session, self.writer = session, writer
        self.halted = ""
        self.deadline = time.monotonic() + session.limits.timeout
        # Checks take turns, so one workload's rollback may have to wait for all the others'.
        self._seconds_needed = session.limits.worst_case + CHECK_SECONDS * len(session.checks) * len(steps)
        self.looks = {step.target: _Move(self, step).look for step in steps}

    def why_too_late(self) -> str:
        until = self.session.limits.until
        if until is None or datetime.now(UTC) + timedelta(seconds=self._seconds_needed) <= until:
            return ""
        needed = spell_duration(self._seconds_needed)
        return f"the window ends too soon for a rollout, its soak and a rollback ({needed} at worst)"


class _Move:
    def __init__(self, batch: Batch, step: Step) -> None:
        self._batch, self._session, self._step = batch, batch.session, step
        self._under_way: _UnderWay | None = None

    def look(self) -> Outcome | None:
        self._batch.writer.lock.check()
        outcome = self._under_way.look() if self._under_way else self._start()
        if outcome and outcome.stops:
            self._batch.halted = self._batch.halted or f"the run stopped at {self._step.target}"
        return outcome

    def _start(self) -> Outcome | None:
        batch, session, target = self._batch, self._session, self._step.target
        view, movable = session.view([target]), fetch(session.client, target)
        if movable and movable.record and movable.standing in UNDER_WAY:
            # Another look may end in a rollback, which must fit the window too.
            if movable.standing == "unverified" and (reason := batch.why_too_late()):
                return Outcome("not-started", reason)
            session.say(f"{target}: resuming from {movable.standing}")
            self._under_way = _UnderWay(batch, movable, movable.record, view)
            return None
        if movable and movable.asks:
            return Outcome("left", "it asks for a user namespace already")
        if reason := batch.halted or batch.why_too_late():
            return Outcome("not-started", reason)
        if movable is None:
            return Outcome("refused", why_stale(self._step, movable))
        if refusal := why_stale(self._step, movable) or why_not_change(session, self._step, movable, view):
            return Outcome("refused", refusal)

        record = first_record(session.client, movable)
        # The checks took a while. A status that was written meanwhile is no reason to make them again.
        latest = fetch(session.client, target)
        if latest is None or _version_of(latest) != _version_of(movable):
            return Outcome("refused", "it keeps changing") if time.monotonic() > batch.deadline else None
        if reason := batch.why_too_late():
            return Outcome("not-started", reason)
        batch.writer.set_host_users(latest, False, record)
        session.say(f"{target}: hostUsers: false is set")
        self._under_way = _UnderWay(batch, latest, record, view)
        return None


class _UnderWay:
    def __init__(self, batch: Batch, movable: Movable, record: Record, view: View) -> None:
        self._batch, self._session = batch, batch.session
        self._target, self._uid, self._record = movable.target, movable.meta.uid, record
        self._trial = Trial(batch.session, view.cluster)
        self._injects = view.injects(movable.target.namespace)  # known now, so that a rollback waits for no reading
        self._recovery: Recovery | None = None
        if record.state == "rolling-back":
            self._fail(record.detail)

    def look(self) -> Outcome | None:
        movable = fetch(self._session.client, self._target)
        if movable is None or movable.meta.uid != self._uid:
            return Outcome("failed", "It was deleted while it was being watched.")
        if self._recovery:
            return self._recovery.look(movable)
        outcome = self._trial.look(movable) if movable.asks else Outcome("failed", _UNDONE)
        if outcome and outcome.result == "failed":
            self._session.say(f"{self._target}: FAILED: {outcome.detail}")
            return self._fail(outcome.detail).look(movable)
        if outcome:
            record = self._record.moved_to("migrated" if outcome.result == "migrated" else "unverified", outcome.detail)
            if movable.record is None or (movable.record.state, movable.record.detail) != (record.state, record.detail):
                self._batch.writer.note(movable, record)
        return outcome

    def _fail(self, failure: str) -> Recovery:
        self._batch.halted = self._batch.halted or f"the run stopped at {self._target}"
        self._recovery = Recovery(self._session, self._batch.writer, self._record, failure, self._injects)
        return self._recovery


def _version_of(movable: Movable) -> object:
    return movable.meta.uid, movable.raw["spec"], movable.meta.annotations.get(keys.MIGRATION)
