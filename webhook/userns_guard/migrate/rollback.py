"""Undoes changes because a person asks."""

from collections.abc import Sequence
from functools import partial

from userns_guard.migrate.lock import Lock
from userns_guard.migrate.movable import fetch, fetch_recorded
from userns_guard.migrate.record import RecordError
from userns_guard.migrate.recovery import Recovery
from userns_guard.migrate.session import Session
from userns_guard.migrate.target import Target, choose
from userns_guard.migrate.watching import Outcome, follow
from userns_guard.migrate.writes import Writer

_NOTHING_TO_UNDO = ("untouched", "rolled-back", "superseded")


def to_roll_back(session: Session, names: Sequence[str], namespace: str) -> list[Target]:
    """With no names, all that hold a change of ours. The last to be changed comes first."""
    recorded = fetch_recorded(session.client, namespace)
    named = choose(names, namespace, [movable.target for movable in recorded], "the workloads that migrate has changed")
    found = []
    for movable in recorded:
        if not names or movable.target in named:
            try:
                if movable.record and movable.standing not in _NOTHING_TO_UNDO:
                    found.append((movable.record.time, movable.target))
            except RecordError:  # its turn will say so, and hold up no other
                found.append(("", movable.target))
    return [target for _, target in sorted(found, reverse=True)]


def roll_back(session: Session, targets: Sequence[Target], lock: Lock) -> dict[Target, Outcome]:
    """One at a time, so that a whole cluster never restarts at once. One that fails does not stop the rest."""
    writer, outcomes = Writer(session.client, lock), dict[Target, Outcome]()
    for target in targets:
        look = partial(_look, session, writer, target, {})
        outcomes |= follow({target: look}, session.limits.timeout, session.say)
    return outcomes


def _look(session: Session, writer: Writer, target: Target, recoveries: dict[str, Recovery]) -> Outcome | None:
    writer.lock.check()
    movable = fetch(session.client, target)
    if movable is None:
        return Outcome("left", "it is not in the cluster any more")
    if movable.meta.uid not in recoveries:
        record = movable.record
        if record is None or movable.standing in _NOTHING_TO_UNDO:
            return Outcome("left", "it holds no change of ours")
        failure = record.detail if record.state == "rolling-back" else ""
        recoveries[movable.meta.uid] = Recovery(session, writer, record, failure, session.injects(target.namespace))
    return recoveries[movable.meta.uid].look(movable)
