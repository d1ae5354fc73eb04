"""The one place where a workload is judged, for the webhook and for every command."""

from datetime import date, datetime
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.engine import fixes
from userns_guard.engine.idmap import volume_problems
from userns_guard.engine.injection import EXCEPTIONS_DEPEND_ON, Withheld, settle_injection
from userns_guard.engine.resolve.mounts import mounts_of
from userns_guard.engine.resolve.placement import Placement, place
from userns_guard.engine.rules import FITNESS_RULES, RULES, RULES_BY_NAME, node_incompatible, node_mixed, windows
from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Cause, Decision, Finding, RequestType, Verdict
from userns_guard.model.workload import Workload
from userns_guard.policy.exceptions import EVERY_RULE
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings, settings_of

_FITNESS = tuple(rule for rule in RULES if rule.judges == "fitness")
_AS_WRITTEN = tuple(rule for rule in RULES if rule.judges == "as-written")
_COUNTS, _IS_CLAIM = attrgetter("counts"), attrgetter("is_claim")
_COVERED_AFTER_EXPIRY = (RequestType.REPLACEMENT, RequestType.OPERATOR_POD, RequestType.EARLIER_REVISION)


def namespace_settings(name: str, cluster: Cluster, policy: Policy, today: date) -> Settings:
    settings = settings_of(cluster.namespace(name), policy, today, RULES_BY_NAME)
    # With the gate off the API server drops hostUsers, so requiring it would refuse every pod.
    return replace(settings, require=False, inject=False) if cluster.gate_off else settings


def decide(
    workload: Workload,
    cluster: Cluster,
    policy: Policy,
    request_type: RequestType,
    now: datetime,
    *,
    mutated: bool = False,
) -> Decision:
    """Judges a workload in one request. `now` is in UTC. `mutated` says that it is too late to inject this pod."""
    subject, waived = _subject_of(workload, cluster, policy, request_type, now.date())
    settings, placement = subject.settings, subject.placement
    exempt = settings.exempt or workload.is_mirror
    runner = _RuleRunner(subject, waived, cluster.stale)

    fitness = runner.run(_FITNESS)
    if workload.spec.host_users is None and not exempt:
        missed = mutated and settings.mode == "enforce"
        settle_injection(subject, fitness, runner.fatal, cluster, request_type, missed=missed)
        # The webhook reads no pods, so what only they prove counts for the verdict and not for injection.
        by_pvc = cluster.proven_claims and any(mount.proven for mount in subject.mounts)
        by_pods = subject.injected and (by_pvc or cluster.recorded_nodes is not None)
        if by_pods and not decide(workload, cluster.without_evidence_of_pods(), policy, request_type, now).inject:
            why = Withheld.PROVEN_ONLY_BY_A_POD if by_pvc else Withheld.NODE_PROVEN_ONLY_BY_A_POD
            subject.injected, subject.withheld = False, why.value
    as_written = runner.run(_AS_WRITTEN)

    findings, asks = (*fitness, *as_written), workload.asks
    concerns = tuple(filter(_COUNTS, findings if asks else as_written))
    steers = _steers(subject, waived, request_type)
    refusals = _refusals(concerns, runner.fatal, request_type, steers, placement) if concerns and not exempt else ()

    return Decision(
        mode=settings.mode,
        findings=findings,
        verdict=_verdict(fitness),
        concerns=concerns,
        refusals=refusals,
        exempt=exempt,
        excepted=subject.host_users_exception is not None,
        inject=subject.injected,
        withheld=subject.withheld,
        awaits_turn=subject.awaits_turn,
        excused_by_holds=settings.require and subject.excused_by_holds,
        hold=subject.hold,
        steering=placement.steering if steers and (asks or subject.injected) else (),
        needs_steering=bool(placement.steered_off),
        mounts_pvc=any(map(_IS_CLAIM, subject.mounts)),
    )


