"""The ways to move one workload, in the order in which they are tried."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from userns_guard.documents.paths import Steps, dig, nodes
from userns_guard.migrate.edit.changes import Change, Fields, in_object, in_post_renderer, in_values
from userns_guard.migrate.edit.chart_keys import ChartKeys
from userns_guard.migrate.edit.proof import Draft, Goal, ObjectKey
from userns_guard.model import keys
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.rendered import Origin, RenderedObject

Objects = dict[ObjectKey, RenderedObject]


class Attempt(NamedTuple):
    way: str  # as in "the chart's global.hostUsers"
    change: Change


class Ways:
    def __init__(self, draft: Draft, values_file: Path | None) -> None:
        self._draft, self._values_file = draft, values_file
        self._keys: dict[object, ChartKeys] = {}
        self._label_reach: dict[object, dict[Steps, set[tuple[ObjectKey, Steps]]]] = {}

    def to(self, goal: Goal) -> Iterator[Attempt]:
        """The manifest or a patch in the overlay, then the chart's setting, then a post-renderer."""
        item, tree, fields = self._draft.objects[goal.key], self._draft.tree, {goal.steps: goal.value}
        is_label = goal.steps[-1] == keys.INJECT
        what = "the inject label" if is_label else "hostUsers: false"
        for change in in_object(tree, item, fields):
            yield Attempt(f"{what} in {change.how}" if change.how else what, change)
        if item.origin.chart:
            for steps, value in self._label_keys(goal) if is_label else self._field_keys(goal):
                path = ".".join(map(str, steps[:-1] if is_label else steps))
                way = f"{what} in the chart's {path}" if is_label else f"the chart's {path}"
                yield from (Attempt(way, change) for change in self._in_values(item.origin, {steps: value}))
        for change in in_post_renderer(tree, item, fields):
            yield Attempt(f"{what} in {change.how}", change)

    def _field_keys(self, goal: Goal) -> Iterator[tuple[Steps, Any]]:
        """Sets many keys at once, and halves the set only while it reaches the workload, or fails to render."""
        origin = self._draft.objects[goal.key].origin
        values = self._keys_of(origin).host_users()

        def is_promising(some: Sequence[Steps]) -> bool:
            objects = self._trial(origin, {steps: values[steps] for steps in some})
            return objects is not None and (goal.key not in objects or goal.is_met(objects))

        return ((steps, values[steps]) for steps in _bisected(list(values), is_promising))

    def _label_keys(self, goal: Goal) -> Iterator[tuple[Steps, Any]]:
        """Gives each key a label of its own, so that one render shows where all of them lead."""
        origin = self._draft.objects[goal.key].origin
        if origin.key not in self._label_reach:
            self._label_reach[origin.key] = self._traced(origin, goal.key, self._keys_of(origin).labels())
        reach = self._label_reach[origin.key]
        found = [steps for steps, places in reach.items() if (goal.key, goal.steps[:-1]) in places]
        # One that labels nothing but this workload's pods is the likeliest to hold.
        return (((*steps, keys.INJECT), goal.value) for steps in sorted(found, key=lambda steps: len(reach[steps])))

    def _traced(
        self, origin: Origin, key: ObjectKey, candidates: Sequence[Steps]
    ) -> dict[Steps, set[tuple[ObjectKey, Steps]]]:
        markers = {f"{keys.INJECT}-{number}": steps for number, steps in enumerate(candidates)}
        objects = self._trial(origin, {(*steps, marker): "true" for marker, steps in markers.items()})
        if objects is not None and key not in objects and (half := len(candidates) // 2):
            return self._traced(origin, key, candidates[:half]) | self._traced(origin, key, candidates[half:])
        reach: dict[Steps, set[tuple[ObjectKey, Steps]]] = {steps: set() for steps in candidates}
        for other, item in (objects or {}).items():
            for steps, _ in nodes(item.data) if other[0] == key[0] else ():
                if steps and steps[-1] in markers:
                    reach[markers[str(steps[-1])]].add((other, steps[:-1]))
        return reach

    def _trial(self, origin: Origin, values: Fields) -> Objects | None:
        """None if there is nowhere to write these values."""
        for change in self._in_values(origin, values):
            with suppress(InputError):
                objects = self._draft.trial(change.file, change.text_in(self._draft.tree), origin)
                layers = next((item.origin.values for key, item in objects.items() if key[0] == origin.key), None)
                if layers is None or any(dig(layer.data, *next(iter(values))) is not None for layer in layers):
                    return objects
        return None

    def _in_values(self, origin: Origin, values: Fields) -> Iterator[Change]:
        return in_values(self._draft.tree, origin, values, self._values_file) if values else iter(())

    def _keys_of(self, origin: Origin) -> ChartKeys:
        if origin.key not in self._keys:
            self._keys[origin.key] = ChartKeys(origin)
        return self._keys[origin.key]


def _bisected(candidates: Sequence[Steps], is_promising: Callable[[Sequence[Steps]], bool]) -> Iterator[Steps]:
    if candidates and is_promising(candidates):
        if half := len(candidates) // 2:
            yield from _bisected(candidates[:half], is_promising)
            yield from _bisected(candidates[half:], is_promising)
        else:
            yield candidates[0]
