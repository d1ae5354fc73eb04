"""/validate for pods and templates."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from userns_guard.admission.context import ReviewContext
from userns_guard.admission.review import (
    Answer,
    changes_pod_spec,
    host_users_before_and_after,
    object_in,
)
from userns_guard.admission.revisions import returns_to_earlier_revision
from userns_guard.engine.decide import decide_addition, without_refusals_shared_with
from userns_guard.engine.occasion import occasion_of_creation, occasion_of_update
from userns_guard.kube.errors import ClusterError
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Decision, Finding, Occasion
from userns_guard.model.errors import GuardError
from userns_guard.model.wire import Meta, Object
from userns_guard.model.workload import Workload

_UNREADABLE = (msgspec.DecodeError, GuardError, RecursionError)


def validate_workload(context: ReviewContext) -> Answer:
    request = context.request
    if not _is_judged(context) or (workload := context.workload(request.object)) is None:
        return Answer()
    debugged = context.workload(request.old_object) if request.sub_resource else None
    with context.around(workload) as (workload, cluster):
        occasion = _occasion(context, workload.meta, cluster)
        if debugged:
            decision = decide_addition(debugged, workload, cluster, context.policy, context.now)
        else:
            decision = _decide_after_mutation(context, workload, cluster, occasion)
    notes: list[str] = []
    if request.operation == "UPDATE" and not debugged:
        if decision.denied and (as_rollback := _decide_as_rollback(context, workload, decision, notes)):
            occasion, decision = Occasion.EARLIER_REVISION, as_rollback
        if decision.inject and decision.mode == "enforce" and _host_users(context)[0] is False:
            notes.append(_injected_again(context, workload, cluster))
    if decision.exempt or not (decision.concerns or notes):
        return Answer(mode=decision.mode)
    answer = _answer(decision, occasion, notes)
    context.recorder.findings(request, workload, occasion, decision, answer, context.now)
    return answer


def may_be_a_change(context: ReviewContext) -> bool:
    """For a review that could not be judged: whatever the chart lets fail open must still pass."""
    if context.request.sub_resource:
        return False
    meta = Meta()
    with suppress(*_UNREADABLE):
        meta = (object_in(context.request.object, Object) or Object()).metadata
    try:
        return _is_judged(context) and _occasion(context, meta, context.view.cluster) is Occasion.CHANGE
    except _UNREADABLE:
        return True


def _decide_after_mutation(
    context: ReviewContext, workload: Workload, cluster: Cluster, occasion: Occasion
) -> Decision:
    """Injection fails open. A pod that it has missed will never be given a user namespace, and is judged so."""
    decision = context.decide(workload, cluster, occasion)
    if decision.inject and workload.is_pod and decision.mode == "enforce":
        on_host_users = replace(workload, spec=replace(workload.spec, host_users=True))
        return context.decide(on_host_users, cluster, occasion)
    return decision


def _decide_as_rollback(
    context: ReviewContext, workload: Workload, as_change: Decision, notes: list[str]
) -> Decision | None:
    """The milder decision for an update that returns to an earlier revision, or None for any other update.

    If the revisions cannot be listed, it adds a warning to `notes`: our own trouble must not block the way back.
    """
    if not context.policy.allow_rollback:
        return None

    def judge(template: Workload) -> Decision:
        with context.around(template) as (template, cluster):
            return context.decide(template, cluster, Occasion.EARLIER_REVISION)

    decision = judge(workload)
    if decision.denied and (present := context.workload(context.request.old_object)):
        decision = without_refusals_shared_with(judge(present), decision)
    if len(decision.refusals) >= len(as_change.refusals):
        return None
    try:
        return decision if returns_to_earlier_revision(context) else None
    except ClusterError as error:
        notes.append(f"this update is treated as a rollback, because earlier revisions could not be listed: {error}")
        return decision


def _injected_again(context: ReviewContext, workload: Workload, cluster: Cluster) -> str:
    way_out = f'get an exception for "{workload.goes_by}" (userns-guard exceptions add)'
    if context.policy.allow_rollback or not context.settings(cluster).require:
        way_out = f"set hostUsers: true in the pod template, or {way_out}"
    return (
        f"hostUsers: false is removed, but namespace {workload.namespace} injects it, so new pods of this "
        f"{workload.kind} will still run in a user namespace. To run them with host users, {way_out}."
    )


def _occasion(context: ReviewContext, meta: Meta, cluster: Cluster) -> Occasion:
    request, policy = context.request, context.policy
    if request.operation == "CREATE":
        return occasion_of_creation(request.user_info.username, meta if request.kind.kind == "Pod" else None, policy)
    injects = context.settings(cluster).inject
    return occasion_of_update(*_host_users(context), injects=injects, allow_rollback=policy.allow_rollback)


def _host_users(context: ReviewContext) -> tuple[bool | None, bool | None]:
    return host_users_before_and_after(context.request, context.policy.known_kinds)


def _is_judged(context: ReviewContext) -> bool:
    """Scaling, restarting, relabelling, changing finalizers and deleting are never judged."""
    request = context.request
    if request.operation == "CREATE":
        return not request.sub_resource
    if request.operation != "UPDATE":
        return False
    if request.kind.kind == "Pod":
        return request.sub_resource == "ephemeralcontainers"
    return not request.sub_resource and changes_pod_spec(request, context.policy.known_kinds)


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
