"""Where a pod can land, before and after enforce mode steers it."""

from collections.abc import Sequence

from msgspec import Struct

from userns_guard.engine.mutation import STATUS_NOT_INCOMPATIBLE, label_requirement
from userns_guard.engine.resolve.candidates import (
    Scenario,
    exceeded_limit,
    gets_a_new_node,
    scenarios_of,
    starting_or_leaving,
    volume_reach,
)
from userns_guard.engine.resolve.mounts import Mount, scheduling_volumes
from userns_guard.engine.resolve.node_support import DEFAULT_HANDLER, SupportIndex, support_index
from userns_guard.engine.resolve.pending import PendingRisk, pending_risk
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.node_index import NodeSet
from userns_guard.model.pod import PodSpec
from userns_guard.model.selectors import NodeSelectorTerm, Requirement
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import NodeSettings

FARGATE = "Fargate"

_NO_SCHEDULING = Scheduling()


class Placement(Struct, gc=False):
    support: SupportIndex
    scheduling: Scheduling  # of the pod's RuntimeClass
    volumes: Sequence[Mount]  # those that may hold it to some nodes
    candidates: NodeSet = 0  # in any scenario
    # Incompatible nodes that it gets in every scenario: all of its candidates, all of one replica's, or any of a
    # DaemonSet's.
    unavoidable: NodeSet = 0
    # Why it may run on a node that is not among the candidates, as a clause
    unmatched: str = ""
    gets_fargate_node: bool = False
    unchecked: NodeSet = 0  # every node, for a pod that is past a limit: any of them may suit it
    # Nodes that it could use with host users, but not with hostNetwork in a user namespace
    lost_to_host_network: NodeSet = 0
    steering: tuple[Requirement, ...] = ()
    steered_off: NodeSet = 0  # the incompatible and unproven candidates that steering removes
    pending: PendingRisk | None = None

    @property
    def after_steering(self) -> NodeSet:
        """The candidates that steering leaves; all of them, if it leaves none."""
        return self.candidates & ~self.steered_off or self.candidates

    @property
    def managed_by(self) -> str:
        """The platform that lets nobody change any node that it can land on, or ""."""
        return FARGATE if self.gets_fargate_node else self.support.managed_by(self.after_steering)

    @property
    def kept_pending(self) -> bool:
        return not self.unavoidable & ~self.steered_off


def place(
    workload: Workload, mounts: Sequence[Mount], cluster: Cluster, settings: NodeSettings, steer: bool
) -> Placement:
    spec, nodes = workload.spec, cluster.nodes
    handler: str | None = DEFAULT_HANDLER
    scheduling = _NO_SCHEDULING
    if spec.runtime_class_name:
        runtime_class = cluster.runtime_classes.get(spec.runtime_class_name)
        handler, scheduling = (runtime_class.handler, runtime_class.scheduling) if runtime_class else (None, scheduling)
    support = support_index(nodes, handler, settings, tmpfs=True)
    if support.too_old_for_tmpfs and not _surely_mounts_tmpfs(workload):
        support = support_index(nodes, handler, settings, tmpfs=False)

    placement = Placement(support, scheduling, scheduling_volumes(workload, mounts, cluster))
    if gets_a_new_node(workload):
        placement.unmatched, placement.gets_fargate_node = "the pod gets a Fargate node of its own", True
        return placement
    if limit := exceeded_limit(spec):
        placement.unmatched, placement.unchecked = limit, nodes.everything
        return placement
    every_node = workload.entry.every_node
    shared, replicas = volume_reach(placement.volumes, nodes)
    scenarios = scenarios_of(workload, scheduling, shared, cluster)
    if spec.host_network and not every_node:
        scenarios = _declaring_host_network(placement, scenarios)
    _find_candidates(placement, scenarios, replicas, every_node)
    if steer and not every_node and not _is_pinned(spec):
        _steer(placement, workload, scenarios, replicas, settings, own_handler=bool(handler))
    return placement


