"""The ways to move one workload, in the order in which they are tried."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from userns_guard.documents.paths import Steps, nodes
from userns_guard.migrate.edit.changes import Fields, in_object, in_post_renderer, in_values, values_files
from userns_guard.migrate.edit.chart_keys import ChartKeys
from userns_guard.migrate.edit.proof import Attempt, Draft, Goal, ObjectKey, Objects, by_key
from userns_guard.model import keys
from userns_guard.sources.repository.rendered import Origin
from userns_guard.sources.unjudged import HELM_RELEASE

_Reach = dict[Steps, set[tuple[ObjectKey, Steps]]]  # for each key of a chart, the objects and fields that it labels


def release_of(origin: Origin) -> tuple[object, ...]:
    """The same for the same release after an edit. One kustomization may render several."""
    return origin.key, origin.release


class Ways:
    """Several threads may ask it, each about another release."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._keys: dict[object, ChartKeys] = {}
        self._trials: dict[object, Objects] = {}
        self._label_reach: dict[object, _Reach] = {}
        self._first: dict[object, Objects] = defaultdict(dict)  # each release's objects before any edit
        self._releases_of: dict[Path, set[object]] = defaultdict(set)  # by values file
        for key, item in draft.objects.items():
            if item.origin.chart:
                self._first[release_of(item.origin)][key] = item
        self._state, tree = draft.state, draft.tree
        for objects in self._first.values():
            origin = next(iter(objects.values())).origin
            # A HelmRelease has values of its own, so only a chart in the repository can be shared with it.
            is_flux = origin.deployer_kind == HELM_RELEASE
            for file in () if is_flux and not (origin.chart and origin.chart.folder) else values_files(tree, origin):
                self._releases_of[file].add((origin.cluster, origin.namespace, origin.release))

    def to(self, goal: Goal) -> Iterator[Attempt]:
        """The chart's setting, then the manifest or a patch in the overlay, then a post-renderer."""
        item, tree, fields = self._draft.objects[goal.key], self._draft.tree, {goal.steps: goal.value}
        is_label = goal.steps[-1] == keys.INJECT
        what = "the inject label" if is_label else "hostUsers: false"
        for steps, value in self._settings(goal):
            path = ".".join(map(str, steps[:-1] if is_label else steps))
            way = f"{what} in the chart's {path}" if is_label else f"the chart's {path}"
            changes = in_values(tree, item.origin, {steps: value}, lambda file: len(self._releases_of[file]) <= 1)
            yield from (Attempt(goal, way, change) for change in changes)
        for find in (in_object, in_post_renderer):
            for change in find(tree, item, fields):
                yield Attempt(goal, f"{what} in {change.how}" if change.how else what, change)

    def has_setting(self, goal: Goal) -> bool:
        """Whether a value of the workload's chart would meet the goal, if there were a place to write it."""
        return any(self._settings(goal))

    def _settings(self, goal: Goal) -> Iterator[tuple[Steps, Any]]:
        if (origin := self._state.objects[goal.key].origin).chart:
            find = self._label_keys if goal.steps[-1] == keys.INJECT else self._field_keys
            yield from find(origin, goal)

    def _field_keys(self, origin: Origin, goal: Goal) -> Iterator[tuple[Steps, Any]]:
        """Sets many keys at once, and halves the set only while it reaches the workload, or fails to render."""
        values = self._keys_of(origin).host_users()

        def is_promising(some: Sequence[Steps]) -> bool:
            objects = self._trial(origin, {steps: values[steps] for steps in some})
            return goal.key not in objects or goal.is_met(objects)

        return ((steps, values[steps]) for steps in _bisected(list(values), is_promising))

    def _label_keys(self, origin: Origin, goal: Goal) -> Iterator[tuple[Steps, Any]]:
        """Gives each key a label of its own, so that one render shows where all of them lead."""
        if (release := release_of(origin)) not in self._label_reach:
            self._label_reach[release] = self._traced(origin, goal.key, self._keys_of(origin).labels())
        reach = self._label_reach[release]
        found = [steps for steps, places in reach.items() if (goal.key, goal.steps[:-1]) in places]
        # One that labels nothing but this workload's pods is the likeliest to hold.
        return (((*steps, keys.INJECT), goal.value) for steps in sorted(found, key=lambda steps: len(reach[steps])))

    def _traced(self, origin: Origin, key: ObjectKey, candidates: Sequence[Steps]) -> _Reach:
        if not candidates:
            return {}
        markers = {f"{keys.INJECT}-{number}": steps for number, steps in enumerate(candidates)}
        objects = self._trial(origin, {(*steps, marker): "true" for marker, steps in markers.items()})
        if key not in objects and (half := len(candidates) // 2):
            return self._traced(origin, key, candidates[:half]) | self._traced(origin, key, candidates[half:])
        reach: _Reach = {steps: set() for steps in candidates}
        for other, item in objects.items():
            for steps, _ in nodes(item.data):
                if steps and steps[-1] in markers:
                    reach[markers[str(steps[-1])]].add((other, steps[:-1]))
        return reach

    def _trial(self, origin: Origin, values: Fields) -> Objects:
        """The release as it was before any edit, with these values too. It is empty if that fails to render."""
        if (trial := (release_of(origin), *values.items())) not in self._trials:
            job = self._state.job_of(origin)
            made = job.with_values(origin, values) if job else []
            own = (item for item in made if release_of(item.origin) == release_of(origin))
            self._trials[trial] = by_key(own, self._first[release_of(origin)])
        return self._trials[trial]

    def _keys_of(self, origin: Origin) -> ChartKeys:
        if (release := release_of(origin)) not in self._keys:
            self._keys[release] = ChartKeys(origin)
        return self._keys[release]


def _bisected(candidates: Sequence[Steps], is_promising: Callable[[Sequence[Steps]], bool]) -> Iterator[Steps]:
    if candidates and is_promising(candidates):
        if half := len(candidates) // 2:
            yield from _bisected(candidates[:half], is_promising)
            yield from _bisected(candidates[half:], is_promising)
        else:
            yield candidates[0]
