"""Runs a plan: first learns all that it can without writing, then moves one wave after another."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct

from userns_guard.migrate.gitops import manager_of
from userns_guard.migrate.lock import Lock
from userns_guard.migrate.movable import Movable, fetch
from userns_guard.migrate.move import UNDER_WAY, Batch
from userns_guard.migrate.plan import Plan, Step, Wave
from userns_guard.migrate.preflight import why_not_again, why_not_change, why_stale
from userns_guard.migrate.record import RecordError
from userns_guard.migrate.session import Session, View
from userns_guard.migrate.target import Target
from userns_guard.migrate.watching import Outcome, follow
from userns_guard.migrate.writes import Writer
from userns_guard.model.errors import GuardError
from userns_guard.model.text import listed

_INTERRUPTED = ("changed", "rolling-back")


class Choices(NamedTuple):
    in_place: bool = False
    retry: bool = False
    skipped: Collection[Target] = ()


class Agenda(Struct):
    """What is left of a plan, as the cluster stands now."""

    waves: list[Wave] = []
    # Those that will not be touched. Any that stops a run holds back all but what an earlier run left half done.
    settled: dict[Target, Outcome] = {}
    standing: dict[Target, str] = {}


def prepare(session: Session, plan: Plan, choices: Choices) -> Agenda:
    """Writes nothing. Raises GuardError where the plan does not fit the cluster."""
    agenda, stale, view = Agenda(), [], session.view(plan.targets)
    for step in (step for wave in plan.waves for step in wave.workloads):
        if step.target in choices.skipped:
            agenda.settled[step.target] = Outcome("left", "you asked to skip it")
            continue
        movable = fetch(session.client, step.target)
        try:
            standing = agenda.standing[step.target] = movable.standing if movable else ""
        except RecordError as error:
            raise GuardError(f"{step.target}: {error}") from None
        if standing in UNDER_WAY:
            continue
        if (movable is None or not movable.asks) and (why := why_stale(step, movable)):
            stale.append(f"{step.target}: {why}")
        elif movable and (outcome := _settle(session, step, movable, view, choices)):
            agenda.settled[step.target] = outcome
    if stale:
        raise GuardError(
            f"the plan is out of date, so nothing was changed. {listed(stale, limit=10)}. "
            "Make a new plan, or leave these out with --skip"
        )
    agenda.waves = _waves_left(plan, agenda)
    return agenda


def run(session: Session, agenda: Agenda, lock: Lock) -> dict[Target, Outcome]:
    outcomes, writer = dict(agenda.settled), Writer(session.client, lock)
    halted = ""
    for number, wave in enumerate(agenda.waves, 1):
        if halted:
            outcomes |= {step.target: Outcome("not-started", halted) for step in wave.workloads}
            continue
        session.say(f"Wave {number} of {len(agenda.waves)}: {wave.name}".rstrip(": "))
        batch = Batch(session, writer, wave.workloads)
        results = follow(batch.looks, session.limits.timeout, session.say)
        outcomes |= results
        for target, outcome in results.items():
            if outcome.stops and not halted:
                halted = outcome.detail if outcome.result == "not-started" else f"the run stopped at {target}"
    return outcomes


def _settle(session: Session, step: Step, movable: Movable, view: View, choices: Choices) -> Outcome | None:
    """None for one that is to be changed."""
    if movable.standing == "migrated":
        return Outcome("migrated", "by an earlier run")
    if movable.asks:
        return Outcome("left", "it asks for a user namespace already")
    if (manager := manager_of(movable)) and not choices.in_place:
        return Outcome("left", f"{manager} manages it; use `migrate plan --patches DIR`, or --in-place")
    refusal = "" if choices.retry else why_not_again(session.client, movable)
    refusal = refusal or why_not_change(session, step, movable, view)
    return Outcome("refused", refusal) if refusal else None


def _waves_left(plan: Plan, agenda: Agenda) -> list[Wave]:
    standing, settled = agenda.standing, agenda.settled
    waves = [(wave.name, [step for step in wave.workloads if step.target not in settled]) for wave in plan.waves]
    waves = [(name, steps) for name, steps in waves if steps]
    interrupted = [step for _, steps in waves for step in steps if standing[step.target] in _INTERRUPTED]

    stoppers = [target for target, outcome in settled.items() if outcome.stops]
    stoppers += [step.target for step in interrupted if standing[step.target] == "rolling-back"]
    if stoppers:
        for step in (step for _, steps in waves for step in steps if step not in interrupted):
            settled[step.target] = Outcome("not-started", f"the run stopped at {stoppers[0]}")
        waves = [("resume", interrupted)]
    elif waves and any(step not in waves[0][1] for step in interrupted):  # none may go unwatched while others move
        waves = [
            ("resume", interrupted),
            *((name, [s for s in steps if s not in interrupted]) for name, steps in waves),
        ]
    elif waves and len(waves[0][1]) > 1 and not interrupted and _lost_canary(plan, agenda):
        name, steps = waves[0]
        waves = [("canary", steps[:1]), (name, steps[1:]), *waves[1:]]
    return [Wave(name=name, workloads=tuple(steps)) for name, steps in waves if steps]


def _lost_canary(plan: Plan, agenda: Agenda) -> bool:
    """The first wave was skipped, or is a GitOps tool's, and nothing else has gone before."""
    first_is_left = all(step.target in agenda.settled for step in plan.waves[0].workloads)
    return first_is_left and "migrated" not in agenda.standing.values()
