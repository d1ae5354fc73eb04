"""The checks before a change: that it is still wanted, that it is safe and would be admitted, and can be undone."""

import threading
from collections.abc import Mapping
from functools import cache

from msgspec.structs import replace

from userns_guard.engine.decide import decide, namespace_settings
from userns_guard.engine.request_type import OptIn, classify_update
from userns_guard.kube.errors import ApiError, is_transient
from userns_guard.kube.resources import EVENTS, PODS, REPLICA_SETS
from userns_guard.migrate.plan_file import PlanEntry
from userns_guard.migrate.run import GONE, Run
from userns_guard.model import keys, wire
from userns_guard.model.cluster import NAMESPACES, NODES
from userns_guard.model.decision import Finding
from userns_guard.model.resource import Resource
from userns_guard.model.wire import Json, Object
from userns_guard.report.commands import Commands
from userns_guard.rollout.annotation import record_on, state_of
from userns_guard.rollout.checks import UserChecks
from userns_guard.rollout.eligibility import Eligibility
from userns_guard.rollout.field import host_users_after_rollback
from userns_guard.rollout.holds import rollback_time
from userns_guard.sources.source import ClusterState
from userns_guard.workloads.controllers import Controller, ControllerObject, controller_of
from userns_guard.workloads.live import LiveWorkload
from userns_guard.workloads.names import Target, WorkloadKey

_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_MAX_AGE_SECONDS = 60


def why_outdated(entry: PlanEntry, own: Controller) -> str:
    if entry.template_hash and not own.has_template(entry.template_hash):
        return "its pod template has changed since the plan was made"
    # If there is a record, our own rollback may have written it.
    if entry.template_hash and own.workload.spec.host_users and not entry.opted_out and not record_on(own.meta):
        return "someone has written hostUsers: true since the plan was made"
    return ""


