"""Takes for each workload of a wave the first way that is proven to move it. The wave's ways are tried together."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from pathlib import Path

from userns_guard.migrate.edit.changes import is_generated
from userns_guard.migrate.edit.proof import NO_EFFECT, Attempt, Draft, Goal
from userns_guard.migrate.edit.readers import Readers
from userns_guard.migrate.edit.ways import Ways, release_of
from userns_guard.migrate.edit.workloads import Edited, Movable, RepositoryWorkloads
from userns_guard.migrate.plan_file import Plan, PlanEntry
from userns_guard.model import keys
from userns_guard.model.text import listed
from userns_guard.sources.repository.rendered import Origin
from userns_guard.sources.source import Progress

_REASONS_SHOWN = 3


def pending_waves(plan: Plan, workloads: RepositoryWorkloads) -> Iterator[int]:
    """Those that may not be there yet. One that lacks only other repositories' workloads comes last."""
    is_whole = not (workloads.unreadable or any(entry.failed for entry in workloads.unjudged))
    elsewhere = []
    for number, wave in enumerate(plan.waves, 1):
        entries = set(wave.workloads)
        found = (workloads.find(entry, entries) for entry in entries)
        left = {each.result if isinstance(each, Edited) else "" for each in found} - {"there-already"}
        if is_whole and left == {"not-found"}:
            elsewhere.append(number)
        elif left:
            yield number
    yield from elsewhere


