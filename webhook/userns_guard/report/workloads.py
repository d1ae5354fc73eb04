"""One row for each top owner, from its templates and its live pods."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.catalog.kinds import without_random_suffix
from userns_guard.documents.reader import MIB
from userns_guard.engine.decide import decide
from userns_guard.engine.request_type import classify_next_pod
from userns_guard.engine.rules import FITNESS_RULES, inject_label_ignored, userns_required
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Decision, Finding, RequestType, Verdict
from userns_guard.model.hold import Hold
from userns_guard.model.isolation import MeasuredPod
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy
from userns_guard.report import exposure
from userns_guard.report.rows import FindingRow, HoldRow, WorkloadRow
from userns_guard.workloads.deployed import DeployedWorkload, TemplateOrPod
from userns_guard.workloads.progress import NextPod, Stage, progress_of

# A failing or held workload has that state whatever its verdict, so that it is never counted as ready.
State = Literal["in-user-namespace", "ready", "uncertain", "blocked", "held", "failing"]
# Only a measurement gives "isolated" or "not-isolated". docs/review.md describes the values.
Isolation = Literal["isolated", "not-isolated", "not-measured", "host-users"]

_SAY_WHY_WITHHELD = (userns_required.RULE.name, inject_label_ignored.RULE.name)
_WORST_LAST: tuple[Verdict, ...] = ("ready", "uncertain", "blocked")
_ITEM = re.compile(r"(\w+)\[(\d+)\]")
# A larger file is a dump that nobody edits, and finding a line in it costs far more than the report.
_MAX_LOCATED = MIB


class OwnerRow(WorkloadRow, kw_only=True):
    """`denied` is about its next change, which leaves running pods alone."""

    state: State
    user_namespace: Stage
    # The rules that would refuse a pod made to replace one of today's. That takes a service down, pod by pod.
    replacements_refused_by: tuple[str, ...]
    enforced: bool  # its namespace is in enforce mode
    steered: bool  # enforce mode steers its new pods
    stateful: bool  # its template mounts a PVC
    needs_steering: bool  # the verdict relies on steering, but audit mode does not steer
    pods: int
    running: int
    running_in_user_namespace: int  # and ready
    failing_in_user_namespace: int
    failure: str  # the reason of one of those pods, or of its last run
    host_root: bool | None  # None if only an image knows its user
    root_in_user_namespace: bool
    remaining_access: tuple[exposure.Access, ...]
    isolation: Isolation
    measured: tuple[MeasuredPod, ...] = ()
    pools: tuple[str, ...] = ()  # those that it is confined to, if not every pool suits it
    autopilot: str = ""  # its phase with the autopilot

    @property
    def refused_by(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(finding.rule for finding in self.findings if finding.refuses))

    @property
    def lacks_steering(self) -> bool:
        """Its verdict holds only once its namespace is in enforce mode."""
        return self.needs_steering and not self.enforced and self.verdict != "blocked"

    @property
    def lacks_injection(self) -> bool:
        """The webhook injects it, yet a pod has host users: it is older than that, or came during an outage."""
        return self.injected and self.enforced and self.isolation == "host-users" and not self.hold

    @property
    def could_move(self) -> bool:
        return self.state == "ready" and not (self.excepted or self.exempt or self.lacks_steering)

    @property
    def would_be_refused(self) -> bool:
        return self.denied or bool(self.replacements_refused_by)


class JudgedWorkload(Struct, frozen=True, gc=False):
    deployed: DeployedWorkload
    row: OwnerRow


def judge_workloads(
    deployed: Iterable[DeployedWorkload], cluster: Cluster, policy: Policy, now: datetime, *, installed: bool = True
) -> list[JudgedWorkload]:
    """Returns them sorted by namespace, kind and name."""
    by_file = sorted(
        deployed, key=lambda each: document.source if (document := each.templates_and_pods[0].document) else ""
    )
    judged = [JudgedWorkload(each, judge_workload(each, cluster, policy, now, installed=installed)) for each in by_file]
    return sorted(judged, key=lambda each: (each.row.namespace, each.row.kind, each.row.name, each.row.group))


def judge_workload(
    deployed: DeployedWorkload, cluster: Cluster, policy: Policy, now: datetime, *, installed: bool = True
) -> OwnerRow:
    """Where userns-guard is not `installed`, nothing is injected or steered, whatever the namespace's labels say."""
    changes = [(item, _as_written(item, cluster, policy, now)) for item in deployed.templates_and_pods]
    # A change is made to a template, or to a pod that has none.
    written = [(item, decision) for item, decision in changes if not item.has_template]
    new_pods = [_next_pod(item, decision, cluster, policy, now) for item, decision in changes]
    replacements = (each for each, (item, _) in zip(new_pods, changes, strict=True) if _is_replaced(item))
    admission = _admission(deployed, new_pods, installed)
    verdict = max((decision.verdict for _, decision in changes), key=_WORST_LAST.index)
    first, enforced = written[0][0], installed and changes[0][1].mode == "enforce"
    asks = any(item.workload.asks for item, _ in written)
    stage, failing_pods, failure = progress_of(deployed, _next_pod_gets(admission, asks, enforced), now)
    moved = 0 < deployed.running == deployed.in_user_namespace and verdict != "blocked"
    users = exposure.container_users(deployed, injected=admission.injected and enforced)
    return OwnerRow(
        namespace=deployed.namespace,
        group=deployed.group,
        kind=deployed.kind,
        name=deployed.name,
        goes_by=first.workload.goes_by,
        asks=asks,
        verdict=verdict,
        denied=any(decision.denied for _, decision in written),
        excepted=all(decision.excepted for _, decision in written),
        exempt=all(decision.exempt for _, decision in written),
        file=first.document.source if first.document else None,
        root=first.document.root if first.document else None,
        deployer=first.document.deployer if first.document else None,
        inject_label=next((item.workload.inject_label for item, _ in written if item.workload.inject_label), None),
        withheld=admission.withheld,
        awaits_turn=admission.awaits_turn,
        hold=HoldRow.of(admission.hold),
        findings=_findings(changes),
        user_namespace=stage,
        state=stage if stage in ("failing", "held") else "in-user-namespace" if moved else verdict,
        replacements_refused_by=tuple(sorted({finding.rule for each in replacements for finding in each.refusals})),
        injected=admission.injected,
        enforced=enforced,
        steered=admission.steered,
        stateful=any(decision.mounts_pvc for _, decision in changes[: len(deployed.templates)]),
        needs_steering=any(decision.needs_steering for _, decision in changes),
        pods=deployed.pod_count,
        running=deployed.running,
        running_in_user_namespace=deployed.in_user_namespace,
        failing_in_user_namespace=failing_pods,
        failure=failure,
        host_root=exposure.runs_as_host_root(users),
        root_in_user_namespace=exposure.runs_as_confined_root(users),
        remaining_access=exposure.remaining_access(deployed, cluster),
        isolation="not-measured" if users and all(user.in_user_namespace for user in users) else "host-users",
    )


