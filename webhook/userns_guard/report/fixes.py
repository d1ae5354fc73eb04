"""The few things to do that make the most workloads ready, in the order in which to do them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from userns_guard.engine.resolve.idmap import Obstacle, obstacles_of
from userns_guard.engine.resolve.mounts import mounts_of
from userns_guard.engine.resolve.placement import place
from userns_guard.engine.rules import (
    NODE_RULES,
    RULES_BY_NAME,
    node_incompatible,
    node_mixed,
    node_unproven,
    volume_no_idmap,
    volume_unproven,
)
from userns_guard.model.cluster import Cluster
from userns_guard.model.node_index import NodeSet
from userns_guard.model.text import listed
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy
from userns_guard.report.rows import NodeRow, Row
from userns_guard.report.workloads import Judged

MAX_FIXES = 5

_VOLUME_RULES = {"never": volume_no_idmap.RULE.name, "unproven": volume_unproven.RULE.name}


class Fix(Row, kw_only=True):
    action: str
    frees: int  # workloads that are ready once this and the fixes before it are done
    helps: int  # workloads that need it, those included


class _Step(NamedTuple):
    action: str
    pool: str = ""


_Need = frozenset[_Step]  # one action, on each of some pools


def best_fixes(judged: Sequence[Judged], nodes: Sequence[NodeRow], cluster: Cluster, policy: Policy) -> tuple[Fix, ...]:
    """Leaves out what is exempt, keeps host users by exception, or runs in a user namespace already."""
    pools: dict[str, NodeSet] = {}
    for node in nodes:
        pools[node.pool] = pools.get(node.pool, 0) | cluster.nodes.named(node.name)
    stuck = Counter(
        frozenset(_steps(each, pools, cluster, policy))
        for each in judged
        if each.row.state in ("uncertain", "blocked") and not each.row.excepted and not each.row.exempt
    )
    fixes: list[Fix] = []
    while stuck and len(fixes) < MAX_FIXES:
        need, fix = max(_options(stuck), key=lambda option: (option[1].frees, option[1].helps))
        fixes.append(fix)
        left: Counter[frozenset[_Step]] = Counter()
        for steps, number in stuck.items():
            if steps - need:
                left[steps - need] += number
        stuck = left
    return tuple(fixes)


def _options(stuck: Counter[frozenset[_Step]]) -> Iterator[tuple[_Need, Fix]]:
    by_action: dict[str, list[frozenset[_Step]]] = {}
    for steps in stuck:
        for action in {step.action for step in steps}:
            by_action.setdefault(action, []).append(steps)
    for action, concerned in sorted(by_action.items()):
        for need in sorted({frozenset(s for s in steps if s.action == action) for steps in concerned}, key=sorted):
            names = sorted(step.pool for step in need if step.pool)
            title = f"{action} {'pool' if len(names) == 1 else 'pools'} {listed(names, limit=8)}" if names else action
            frees = sum(stuck[steps] for steps in concerned if steps <= need)
            yield need, Fix(action=title, frees=frees, helps=sum(stuck[steps] for steps in concerned if steps & need))


def _steps(judged: Judged, pools: dict[str, NodeSet], cluster: Cluster, policy: Policy) -> Iterator[_Step]:
    rules = {f.rule for f in judged.row.findings if f.counts and RULES_BY_NAME[f.rule].judges == "fitness"}
    traced = set()
    if rules.intersection((*NODE_RULES, *_VOLUME_RULES.values())):
        for member in judged.deployed.members:
            for rule, step in _causes(member.workload, pools, cluster, policy):
                if rule in rules:
                    traced.add(rule)
                    yield step
    for rule in rules - traced:
        yield _Step(f"Resolve {rule}")


def _causes(
    workload: Workload, pools: dict[str, NodeSet], cluster: Cluster, policy: Policy
) -> Iterator[tuple[str, _Step]]:
    """Rules that have their cause outside the workload, each with what removes it."""
    mounts = mounts_of(workload, workload.spec.all_containers(), cluster, policy.storage)
    placement = place(workload, mounts, cluster, policy.nodes, policy.nodes.steer)
    for rule, action, nodes in (
        (node_incompatible.RULE.name, "Upgrade", placement.trapped_on),
        (node_mixed.RULE.name, "Upgrade", placement.landing & placement.fleet.incompatible),
        (node_unproven.RULE.name, "Probe the nodes of", placement.landing & placement.fleet.unproven),
    ):
        yield from ((rule, _Step(action, pool)) for pool, members in pools.items() if members & nodes)
    for obstacle in obstacles_of(mounts, placement):
        if action := _storage_action(obstacle):
            yield _VOLUME_RULES[obstacle.certainty], _Step(action)


def _storage_action(obstacle: Obstacle) -> str:
    mount = obstacle.mount
    if mount.filesystem is None or mount.host_path:
        return ""
    storage = f"class {mount.storage_class.name}" if mount.storage_class else f"{mount.filesystem.title} volumes"
    return f"Move data off {storage}" if obstacle.certainty == "never" else f"Probe {storage}"
