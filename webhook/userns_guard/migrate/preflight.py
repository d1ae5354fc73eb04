"""The checks before a change: that it is still wanted, that it is safe and would be admitted, and can be undone."""

from datetime import UTC, datetime

from msgspec.structs import replace

from userns_guard.engine.decide import decide
from userns_guard.engine.occasion import OptIn, occasion_of_update
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ApiError, ForbiddenError
from userns_guard.kube.resources import EVENTS, JOBS, PODS, REPLICA_SETS
from userns_guard.migrate.eligibility import Eligibility
from userns_guard.migrate.plan_file import PlanEntry
from userns_guard.migrate.pods import jobs_of, pods_of, selector_of
from userns_guard.migrate.rollback import host_users_after_rollback
from userns_guard.migrate.run import Migration, injects, is_transient
from userns_guard.migrate.workload import LiveWorkload, pod_spec_patch
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES, NODES
from userns_guard.model.decision import Finding
from userns_guard.model.resource import Resource
from userns_guard.model.wire import Json, Object
from userns_guard.policy.policy import Policy
from userns_guard.report.commands import Commands
from userns_guard.sources.owners import DeployedWorkload, Owners
from userns_guard.sources.source import ClusterState

_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_DELETED_BY_ROLLBACK = {"StatefulSet": PODS, "DaemonSet": PODS, "CronJob": JOBS}


def why_outdated(entry: PlanEntry, live: LiveWorkload) -> str:
    if entry.template_hash and entry.template_hash != live.template_hash:
        return "its pod template has changed since the plan was made"
    # If there is a record, our own rollback may have written it.
    if entry.template_hash and live.host_users and not entry.opted_out and live.record is None:
        return "someone has written hostUsers: true since the plan was made"
    return ""


def why_needs_retry(client: Client, live: LiveWorkload) -> str:
    """Says how an earlier attempt ended, if it failed or someone undid it."""
    record, skip = live.record, f"go on with --skip {live.target.argument}."
    if record and record.state == "rolled-back" and record.detail:
        ways = f"Fix it and give --retry, or {skip}"
        return f"it failed at {record.time}, and was rolled back. {ways} Cause: {record.detail}"
    if live.state == "undone" or (record is None and _had_a_record(client, live)):
        return f"it was changed before, and someone took hostUsers: false out again. Give --retry, or {skip}"
    return ""


def why_not_change(run: Migration, entry: PlanEntry, live: LiveWorkload, state: ClusterState) -> str:
    """Returns the first reason not to change the workload now, or "" if there is none."""
    if unlisted := sorted(state.cluster.unlisted & {NODES.plural, NAMESPACES.plural}):
        return f"it cannot be judged, as you may not list {' or '.join(unlisted)}"
    if not state.chosen_policy.known:
        return "it cannot be judged, as you may not read the installed policy; name it with --policy"
    if owner := live.meta.controller:
        return f"{owner.kind} {owner.name} owns it, and would undo the change"
    eligibility = Eligibility(_with_pods(run.client, live, state.policy), state)
    if unsafe := eligibility.why_unsafe(entry.accept) or eligibility.why_held(Commands()):
        how = " To move it even so, name it with --include when you plan." if unsafe.category == "uncertain" else ""
        return f"{unsafe.why} {unsafe.remedy}".rstrip() + how
    if missing := _missing_permission(run.client, live):
        return missing
    if unhealthy := _why_unhealthy(run.client, live):
        return f"it is not healthy now: {unhealthy}"
    if refusal := _why_change_fails(run.client, live) or _why_rollback_fails(run.client, live, state):
        return refusal
    if failure := run.why_checks_fail(entry.target):
        return f"even before the change, {failure}"
    return ""


def _had_a_record(client: Client, live: LiveWorkload) -> bool:
    """`kubectl rollout undo` restores a Deployment's annotations too, but its ReplicaSets keep copies of them."""
    if live.kind != "Deployment":
        return False
    query = {"labelSelector": str(selector_of(live))}
    try:
        sets = [each.metadata for each in client.items(REPLICA_SETS, live.target.namespace, shape=Object, query=query)]
    except ForbiddenError:
        return False
    return any(m.controller and m.controller.uid == live.meta.uid and keys.MIGRATION in m.annotations for m in sets)