def decide_addition(before: Workload, after: Workload, cluster: Cluster, policy: Policy, now: datetime) -> Decision:
    """Judges only what ephemeral containers add to a running pod, so that any pod can be debugged."""
    known = set(decide(before, cluster, policy, RequestType.CHANGE, now).concerns)
    decision = decide(after, cluster, policy, RequestType.CHANGE, now)

    def added(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(f for f in findings if f not in known and f.rule in FITNESS_RULES)

    return replace(decision, concerns=added(decision.concerns), refusals=added(decision.refusals))


def with_unsteered_risk(
    decision: Decision, workload: Workload, cluster: Cluster, policy: Policy, now: datetime
) -> Decision:
    """A Decision counts on steering, which audit mode does not do. This adds the risk that remains without it."""
    rule = node_mixed.RULE
    if decision.mode != "audit" or not (decision.needs_steering and workload.asks):
        return decision
    subject, waived = _subject_of(workload, cluster, policy, RequestType.CHANGE, now.date(), steer=False)
    support = subject.placement.support
    remedy = support.remedy(subject.placement.candidates & support.incompatible, "them")
    fix = f"{remedy}, or label the namespace {keys.MODE}=enforce, as audit mode does not steer pods off them."
    risks = [
        replace(f, level="risk", fix=fix) for f in _RuleRunner(subject, waived, cluster.stale).run((rule,)) if f.counts
    ]
    return replace(decision, concerns=(*decision.concerns, *risks))


def without_refusals_shared_with(present: Decision, earlier: Decision) -> Decision:
    """Returning to an earlier revision is not refused for a problem that the present template has too."""
    known = set(map(_problem_of, present.concerns))
    return replace(earlier, refusals=tuple(f for f in earlier.refusals if _problem_of(f) not in known))


def _problem_of(finding: Finding) -> tuple[str, Cause | str]:
    """What two revisions can have in common. A cause stays the same when its volume or container moves in a list."""
    return finding.rule, finding.cause or finding.path


def _subject_of(
    workload: Workload, cluster: Cluster, policy: Policy, request_type: RequestType, today: date, *, steer: bool = True
) -> tuple[Subject, set[str]]:
    """Looks up all that the rules need to know of a workload, and the names of the rules that are waived for it."""
    settings = namespace_settings(workload.namespace, cluster, policy, today)
    host_users_exception, expired, waived = None, [], set[str]()
    for grant in settings.grants_for(workload):
        if grant.entry.expires < today:
            expired.append(grant)
            # An expired exception only ever helps: it no longer forbids a user namespace.
            if request_type not in _COVERED_AFTER_EXPIRY or (grant.entry.keeps_host_users and workload.asks):
                continue
        waived.update(grant.entry.waived)
        if grant.entry.keeps_host_users:
            host_users_exception = host_users_exception or grant
    if EVERY_RULE in waived:
        waived.update(RULES_BY_NAME)

    containers = workload.spec.all_containers()
    mounts = mounts_of(workload, containers, cluster, policy.storage)
    steer = steer and policy.nodes.steer and not settings.exempt and not workload.is_mirror
    placement = place(workload, mounts, cluster, policy.nodes, steer)
    problems = volume_problems(mounts, placement) if mounts else []
    subject = Subject(
        workload,
        workload.spec,
        containers,
        mounts,
        problems,
        placement,
        policy,
        settings,
        host_users_exception,
        expired,
    )
    if workload.spec.host_users is None and (holds := cluster.holds.get(workload.namespace)):
        subject.holds, subject.hold = holds, holds.on(workload)
    if workload.spec.host_users is None and (migrations := cluster.migrations.get(workload.namespace)):
        subject.migrations = migrations
    return subject, waived


class _RuleRunner(Struct, gc=False):
    """Turns the rules' problems into findings, at the level that the policy and the evidence allow."""

    subject: Subject
    waived: set[str]
    stale: frozenset[str]
    fatal: set[Finding] = set()  # those that keep the pod from starting, whatever level they were given
    way_out: str = ""  # cached, because working it out reads every container

    def run(self, rules: tuple[Rule, ...]) -> list[Finding]:
        found, subject = [], self.subject
        for rule in rules:
            for problem in rule.check(subject):
                if finding := self._finding(rule, problem):
                    found.append(finding)
        return found

    def _finding(self, rule: Rule, problem: Problem) -> Finding | None:
        level = self.subject.policy.levels.get(rule.name, rule.level)
        message, fix = problem.message, problem.fix
        if level == "blocker" and problem.uncertain:
            level = "risk"
        elif level == "blocker" and (stale := self.stale.intersection((*problem.rests_on, *EXCEPTIONS_DEPEND_ON))):
            level = "risk"
            message += f" Not refused, as the webhook's view of {' and '.join(sorted(stale))} is out of date."
        if level == "blocker" and rule.judges == "fitness":
            self.way_out = self.way_out or _way_to_host_users(self.subject)
            fix += f", or {self.way_out}"
        finding = Finding(
            rule.name,
            "note" if level == "ignore" else level,
            rule.name in self.waived,
            problem.path,
            message,
            fix + ".",
            problem.cause,
        )
        if rule.fatal and not problem.uncertain:
            self.fatal.add(finding)
        return None if level == "ignore" else finding


def _way_to_host_users(subject: Subject) -> str:
    needs_exception = subject.settings.require and not subject.host_users_exception and not any(windows.check(subject))
    return fixes.way_to_host_users(subject.workload, needs_exception, subject.settings.namespace)


def _refusals(
    concerns: tuple[Finding, ...], fatal: set[Finding], request_type: RequestType, steers: bool, placement: Placement
) -> tuple[Finding, ...]:
    if request_type is RequestType.ROLLBACK:
        return ()
    blockers = tuple(f for f in concerns if f.level == "blocker")
    if request_type not in (RequestType.REPLACEMENT, RequestType.EARLIER_REVISION):
        return blockers
    # A pod that steering holds Pending is let through, so that an autoscaler sees it.
    waits = request_type is RequestType.REPLACEMENT and steers and placement.kept_pending
    return tuple(f for f in blockers if f in fatal and not (waits and f.rule == node_incompatible.RULE.name))


def _verdict(fitness: list[Finding]) -> Verdict:
    levels = {finding.level for finding in fitness if not finding.waived}
    return "blocked" if "blocker" in levels else "uncertain" if "risk" in levels else "ready"


def _steers(subject: Subject, waived: set[str], request_type: RequestType) -> bool:
    placement = subject.placement
    if not placement.unavoidable:
        return True
    # Steering would leave it Pending. A new pod is refused instead, and a tolerated one must reach its node.
    rule = node_incompatible.RULE.name
    tolerated = rule in waived or subject.policy.levels.get(rule, "blocker") != "blocker"
    return request_type is RequestType.REPLACEMENT and not tolerated
