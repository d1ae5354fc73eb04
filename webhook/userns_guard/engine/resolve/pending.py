"""Whether steering could leave a pod Pending that the scheduler would otherwise place.

A pod does not say how many replicas there are, or will be in a rollout, and we do not see the other pods. So this never
counts nodes: a constraint is safe only if every topology domain that it could use keeps a node.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from userns_guard.engine.resolve.mounts import Mount
from userns_guard.model import keys
from userns_guard.model.node_index import NodeIndex, NodeSet
from userns_guard.model.pod import PodSpec
from userns_guard.model.workload import Workload

MAX_DOMAINS = 10_000


class PendingRisk(NamedTuple):
    reason: str  # a clause that stands alone
    nodes: NodeSet  # those that steering takes away
    path: str = ""  # of the field that needs them, if one does


class _Constraint(NamedTuple):
    """Something that tells nodes apart by a label, and may need a particular value of it."""

    topology_key: str
    title: str
    path: str


def pending_risk(
    workload: Workload,
    volumes: Sequence[Mount],
    choices: Sequence[tuple[NodeSet, str]],
    barred: NodeSet,
    nodes: NodeIndex,
) -> PendingRisk | None:
    """`choices` holds each set of nodes that a replica may have to choose from, and what limits it to those."""
    by_key: dict[str, _Constraint] = {}
    for constraint in (*_pod_constraints(workload.spec, workload.path), *_volume_constraints(volumes)):
        by_key.setdefault(constraint.topology_key, constraint)
    # One constraint at a time gives the better message. The last round catches what they need together.
    groups = [[key] for key in by_key] + ([list(by_key)] if len(by_key) > 1 else [])
    steps = 0
    for choice, limit in choices:
        removed, kept = choice & barred, choice & ~barred
        if not removed:
            continue
        if not kept:
            return PendingRisk(limit, removed)
        for group in groups:
            first = by_key[group[0]]
            for domain in _domains(group, removed, nodes):
                if not domain & kept:
                    return PendingRisk(f"{first.title} may need them", removed, first.path)
                if (steps := steps + len(group)) > MAX_DOMAINS:
                    reason = f"its constraints cover more topology domains than the {MAX_DOMAINS:,} that are checked"
                    return PendingRisk(reason, removed, first.path)
    return None


def _pod_constraints(spec: PodSpec, at: str) -> Iterator[_Constraint]:
    for term in spec.affinity.pod_anti_affinity.required:
        yield _Constraint(term.topology_key, "its required pod anti-affinity", f"{at}.affinity.podAntiAffinity")
    for term in spec.affinity.pod_affinity.required:
        yield _Constraint(term.topology_key, "its required pod affinity", f"{at}.affinity.podAffinity")
    for index, spread in enumerate(spec.topology_spread_constraints):
        if spread.when_unsatisfiable != "ScheduleAnyway":
            path = f"{at}.topologySpreadConstraints[{index}]"
            yield _Constraint(spread.topology_key, "its topology spread constraint", path)
    for path, container in spec.all_containers():
        for port in container.ports:
            if port.host_port or spec.host_network:
                yield _Constraint(keys.HOSTNAME, "its hostPort, which allows one pod a node,", f"{at}.{path}.ports")


def _volume_constraints(volumes: Sequence[Mount]) -> Iterator[_Constraint]:
    """Finds the unbound PVCs whose PV the scheduler cannot have made wherever it likes."""
    for mount in volumes:
        if not (mount.unbound and mount.storage_class):
            continue
        title = f'the PersistentVolume that volume "{mount.name}" will get'
        if not mount.storage_class.provisions:
            yield _Constraint(keys.HOSTNAME, title, mount.path)
        elif not mount.storage_class.waits_for_pod:
            yield _Constraint(keys.ZONE, title, mount.path)  # a disk is then made in any zone that has a node
            for term in mount.affinity.node_selector_terms if mount.affinity else ():
                yield from (_Constraint(wanted.key, title, mount.path) for wanted in term.match_expressions)


def _domains(topology_keys: list[str], among: NodeSet, nodes: NodeIndex) -> Iterator[NodeSet]:
    """Yields, for the nodes in `among`, each set of all nodes that share their values of these labels."""
    if keys.HOSTNAME in topology_keys:
        yield among  # each is a domain by itself, so no other node can stand in for one
        return
    while among:
        labels, domain = nodes.one_of(among).labels, nodes.everything
        for key in topology_keys:
            domain &= nodes.labelled(key, labels[key]) if key in labels else ~nodes.having_label(key)
        yield domain
        among &= ~domain
