"""Moving a workload by injection: as its pods happen to be replaced, or in a turn in which we replace them."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from userns_guard.engine.decide import decide
from userns_guard.engine.mutation import without_steering
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Decision, RequestType
from userns_guard.model.hold import fingerprint
from userns_guard.model.migration import Migration
from userns_guard.model.text import counted
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy
from userns_guard.rollout import health
from userns_guard.rollout.actions import SOON, Failure, Step, Trouble
from userns_guard.rollout.baseline import healthy_pods, measure
from userns_guard.rollout.fallback import INTERRUPTED, NOT_INJECTED, REDEPLOYED, Fallback
from userns_guard.rollout.replace import left_over, replace_pods
from userns_guard.rollout.step import Method
from userns_guard.sources.watched import KNOWN_SECONDS
from userns_guard.workloads.live import LivePod, LiveWorkload

NOT_BEGUN = Migration(method="injection")

_WHILE_LEFT_FAILING = 30
_JOBS_KEPT = 5


def with_turn(record: Migration, live: LiveWorkload) -> Migration:
    before = live.own.restarted_at if live.own else ""
    return replace(record, state="waiting", turn=True, restart_before=before, blame="", cause="", not_before=None)


def why_not_injected(workloads: Sequence[Workload], cluster: Cluster, policy: Policy, now: datetime) -> str:
    """Why a new pod like one of these would not be injected, worded to follow "because". Empty if all would be."""
    for workload in workloads:
        if workload.spec.host_users:
            return "it has hostUsers: true, which must be removed first"
        if workload.inject_label == "false":
            return f"it has the label {keys.INJECT}=false"
        decision = decide_next_pod(workload, cluster, policy, now)
        if decision.exempt:
            return "the policy exempts its namespace"
        if decision.mode != "enforce":
            return "its namespace is in audit mode"
        if not decision.inject:
            return decision.withheld or f"neither its pods nor its namespace have the label {keys.INJECT}=true"
    return ""


def decide_next_pod(workload: Workload, cluster: Cluster, policy: Policy, now: datetime) -> Decision:
    """What the webhook will make of the pod that replaces this one, or that this template makes."""
    spec = without_steering(workload, policy.nodes.label) if workload.is_pod else workload.spec
    is_scheduled_anew = workload.is_pod and workload.meta.controller
    spec = replace(spec, host_users=None, node_name="" if is_scheduled_anew else spec.node_name)
    return decide(replace(workload, spec=spec), cluster, policy, RequestType.REPLACEMENT, now)


class _ByWebhook(Fallback):
    def interruption(self) -> Step | None:
        if hold := self.hold:
            turn = self.record.turn and hold.ends_with != "retry"  # whoever ran `migrate rollback` replaces the pods
            held = self.entering("rolling-back", hold.message, turn=turn, blame="known", cause=hold.cause)
            return Step(replace(held, provisional=False, not_before=None, replace_at=self.after(KNOWN_SECONDS)), wait=0)
        return self.after_deploy() if self.has_new_spec and self.record.state != "migrated" else None

    @property
    def judged(self) -> Sequence[LivePod]:
        """A pod of an earlier revision may be held already. A turn does not answer for those that worked before it."""
        earlier = self.record.earlier_restarts if self.record.turn else ()
        return [pod for pod in self.ever_moved if pod.uid not in earlier and not self.holds.on(pod.workload)]

    def after_deploy(self) -> Step:
        """A baseline says nothing about another spec."""
        anew = replace(self.record, spec=self.live.spec_key, baseline=None, attempts=0)
        return Step(replace(anew, not_before=None, soak_began=None, newest_steady_pod=""), wait=0)

    def resume(self) -> Step:
        return Step(self.entering("changed"), wait=0) if self.moved or self.moved_runs else Step(self.record, wait=None)

    def await_run(self) -> Step:
        names = tuple(sorted({*self.record.injected_jobs, *(pod.job for pod in self.moved)})[-_JOBS_KEPT:])
        return Method.await_run(self.noting(injected_jobs=names))

    def why_old_pods_stay(self) -> str:
        if self.record.turn and (old := self.on_host_users):
            return f"it has {counted(len(old), 'pod')} on host users.{left_over(old)}"
        return self.live.own.why_not_rolling if self.live.own else "" if self.moved else "it has no pods"


class ByInjection(_ByWebhook):
    """Nobody has set out to move it. Each pod is injected whenever something else replaces it."""

    def begin(self) -> Step:
        if self.has_new_spec:
            return self.with_record(self.after_deploy().record).begin()
        if any(not (pod.has_ended and self.hold) for pod in self.ever_moved):
            return self.start()
        if pods := healthy_pods(self):
            now, before = measure(self, pods), self.record.baseline
            # The first start time is the best, as each flap would lengthen it. Not every restart is worth a write.
            if before is None or now.restarts > health.RESTARTS_FACTOR * before.restarts:
                baseline = replace(before or now, restarts=now.restarts)
                return Step(replace(self.record, baseline=baseline, pods=len(self.live.serving_pods)), wait=None)
        return Step(self.record, wait=None)

    def interruption(self) -> Step | None:
        found = super().interruption()
        if found is None and self.record.state != "migrated" and self.on_host_users and not self.moved:
            return Step(self.entering("waiting"), wait=SOON if self.live.runs_to_completion else 0)
        return found

    def watch(self) -> Step:
        record, failures = self.record, health.signals(self, self.judged)
        if failure := next(filter(self._is_to_blame, failures), None):
            return self.fail(failure)
        if record.state == "changed":
            if not failures:
                return self.go_on()
            # It must last a whole soak time without failing.
            record = replace(
                record, soak_began=None, newest_steady_pod="", flaps=0, earlier_restarts=self.restarts_so_far()
            )
        is_unready = any(not pod.is_ready for pod in self.moved)
        wait = _WHILE_LEFT_FAILING if is_unready else SOON if record != self.record else None
        return Step(record, wait=wait, trouble=next(filter(None, map(self._trouble, failures)), ""))

    def roll_out(self) -> Step:
        if not self.moved:
            return Step(self.record, wait=None)
        is_rolling = any(not each.is_current and not each.why_not_rolling for each in self.live.controllers)
        return Step(self.record) if is_rolling or not all(pod.is_ready for pod in self.moved) else self.begin_soak()

    def _is_to_blame(self, failure: Failure) -> bool:
        """An application that fails for reasons of its own, as while it waits for its database, keeps its isolation."""
        record = self.record
        has_just_failed_alike = record.blame == "suspected" and self.seconds_since(record.not_before) < 0
        if failure.blame == "unrelated" or (failure.blame == "suspected" and has_just_failed_alike):
            return False
        if record.state == "changed" and record.baseline is not None:
            return True  # the user namespace is all that has changed
        return failure.cause not in health.APPLICATION_CAUSES and not self._is_its_nodes_fault(failure)

    def _is_its_nodes_fault(self, failure: Failure) -> bool:
        """Its spec works on another node, and a hold would take the user namespace from every replica."""
        if (failing := failure.pod) is None:
            return False
        node, spec = failing.workload.spec.node_name, fingerprint(failing.workload)
        others = (pod for pod in self.moved if pod.is_ready and pod.workload.spec.node_name != node)
        return any(fingerprint(pod.workload) == spec for pod in others)

    def _trouble(self, failure: Failure) -> Trouble:
        unready = [pod for pod in self.moved if not pod.is_ready]
        if failure.cause == "job-failed":
            return "job-failed"
        if failure.blame == "unrelated" or not unready:
            return ""
        if failure.cause == "crashed":
            return "crash-loop" if any(map(health.restarts_of, unready)) else ""
        return "node" if failure.cause != "not-ready" and self._is_its_nodes_fault(failure) else "not-ready"


class ByTurn(_ByWebhook):
    """The autopilot, or `migrate retry --restart`, replaces its pods."""

    def start(self) -> Step:
        if self.record.baseline is None and not self.live.runs_to_completion:
            return self._interrupted("none of its pods was ready with host users, so it could not be compared")
        working = {pod.uid: health.restarts_of(pod) for pod in self.moved if pod.is_ready}
        return Step(self.entering("changed", earlier_restarts=working), wait=0)

    def interruption(self) -> Step | None:
        live = self.live
        if self.hold or live.runs_to_completion:
            return super().interruption()
        if self.has_new_spec and live.controllers:
            return self.fail(Failure(REDEPLOYED, "unrelated", "someone deployed it meanwhile"))
        if why := live.own and (live.own.why_idle or ("it was paused" if live.own.is_paused else "")):
            return self._interrupted(why)
        is_alone = (self.record.pods if live.desired is None else live.desired) < 2 and bool(self.on_host_users)
        if is_alone and not self.limits.allows_downtime and not live.can_surge(self.cluster):
            return self._interrupted("it has only one pod now, and the window is closed")
        return None

    def roll_out(self) -> Step:
        outdated = [pod for pod in self.on_host_users if pod.workload.spec.host_users is None]
        record, actions, waiting_for, wait, came_back, was_undone = replace_pods(self, outdated, ready_too=True)
        if was_undone:
            return self.fail(Failure("undone", "unrelated", waiting_for))
        if came_back:
            text = f"its new pod {came_back.name} was not injected"
            if why := why_not_injected([came_back.workload], self.cluster, self.policy, self.now):
                return self._interrupted(f"{text}, because {why}")
            return self.fail(Failure(NOT_INJECTED, "unrelated", text))
        if not waiting_for:
            return self.with_record(record).begin_soak() if self.moved else self.unverified(self.why_old_pods_stay())
        if self.limits.paused and not self.moved and not record.restarted:
            return self._interrupted(self.limits.paused)
        # A pod that is not ready has a deadline of its own, unless something keeps replacing it.
        ready = [pod for pod in self.moved if pod.is_ready]
        if self.seconds_since(record.began) >= self.limits.timeout * (1 if ready == self.moved else 2):
            why = self.after_timeout(f"{waiting_for}, with {counted(len(outdated), 'pod')} still to replace")
            return self.unverified(why) if ready else self.fail(Failure("stuck", "unrelated", why))
        return Step(record, [*(() if self.limits.paused else actions), *self.read_logs(self.ever_moved)], wait)

    def _interrupted(self, why: str) -> Step:
        return self.fail(Failure(INTERRUPTED, "unrelated", why))
