"""All that can be learnt before a change: that it is wanted and safe, that it would pass, and that it can be undone."""

from msgspec.structs import replace

from userns_guard.engine.decide import decide
from userns_guard.engine.occasion import occasion_of_update
from userns_guard.kube.client import Client, Json
from userns_guard.kube.errors import ApiError, ForbiddenError
from userns_guard.kube.resources import EVENTS, JOBS, PODS, REPLICA_SETS, Resource
from userns_guard.migrate.checks import first_complaint
from userns_guard.migrate.fitness import fitness_of
from userns_guard.migrate.movable import Movable, in_pod_spec
from userns_guard.migrate.plan import Step
from userns_guard.migrate.pods import is_changed, jobs_of, pods_of, why_unhealthy
from userns_guard.migrate.record import VERSION, Record
from userns_guard.migrate.recovery import value_on_rollback
from userns_guard.migrate.session import Session, View
from userns_guard.migrate.watching import may_pass
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES, NODES
from userns_guard.model.decision import Finding
from userns_guard.model.wire import Object, timestamp
from userns_guard.model.workload import pod_workload
from userns_guard.sources.owners import Deployed, Owners

_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_TO_WATCH = (("list", PODS), ("list", EVENTS))
_TO_FREE = {"StatefulSet": PODS, "DaemonSet": PODS, "CronJob": JOBS}


def why_stale(step: Step, movable: Movable | None) -> str:
    if movable is None:
        return "it is not in the cluster any more"
    if step.template_hash and step.template_hash != movable.template_hash:
        return "its pod template has changed since the plan was made"
    # With a record, it may be our own rollback that wrote this.
    if step.template_hash and movable.workload.spec.host_users and not step.opted_out and movable.record is None:
        return "someone has written hostUsers: true since the plan was made"
    return ""


def why_not_again(client: Client, movable: Movable) -> str:
    """What became of an earlier change that speaks against another, unless a person asks for it."""
    record, skip = movable.record, f"go on with --skip {movable.target.argument}."
    if record and record.state == "rolled-back" and record.detail:
        ways = f"Mend it and give --retry, or {skip}"
        return f"it failed at {record.time}, and was rolled back. {ways} Cause: {record.detail}"
    if movable.standing == "undone" or (record is None and _had_a_record(client, movable)):
        return f"it was changed before, and someone took hostUsers: false out again. Give --retry, or {skip}"
    return ""


def why_not_change(session: Session, step: Step, movable: Movable, view: View) -> str:
    """Empty where nothing speaks against it."""
    if unseen := sorted(view.cluster.unlisted & {NODES.plural, NAMESPACES.plural}):
        return f"it cannot be judged, as you may not list {' or '.join(unseen)}"
    if not view.chosen.known:
        return "it cannot be judged, as you may not read the installed policy; name it with --policy"
    if owner := movable.meta.controller:
        return f"{owner.kind} {owner.name} owns it, and would undo the change"
    if hold := fitness_of(_with_pods(session.client, movable), view).hold(step.accept):
        how = " To move it even so, name it with --include when you plan." if hold.category == "uncertain" else ""
        return f"{hold.why} {hold.remedy}".rstrip() + how
    if lack := _missing_right(session.client, movable):
        return lack
    if trouble := why_unhealthy(session.client, movable):
        return f"it is not healthy now: {trouble}"
    if refusal := _why_change_fails(session.client, movable) or _why_rollback_fails(session.client, movable, view):
        return refusal
    if complaint := first_complaint(session.checks, step.target):
        return f"even before the change, {complaint}"
    return ""


def first_record(client: Client, movable: Movable) -> Record:
    earlier = tuple(job.metadata.name for job in jobs_of(client, movable) if is_changed(job.spec.template))
    return replace(_record_of(movable), earlier_jobs=earlier)


