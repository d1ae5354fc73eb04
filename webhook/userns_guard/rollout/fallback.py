"""The way back from injection: a hold, and new pods. A turn that the user namespace did not fail is only withdrawn."""

from msgspec.structs import replace

from userns_guard.model.migration import Migration
from userns_guard.model.wire import timestamp
from userns_guard.rollout import health
from userns_guard.rollout.actions import SOON, Action, DeletePod, EndHold, Outcome, PlaceHold, Restart, Say, Step
from userns_guard.rollout.holds import missing_holds
from userns_guard.rollout.replace import left_over, replace_pods
from userns_guard.rollout.step import Method
from userns_guard.workloads.live import LivePod

# Causes for which a turn ends without a failure
REDEPLOYED, INTERRUPTED, NOT_INJECTED = "redeployed", "interrupted", "not-injected"

# How long the replacement has to work with host users before a provisional hold stays
_CONFIRMING_SECONDS = 120
_AFTER_LIFTING, _AFTER_INTERRUPTION, _AFTER_WITHDRAWAL, _LONGEST_DELAY = 3600, 30, 300, 24 * 3600


class Fallback(Method):
    def roll_back(self) -> Step:
        record = self.record
        if record.blame == "unrelated":
            return self._withdraw()
        if record.not_before:
            return self._lift()
        was_retried = any(hold.ended for hold in self.holds.holds if hold.rollback == record.rollback)
        is_new = record.state == "rolling-back" and record.replace_at is None
        if is_new and not was_retried and (holds := self.not_yet_written(missing_holds(self))):
            return Step(record, [*map(PlaceHold, holds), Say("held on host users")], 0)
        if self.hold is None:
            again = self.entering("waiting", turn=False, blame="", provisional=False)
            return Step(again, wait=0, outcome=self.failed("Its hold has ended meanwhile."))
        return (record.provisional and self._try_the_hold()) or self._replace_held()

    def _replace_held(self) -> Step:
        if not self.policy.allow_rollback:
            failed = self.failed("It is held, but no pod is replaced, as the policy has allowRollback: false.")
            is_stuck = any(not pod.is_ready for pod in self.moved)
            return Step(self._ended(self.record), outcome=failed, trouble="rollback-forbidden" if is_stuck else "")
        outdated = [pod for pod in self.moved if self.holds.on(pod.workload)]
        record, actions, waiting_for, wait, came_back, undone = replace_pods(self, outdated, ready_too=self.record.turn)
        if undone:
            return Step(self._ended(record), outcome=self.failed(f"It is held, but {waiting_for}. Run this again."))
        if came_back:
            text = f"It is held, but the new pod {came_back.name} was injected all the same"
            text += " (does the webhook read holds from the release namespace?), so no more were replaced."
            return Step(self._ended(record), outcome=self.failed(text), trouble="came-back")
        actions = [*actions, *self._read_replacements_logs()]
        if record.turn and record.newest_old_pod and self.live.own:
            # It can never start, and under Forbid it would block every later run.
            unstarted = [pod for pod in outdated if pod.job and not pod.has_run]
            actions += map(DeletePod, unstarted)
            outdated = [pod for pod in outdated if pod not in unstarted]
        if waiting_for:
            step = self.with_record(record).wait_for_health("It is held", waiting_for, actions, wait)
            return step._replace(record=self._ended(record)) if step.outcome else step
        left = left_over(outdated)
        state = "healthy again, on host users" if self.on_host_users and not left else "its next pods get host users"
        held = Outcome("rolled-back", self.with_cause(f"It is held, and {state}.{left} `migrate retry` ends the hold."))
        is_watching = record.provisional and any(not pod.has_ended for pod in self._replacements)
        step = Step(self._ended(record), actions, SOON if is_watching else None, held)
        return step._replace(trouble="not-replaced") if any(not pod.is_ready for pod in outdated) else step

    def _ended(self, record: Migration) -> Migration:
        """From here on only its pods that are not ready are replaced."""
        if record.state == "rolled-back":
            return record
        return replace(record, state="rolled-back", time=timestamp(self.now), turn=False, began=None)

    def _try_the_hold(self) -> Step | None:
        """A provisional hold stays only if the pods that replace the failed ones work with host users."""
        record, pods = self.record, self._replacements
        runs = [job for job in self.unmoved_runs if (job.meta.creation_timestamp or "") > record.newest_failed_pod]
        confirmed = Step(replace(record, provisional=False), wait=0)
        if self.has_new_spec:  # newer pods say nothing about the spec that failed
            if record.baseline or any(pod.is_ready for pod in pods):
                return confirmed
            return self._begin_lifting("nothing shows that it worked with host users, and it has been deployed anew")
        failure = health.past_start_error(self, pods) if record.cause in health.UNEXPLAINED else None
        if failure := failure or next(health.failures(self, pods, runs), None):
            return self._begin_lifting(f"it fails with host users too: {failure.text}")
        needed = min(_CONFIRMING_SECONDS, self.limits.soak)
        lasted = bool(pods) and all(pod.is_ready and self.seconds_since(pod.since) >= needed for pod in pods)
        is_read = not self._read_replacements_logs() or any(pod.uid in self.evidence.log_errors for pod in pods)
        works = any(job.has_finished for job in runs) if self.live.runs_to_completion else lasted
        return confirmed if works and is_read else None

    @property
    def _replacements(self) -> list[LivePod]:
        return [pod for pod in self.pods if not pod.asks and pod.created > self.record.newest_failed_pod]

    def _read_replacements_logs(self) -> list[Action]:
        is_in_doubt = self.record.provisional and self.record.cause == health.PERMISSION_ERRORS
        return self.read_logs(self._replacements) if is_in_doubt else []

    def _begin_lifting(self, why: str) -> Step:
        detail = f"{self.record.detail}; but {why}"
        return Step(replace(self.record, detail=detail, not_before=self.after(_AFTER_LIFTING)), wait=0)

    def _lift(self) -> Step:
        """It waits for another try only once its hold is seen to have ended, so that no crash can leave one behind."""
        if actions := [*map(EndHold, self.holds.placed_by(self.record.rollback)), *self._take_back()]:
            return Step(self.record, actions, 0)
        waiting = self.entering("waiting", self.record.detail, turn=False, provisional=False)
        return Step(waiting, outcome=self.failed("It is not held."))

    def _withdraw(self) -> Step:
        """Nothing is held, and pods that are ready stay."""
        record, actions, waiting_for, wait, *_ = replace_pods(self, self.moved, ready_too=False)
        if not waiting_for and record.cause not in (REDEPLOYED, NOT_INJECTED):
            actions = self._take_back()
            waiting_for = "its restart" if actions else self.live.why_unsettled() if self.moved else ""
        if waiting_for and not self.with_record(record).has_timed_out:
            return Step(record, actions, wait)
        is_brief = record.cause in (REDEPLOYED, INTERRUPTED, NOT_INJECTED)
        back_off = min(_AFTER_WITHDRAWAL * 2 ** min(record.attempts - 1, 9), _LONGEST_DELAY)
        later = self.after(_AFTER_INTERRUPTION if is_brief else back_off)
        again = self.entering("waiting", record.detail, turn=False, attempts=record.attempts - is_brief)
        failed = self.failed("It is not held, as the user namespace is not why.")
        return Step(replace(again, not_before=later), actions, 0, failed)

    def _take_back(self) -> list[Action]:
        """Returns a Deployment to the ReplicaSet that it had, whose pods may still serve."""
        own, before = self.live.own, self.record.restart_before
        old_pods_remain = any(pod.restarted_at == before for pod in self.on_host_users)
        is_due = own and own.restarted_at != before and old_pods_remain and self.record.attempts
        return [Restart(own, before)] if own and is_due else []
