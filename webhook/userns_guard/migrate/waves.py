"""Orders what can move, so that the first failure costs least."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from userns_guard.migrate.fitness import Fitness
from userns_guard.migrate.movable import Movable
from userns_guard.migrate.move import UNDER_WAY
from userns_guard.migrate.rollout import counts_of, restraint

LARGEST_BATCH = 8


class Candidate(NamedTuple):
    movable: Movable
    fitness: Fitness


def in_waves(candidates: Sequence[Candidate]) -> list[tuple[str, list[Candidate]]]:
    groups: dict[str, list[Candidate]] = {name: [] for name in ("resume", "stateless", "unverifiable")}
    singly: dict[str, list[Candidate]] = {name: [] for name in ("daemon set", "stateful", "uncertain")}
    for candidate in sorted(candidates, key=_exposure):
        (groups | singly)[_group_of(candidate)].append(candidate)
    waves = [("resume", groups["resume"])]
    waves += [("stateless" if index else "canary", batch) for index, batch in enumerate(_growing(groups["stateless"]))]
    waves += [("unverifiable", batch) for batch in _growing(groups["unverifiable"], LARGEST_BATCH)]
    waves += [(name, [candidate]) for name, group in singly.items() for candidate in group]
    return [(name, batch) for name, batch in waves if batch]


def _group_of(candidate: Candidate) -> str:
    movable, fitness = candidate
    if movable.standing in UNDER_WAY:
        return "resume"
    if fitness.doubts:
        return "uncertain"
    if fitness.stateful:
        return "stateful"
    if restraint(movable):
        return "unverifiable"
    return "daemon set" if movable.target.kind == "DaemonSet" else "stateless"


def _exposure(candidate: Candidate) -> tuple[object, ...]:
    """A rolling update keeps the old pods until the new are ready, where Recreate does not. Then the smallest."""
    movable = candidate.movable
    return movable.spec.strategy.type == "Recreate", counts_of(movable).wanted, movable.target


def _growing(candidates: list[Candidate], size: int = 1) -> Iterator[list[Candidate]]:
    while candidates:
        yield candidates[:size]
        candidates, size = candidates[size:], min(2 * size, LARGEST_BATCH)