def _had_a_record(client: Client, movable: Movable) -> bool:
    """`kubectl rollout undo` takes a Deployment's annotations back too, but its ReplicaSets keep copies."""
    if movable.target.kind != "Deployment":
        return False
    query = {"labelSelector": str(movable.spec.selector)}
    try:
        sets = [
            each.metadata for each in client.items(REPLICA_SETS, movable.target.namespace, shape=Object, query=query)
        ]
    except ForbiddenError:
        return False
    return any(m.controller and m.controller.uid == movable.meta.uid and keys.MIGRATION in m.annotations for m in sets)


def _with_pods(client: Client, movable: Movable) -> Deployed:
    """Live pods show what other webhooks add to them."""
    owners = Owners()
    owners.add_controller(movable.workload, None)
    for pod in pods_of(client, movable) if movable.target.kind != "CronJob" else ():
        if workload := pod_workload(pod, movable.target.namespace):
            owners.add_pod(workload, pod.status.phase)
    return owners.grouped()[0]


def _record_of(movable: Movable) -> Record:
    written = movable.workload.spec.host_users
    return Record(VERSION, "changed", timestamp(), movable.template_hash, "true" if written else "unset")


def _missing_right(client: Client, movable: Movable) -> str:
    namespace, needs = movable.target.namespace, list(_TO_WATCH)
    if stuck := _TO_FREE.get(movable.target.kind):
        needs.append(("delete", stuck))
    for verb, resource in needs:
        wanted = {"namespace": namespace, "verb": verb, "group": resource.group, "resource": resource.plural}
        if not client.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": wanted}})["status"]["allowed"]:
            return f"you may not {verb} {resource.plural} in {namespace}, which watching it and rolling it back need"
    return ""


def _why_change_fails(client: Client, movable: Movable) -> str:
    answer = _dry_run(client, movable, {"hostUsers": False})
    if isinstance(answer, str):
        return f"the API server would refuse the change: {answer}"
    if not answer.asks:
        return "the API server drops hostUsers; turn on its feature gate UserNamespacesSupport"
    return ""


def _why_rollback_fails(client: Client, movable: Movable, view: View) -> str:
    """A step from hostUsers: false cannot be rehearsed before the field is there, so the engine judges it.

    The server is asked about the nearest thing, another change that ends in the rollback's value. A refusal of that
    which the engine did not foresee shows a policy that we do not know.
    """
    spec, injects = movable.workload.spec, view.injects(movable.target.namespace)
    value = value_on_rollback(False, _record_of(movable), injects)
    if refusals := _refusals(movable, False, value, view):
        return f"the policy would refuse its rollback (allowRollback is false): {refusals[0]}"

    grace = movable.template["spec"].get("terminationGracePeriodSeconds", 30)
    answer = _dry_run(client, movable, {"hostUsers": value, "terminationGracePeriodSeconds": grace + 1})
    if isinstance(answer, str) and not any(f.rule in answer for f in _refusals(movable, spec.host_users, value, view)):
        return (
            f"the API server may refuse its rollback, and the policy from {view.chosen.origin} does not say why "
            f"(name the webhook's own with --policy): {answer}"
        )
    return ""


def _refusals(movable: Movable, old: bool | None, value: bool | None, view: View) -> tuple[Finding, ...]:
    new, injects = replace(movable.workload.spec, host_users=value), view.injects(movable.target.namespace)
    occasion = occasion_of_update(old, value, injects=injects, allow_rollback=view.policy.allow_rollback)
    decision = decide(replace(movable.workload, spec=new), view.cluster, view.policy, occasion, view.now)
    return decision.refusals if decision.mode == "enforce" else ()


def _dry_run(client: Client, movable: Movable, pod_spec: Json) -> Movable | str:
    """What would be stored, or why nothing would."""
    namespace, kind, name = movable.target
    try:
        return Movable(kind, client.patch(movable.resource, name, namespace, in_pod_spec(kind, pod_spec), dry_run=True))
    except ApiError as error:
        if may_pass(error):
            raise
        return str(error)
