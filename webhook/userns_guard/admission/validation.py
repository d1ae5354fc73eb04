"""/validate for pods and templates."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from userns_guard.admission.recorder import ReviewRecorder
from userns_guard.admission.reply import Answer
from userns_guard.admission.review import Request, changes_pod_spec, host_users_before_and_after, object_in, workload_in
from userns_guard.admission.revisions import returns_to_earlier_revision
from userns_guard.admission.view import ClusterView, Deadline
from userns_guard.engine.decide import decide, decide_addition, namespace_settings, without_refusals_shared_with
from userns_guard.engine.occasion import occasion_of_creation, occasion_of_update
from userns_guard.kube.errors import ClusterError
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Decision, Finding, Occasion
from userns_guard.model.errors import GuardError
from userns_guard.model.wire import Meta, Object
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy


def validate_workload(
    request: Request,
    view: ClusterView,
    policy: Policy,
    recorder: ReviewRecorder,
    now: datetime,
    deadline: Deadline | None,
) -> Answer:
    if (
        not _is_judged(request, policy)
        or (workload := workload_in(request, request.object, policy.known_kinds)) is None
    ):
        return Answer()
    debugged = workload_in(request, request.old_object, policy.known_kinds) if request.sub_resource else None
    with view.around(workload, policy, now, deadline) as (workload, cluster):
        occasion = _occasion(request, workload.meta, cluster, policy, now)
        if debugged:
            decision = decide_addition(debugged, workload, cluster, policy, now)
        else:
            decision = _decide_after_mutation(workload, cluster, policy, occasion, now)
    notes: list[str] = []
    if request.operation == "UPDATE" and not debugged:
        if decision.denied and policy.allow_rollback:
            as_rollback = _decide_as_earlier_revision(request, workload, view, policy, now, deadline)
            if len(as_rollback.refusals) < len(decision.refusals):
                is_rollback, notes = _may_be_a_rollback(request, view, deadline)
                if is_rollback:
                    occasion, decision = Occasion.EARLIER_REVISION, as_rollback
        if (
            decision.inject
            and decision.mode == "enforce"
            and host_users_before_and_after(request, policy.known_kinds)[0] is False
        ):
            notes.append(_injected_again(workload, cluster, policy, now))
    if decision.exempt or not (decision.concerns or notes):
        return Answer(mode=decision.mode)
    answer = _answer(decision, occasion, notes)
    recorder.findings(request, workload, occasion, decision, answer, now)
    return answer


def may_be_a_change(request: Request, cluster: Cluster, policy: Policy, now: datetime) -> bool:
    """For a review that could not be judged: whatever the chart lets fail open must still pass."""
    if request.sub_resource:
        return False
    try:
        if not _is_judged(request, policy):
            return False
        return _occasion(request, _readable_metadata(request), cluster, policy, now) is Occasion.CHANGE
    except (msgspec.DecodeError, GuardError, RecursionError):
        return True


def _readable_metadata(request: Request) -> Meta:
    try:
        return (object_in(request.object, Object) or Object()).metadata
    except (msgspec.DecodeError, GuardError, RecursionError):
        return Meta()


def _decide_after_mutation(
    workload: Workload, cluster: Cluster, policy: Policy, occasion: Occasion, now: datetime
) -> Decision:
    """Injection fails open. A pod that it has missed will never be given a user namespace, and is judged so."""
    decision = decide(workload, cluster, policy, occasion, now)
    if decision.inject and workload.is_pod and decision.mode == "enforce":
        on_host_users = replace(workload, spec=replace(workload.spec, host_users=True))
        return decide(on_host_users, cluster, policy, occasion, now)
    return decision


def _decide_as_earlier_revision(
    request: Request, workload: Workload, view: ClusterView, policy: Policy, now: datetime, deadline: Deadline | None
) -> Decision:
    def judge(template: Workload) -> Decision:
        with view.around(template, policy, now, deadline) as (template, cluster):
            return decide(template, cluster, policy, Occasion.EARLIER_REVISION, now)

    earlier = judge(workload)
    if earlier.denied and (present := workload_in(request, request.old_object, policy.known_kinds)):
        return without_refusals_shared_with(judge(present), earlier)
    return earlier


def _may_be_a_rollback(request: Request, view: ClusterView, deadline: Deadline | None) -> tuple[bool, list[str]]:
    """The answer, and a warning if it is a guess: an outage of ours must not block the way back."""
    try:
        return returns_to_earlier_revision(request, view, deadline), []
    except ClusterError as error:
        return True, [f"this update is treated as a rollback, because earlier revisions could not be listed: {error}"]


def _injected_again(workload: Workload, cluster: Cluster, policy: Policy, now: datetime) -> str:
    way_out = f'get an exception for "{workload.goes_by}" (userns-guard exceptions add)'
    if policy.allow_rollback or not namespace_settings(workload.namespace, cluster, policy, now.date()).require:
        way_out = f"set hostUsers: true in the pod template, or {way_out}"
    return (
        f"hostUsers: false is removed, but namespace {workload.namespace} injects it, so new pods of this "
        f"{workload.kind} will still run in a user namespace. To run them with host users, {way_out}."
    )


def _occasion(request: Request, meta: Meta, cluster: Cluster, policy: Policy, now: datetime) -> Occasion:
    if request.operation == "CREATE":
        return occasion_of_creation(request.user_info.username, meta if request.kind.kind == "Pod" else None, policy)
    injects = namespace_settings(request.namespace, cluster, policy, now.date()).inject
    old, new = host_users_before_and_after(request, policy.known_kinds)
    return occasion_of_update(old, new, injects=injects, allow_rollback=policy.allow_rollback)


def _is_judged(request: Request, policy: Policy) -> bool:
    """Scaling, restarting, relabelling, finalizers and deleting are not."""
    if request.operation == "CREATE":
        return not request.sub_resource
    if request.operation != "UPDATE":
        return False
    if request.kind.kind == "Pod":
        return request.sub_resource == "ephemeralcontainers"
    return not request.sub_resource and changes_pod_spec(request, policy.known_kinds)


def _answer(decision: Decision, occasion: Occasion, notes: list[str]) -> Answer:
    refusing = set(decision.refusals)
    enforced = decision.mode == "enforce"

    def warning(finding: Finding) -> str:
        if finding in refusing:
            return f"{finding} Enforce mode would refuse this."
        if finding.level == "blocker" and occasion in (Occasion.BACKING_OUT, Occasion.EARLIER_REVISION):
            return f"{finding} Backing out is allowed; the next change is judged in full."
        return str(finding)

    # Where there are too many to show, each rule's first finding comes before any rule's second.
    turns: dict[str, int] = {}
    ranks: dict[Finding, tuple[int, bool]] = {}
    for finding in decision.concerns:
        turns[finding.rule] = turns.get(finding.rule, 0) + 1
        ranks.setdefault(finding, (turns[finding.rule], finding.level != "blocker"))
    ordered = sorted(ranks, key=ranks.__getitem__)
    return Answer(
        mode=decision.mode,
        refusals=[str(finding) for finding in ordered if enforced and finding in refusing],
        warnings=notes + [warning(finding) for finding in ordered if not (enforced and finding in refusing)],
        rules=list(turns),
    )