class _Admission(NamedTuple):
    """What enforce mode does to a workload's new pods."""

    injected: bool
    withheld: str
    awaits_turn: bool
    steered: bool
    hold: Hold | None


def _admission(deployed: DeployedWorkload, new_pods: list[Decision], installed: bool) -> _Admission:
    """`new_pods` has a decision for each of its templates and pods."""
    templates, pods = new_pods[: len(deployed.templates)], new_pods[len(deployed.templates) :]
    # Live pods show what other webhooks add, so they say more than the template, unless it has left their hold behind.
    mutated = [each for each in pods if not (each.hold and any(other.inject for other in templates))] or templates
    # Where every template sets hostUsers, a pod that leaves it unset is only older.
    written = (item.workload.spec for item in deployed.templates_and_pods if not item.has_template)
    deciding = [*templates, *mutated] if any(spec.host_users is None for spec in written) else []
    own_template_withheld = len(templates) == 1 and templates[0].withheld
    injected = bool(deciding) and not own_template_withheld and any(each.inject for each in mutated)
    withheld = next((each.withheld for each in deciding if each.withheld and not each.awaits_turn), "")
    awaits_turn = not (withheld or injected) and any(each.awaits_turn for each in deciding)
    if (injected or awaits_turn) and not installed:
        injected, awaits_turn, withheld = False, False, "userns-guard is not installed"
    steered = installed and any(each.steering for each in mutated)
    hold = next((each.hold for each in deciding if each.hold), None)
    return _Admission(injected, withheld, awaits_turn, steered, hold)


