"""Finds a wave's workloads in a repository, and takes for each the first way that is proven to move it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from userns_guard.catalog.kinds import layout_of
from userns_guard.documents.paths import dig
from userns_guard.engine.decide import decide
from userns_guard.engine.rules import FITNESS_RULES, NODE_RULES
from userns_guard.migrate.edit.proof import Draft, Goal, NoEffectError, ObjectKey, Renderer, UnprovenError
from userns_guard.migrate.edit.ways import Ways
from userns_guard.migrate.plan_file import Plan, PlanEntry, Wave
from userns_guard.model import keys, wire
from userns_guard.model.decision import Occasion
from userns_guard.model.errors import InputError
from userns_guard.model.text import listed
from userns_guard.sources.files import File
from userns_guard.sources.manifests import Repositories, read_manifests
from userns_guard.sources.policies import ChosenPolicy, defaults
from userns_guard.sources.repository.reading import documents_of
from userns_guard.sources.repository.rendered import RenderedObject, Rendering
from userns_guard.sources.source import Progress, no_progress

_REASONS_SHOWN = 3


class Edited(NamedTuple):
    """What became of one workload. `detail` says how it was edited, or why it was not."""

    result: Literal["edited", "there-already", "not-edited", "not-found"]
    detail: str = ""
    file: str = ""

    @property
    def is_left(self) -> bool:
        """The repository still lacks the change."""
        return self.result in ("not-edited", "not-found")


class _Found(NamedTuple):
    entry: PlanEntry
    field: Goal | None
    label: Goal | None
    why_no_label: str


class WaveEditor:
    """It changes no file: `changed` holds each file's text before and after the edits that were proven."""

    def __init__(
        self,
        renderer: Renderer,
        rendering: Rendering,
        policy: ChosenPolicy | None,
        *,
        roots: Sequence[Path] = (),
        values_file: Path | None = None,
    ) -> None:
        # `roots` only choose the workload that is meant. The others are rendered too, as they may share its files.
        self._roots = [root.resolve() for root in roots]
        self._draft = Draft(renderer, rendering)
        self._ways = Ways(self._draft, values_file)
        unused = [File(name, named=False, is_unused=True) for name in rendering.other_files]
        made = Repositories(files=unused, documents=documents_of(rendering.objects))
        inventory = read_manifests([], policy=policy and policy.policy, repositories=made)
        self._policy = (policy or inventory.policy() or defaults()).policy
        self._cluster = inventory.cluster  # as far as the repository holds it, such as PVCs and StorageClasses
        self.changed = self._draft.changed
        # What is wrong in the repository. It may be why a workload is not found.
        self.problems = [str(entry) for entry in (*rendering.unjudged, *inventory.unjudged) if entry.failed]
        self.problems += map(str, inventory.unreadable)

    def next_wave(self, plan: Plan) -> int | None:
        """The first that is not there yet. One that lacks only other repositories' workloads comes last."""
        pending: dict[int, bool] = {}
        for number, wave in enumerate(plan.waves, 1):
            found = [self._find(entry) for entry in wave.workloads]
            if left := {each.result if isinstance(each, Edited) else "" for each in found} - {"there-already"}:
                pending[number] = not self.problems and left == {"not-found"}
        return min(pending, key=lambda number: (pending[number], number), default=None)

    def edit(self, wave: Wave, *, via_label: bool, progress: Progress = no_progress) -> dict[PlanEntry, Edited]:
        found = {entry: self._find(entry) for entry in wave.workloads}
        results = {entry: each for entry, each in found.items() if isinstance(each, Edited)}
        pending = [each for each in found.values() if isinstance(each, _Found)]
        reasons: dict[PlanEntry, dict[str, None]] = {each.entry: {} for each in pending}
        # A key that labels all of a release's pods may reach those that have the field, as they are in the wave too.
        for by_label in (True,) if via_label else (False, True):
            goals = {each.entry: goal for each in pending if (goal := each.label if by_label else each.field)}
            allowed = list(goals.values())
            if by_label:  # some charts put their pods' labels on the workload too
                allowed += [goal._replace(steps=("metadata", "labels", keys.INJECT)) for goal in allowed]
            for entry, goal in goals.items():
                progress("edits", len(results))
                if entry not in results and (edited := self._move(goal, allowed, reasons[entry])):
                    results = {e: edited for e, g in goals.items() if g.is_met(self._draft.objects)} | results
        for each in pending:
            results.setdefault(each.entry, Edited("not-edited", self._why_not(each, reasons[each.entry], via_label)))
        return {entry: results[entry] for entry in wave.workloads}

    def _move(self, goal: Goal, allowed: list[Goal], reasons: dict[str, None]) -> Edited | None:
        tree = self._draft.tree
        for way, change in self._ways.to(goal):
            try:
                self._draft.accept(change.file, change.text_in(tree), goal, allowed)
            except NoEffectError:
                continue
            except UnprovenError as error:
                reasons[f"{way} {error}"] = None
            except InputError as error:
                reasons[str(error)] = None
            else:
                if any(origin.incomplete for origin in self._draft.objects[goal.key].origin.chain()):
                    way += " (proven without the values that the repository does not hold)"
                return Edited("edited", way, tree.name(change.file))
        return None

    def _why_not(self, found: _Found, reasons: dict[str, None], via_label: bool) -> str:
        goal = found.field or found.label
        chart = self._draft.objects[goal.key].origin.chart if goal else None
        sought = ["hostUsers"] if found.field and not via_label else []
        sought += ["its pods' labels"] if found.label else []
        causes = list(reasons)[:_REASONS_SHOWN]
        if sought and not causes:
            subject = f"no value of the chart {chart.name}" if chart else "no edit within the repository"
            causes.append(f"{subject} sets {' or '.join(sought)}")
        if not (found.field or via_label):
            causes.insert(0, f"a {found.entry.kind} has no hostUsers setting")
        if found.why_no_label:
            causes.append(f"the inject label would do nothing, as {found.why_no_label}")
        return "; ".join(causes)

    def _find(self, entry: PlanEntry) -> _Found | Edited:
        matches = dict(self._matches(entry))
        if not matches:
            return Edited("not-found", "nothing here deploys it")
        if len(matches) > 1:
            places = listed(sorted({_root_of(item) for item in matches.values()}), limit=5)
            return Edited("not-edited", f"it is ambiguous, as it is deployed more than once ({places}); use --root")
        ((key, item),) = matches.items()
        kind = self._policy.known_kinds.get(*item.group_kind)
        if kind is None:
            return Edited("not-edited", f"{entry.kind} is not a kind that we know; give the policy with --policy")
        field = Goal(key, tuple(kind.host_users_path.split(".")), False) if kind.host_users_path else None
        label = Goal(key, (*kind.pod_labels_path.split("."), keys.INJECT), "true") if kind.pod_labels_path else None
        why_no_label = _why_no_label(entry, label, opted_out=bool(field and dig(item.data, *field.steps)))
        found = _Found(entry, field, None if why_no_label else label, why_no_label)
        if any(goal and goal.is_met(self._draft.objects) for goal in (found.field, found.label)):
            return Edited("there-already")
        if blocker := self._blocker(entry, item):
            return Edited("not-edited", f"as the repository has it now, it is blocked by {blocker}")
        return found

    def _matches(self, entry: PlanEntry) -> Iterator[tuple[ObjectKey, RenderedObject]]:
        """Where the repository leaves the namespace to `kubectl -n`, any may be meant."""
        wanted = entry.api_group, entry.kind, entry.name
        named = {key: item for key, item in self._draft.objects.items() if (*item.group_kind, item.name) == wanted}
        named = {key: item for key, item in named.items() if self._is_chosen(Path(item.origin.root).resolve())}
        exact = [(key, item) for key, item in named.items() if item.namespace == entry.namespace]
        yield from exact or ((key, item) for key, item in named.items() if _names_no_namespace(item))

    def _is_chosen(self, root: Path) -> bool:
        return not self._roots or any(map(root.is_relative_to, self._roots))

    def _blocker(self, entry: PlanEntry, item: RenderedObject) -> str:
        """The plan may be older than the repository, or edited by hand."""
        kinds = self._policy.known_kinds
        kind = kinds.with_pod_spec(*item.group_kind)
        try:
            workload = kind and kinds.workload(kind, wire.convert(item.data, layout_of(kind).shape), item.namespace)
        except msgspec.ValidationError as error:
            return f"a field that is not valid: {error}"
        if not workload:
            return ""
        for finding in decide(workload, self._cluster, self._policy, Occasion.CHANGE, datetime.now(UTC)).findings:
            counts = finding.rule in FITNESS_RULES and finding.rule not in NODE_RULES
            if counts and finding.level == "blocker" and finding.rule not in entry.accept:
                return f"{finding.rule}: {finding.message.rstrip('.')}"
        return ""


def _why_no_label(entry: PlanEntry, label: Goal | None, *, opted_out: bool) -> str:
    if label is None:
        return f"a {entry.kind} cannot label its pods"
    if not entry.enforced:
        return f"namespace {entry.namespace} did not enforce when the plan was made"
    return "it says hostUsers: true" if opted_out else entry.not_injected


def _names_no_namespace(item: RenderedObject) -> bool:
    return item.origin.deployer is None and (bool(item.origin.chart) or not dig(item.data, "metadata", "namespace"))


def _root_of(item: RenderedObject) -> str:
    return f"{item.origin} in {item.origin.root}" if item.origin.deployer else item.origin.root