def _with_pods(client: Client, live: LiveWorkload, policy: Policy) -> DeployedWorkload:
    """Running pods show what other webhooks add to the template."""
    owners = Owners(policy)
    owners.add_controller(live.workload)
    for pod in pods_of(client, live):
        if workload := policy.known_kinds.pod_workload(pod, live.target.namespace):
            owners.add_pod(workload, pod.status)
    return owners.workloads().deployed[0]


def _missing_permission(client: Client, live: LiveWorkload) -> str:
    namespace, needs = live.target.namespace, [("list", PODS), ("list", EVENTS)]
    if deleted := _DELETED_BY_ROLLBACK.get(live.kind):
        needs.append(("delete", deleted))
    for verb, resource in needs:
        wanted = {"namespace": namespace, "verb": verb, "group": resource.group, "resource": resource.plural}
        if not client.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": wanted}})["status"]["allowed"]:
            return f"you may not {verb} {resource.plural} in {namespace}, which is needed to watch it and roll it back"
    return ""


def _why_unhealthy(client: Client, live: LiveWorkload) -> str:
    """A failure from before the change could not be told from one that the change causes."""
    finished = [job for job in jobs_of(client, live) if job.job_finished and not job.has_change]
    if finished and finished[-1].job_failed:
        return f"its last run, Job {finished[-1].metadata.name}, failed"
    return live.why_not_rolled_out


def _why_change_fails(client: Client, live: LiveWorkload) -> str:
    answer = _dry_run(client, live, {"hostUsers": False})
    if isinstance(answer, str):
        return f"the API server would refuse the change: {answer}"
    return "" if answer.asks else "the API server drops hostUsers; turn on its feature gate UserNamespacesSupport"


def _why_rollback_fails(client: Client, live: LiveWorkload, state: ClusterState) -> str:
    """Removing hostUsers: false cannot be dry-run before the field is there, so the engine judges it.

    The API server is asked about the nearest thing: another change that ends with the rollback's value. If it refuses
    that and the engine would not, some admission policy that we do not know of is in force.
    """
    value = host_users_after_rollback(
        False, live.new_record(), injects(state, live.target.namespace) or live.is_labelled
    )
    if refusals := _refusals(live, False, value, state):
        return f"the policy would refuse its rollback (allowRollback is false): {refusals[0]}"

    grace = live.template["spec"].get("terminationGracePeriodSeconds", 30)
    answer = _dry_run(client, live, {"hostUsers": value, "terminationGracePeriodSeconds": grace + 1})
    if isinstance(answer, str) and not any(f.rule in answer for f in _refusals(live, live.host_users, value, state)):
        return (
            f"the API server may refuse its rollback, and the policy from {state.chosen_policy.origin} does not "
            f"say why (name the webhook's own with --policy): {answer}"
        )
    return ""


def _refusals(live: LiveWorkload, old: bool | None, new: bool | None, state: ClusterState) -> tuple[Finding, ...]:
    """Returns the findings for which the webhook would refuse to change hostUsers from `old` to `new`."""
    spec, injected = replace(live.workload.spec, host_users=new), injects(state, live.target.namespace)
    occasion = occasion_of_update(OptIn(old), OptIn(new), injects=injected, allow_rollback=state.policy.allow_rollback)
    decision = decide(replace(live.workload, spec=spec), state.cluster, state.policy, occasion, datetime.now(UTC))
    return decision.refusals if decision.mode == "enforce" else ()


def _dry_run(client: Client, live: LiveWorkload, pod_spec: Json) -> LiveWorkload | str:
    """Returns the workload as it would be stored, or the API server's reason for refusing."""
    namespace, kind, name = live.target
    try:
        stored = client.patch(live.resource, name, namespace, pod_spec_patch(kind, pod_spec), dry_run=True)
    except ApiError as error:
        if is_transient(error):
            raise
        return str(error)
    return LiveWorkload(kind, stored)