def _next_pod_gets(admission: _Admission, asks: bool, enforced: bool) -> NextPod:
    if admission.hold:
        return "held"
    if not admission.injected and (admission.withheld or admission.awaits_turn):
        return "withheld" if admission.withheld else "awaiting-turn"
    if asks or not admission.injected:
        return "asks" if asks else "host-users"
    return "injected" if enforced else "injected-if-enforced"


def _is_replaced(item: TemplateOrPod) -> bool:
    return not item.workload.is_pod or item.workload.meta.controller is not None


def _as_written(item: TemplateOrPod, cluster: Cluster, policy: Policy, now: datetime) -> Decision:
    """No person applies an operator's pod, so it is judged as the webhook judges it when the operator makes it."""
    by_operator = classify_next_pod(item.workload, policy) is RequestType.OPERATOR_POD
    return decide(item.workload, cluster, policy, RequestType.OPERATOR_POD if by_operator else RequestType.CHANGE, now)


def _next_pod(item: TemplateOrPod, as_written: Decision, cluster: Cluster, policy: Policy, now: datetime) -> Decision:
    if as_written.findings and classify_next_pod(item.workload, policy) is RequestType.REPLACEMENT:
        return decide(item.workload, cluster, policy, RequestType.REPLACEMENT, now)
    return as_written


def _findings(changes: list[tuple[TemplateOrPod, Decision]]) -> tuple[FindingRow, ...]:
    """What a template and its pods, or two pods, have in common is listed once."""
    found: dict[tuple[object, ...], FindingRow] = {}
    # A template's finding covers its pods. An operator's pods may each be on another pool or StorageClass.
    by_cause = not any(item.has_template for item, _ in changes)
    template_is_injected = any(decision.inject for item, decision in changes if not item.has_template)
    for item, decision in changes:
        concerns, refusals = set(decision.concerns), set(() if item.has_template else decision.refusals)
        explains_withholding = template_is_injected and decision.withheld and not decision.hold
        own: dict[tuple[object, ...], list[Finding]] = {}
        for finding in decision.findings:
            # As written, a pod differs from its template only by being older, or by what keeps it from being injected.
            withheld = explains_withholding and finding.rule in _SAY_WHY_WITHHELD
            if not item.has_template or withheld or finding.rule in FITNESS_RULES:
                cause = (finding.cause.pools, finding.cause.storage_class) if by_cause and finding.cause else ()
                own.setdefault((*_identity(finding, item.workload), *cause), []).append(finding)
        for identity, findings in own.items():
            for number, finding in enumerate(findings):
                applies, refuses = finding in concerns, finding in refusals
                if known := found.get(key := (*identity, number)):
                    found[key] = replace(known, applies=known.applies or applies, refuses=known.refuses or refuses)
                else:
                    found[key] = _row(finding, item, applies, refuses)
    return tuple(found.values())


def _row(finding: Finding, item: TemplateOrPod, applies: bool, refuses: bool) -> FindingRow:
    document = item.document
    location: tuple[str, int | None] | None = None
    if document:
        location = document.place(finding.path) if len(document.text) <= _MAX_LOCATED else (document.source, None)
    is_owned_pod = (item.workload.is_pod or item.has_template) and _is_replaced(item)
    pod = item.workload.pod_meta.name if is_owned_pod else None
    return FindingRow.of(finding, applies=applies, refuses=refuses, location=location, pod=pod)


def _identity(finding: Finding, workload: Workload) -> tuple[object, ...]:
    """Injected containers and volumes shift the indexes in a path, so findings are compared by name."""
    spec = workload.spec

    def by_name(match: re.Match[str]) -> str:
        index = int(match[2])
        if workload.claim_templates and finding.path == workload.claim_template_path(index):
            return f"volumes[{workload.claim_templates[index].metadata.name}]"
        if match[1] == "volumes":
            return f"volumes[{spec.volumes[index].name}]"
        containers = {"containers": spec.containers, "initContainers": spec.init_containers}.get(match[1])
        return f"containers[{containers[index].name}]" if containers else match[0]

    field = finding.path.removeprefix(f"{workload.path}.").removeprefix("spec.")
    where = "" if finding.rule.startswith("node-") else _ITEM.sub(by_name, field, count=1)
    # Runs that differ only by a generated suffix share their findings.
    lasting = without_random_suffix(workload.goes_by)
    name = lasting if lasting == workload.top_owner.name else workload.goes_by
    return finding.rule, finding.level, finding.waived, where, name
