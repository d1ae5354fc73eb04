"""Whether a workload may be moved, read off the engine's findings. The plan asks, and `apply` asks again."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from userns_guard.engine.rules import RULES_BY_NAME, node_incompatible, volume_unproven
from userns_guard.migrate.session import View
from userns_guard.report.rows import FindingRow
from userns_guard.report.workloads import OwnerRow, judge_workload
from userns_guard.sources.owners import Deployed

Category = Literal["nodes", "storage", "uncertain", "ci-runner", "needs-exception", "excepted", "exempt", "by-hand"]


class Hold(NamedTuple):
    """Why a workload stays where it is, and what would move it."""

    category: Category
    why: str
    remedy: str


class Fitness(NamedTuple):
    row: OwnerRow
    enforced: bool
    stateful: bool
    # Findings that a person must accept by name. A waiver of a blocker lets them try; it is no reason for us to.
    doubts: tuple[FindingRow, ...]

    @property
    def doubted_rules(self) -> tuple[str, ...]:
        return tuple(sorted({finding.rule for finding in self.doubts}))

    def hold(self, accepted: Collection[str] = ()) -> Hold | None:
        if self.row.excepted:
            return Hold("excepted", "an exception keeps its host users.", "")
        if self.row.exempt:
            return Hold("exempt", "the policy exempts its namespace.", "")
        if blockers := [finding for finding in self.doubts if finding.level == "blocker" and not finding.waived]:
            if lasting := [finding for finding in blockers if finding.rule != node_incompatible.RULE.name]:
                return _hold("needs-exception", lasting[0])
            return _hold("nodes", blockers[0])
        if self.row.needs_steering and not self.enforced:
            why = "it could land on an incompatible node, as only enforce mode steers pods off them."
            return Hold("nodes", why, "Fix those nodes, or put its namespace in enforce mode.")
        for finding in self.doubts:
            if self.stateful and finding.rule == volume_unproven.RULE.name:
                return _hold("storage", finding)
        return next((_hold("uncertain", finding) for finding in self.doubts if finding.rule not in accepted), None)


def fitness_of(deployed: Deployed, view: View) -> Fitness:
    row = judge_workload(deployed, view.cluster, view.policy, view.now)
    doubts = tuple(
        finding
        for finding in row.findings
        if RULES_BY_NAME[finding.rule].judges == "fitness" and (finding.counts or finding.level == "blocker")
    )
    stateful = deployed.kind == "StatefulSet" or row.stateful
    return Fitness(row, view.settings(deployed.namespace).mode == "enforce", stateful, doubts)


def _hold(category: Category, finding: FindingRow) -> Hold:
    return Hold(category, f"{finding.rule}: {finding.message}", finding.fix)
