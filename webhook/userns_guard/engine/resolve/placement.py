"""Where a pod can land, before and after enforce mode steers it."""

from collections.abc import Sequence

from msgspec import Struct

from userns_guard.engine.resolve.candidates import allowed_by_spec, selected_by
from userns_guard.engine.resolve.mounts import Mount, scheduling_volumes
from userns_guard.engine.resolve.node_support import DEFAULT_HANDLER, SupportIndex, support_index
from userns_guard.engine.steering import STATUS_NOT_INCOMPATIBLE, label_requirement
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.node_index import NodeSet
from userns_guard.model.pod import PodSpec
from userns_guard.model.selectors import NodeSelectorTerm, Requirement
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import NodeSettings

_NO_SCHEDULING = Scheduling()


class Placement(Struct, gc=False):
    support: SupportIndex
    scheduling: Scheduling  # of the pod's RuntimeClass
    volumes: Sequence[Mount]  # the volumes whose node affinity counts
    candidates: NodeSet
    # Incompatible nodes that it cannot avoid: all of its candidates, any for a DaemonSet, or all of one replica's.
    unavoidable: NodeSet
    steering: tuple[Requirement, ...]
    steered_off: NodeSet

    @property
    def nodes_known(self) -> bool:
        return self.support.nodes.everything != 0

    @property
    def after_steering(self) -> NodeSet:
        """The candidates that steering leaves; all of them, if it leaves none."""
        return self.candidates & ~self.steered_off or self.candidates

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
    support = support_index(nodes, handler, settings)

    everywhere = workload.entry.every_node
    volumes = scheduling_volumes(workload, mounts, cluster)
    candidates = unavoidable = 0
    for replica in _replica_candidates(allowed_by_spec(spec, scheduling, nodes), volumes, cluster):
        candidates |= replica
        if everywhere or not replica & ~support.incompatible:
            unavoidable |= replica & support.incompatible

    if not steer or everywhere or is_pinned(spec):
        return Placement(support, scheduling, volumes, candidates, unavoidable, (), 0)
    steering, barred = (label_requirement(settings.label, strict=settings.strict),), support.barred_by_label
    # The status label speaks of the default handler, and must not bar a node that suits this pod's own.
    if handler and candidates & support.barred_by_status & ~support.incompatible:
        return Placement(support, scheduling, volumes, candidates, unavoidable, steering, candidates & barred)
    steered_off = candidates & support.incompatible & (barred | support.barred_by_status)
    return Placement(
        support, scheduling, volumes, candidates, unavoidable, (*steering, STATUS_NOT_INCOMPATIBLE), steered_off
    )


def is_pinned(spec: PodSpec) -> bool:
    if spec.node_name or keys.HOSTNAME in spec.node_selector:
        return True
    required = spec.affinity.node_affinity.required
    if required is None:
        return False
    names = {_pinned_to(term) for term in required.node_selector_terms}
    return len(names) == 1 and None not in names


def _pinned_to(term: NodeSelectorTerm) -> str | None:
    for wanted in (*term.match_fields, *term.match_expressions):
        if wanted.key in ("metadata.name", keys.HOSTNAME) and wanted.operator == "In" and len(wanted.values) == 1:
            return wanted.values[0]
    return None


def _replica_candidates(allowed: NodeSet, volumes: Sequence[Mount], cluster: Cluster) -> list[NodeSet]:
    """A StatefulSet's replicas have volumes of their own, so each may be tied to other nodes."""
    by_ordinal: dict[int, NodeSet] = {}
    for mount in volumes:
        reach = selected_by(mount.affinity, cluster.nodes) if mount.affinity else -1
        if mount.ordinal is None:
            allowed &= reach
        else:
            by_ordinal[mount.ordinal] = by_ordinal.get(mount.ordinal, -1) & reach
    return [allowed & reach for reach in by_ordinal.values()] or [allowed]
