"""Moving a workload by a change to its template: our own, which we can undo, or one that someone else delivers."""

from collections.abc import Iterator

from msgspec.structs import replace

from userns_guard.kube.resources import JOBS, PODS
from userns_guard.model.hold import fingerprint
from userns_guard.model.migration import Blame, Migration
from userns_guard.model.stored import VERSION
from userns_guard.model.text import counted
from userns_guard.rollout import actions
from userns_guard.rollout.actions import Action, Failure, Outcome, Say, Step
from userns_guard.rollout.holds import rollback_hold, rollback_time
from userns_guard.rollout.injection import why_not_injected
from userns_guard.rollout.step import NOT_ALL_MOVED, Method
from userns_guard.workloads.controllers import Controller, is_patchable
from userns_guard.workloads.live import LiveWorkload

_TAKEN_OUT = "someone else took hostUsers: false out again. If a GitOps tool did, use `migrate edit`."
# A StatefulSet can create a pod from the failed revision once more. Beyond that, deleting it does not help.
_MAX_DELETIONS_PER_POD = 3


def record_before_change(live: LiveWorkload) -> Migration:
    own = live.patchable
    return Migration(
        version=VERSION,
        template_hash=own.template_hash,
        host_users="true" if own.workload.spec.host_users else "unset",
        fingerprint=fingerprint(own.workload),
        earlier_jobs=tuple(job.meta.name for job in live.jobs if job.workload.asks),
    )


def host_users_after_rollback(own: Controller, before: str, *, injects: bool) -> bool | None:
    if injects or own.workload.inject_label == "true":  # without the field it would get a user namespace all the same
        return True
    if not own.workload.asks:  # someone else has changed it since
        return own.workload.spec.host_users
    return True if before == "true" else None


class _ByTemplate(Method):
    """Its own controller replaces its pods."""

    def roll_out(self) -> Step:
        staying, waiting_for = self.why_old_pods_stay(), self.live.why_unsettled(self.record.pods)
        if not waiting_for and not staying and (self.on_host_users or not self.moved):
            waiting_for = NOT_ALL_MOVED  # the status is behind, or something strips the field
        if not waiting_for:
            return self.begin_soak() if self.moved else self.unverified(staying)
        if self.has_timed_out:
            # A moved pod that is not ready would have failed it by now, but not one that ends as soon as it is made.
            blame: Blame = "suspected" if not self.moved and any(p.asks for p in self.live.all_pods) else "unrelated"
            return self.fail(Failure("not-ready", blame, self.after_timeout(waiting_for)))
        return Step(self.record, self.read_logs(self.ever_moved))

    def why_old_pods_stay(self) -> str:
        if self.live.own:
            return self.live.own.why_not_rolling
        old = len(self.on_host_users)
        if not self.has_timed_out or (self.moved and not old):
            return ""
        return f"its operator has left {counted(old, 'pod')} on host users; restart them" if old else "it has no pods"


