"""The few things to do that make the most workloads ready, in the order in which to do them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from userns_guard.documents.output import JsonRecord
from userns_guard.engine.rules import (
    RULES_BY_NAME,
    node_incompatible,
    node_mixed,
    node_unproven,
    volume_no_idmap,
    volume_unproven,
)
from userns_guard.model.decision import Cause
from userns_guard.model.text import listed
from userns_guard.report.rows import FindingRow
from userns_guard.report.workloads import OwnerRow

MAX_FIXES = 5

_NODE_ACTIONS = {
    node_incompatible.RULE.name: "Upgrade",
    node_mixed.RULE.name: "Upgrade",
    node_unproven.RULE.name: "Probe the nodes of",
}
_STORAGE_ACTIONS = {volume_no_idmap.RULE.name: "Move data off", volume_unproven.RULE.name: "Probe"}


class Fix(JsonRecord, kw_only=True):
    action: str
    frees: int  # workloads that are ready once this and the fixes before it are done
    helps: int  # workloads that need it, those included


class _Step(NamedTuple):
    action: str
    pool: str = ""


_Need = frozenset[_Step]  # one action, on each of some pools


def best_fixes(workloads: Iterable[OwnerRow]) -> tuple[Fix, ...]:
    """Leaves out what is exempt, keeps host users by exception, or runs in a user namespace already."""
    stuck = Counter(
        frozenset(step for finding in workload.findings for step in _steps(finding))
        for workload in workloads
        if workload.state in ("uncertain", "blocked") and not workload.excepted and not workload.exempt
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


def _steps(finding: FindingRow) -> list[_Step]:
    if not finding.counts or RULES_BY_NAME[finding.rule].judges != "fitness":
        return []
    rule, cause = finding.rule, finding.cause or Cause()
    if rule in _NODE_ACTIONS and cause.pools:
        return [_Step(_NODE_ACTIONS[rule], pool) for pool in cause.pools]
    if rule in _STORAGE_ACTIONS and cause.filesystem and not cause.host_path:
        storage = f"StorageClass {cause.storage_class}" if cause.storage_class else f"{cause.filesystem} volumes"
        return [_Step(f"{_STORAGE_ACTIONS[rule]} {storage}")]
    return [_Step(f"Resolve {rule}")]