class Preflight:
    """Its methods return why a workload must not be changed, or "". They may be called from several threads."""

    def __init__(self, run: Run, state: ClusterState, checks: Mapping[Target, UserChecks]) -> None:
        self._run, self._client, self.checks = run, run.client, checks
        self._reading = threading.RLock()
        self._is_allowed = cache(self._ask_if_allowed)
        self._use(state)

    def read_again(self) -> None:
        with self._reading:
            self._run.watches.catch_up()
            self._use(self._run.watches.source.read())

    def why_needs_retry(self, entry: PlanEntry, own: Controller) -> str:
        """Says how an earlier attempt ended, if it failed or someone undid it."""
        record, skip = record_on(own.meta), f"go on with --skip {entry.target.argument}."
        if record and record.state == "rolled-back" and record.detail:
            ways = f"Fix it and give --retry, or {skip}"
            return f"it failed at {record.time}, and was rolled back. {ways} Cause: {record.detail}"
        if record and record.state == "rolled-back":
            holds = self._run.index.get(entry.key).holds_in(self._run.cluster).holds
            if not any(hold.ended and hold.rollback == rollback_time(record) for hold in holds):  # by `migrate retry`
                return f"someone rolled it back at {record.time}. Give --retry, or {skip}"
        if state_of(own) == "undone" or (record is None and self._had_a_record(own)):
            return f"it was changed before, and someone took hostUsers: false out again. Give --retry, or {skip}"
        return ""

    def why_not_change(self, entry: PlanEntry) -> str:
        with self._reading:
            if (self._run.clock() - self._read_at).total_seconds() > _MAX_AGE_SECONDS:
                self.read_again()
            state, deployed = self.state, self._deployed.get(entry.key)
            eligibility = Eligibility(deployed, state) if deployed else None
        live = self._run.index.get(entry.key)
        if unlisted := sorted(state.cluster.unlisted & {NODES.plural, NAMESPACES.plural}):
            return f"it cannot be judged, as you may not list {' or '.join(unlisted)}"
        if not state.chosen_policy.known:
            return "it cannot be judged, as you may not read the installed policy; name it with --policy"
        if live.own and (owner := live.own.meta.controller):
            return f"{owner.kind} {owner.name} owns it, and would undo the change"
        if live.own is None or eligibility is None:
            return GONE
        if unsafe := eligibility.why_unsafe(entry.accept) or eligibility.why_held(Commands()):
            how = " To move it even so, name it with --include when you plan." * (unsafe.category == "uncertain")
            return f"{unsafe.why} {unsafe.remedy}".rstrip() + how
        if refusal := self._missing_permission(live.own) or _why_unhealthy(live):
            return refusal
        if refusal := self._why_change_fails(live.own) or self._why_rollback_fails(live.own, state):
            return refusal
        result = self.checks[entry.target].run(entry.target)
        return "" if result.outcome == "passed" else f"even before the change, {result.why}"

    def _use(self, state: ClusterState) -> None:
        self.state, self._read_at = state, self._run.clock()
        self._deployed = {WorkloadKey(each.namespace, each.identity): each for each in state.workloads.deployed}
        self._run.use_cluster(state.cluster)

    def _had_a_record(self, own: Controller) -> bool:
        """`kubectl rollout undo` restores a Deployment's annotations too, but its ReplicaSets keep copies of them."""
        with self._reading:
            sets = [each.metadata for each in self._run.watches.source.objects(REPLICA_SETS, Object)]
        return any(keys.MIGRATION in m.annotations and m.controller and m.controller.uid == own.meta.uid for m in sets)

    def _missing_permission(self, own: Controller) -> str:
        namespace = own.meta.namespace
        lacking = [("list", each) for each in (PODS, EVENTS) if not self._run.watches.sees(each)]
        if (deleted := own.gets_stuck_on) and not self._is_allowed(namespace, "delete", deleted):
            lacking.append(("delete", deleted))
        needed = "which is needed to watch it and roll it back"
        return next((f"you may not {verb} {each.plural} in {namespace}, {needed}" for verb, each in lacking), "")

    def _ask_if_allowed(self, namespace: str, verb: str, resource: Resource) -> bool:
        wanted = {"namespace": namespace, "verb": verb, "group": resource.group, "resource": resource.plural}
        return bool(self._client.create(_ACCESS_REVIEWS, {"spec": {"resourceAttributes": wanted}})["status"]["allowed"])

    def _why_change_fails(self, own: Controller) -> str:
        answer = self._dry_run(own, {"hostUsers": False})
        if isinstance(answer, str):
            return f"the API server would refuse the change: {answer}"
        is_kept = answer.workload.asks
        return "" if is_kept else "the API server drops hostUsers; turn on its feature gate UserNamespacesSupport"

    def _why_rollback_fails(self, own: Controller, state: ClusterState) -> str:
        """Removing hostUsers: false cannot be dry-run before the field is there, so the engine judges it.

        The API server is asked about the nearest thing: another change that ends with the rollback's value. If it
        refuses that and the engine would not, some admission policy that we do not know of is in force.
        """
        now, workload = self._run.clock(), own.workload
        settings = namespace_settings(own.meta.namespace, state.cluster, state.policy, now.date())
        value = host_users_after_rollback(own, "unset", injects=settings.injects)

        def refusals(old: bool | None) -> tuple[Finding, ...]:
            allowed = state.policy.allow_rollback
            request_type = classify_update(OptIn(old), OptIn(value), injects=settings.injects, allow_rollback=allowed)
            changed = replace(workload, spec=replace(workload.spec, host_users=value))
            with self._reading:
                decision = decide(changed, state.cluster, state.policy, request_type, now)
            return decision.refusals if decision.mode == "enforce" else ()

        if found := refusals(False):
            return f"the policy would refuse its rollback (allowRollback is false): {found[0]}"
        grace = own.template["spec"].get("terminationGracePeriodSeconds", 30)
        answer = self._dry_run(own, {"hostUsers": value, "terminationGracePeriodSeconds": grace + 1})
        # The webhook's refusal reaches us only as text, in which it names its rule.
        if isinstance(answer, str) and not any(f"{f.rule}: " in answer for f in refusals(workload.spec.host_users)):
            return (
                f"the API server may refuse its rollback, and the policy from {state.chosen_policy.origin} does not "
                f"say why (name the webhook's own with --policy): {answer}"
            )
        return ""

    def _dry_run(self, own: Controller, pod_spec: Json) -> Controller | str:
        """Returns the workload as it would be stored, or the API server's reason for refusing."""
        patch = own.template_patch({"spec": pod_spec})
        try:
            stored = self._client.patch(own.resource, own.meta.name, own.meta.namespace, patch, dry_run=True)
        except ApiError as error:
            if is_transient(error):
                raise
            return str(error)
        return controller_of(own.resource, wire.convert(stored, ControllerObject))


def _why_unhealthy(live: LiveWorkload) -> str:
    """A failure from before the change could not be told from one that the change causes."""
    finished = [job for job in live.jobs if job.has_finished and not job.workload.asks]
    why = f"its last run, Job {finished[-1].meta.name}, failed" if finished and finished[-1].has_failed else ""
    why = why or (live.own.why_not_rolled_out if live.own else "") or live.why_unsettled()
    return why and f"it is not healthy now: {why}"
