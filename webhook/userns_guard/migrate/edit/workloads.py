"""Finds a plan's workloads among what a repository deploys, and says what would move each."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from userns_guard.catalog.kinds import layout_of
from userns_guard.documents.paths import dig
from userns_guard.engine.decide import decide
from userns_guard.engine.rules import FITNESS_RULES, NODE_RULES
from userns_guard.migrate.edit.proof import Goal, ObjectKey, State
from userns_guard.migrate.edit.ways import release_of
from userns_guard.migrate.plan_file import Plan, PlanEntry
from userns_guard.model import keys, wire
from userns_guard.model.decision import RequestType
from userns_guard.model.text import listed, shell_words
from userns_guard.sources.files import File
from userns_guard.sources.manifests import Repositories, read_manifests
from userns_guard.sources.policies import ChosenPolicy, defaults
from userns_guard.sources.repository.reading import documents_of
from userns_guard.sources.repository.rendered import RenderedObject
from userns_guard.sources.repository.tree import real_path

_HOOK_ANNOTATIONS = "helm.sh/hook", "argocd.argoproj.io/hook"


class Edited(NamedTuple):
    """What became of one workload. `detail` says how it was edited, or why it was not."""

    result: Literal["edited", "there-already", "not-edited", "not-found"]
    detail: str = ""
    file: str = ""

    @property
    def is_left(self) -> bool:
        """The repository still lacks the change."""
        return self.result in ("not-edited", "not-found")


class Movable(NamedTuple):
    """A rendered workload, and the two fields of which either would move it."""

    key: ObjectKey
    field: Goal | None
    label: Goal | None
    why_no_label: str = ""


class RepositoryWorkloads:
    """`folder` and `roots` only choose the workload that is meant. The rest is rendered too, as it may share files."""

    def __init__(
        self, state: State, plan: Plan, policy: ChosenPolicy | None, folder: Path, roots: Sequence[Path]
    ) -> None:
        self._state, self._folder, rendering = state, folder, state.rendering
        self._roots = [root.resolve() for root in roots]
        self._paths = {name: real_path(name) for name in {job.origin.root for job in rendering.jobs}}
        self._in_folder = {job for job in rendering.jobs if any(file.is_relative_to(folder) for file in job.reads)}
        self._overlays = {origin.overlay for origin in rendering.origins}
        self._named: dict[tuple[str, str, str], list[ObjectKey]] = defaultdict(list)
        self._hooks: dict[object, list[ObjectKey]] = defaultdict(list)
        for key, item in state.objects.items():
            self._named[*item.group_kind, item.name].append(key)
            if item.origin.chart and any(dig(item.data, "metadata", "annotations", name) for name in _HOOK_ANNOTATIONS):
                self._hooks[release_of(item.origin)].append(key)
        self._meant = {entry: self._matches(entry) for entry in plan.entries.values()}
        self._entries_of: dict[ObjectKey, list[PlanEntry]] = defaultdict(list)
        for entry, found in self._meant.items():
            for key in found:
                self._entries_of[key].append(entry)

        # The rest of the checkout may be another project, with a policy and StorageClasses of its own.
        near = {job.origin.root for job in self._in_folder}
        unused = [name for name in rendering.other_files if real_path(name).is_relative_to(folder)]
        made = Repositories(
            files=[File(name, named=False, is_unused=True) for name in unused],
            documents=documents_of(item for item in rendering.objects if item.origin.root in near),
        )
        inventory = read_manifests([], policy=policy and policy.policy, repositories=made)
        self._policy = (policy or inventory.policy() or defaults()).policy
        self._cluster = inventory.cluster  # as far as the repository holds it, such as PVCs and StorageClasses
        far = {entry for job in rendering.jobs if job.origin.root not in near for entry in job.unjudged}
        # It may be why a workload is not found.
        self.unjudged = [entry for entry in rendering.unjudged if entry not in far]
        self.unjudged += [entry for entry in inventory.unjudged if entry.failed]
        self.unreadable = list(inventory.unreadable)

    def find(self, entry: PlanEntry, wave: Container[PlanEntry]) -> Movable | Edited:
        """Or else why there is nothing to edit."""
        objects, found = self._state.objects, self._meant[entry]
        if not found:
            others = sorted({objects[key].namespace for key in self._named[entry.api_group, entry.kind, entry.name]})
            hint = f"; one of that name goes to {listed(others)}" if others and entry.namespace not in others else ""
            return Edited("not-found", f"nothing here deploys it{hint}")
        if len(found) > 1:
            places = listed(sorted({_root_of(objects[key]) for key in found}), limit=5)
            return Edited("not-edited", f"it is ambiguous, as it is deployed more than once ({places}); use --root")
        if not (movable := self._movable(found[0])):
            return Edited("not-edited", f"{entry.kind} is not a kind that we know; give the policy with --policy")
        item, field = objects[movable.key], movable.field
        if why := _why_no_label(entry, movable.label, opted_out=bool(field and dig(item.data, *field.steps))):
            movable = movable._replace(label=None, why_no_label=why)
        # One that has been verified with the label now gets the field, if there is a way to write it.
        if any(goal and goal.is_met(objects) for goal in (field, None if entry.verified and field else movable.label)):
            return Edited("there-already")
        if why := self._why_shared(entry, movable.key, wave):
            return Edited("not-edited", why)
        if blocker := self._finding(item, ("blocker",), entry.accept):
            return Edited("not-edited", f"as the repository has it now, it is blocked by {blocker}")
        return movable

    def ready_hooks(self, key: ObjectKey) -> Iterator[Movable]:
        """The hooks of the workload's own release that may move with it. No plan holds them, as they run only once."""
        for hook in self._hooks.get(release_of(self._state.objects[key].origin), ()):
            item = self._state.objects[hook]
            if item.kind in ("Job", "Pod") and not self._finding(item, ("blocker", "risk")):
                yield from filter(None, [self._movable(hook)])

    def _movable(self, key: ObjectKey) -> Movable | None:
        if not (kind := self._policy.known_kinds.get(*key[1][:2])):
            return None
        field = Goal(key, tuple(kind.host_users_path.split(".")), False) if kind.host_users_path else None
        label = Goal(key, (*kind.pod_labels_path.split("."), keys.INJECT), "true") if kind.pod_labels_path else None
        return Movable(key, field, label)

    def _matches(self, entry: PlanEntry) -> list[ObjectKey]:
        """Where the repository leaves the namespace to `kubectl -n`, any may be meant."""
        objects, named = self._state.objects, self._named[entry.api_group, entry.kind, entry.name]
        if self._roots:
            named = [key for key in named if any(map(self._paths[key[0][0]].is_relative_to, self._roots))]
        exact = [key for key in named if objects[key].namespace == entry.namespace]
        found = exact or [key for key in named if _names_no_namespace(objects[key])]
        inside = [key for key in found if self._paths[key[0][0]].is_relative_to(self._folder)]
        return inside or [key for key in exact if self._in_folder & {*self._state.jobs_above(objects[key].origin)}]

    def _why_shared(self, entry: PlanEntry, key: ObjectKey, wave: Container[PlanEntry]) -> str:
        """What is deployed by hand may be deployed any number of times."""
        item = self._state.objects[key]
        if others := [str(each.target) for each in self._entries_of[key] if each not in wave]:
            return f"its manifest names no namespace, so an edit would also move {listed(others)}"
        chart = None if item.origin.deployer or item.origin.overlay else item.origin.chart
        if chart and chart.folder and (item.namespace != entry.namespace or chart.folder in self._overlays):
            command = f"userns-guard migrate edit PLAN VALUES --chart {shell_words(chart.shown_folder)}"
            return f"only its chart is here, whose defaults every release shares; give its values file: `{command}`"
        return ""

    def _finding(self, item: RenderedObject, levels: Sequence[str], accepted: Sequence[str] = ()) -> str:
        """The plan may be older than the repository, or edited by hand. A repository says nothing of the nodes."""
        kinds = self._policy.known_kinds
        kind = kinds.with_pod_spec(*item.group_kind)
        try:
            workload = kind and kinds.workload(kind, wire.convert(item.data, layout_of(kind).shape), item.namespace)
        except msgspec.ValidationError as error:
            return f"a field that is not valid: {error}"
        if not workload:
            return ""
        for finding in decide(workload, self._cluster, self._policy, RequestType.CHANGE, datetime.now(UTC)).findings:
            counts = finding.rule in FITNESS_RULES and finding.rule not in NODE_RULES
            if counts and finding.level in levels and finding.rule not in accepted:
                return f"{finding.rule}: {finding.message.rstrip('.')}"
        return ""


def _why_no_label(entry: PlanEntry, label: Goal | None, *, opted_out: bool) -> str:
    if label is None:
        return f"a {entry.kind} cannot label its pods"
    if not entry.enforced:
        return f"namespace {entry.namespace} did not enforce when the plan was made"
    return "it says hostUsers: true" if opted_out else entry.not_injected


def _names_no_namespace(item: RenderedObject) -> bool:
    """A chart that nothing deploys gets its namespace from `helm --namespace`."""
    origin = item.origin
    is_bare_chart = bool(origin.chart) and not origin.overlay
    return origin.deployer is None and (is_bare_chart or not dig(item.data, "metadata", "namespace"))


def _root_of(item: RenderedObject) -> str:
    return f"{item.origin} in {item.origin.root}" if item.origin.deployer else item.origin.root