class WaveEditor:
    """It changes no file, but only the draft. Nothing outside `writable`, a folder or a file, is ever changed."""

    def __init__(
        self, draft: Draft, workloads: RepositoryWorkloads, readers: Readers, writable: Path, pool: Executor
    ) -> None:
        self._draft, self._workloads, self._readers, self._writable = draft, workloads, readers, writable
        self._pool, self._ways = pool, Ways(draft)
        self._tried: set[object] = set()
        self._rounds = 0
        self._exhausted: set[Goal] = set()
        self._reasons: dict[object, dict[str, str]] = defaultdict(dict)  # by workload, then by cause

    def edit(self, entries: Collection[PlanEntry], *, via_label: bool, progress: Progress) -> dict[PlanEntry, Edited]:
        wave = set(entries)
        found = {entry: self._workloads.find(entry, wave) for entry in entries}
        results = {entry: each for entry, each in found.items() if isinstance(each, Edited)}
        movable = {entry: each for entry, each in found.items() if isinstance(each, Movable)}
        hooks = {hook for each in movable.values() for hook in self._workloads.ready_hooks(each.key)}
        # A key that labels all of a release's pods may reach those that have the field, as they are in the wave too.
        for by_label in (True,) if via_label else (False, True):
            goals = {entry: goal for entry, each in movable.items() if (goal := each.label if by_label else each.field)}
            spare = [goal for hook in hooks if (goal := hook.label if by_label else hook.field)]
            allowed = [*goals.values(), *spare]
            if by_label:  # some charts put their pods' labels on the workload too
                allowed += [goal._replace(steps=("metadata", "labels", keys.INJECT)) for goal in allowed]
            for entry, goal in goals.items():
                if entry not in results and goal.is_met(self._draft.objects):
                    results[entry] = Edited("there-already", "it has the inject label")
            left = {entry: goal for entry, goal in goals.items() if entry not in results}
            while attempts := self._next_attempts(left.values(), progress):
                results |= self._prove(attempts, left, allowed, spare)
                left = {entry: goal for entry, goal in left.items() if entry not in results}
        for entry in movable.keys() - results.keys():
            results[entry] = Edited("not-edited", self._why_not(entry, movable[entry], via_label))
        return {entry: results[entry] for entry in entries}

    def _next_attempts(self, goals: Iterable[Goal], progress: Progress) -> list[Attempt]:
        """One for each manifest, and one for each release, as a chart's key may move the release's other workloads."""
        self._rounds += 1
        units = defaultdict(list)
        for goal in (goal for goal in goals if goal not in self._exhausted):
            units[self._unit_of(goal)].append(goal)
        attempts, patched = [], set[object]()
        for done, attempt in enumerate(self._pool.map(self._next_attempt, units.values()), 1):
            progress(f"Trying edits, round {self._rounds}", done, len(units))
            if attempt and patched.isdisjoint(attempt.change.patched):
                patched |= attempt.change.patched
                self._tried.add(_identity(attempt))
                attempts.append(attempt)
        return attempts

    def _next_attempt(self, goals: list[Goal]) -> Attempt | None:
        for goal in goals:
            for attempt in (each for each in self._ways.to(goal) if _identity(each) not in self._tried):
                if not (why := self._why_not_written(attempt)):
                    return attempt
                self._reasons[goal.key].setdefault(why, f"{self._draft.tree.name(attempt.change.file)} {why}")
            self._exhausted.add(goal)
        return None

    def _why_not_written(self, attempt: Attempt) -> str:
        state, file, name = self._draft.state, attempt.change.file, self._draft.tree.name
        if not file.is_relative_to(self._writable):
            return f"is outside {name(self._writable)}, and so is never changed"
        reader = self._readers.of(file, {job.origin.key for job in state.jobs_above(self._origin_of(attempt.goal))})
        return reader and f"may also be read by {reader}"

    def _prove(
        self, attempts: list[Attempt], goals: Mapping[PlanEntry, Goal], allowed: list[Goal], hooks: list[Goal]
    ) -> dict[PlanEntry, Edited]:
        """Returns the workloads that have moved."""
        before, refused = self._draft.objects, self._draft.accept(attempts, allowed)
        for attempt, cause in refused.items():
            if cause != NO_EFFECT:
                self._reasons[attempt.goal.key].setdefault(cause, f"{attempt.way} {cause}")
        objects, moved_hooks = self._draft.objects, defaultdict(list)
        for hook in (hook for hook in hooks if hook.is_met(objects) and not hook.is_met(before)):
            moved_hooks[self._unit_of(hook)].append(f"{objects[hook.key].kind} {objects[hook.key].name}")
        kept = {self._unit_of(each.goal): each for each in attempts if each not in refused}
        moved = {}
        for entry, goal in ((entry, goal) for entry, goal in goals.items() if goal.is_met(objects)):
            if not (own := kept.get(unit := self._unit_of(goal))):
                moved[entry] = Edited("edited", "by the edit of another workload of this wave")
                continue
            way = own.way
            if unit in moved_hooks:
                way += f", which also moves its hook {listed(sorted(moved_hooks[unit]))}"
            if any(origin.incomplete for origin in self._origin_of(goal).chain()):
                way += " (proven without the values that the repository does not hold)"
            moved[entry] = Edited("edited", way, self._draft.tree.name(own.change.file))
        return moved

    def _why_not(self, entry: PlanEntry, movable: Movable, via_label: bool) -> str:
        sought = {"hostUsers": None if via_label else movable.field, "its pods' labels": movable.label}
        goals = {what: goal for what, goal in sought.items() if goal}
        causes = list(self._reasons[movable.key].values())[:_REASONS_SHOWN]
        if goals and not causes:
            origin, what = self._draft.objects[movable.key].origin, " or ".join(goals)
            if any(map(self._ways.has_setting, goals.values())):
                causes.append("its chart has a setting, but the release has no values file of its own to write it in")
            elif origin.chart:
                causes.append(f"no value of the chart {origin.chart.name} sets {what}")
            else:
                causes.append(f"no edit within the repository sets {what}")
            if origin.deployer and is_generated(origin.deployer):
                causes.append("an ApplicationSet's template is never edited, as later Applications would inherit that")
        if not (movable.field or via_label):
            causes.insert(0, f"a {entry.kind} has no hostUsers setting")
        if movable.why_no_label:
            causes.append(f"the inject label would do nothing, as {movable.why_no_label}")
        return "; ".join(causes)

    def _origin_of(self, goal: Goal) -> Origin:
        return self._draft.objects[goal.key].origin

    def _unit_of(self, goal: Goal) -> object:
        return release_of(origin) if (origin := self._origin_of(goal)).chart else goal.key


def _identity(attempt: Attempt) -> object:
    """The same from one round to the next, although other edits have made a list longer meanwhile."""
    change = attempt.change
    fields = [([step for step in steps if isinstance(step, str)], value) for steps, value in change.fields.items()]
    return attempt.goal, attempt.way, change.file, change.document, repr(fields)