class ByField(_ByTemplate):
    """`migrate apply` sets hostUsers: false, and restores the old value if that fails."""

    def start(self) -> Step:
        return super().start()._replace(actions=[actions.SetHostUsers(False), Say("hostUsers: false is set")])

    def interruption(self) -> Step | None:
        return None if self.live.patchable.workload.asks else self.fail(Failure("", "suspected", _TAKEN_OUT))

    def fail(self, failure: Failure | None) -> Step:
        value = host_users_after_rollback(self.live.patchable, self.record.host_users, injects=self.settings.injects)
        source = "namespace" if self.settings.injects else "label" if self.live.is_labelled else ""
        why = source and f", as its {source} would otherwise inject a user namespace"
        said = Say("rolling back; " + (f"hostUsers: true is written{why}" if value else "hostUsers is removed"))
        return super().fail(failure)._replace(actions=[actions.SetHostUsers(value), said])

    def roll_back(self) -> Step:
        record, evidence, own = self.record, self.evidence, self.live.patchable
        if own.workload.asks:
            text = "Someone else has set hostUsers: false again since the rollback."
            return Step(record, outcome=self.failed(text))
        due = [*self._hold_against_injection(), *self._unstick(own)]
        remaining = [pod for pod in self.moved if not pod.job]
        updating = any(own.updates(pod.name) for pod in remaining)
        if waiting_for := own.why_not_rolled_out or ("pods with hostUsers: false are still there" if updating else ""):
            return self.wait_for_health("The change is undone", waiting_for, due)
        if due:
            return Step(record, due, 0)
        if evidence.has_checks and self.is_older(evidence.checked_at, self.seconds_since(record.began)):
            return Step(record, [actions.RunChecks()])
        text = self._describe(own, len(remaining))
        if evidence.not_held:
            text += f" Only the controller can now hold it against later injection: {evidence.not_held}."
        done = self.entering("rolled-back", record.detail, rollback=rollback_time(record))
        return Step(done, wait=None, outcome=Outcome("rolled-back", self.with_cause(text)))

    def _hold_against_injection(self) -> Iterator[Action]:
        """The controller does the same, but may be off or down. The rollback goes on whatever becomes of it."""
        hold = rollback_hold(self.live, self.record, self.now, trusted=self.evidence.rollback_asked)
        return map(actions.PlaceHold, self.not_yet_written([hold] if hold and self.evidence.can_hold else []))

    def _unstick(self, own: Controller) -> Iterator[Action]:
        """A StatefulSet never replaces a pod that is not ready, and under Forbid a stuck Job blocks the next."""
        for pod in self.moved if own.gets_stuck_on is PODS and own.is_observed else ():
            if not pod.is_ready and self.evidence.deletions[pod.name] < _MAX_DELETIONS_PER_POD:
                yield actions.DeletePod(pod)
        for job in self.live.jobs if own.gets_stuck_on is JOBS else ():
            running = (each.state.running for pod in self.live.pods_of(job) for each in pod.status.containers)
            if job.workload.asks and not job.has_finished and not any(running):
                yield actions.DeleteJob(job)

    def _describe(self, own: Controller, still_moved: int) -> str:
        same = own.has_template(self.record.template_hash)
        template = "its old template" if same else "a template that keeps what others have changed since"
        if own.runs_to_completion:
            return f"Its next run will be from {template}."
        if still_moved:
            left = f"leaves {counted(still_moved, 'pod')} in a user namespace until you {own.how_to_roll}"
            return f"It has {template}, but {own.why_not_rolling}, which {left}."
        if not own.workload.spec.host_users and self.live.has_injected_pods:
            return f"It has {template}, but injection gave its pods a user namespace; run this again to hold it."
        if why := self.evidence.why_not_passed:
            return f"Its pods are ready again, on {template}, but even so {why}."
        return f"It is healthy again, on {template}."


class ByDelivery(_ByTemplate):
    """Someone else brings hostUsers: false or the inject label. Nothing is written, and nothing rolled back."""

    def step(self) -> Step:
        if is_patchable(self.live.key.owner) and self.live.own is None:
            return Step(self.record, outcome=Outcome("failed", "it is not in the cluster"))
        return super().step()

    def start(self) -> Step:
        if self._has_arrived:  # an operator may label a pod that is running, and restart it later
            return Step(replace(super().start().record, newest_old_pod=self.live.newest_pod_time), wait=0)
        if not self.has_timed_out:
            return Step(self.record, [Say("waiting for hostUsers: false to reach the cluster, or the inject label")])
        missing = "its template does not have" if self.live.own else "none of its pods has"
        text = self.after_timeout(f"{missing} hostUsers: false, or the inject label")
        return Step(self.record, outcome=Outcome("failed", text))

    def interruption(self) -> Step | None:
        return self.fail(Failure("not-delivered", "unrelated", why)) if (why := self._why_not_delivered()) else None

    def roll_back(self) -> Step:
        return Step(self.record, outcome=Outcome("failed", self.record.detail))

    @property
    def _has_arrived(self) -> bool:
        carriers = [self.live.own.workload] if self.live.own else self.live.templates_and_pods
        return any(each.asks or each.inject_label == "true" for each in carriers)

    def _why_not_delivered(self) -> str:
        live = self.live
        if not self._has_arrived:
            return "hostUsers: false was taken out again, or the inject label" if live.templates_and_pods else ""
        if live.own and live.own.workload.asks:
            return ""
        # A workload that has fallen back looks healthy, so its hold and its new pods must tell.
        if hold := live.hold_among(self.holds):
            return f"it fell back, and is held on host users ({hold.cause}): {hold.message}"
        labelled = [each for each in live.templates_and_pods if each.inject_label == "true" and not each.asks]
        if self.evidence.knows_policy and (why := why_not_injected(labelled, self.cluster, self.policy, self.now)):
            return f"it has the inject label, but is not injected because {why}"
        new = [pod for pod in live.pods if pod.workload in labelled and pod.created > self.record.newest_old_pod]
        return f"its new pod {new[0].name} was not injected" if new else ""
