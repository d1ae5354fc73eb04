"""Workloads of any kind as their pods show them, for where no template tells: injection, holds and operators."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.catalog.kinds import qualified_kind
from userns_guard.engine.decide import decide
from userns_guard.engine.mutation import was_injected
from userns_guard.kube.resources import PODS
from userns_guard.migrate.pods import has_ended
from userns_guard.migrate.workload import Target
from userns_guard.model.decision import Occasion
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import Hold, NamespaceHolds, held_as
from userns_guard.model.status import PodWithStatus
from userns_guard.model.text import did_you_mean, listed
from userns_guard.model.workload import Owner, Workload
from userns_guard.sources.live import LiveSource
from userns_guard.sources.source import ClusterState


class ObservedPod(NamedTuple):
    item: PodWithStatus
    workload: Workload
    is_replaced: bool  # its controller is known to make another when it is deleted

    @property
    def name(self) -> str:
        return self.workload.name

    @property
    def belongs_to_job(self) -> bool:
        return (owner := self.item.metadata.controller) is not None and owner.kind == "Job"

    @property
    def is_injected(self) -> bool:
        return self.workload.asks and was_injected(self.item.metadata)


class ObservedWorkload(Struct):
    namespace: str
    owner: Owner
    is_top: bool = False  # nothing else that is known owns it
    templates: list[Workload] = []  # its own and those that its operator made, but no revisions or runs
    pods: list[ObservedPod] = []  # neither finished nor being deleted
    pods_left_out: int = 0
    terminating: set[str] = set()  # the UIDs of pods
    holds: list[Hold] = []  # those that have not ended, whether or not they still cover anything

    @property
    def target(self) -> Target:
        return Target(self.namespace, qualified_kind(self.owner.group, self.owner.kind), self.owner.name)

    @property
    def is_operators(self) -> bool:
        return "." in self.owner.group

    @property
    def templates_and_pods(self) -> list[Workload]:
        return [*self.templates, *(pod.workload for pod in self.pods)]

    @property
    def is_labelled(self) -> bool:
        return any(each.inject_label == "true" for each in self.templates_and_pods)

    @property
    def injectable(self) -> list[Workload]:
        """Its templates and pods in which nobody but injection has set hostUsers."""
        unset = [template for template in self.templates if template.spec.host_users is None]
        return unset + [pod.workload for pod in self.pods if pod.is_injected or pod.workload.spec.host_users is None]

    @property
    def hold(self) -> Hold | None:
        """The hold in force. One for an earlier spec stays in the record until the controller removes it."""
        nothing_runs = not self.templates_and_pods
        return next((hold for hold in self.holds if nothing_runs or any(map(hold.covers, self.injectable))), None)


class Survey:
    """Lists a source's controllers and pods. A workload can be found under the name of each of its owners.

    Pods that `keep` rejects are only counted.
    """

    def __init__(
        self,
        source: LiveSource,
        holds: Mapping[str, NamespaceHolds],
        keep: Callable[[Workload], bool] = lambda _: True,
    ) -> None:
        self._kinds = kinds = source.policy(required=False).policy.known_kinds
        self._found: dict[tuple[str, Owner], ObservedWorkload] = {}
        controllers = [workload for _, _, workload in source.controllers(kinds)]
        self._metadata = {(each.namespace, each.identity): each.meta for each in controllers}
        self._holds = {namespace: record.active for namespace, record in holds.items()}
        for controller in controllers:
            is_revision = controller.entry.short_lived and controller.meta.controller
            for observed in () if is_revision else self._owners_of(controller):
                observed.templates.append(controller)
        for item in source.objects(PODS, PodWithStatus):
            if not has_ended(item) and (pod := kinds.pod_workload(item, item.metadata.namespace)):
                self._add_pod(ObservedPod(item, pod, kinds.is_replaced(item.metadata)), keep(pod))
        for namespace, active in self._holds.items():
            for hold in active:
                if (namespace, hold.owner) not in self._found:  # nothing of it runs just now
                    self._found[namespace, hold.owner] = ObservedWorkload(namespace, hold.owner, True, holds=[hold])

    def __iter__(self) -> Iterator[ObservedWorkload]:
        """Yields the top owners."""
        return (observed for _, observed in sorted(self._found.items()) if observed.is_top)

    def get(self, namespace: str, owner: Owner) -> ObservedWorkload:
        """One of which nothing is there comes back empty: an operator may be about to replace its only pod."""
        return self._found.get((namespace, owner)) or ObservedWorkload(namespace, owner)

    def named(self, argument: str) -> ObservedWorkload:
        """Resolves KIND/NAME or NAMESPACE/KIND/NAME. A kind that no catalog has is known by the pods that it owns."""
        namespace, reference = argument.split("/", 1) if argument.count("/") == 2 else ("", argument)
        spelling, _, name = reference.partition("/")
        within = [each for each in self._found.values() if namespace in ("", each.namespace)]
        of_kind = [each for each in within if spelling.lower() in _spellings(each.owner)]
        if not of_kind:
            kind, name, group = self._kinds.parse_reference(reference)
            of_kind = [each for each in within if (each.owner.kind, each.owner.group) == (kind, group)]
        found = [each for each in of_kind if each.owner.name == name]
        if not found:
            hint = did_you_mean(name, (each.owner.name for each in of_kind))
            raise GuardError(f"{argument} was not found{hint}")
        found = [each for each in found if spelling.lower() == each.target.kind.lower()] or found
        if len(found) > 1:
            choices = sorted({f"{each.namespace}/{_spellings(each.owner)[-1]}/{name}" for each in found})
            raise GuardError(f"{argument} names several workloads; write one of {listed(choices)}")
        return found[0]

    def _add_pod(self, pod: ObservedPod, kept: bool) -> None:
        for observed in self._owners_of(pod.workload):
            if pod.item.metadata.deletion_timestamp:
                observed.terminating.add(pod.item.metadata.uid)
            elif kept:
                observed.pods.append(pod)
            else:
                observed.pods_left_out += 1

    def _owners_of(self, workload: Workload) -> Iterator[ObservedWorkload]:
        namespace, held = workload.namespace, held_as(workload)
        owners = self._kinds.owners_of(
            workload.identity, workload.meta, workload.pod_meta.labels, lambda o: self._metadata.get((namespace, o))
        )
        top = held if len(owners) == 1 or self._kinds.is_short_lived(owners[-1]) else owners[-1]
        holds = [hold for hold in self._holds.get(namespace, ()) if hold.owner in (held, *owners)]
        for owner in dict.fromkeys((*owners[workload.is_pod :], held, top)):
            observed = self._found.setdefault((namespace, owner), ObservedWorkload(namespace, owner))
            observed.is_top |= owner == top
            observed.holds += [hold for hold in holds if hold not in observed.holds]
            yield observed


def why_not_injected(workloads: Sequence[Workload], state: ClusterState) -> str:
    """Why a new pod like one of these would not be injected, worded to follow "because". Empty if all would be."""
    for workload in workloads:
        if workload.spec.host_users:
            return "it has hostUsers: true, which must be removed first"
        if workload.inject_label == "false":
            return "it has the label userns-guard.io/inject=false"
        spec = replace(workload.spec, host_users=None)
        spec = replace(spec, node_name="") if workload.is_pod and workload.meta.controller else spec
        unplaced = replace(workload, spec=spec)
        decision = decide(unplaced, state.cluster, state.policy, Occasion.REPLACEMENT, datetime.now(UTC))
        if decision.exempt:
            return "the policy exempts its namespace"
        if decision.mode != "enforce":
            return "its namespace is in audit mode"
        if not decision.inject:
            return decision.withheld or "neither its pods nor its namespace have the label userns-guard.io/inject=true"
    return ""


def _spellings(owner: Owner) -> tuple[str, ...]:
    kind = owner.kind.lower()
    return (kind, f"{kind}.{owner.group}") if owner.group else (kind,)
