"""/validate for pods and templates."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from userns_guard.admission.context import ReviewContext
from userns_guard.admission.review import Answer, object_in, value_at
from userns_guard.engine.decide import decide_addition, without_refusals_shared_with
from userns_guard.engine.occasion import occasion_of_creation, occasion_of_update
from userns_guard.kube.errors import ClusterError
from userns_guard.kube.resources import (
    CONTROLLER_REVISIONS,
    DAEMON_SETS,
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
    Resource,
)
from userns_guard.model import wire
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Decision, Finding, Occasion
from userns_guard.model.errors import GuardError
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.wire import Meta, Object
from userns_guard.model.workload import Workload

_UNREADABLE = (msgspec.DecodeError, GuardError, RecursionError)

# Where a ReplicaSet, and the data of a ControllerRevision, keep the pod spec
_REVISION_POD_SPEC = "spec.template.spec"
_REVISIONS_OF_BUILT_IN = {
    DEPLOYMENTS.kind: (REPLICA_SETS,),
    STATEFUL_SETS.kind: (CONTROLLER_REVISIONS,),
    DAEMON_SETS.kind: (CONTROLLER_REVISIONS,),
}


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
        return decision if _returns_to_earlier_revision(context, workload) else None
    except ClusterError as error:
        notes.append(f"this update is treated as a rollback, because earlier revisions could not be listed: {error}")
        return decision


def _returns_to_earlier_revision(context: ReviewContext, workload: Workload) -> bool:
    """Whether the workload owns a revision with the new pod spec. Raises ClusterError if they cannot be listed."""
    request, kind = context.request, workload.entry
    if not context.view.watched or kind.pod_spec != _REVISION_POD_SPEC:
        return False
    # Argo Rollouts keeps the one, OpenKruise the other. A custom resource's selector may mean anything.
    resources: tuple[Resource, ...] = (REPLICA_SETS, CONTROLLER_REVISIONS)
    query = {}
    if "." not in kind.group:
        resources = _REVISIONS_OF_BUILT_IN.get(kind.kind, ())
        if resources and (selector := object_in(value_at(request.old_object, "spec.selector"), LabelSelector)):
            query = {"labelSelector": str(selector)}  # revisions carry the pods' labels
    uid, wanted = wire.decode(request.old_object, Object).metadata.uid, _whole_pod_spec(request.object)
    for resource in resources:
        path = f"data.{_REVISION_POD_SPEC}" if resource is CONTROLLER_REVISIONS else _REVISION_POD_SPEC
        for revision in context.view.list_now(resource, request.namespace, Raw, query, context.deadline):
            owner = wire.decode(revision, Object).metadata.controller
            with suppress(*_UNREADABLE):  # an operator may keep anything in a ControllerRevision
                if owner and owner.uid == uid and _whole_pod_spec(revision, path) == wanted:
                    return True
    return False


def _whole_pod_spec(item: Raw, path: str = _REVISION_POD_SPEC) -> Any:
    """Includes the fields that no rule reads. Some versions of Kubernetes store null for what is not set."""
    return wire.without_nulls(msgspec.json.decode(value_at(item, path)))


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
        return occasion_of_creation(request.user_info.username, meta if request.is_pod else None, policy)
    injects = context.settings(cluster).inject
    return occasion_of_update(*_host_users(context), injects=injects, allow_rollback=policy.allow_rollback)


def _host_users(context: ReviewContext) -> tuple[bool | None, bool | None]:
    old, new = context.before_and_after("hostUsers")
    return msgspec.json.decode(old), msgspec.json.decode(new)


def _is_judged(context: ReviewContext) -> bool:
    """Scaling, restarting, relabelling, changing finalizers and deleting are never judged."""
    request = context.request
    if request.operation == "CREATE":
        return not request.sub_resource
    if request.operation != "UPDATE":
        return False
    if request.is_pod:
        return request.sub_resource == "ephemeralcontainers"
    if request.sub_resource:
        return False
    old, new = context.before_and_after()  # whole, with the fields that no rule reads: a new image is a change too
    return old != new and msgspec.json.decode(old) != msgspec.json.decode(new)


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
