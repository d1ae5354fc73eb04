"""Proves edits: rendered again, the repository differs in the fields that were meant, and in nothing else."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from userns_guard.documents.paths import Steps, dig
from userns_guard.migrate.edit.changes import Change, edited_text
from userns_guard.migrate.edit.values_file import ValuesFile
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.job import Job, Rendering
from userns_guard.sources.repository.rendered import Origin, RenderedObject
from userns_guard.sources.repository.repository import Repository
from userns_guard.sources.unjudged import APPLICATION_SET

# The render that made an object, its group, kind, namespace and name, and how many before it have all these too
ObjectKey = tuple[tuple[Any, ...], tuple[str, str, str, str], int]
Objects = dict[ObjectKey, RenderedObject]

NO_EFFECT = "does not reach it"


class Goal(NamedTuple):
    """A field of a rendered object, and the value that it is to have."""

    key: ObjectKey
    steps: Steps
    value: Any

    def is_met(self, objects: Mapping[ObjectKey, RenderedObject]) -> bool:
        return self.key in objects and _equal(dig(objects[self.key].data, *self.steps), self.value)


class Attempt(Struct, eq=False):
    goal: Goal
    way: str  # as in "the chart's global.hostUsers"
    change: Change


class _Fault(NamedTuple):
    suspects: Sequence[Attempt]
    cause: str  # names fields, and never their values


class _Difference(NamedTuple):
    key: ObjectKey
    steps: Steps | None  # None where the object is in only one of the renders

    def __str__(self) -> str:
        _, kind, namespace, name = self.key[1]
        what = "add or remove" if self.steps is None else f"change {'.'.join(map(str, self.steps))} of"
        return f"would also {what} {kind} {namespace}/{name}"


class State:
    """A rendering, in which objects and jobs can be looked up."""

    def __init__(self, rendering: Rendering, before: Objects | None = None) -> None:
        self.rendering, self.objects = rendering, by_key(rendering.objects, before)
        self._jobs = {item.origin: job for job in rendering.jobs for item in job.objects}
        self._jobs |= {job.origin: job for job in rendering.jobs}
        self._by_key = {origin.key: job for origin, job in self._jobs.items()}

    def job_of(self, origin: Origin) -> Job | None:
        """A job that was taken over from an earlier rendering still has that one's origins above it."""
        return self._jobs.get(origin) or self._by_key.get(origin.key)

    def jobs_above(self, origin: Origin) -> list[Job]:
        return [job for link in origin.chain() if (job := self.job_of(link))]