def _surely_mounts_tmpfs(workload: Workload) -> bool:
    spec = workload.spec
    # Admission adds a token volume, unless the pod or else its ServiceAccount says no. We do not read ServiceAccounts,
    # and take only the default one to say yes. A Pod that has been admitted names its own, and shows the volume.
    names_account = spec.service_account_name not in (("",) if workload.is_pod else ("", "default"))
    if spec.automount_service_account_token or (spec.automount_service_account_token is None and not names_account):
        return True
    mounted = spec.mounted_volumes()
    # The token volume, which nearly every pod has, comes last.
    return any(volume.is_tmpfs and volume.name in mounted for volume in reversed(spec.volumes))


def _declaring_host_network(placement: Placement, scenarios: list[Scenario]) -> list[Scenario]:
    """The scheduler keeps a pod with hostNetwork in a user namespace to the nodes that declare support for that."""
    declaring = placement.support.with_host_network
    if not any(scenario.nodes & declaring for scenario in scenarios):
        return scenarios  # the host-namespace rule refuses it
    for scenario in scenarios:
        placement.lost_to_host_network |= scenario.nodes & ~declaring
    return [Scenario(scenario.nodes & declaring, scenario.assumption) for scenario in scenarios]


def _find_candidates(
    placement: Placement, scenarios: list[Scenario], replicas: list[NodeSet], every_node: bool
) -> None:
    incompatible, avoidable = placement.support.incompatible, False
    for scenario, assumption in scenarios:
        candidates = stuck = 0
        for reach in replicas:
            choice = scenario & reach
            candidates |= choice
            if every_node or not choice & ~incompatible:
                stuck |= choice & incompatible
        placement.candidates |= candidates
        placement.unavoidable |= stuck
        avoidable = avoidable or not stuck
        if not candidates and placement.support.nodes.everything and not placement.unmatched:
            placement.unmatched = f"no node matches the pod today {assumption}".rstrip()
    if avoidable:
        placement.unavoidable = 0


def _steer(
    placement: Placement,
    workload: Workload,
    scenarios: list[Scenario],
    replicas: list[NodeSet],
    settings: NodeSettings,
    own_handler: bool,
) -> None:
    support, candidates = placement.support, placement.candidates

    def risk(barred: NodeSet) -> PendingRisk | None:
        if not candidates & barred:
            return None
        waiting = starting_or_leaving(workload.spec.tolerations + placement.scheduling.tolerations, support.nodes)
        choices = [
            (scenario & reach, f"no other node is left {assumption}".rstrip())
            for scenario, assumption in scenarios
            for reach in replicas
        ]
        if waiting & candidates:
            choices += [(choice & ~waiting, "its other nodes are starting or leaving") for choice, _ in choices]
        return pending_risk(workload, placement.volumes, choices, barred, support.nodes)

    by_label, barred = label_requirement(settings.label, strict=settings.strict), support.barred_by_label
    placement.steering = (by_label, STATUS_NOT_INCOMPATIBLE)
    placement.pending = risk(barred | support.barred_by_status)
    # The status label is about an ordinary pod and the default handler. It must not cost this pod a node that suits it.
    if (own_handler or placement.pending) and candidates & support.barred_by_status & ~support.incompatible:
        placement.steering, placement.pending = (by_label,), risk(barred)
    else:
        barred |= support.barred_by_status
    placement.steered_off = candidates & barred & (support.incompatible | support.unproven)


def _is_pinned(spec: PodSpec) -> bool:
    if spec.node_name or keys.HOSTNAME in spec.node_selector:
        return True
    names = set(map(_pinned_to, spec.node_terms))
    return len(names) == 1 and None not in names


def _pinned_to(term: NodeSelectorTerm) -> str | None:
    for wanted in (*term.match_fields, *term.match_expressions):
        if wanted.key in ("metadata.name", keys.HOSTNAME) and wanted.operator == "In" and len(wanted.values) == 1:
            return wanted.values[0]
    return None
