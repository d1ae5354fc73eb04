"""Orders workloads into waves, so that the first failure costs least and a release moves as one."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from userns_guard.migrate.ownership import Ownership
from userns_guard.migrate.workload import Target
from userns_guard.model.patterns import matches

_LARGEST_WAVE = 8
# The groups in the order in which they move, with the sizes of their first and largest waves
_WAVE_SIZES = {
    "resume": (sys.maxsize, sys.maxsize),
    "stateless": (1, _LARGEST_WAVE),
    "operator": (1, _LARGEST_WAVE),
    "unverifiable": (_LARGEST_WAVE, _LARGEST_WAVE),
    "daemon set": (1, 1),
    "stateful": (1, 1),
    "uncertain": (1, 1),
    "admission webhooks": (1, 1),
    "ingress": (1, 1),
}
_GROUPS = list(_WAVE_SIZES)
_LATE = "admission webhooks", "ingress"
# Words in a namespace's name. One that has none of them moves just before production.
_ENVIRONMENTS: tuple[set[str], ...] = (
    {"dev", "develop", "development", "test", "testing", "qa", "sandbox", "preview"},
    {"staging", "stage", "stg", "uat", "preprod", "nonprod"},
    set(),
    {"prod", "production", "prd"},
)


class Candidate(NamedTuple):
    """A workload that may move, and what decides when."""

    target: Target
    group: str  # a key of _WAVE_SIZES
    ownership: Ownership
    pods: int
    recreates: bool  # its old pods stop before the new ones are ready


class _Unit(NamedTuple):
    """A release's workloads, or one workload that is in no release. Units sort in the order in which they move."""

    stage: tuple[int, ...]
    group: int
    cost: tuple[bool, int]
    targets: list[Target]


def in_waves(candidates: Sequence[Candidate], first: Sequence[str]) -> Iterator[tuple[str, list[Target]]]:
    """Gives each wave's name and workloads. Namespaces that match a glob of `first` go first, in that order."""
    together: dict[object, list[Candidate]] = {}
    for each in candidates:
        release = each.ownership.release and each.group != "resume"
        key = (each.ownership.release_namespace, each.ownership.release) if release else each.target
        together.setdefault(key, []).append(each)
    units = sorted(_unit(members, first) for members in together.values())
    for (_, number), alike in groupby(units, key=lambda unit: unit[:2]):
        yield from _batches(_GROUPS[number], [unit.targets for unit in alike])


def _unit(members: Sequence[Candidate], first: Sequence[str]) -> _Unit:
    """A release is as risky as its riskiest workload. A CronJob does not make it unverifiable."""
    groups = {each.group for each in members}
    group = max(groups - {"unverifiable"} or groups, key=_GROUPS.index)
    chosen = min(
        next((rank for rank, glob in enumerate(first) if matches(each.target.namespace, glob)), len(first))
        for each in members
    )
    stage = () if group == "resume" else (chosen, group in _LATE, max(map(_environment, members)))
    cost = any(each.recreates for each in members), sum(each.pods for each in members)
    return _Unit(stage, _GROUPS.index(group), cost, sorted(each.target for each in members))


def _environment(candidate: Candidate) -> int:
    words = set(re.findall("[a-z]+", re.sub("(pre|non)-prod(uction)?", "preprod", candidate.target.namespace)))
    ranks = [rank for rank, known in enumerate(_ENVIRONMENTS) if words & known]
    return max(ranks, default=_ENVIRONMENTS.index(set()))


def _batches(group: str, units: list[list[Target]]) -> Iterator[tuple[str, list[Target]]]:
    """Sizes count workloads. A release that is larger than its wave's size has the wave to itself."""
    size, largest = _WAVE_SIZES[group]
    units.reverse()
    while units:
        wave = units.pop()
        while units and len(wave) + len(units[-1]) <= size:
            wave += units.pop()
        yield "canary" if (group, size) == ("stateless", 1) else group, wave
        size = min(2 * size, largest)