class Draft:
    """The repository with the edits that have been proven so far. No file is written."""

    def __init__(self, renderer: Repository | ValuesFile, rendering: Rendering) -> None:
        self._renderer, self.state = renderer, State(rendering)
        self.tree = renderer.tree
        self._generated: set[_Difference] = set()  # what charts make anew in each render, such as passwords
        self._first_texts: dict[Path, str | None] = {}
        self._repeats = 0
        self._has_schema: dict[Path, bool] = {}

    @property
    def objects(self) -> Objects:
        return self.state.objects

    @property
    def changed(self) -> dict[Path, tuple[str | None, str]]:
        """Each file's text before the first edit, or None for a new file, and after the last."""
        return {file: (self._first_texts[file], text) for file, text in self.state.rendering.edits.items()}

    def accept(self, attempts: Sequence[Attempt], allowed: Collection[Goal]) -> dict[Attempt, str]:
        """Keeps those that meet their goal, and change nothing but to meet others that are `allowed`.

        All are tried in one rendering. A fault that points at one of them costs that one, and any other halves the
        set. What is kept has always been rendered together without a fault. Returns why each of the others was not.
        """
        refused: dict[Attempt, str] = {}
        while attempts:
            state, faults = self._tried(attempts, allowed)
            if not faults:
                self.state, self.tree = state, self._renderer.tree.edited(state.rendering.edits)
                break
            if blamed := {suspects[0]: cause for suspects, cause in reversed(faults) if len(suspects) == 1}:
                refused |= blamed
                attempts = [each for each in attempts if each not in blamed]
            else:
                refused |= self.accept(attempts[: len(attempts) // 2], allowed)
                attempts = attempts[len(attempts) // 2 :]
        return refused

    def _tried(self, attempts: Sequence[Attempt], allowed: Collection[Goal]) -> tuple[State, list[_Fault]]:
        blame, tree, edits, faults = _Blame(attempts, self.state), self.tree, dict(self.state.rendering.edits), []
        for file, some in blame.by_file.items():
            try:
                self._first_texts.setdefault(file, tree.text(file) if tree.is_file(file) else None)
                edits[file] = edited_text(tree, file, [each.change for each in some])
            except InputError as error:
                faults.append(_Fault(some, f"cannot be written: {error}"))
        if faults:
            return self.state, faults
        after = State(self._renderer.render(edits, earlier=self.state.rendering), self.objects)
        faults += (_Fault(blame.of(job.origin), why) for job, why in _failures(self.state.rendering, after.rendering))
        made = (each for each in attempts if each.goal.key in after.objects)
        faults += (_Fault([each], NO_EFFECT) for each in made if not each.goal.is_met(after.objects))
        for stray in self._strays(after, attempts, allowed):
            item = after.objects.get(stray.key) or self.objects[stray.key]
            faults.append(_Fault(blame.of(item.origin), str(stray)))
        faults = faults or [_Fault(blame.of(job.origin), why) for job, why in self._against_schemas(after, attempts)]
        return after, faults

    def _strays(self, after: State, attempts: Sequence[Attempt], allowed: Collection[Goal]) -> list[_Difference]:
        meant = {_Difference(each.key, each.steps) for each in allowed if each.is_met(after.objects)}
        # A HelmRelease or an Application differs by the edit itself. What matters is what it deploys. That is not so
        # for an ApplicationSet, which will make Applications that nobody can render today.
        deployers = (deployer for each in attempts for deployer in self.objects[each.goal.key].origin.deployers)
        carriers = {(each.origin.root, each.identity) for each in deployers if each.group_kind != APPLICATION_SET}
        strays = [each for each in _differences(self.objects, after.objects) if each not in meant]
        strays = [each for each in strays if (each.key[0][0], each.key[1]) not in carriers]
        self._learn_generated([each for each in strays if each not in self._generated and each.steps is not None])
        return [each for each in strays if each not in self._generated]

    def _learn_generated(self, strays: list[_Difference]) -> None:
        """The render without the edit is repeated after the one with it, so that a timestamp shows as generated too."""
        origins = {self.objects[each.key].origin for each in strays}
        if jobs := {job for origin in origins if origin.chart and (job := self.state.job_of(origin))}:
            self._repeats += 1
            earlier = self.state.rendering
            again = self._renderer.render(earlier.edits, earlier=earlier, again=jobs, attempt=self._repeats)
            differences = _differences(self.objects, by_key(again.objects, self.objects))
            self._generated |= {each for each in differences if each.steps is not None}

    def _against_schemas(self, after: State, attempts: Sequence[Attempt]) -> list[tuple[Job, str]]:
        """Rendering skips a chart's schema, which an upgrade does not."""

        def validated(state: State, keys: Iterable[ObjectKey]) -> Rendering:
            jobs = {job for key in keys if (job := state.job_of(state.objects[key].origin))}
            return self._renderer.render(state.rendering.edits, earlier=state.rendering, again=jobs, validate=True)

        if not (keys := [each.goal.key for each in attempts if self._is_validated(self.objects[each.goal.key].origin)]):
            return []
        strictly = validated(after, keys)
        if not (failed := {job.origin.key for job, _ in _failures(after.rendering, strictly)}):
            return []
        keys = [key for key in keys if (job := after.job_of(after.objects[key].origin)) and job.origin.key in failed]
        return list(_failures(validated(self.state, keys), strictly))

    def _is_validated(self, origin: Origin) -> bool:
        if (chart := origin.chart) and chart.path not in self._has_schema:
            self._has_schema[chart.path] = any(path.name == "values.schema.json" for path, _ in chart.files())
        return bool(chart and self._has_schema[chart.path])


class _Blame:
    """Which of the attempts that were rendered together may have caused a fault. A wrong guess loses only a way."""

    def __init__(self, attempts: Sequence[Attempt], state: State) -> None:
        self._attempts, self._state = attempts, state
        self.by_file: dict[Path, list[Attempt]] = defaultdict(list)
        self._by_job: dict[Job | None, list[Attempt]] = defaultdict(list)
        self._suspects: dict[Job, list[Attempt]] = {}
        for each in attempts:
            self.by_file[each.change.file].append(each)
            self._by_job[state.job_of(state.objects[each.goal.key].origin)].append(each)

    def of(self, origin: Origin) -> Sequence[Attempt]:
        """Those for its own job, and those in a file that this job reads; or else the same for the job above."""
        for job in self._state.jobs_above(origin):
            if job not in self._suspects:
                read = (each for file in job.reads & self.by_file.keys() for each in self.by_file[file])
                self._suspects[job] = list(dict.fromkeys((*self._by_job.get(job, ()), *read)))
            if self._suspects[job]:
                return self._suspects[job]
        return self._attempts


def by_key(items: Iterable[RenderedObject], before: Objects | None = None) -> Objects:
    """An object with a new name, as a chart may generate one, takes the key of one of its kind that is gone."""
    objects: Objects = {}
    seen, keys = Counter[object](), dict[Origin, tuple[Any, ...]]()
    for item in items:
        key = keys.get(item.origin) or keys.setdefault(item.origin, item.origin.key), item.identity
        objects[(*key, seen[key])] = item
        seen[key] += 1
    if not before:
        return objects
    gone = defaultdict(list)
    for old in (old for old in before if old not in objects):
        gone[old[0], old[1][:2]].append(old)
    for new in [new for new in objects if new not in before]:
        if olds := gone[new[0], new[1][:2]]:
            objects[olds.pop(0)] = objects.pop(new)
    return objects


def _failures(before: Rendering, after: Rendering) -> Iterator[tuple[Job, str]]:
    known = Counter((job.origin.key, entry.failed) for job in before.jobs for entry in set(job.unjudged))
    for job in after.jobs:
        for failed, count in Counter(entry.failed for entry in set(job.unjudged)).items():
            if count > known[job.origin.key, failed]:
                entry = next(entry for entry in reversed(job.unjudged) if entry.failed == failed)
                yield job, f"would make {job.kind} {job.name} fail to render: {entry.reason}"


def _differences(before: Objects, after: Objects) -> Iterator[_Difference]:
    for key in {**before, **after}:
        if key in before and key in after:
            yield from (_Difference(key, steps) for steps in _differing(before[key].data, after[key].data, ()))
        else:
            yield _Difference(key, None)


def _differing(one: Any, other: Any, steps: Steps) -> Iterator[Steps]:
    """To the API server, a field that is null is one that is absent. Kustomize drops some of those."""
    if one is other:
        return
    if isinstance(one, dict | None) and isinstance(other, dict | None):
        for key in {**(one or {}), **(other or {})}:
            yield from _differing(dig(one, key), dig(other, key), (*steps, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for index, pair in enumerate(zip(one, other, strict=True)):
            yield from _differing(*pair, (*steps, index))
    elif not _equal(one, other):
        yield steps


def _equal(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)
