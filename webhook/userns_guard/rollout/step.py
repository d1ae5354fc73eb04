"""One step of one workload's migration. It does no I/O and reads no clock.

    waiting -> changed -> migrated          a failure in any of these -> rolling-back -> rolled-back
                  ^ v
              unverified

The record is stored before the actions are carried out, and every action is safe to repeat. So any process can take a
migration up again, wherever another one died.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from userns_guard.model.hold import Hold
from userns_guard.model.migration import ROLLING_BACK, Migration, Phase
from userns_guard.model.text import format_duration
from userns_guard.model.wire import timestamp
from userns_guard.rollout import health
from userns_guard.rollout.actions import SOON, Action, Failure, Outcome, ReadLogs, RunChecks, Say, Step
from userns_guard.rollout.baseline import healthy_pods, measure
from userns_guard.rollout.logs import pods_to_read
from userns_guard.rollout.situation import Situation
from userns_guard.workloads.live import LivePod

NOT_ALL_MOVED = "its pods do not all have hostUsers: false"

_SECONDS_BETWEEN_LOOKS = 15  # at the user's checks, and at logs
# Replicas that stop being ready together recover one by one, each at its next probe.
_ONE_FLAP_SECONDS = 30
# A pod that was ready with a restart older than this has shown that it works.
_OLD_RESTART_SECONDS = 3600


class Method(Situation, ABC):
    """A way to move a workload. All of them watch it alike, and differ in how its pods are replaced and put back."""

    def step(self) -> Step:
        if extended := self._more_time():
            return extended
        if self.record.state in ROLLING_BACK:
            return self.roll_back()
        if self.evidence.rollback_asked:
            return self.fail(None)
        if self.record.state == "waiting":
            return self.begin()
        return self.interruption() or (self.resume() if self.record.state == "unverified" else self.watch())

    def _more_time(self) -> Step | None:
        """A workload of many pods may take long, so the timeout counts from when the last of them got ready."""
        record, is_forward = self.record, self.record.state == "changed" and not self.record.soak_began
        is_replacing = (is_forward or record.state == "rolling-back") and not self.live.runs_to_completion
        if not (is_replacing and record.is_deliberate and record.began and self.has_timed_out):
            return None
        wanted = self.moved if is_forward else self.on_host_users
        done = [self.seconds_since(pod.since) for pod in wanted if pod.is_ready]
        if len(done) <= record.done:  # a pod that flaps, or comes and goes, is no progress
            return None
        began = max(record.began, self.after(-max(min(done), 0)))
        if is_forward and self.limits.last_start and began > self.limits.last_start:
            return self.fail(Failure("window", "unrelated", "the window ends too soon for the rest of its rollout"))
        return Step(replace(record, done=len(done), began=began), wait=0)

    @abstractmethod
    def interruption(self) -> Step | None:
        """Answers what others have done since the migration began."""

    @abstractmethod
    def roll_out(self) -> Step:
        """Ends in `begin_soak` once its pods have moved and are ready."""

    @abstractmethod
    def roll_back(self) -> Step: ...

    @abstractmethod
    def why_old_pods_stay(self) -> str: ...

    def begin(self) -> Step:
        if self.record.began:
            return self.start()
        old = healthy_pods(self) or [pod for pod in self.on_host_users if pod.is_ready]
        if self.evidence.reads_logs and self.evidence.logs_read_at is None and pods_to_read(old):
            return Step(self.record, [ReadLogs(pods_to_read(old))])
        baseline = measure(self, old) if old else None
        return self.noting(baseline=baseline, spec=self.live.spec_key, pods=len(old), began=self.now).start()

    def start(self) -> Step:
        return Step(self.entering("changed", earlier_restarts=self.restarts_so_far(_OLD_RESTART_SECONDS)), wait=0)

    def resume(self) -> Step:
        """Its pods may have run unwatched for weeks, so older restarts do not count."""
        if not self.moved and not self.moved_runs and (why := self.why_old_pods_stay()):
            return Step(self.record, wait=None, outcome=Outcome("unverified", why))
        return Step(self.entering("changed", earlier_restarts=self.restarts_so_far()), wait=0)

    @property
    def judged(self) -> Sequence[LivePod]:
        return self.ever_moved

    def watch(self) -> Step:
        """What host users would meet too can stop a rollout, but says nothing in the soak time."""
        failures = health.signals(self, self.judged)
        if self.record.soak_began:
            failure = next((each for each in failures if each.blame != "unrelated"), None)
        else:
            failure = next(iter(failures), None) or health.refusal(self)
        return self.fail(failure) if failure else self.go_on()

    def go_on(self) -> Step:
        if self.live.runs_to_completion:
            return self._soak() if self.record.soak_began else self.await_run()
        return self._note_flaps() or (self._soak() if self.record.soak_began else self.roll_out())

    def _note_flaps(self) -> Step | None:
        """A pod's Ready time moves whenever it flaps. Restarts are a signal of their own."""
        record, pods = self.record, [pod for pod in self.judged if not pod.has_ended]
        ready = [pod for pod in pods if pod.is_ready]
        latest = max((pod.since for pod in ready), default="")
        if not record.newest_steady_pod:
            if not ready or len(ready) < len(pods):
                return None
            return Step(replace(record, newest_steady_pod=pods[-1].created, last_ready=latest), wait=0)
        steady_for = self.seconds_since(record.last_ready) - (_ONE_FLAP_SECONDS if record.flaps else 0)
        watched = (pod for pod in ready if pod.created <= record.newest_steady_pod and not health.restarts_of(pod))
        if any(self.seconds_since(pod.since) < steady_for for pod in watched):
            again = record.soak_began and self.now
            return Step(replace(record, flaps=record.flaps + 1, last_ready=latest, soak_began=again), wait=0)
        return None

    def await_run(self) -> Step:
        """One good run verifies it."""
        if any(job.has_finished and not job.has_failed for job in self.moved_runs):
            return self.begin_soak()
        # A pod may be seen before its Job, or by a user who may not list Jobs.
        if running := [job.meta.name for job in self.moved_runs if not job.has_finished] + [p.job for p in self.moved]:
            why = f"Job {running[0]} is still running"
            return self.unverified(why) if self.is_overdue else Step(self.record, self.read_logs(self.ever_moved))
        own = self.live.own
        runs_often = own and own.last_scheduled and self.seconds_since(own.last_scheduled) < self.limits.timeout
        if runs_often and self.record.method != "injection" and not self.has_timed_out:
            return Step(self.record, [Say("waiting for its next run")])
        return self.unverified(own.why_idle if own else "it has not run since the change")

    def begin_soak(self) -> Step:
        said = Say(f"rolled out; watching it for {format_duration(self.limits.soak)}")
        record = replace(self.record, soak_began=self.now, newest_steady_pod="")  # all its pods are watched for flaps
        return Step(record, [] if self.live.runs_to_completion else [said], 0)

    def _soak(self) -> Step:
        record, evidence, is_run = self.record, self.evidence, self.live.runs_to_completion
        overtime = self.seconds_since(record.soak_began) - (0 if is_run else self.limits.soak)
        looks = [*self._run_checks(overtime), *self.read_logs(self.ever_moved, overtime)]
        is_starting = not is_run and any(not pod.is_ready for pod in self.moved)
        if overtime < 0:
            pause = _SECONDS_BETWEEN_LOOKS if evidence.has_checks or evidence.reads_logs else -overtime
            return Step(record, looks, min(SOON if is_starting or evidence.failed_checks else pause, -overtime))

        unsettled = self.live.why_unsettled() if is_starting or (record.is_deliberate and not is_run) else ""
        if (waiting_for := unsettled or evidence.why_not_passed) and overtime >= self.limits.timeout:
            return self.unverified(waiting_for)
        is_checked = not (evidence.has_checks and self.is_older(evidence.checked_at, overtime))
        if waiting_for or not is_checked or any(isinstance(each, ReadLogs) for each in looks):
            return Step(record, looks)
        if why := self._why_not_proven():
            return self.unverified(why)
        done = self.entering("migrated", turn=False, attempts=0, not_before=None, blame="", cause="")
        return Step(replace(done, earlier_restarts={}), wait=None, outcome=Outcome("migrated"))

    def _why_not_proven(self) -> str:
        has_moved = self.moved and not (self.record.is_deliberate and self.on_host_users)
        if not has_moved and not self.live.runs_to_completion:
            return self.why_old_pods_stay() or NOT_ALL_MOVED
        errors = next(filter(None, (self.evidence.log_errors.get(pod.uid) for pod in self.pods if pod.asks)), None)
        if errors and self.record.method != "injection" and self.baseline.log_errors is None:
            return f"its logs have permission errors ({health.kinds_in(errors)}), and nothing earlier to compare"
        return ""

    def unverified(self, why: str) -> Step:
        record = self.entering("unverified", why, turn=self.record.turn and self.live.runs_to_completion)
        return Step(record, outcome=Outcome("unverified", why))

    def _run_checks(self, overtime: float) -> list[Action]:
        pause = SOON if self.evidence.why_not_passed else _SECONDS_BETWEEN_LOOKS
        is_due = self.is_older(self.evidence.checked_at, min(pause, overtime) if overtime >= 0 else pause)
        return [RunChecks()] if self.evidence.has_checks and is_due else []

    def read_logs(self, pods: Sequence[LivePod], overtime: float = -1) -> list[Action]:
        """Once more when the soak time is over, so that all of it has been seen."""
        pods = pods_to_read(pods[::-1])
        is_due = self.is_older(self.evidence.logs_read_at, overtime if overtime >= 0 else _SECONDS_BETWEEN_LOOKS)
        return [ReadLogs(pods)] if self.evidence.reads_logs and pods and is_due else []

    def restarts_so_far(self, ready_for: float = 0) -> dict[str, int]:
        ready = (pod for pod in self.moved if pod.is_ready and max(self.seconds_since(pod.since), 0) >= ready_for)
        return {pod.uid: count for pod in ready if (count := health.restarts_of(pod))}

    def fail(self, failure: Failure | None) -> Step:
        """Begins the rollback. `failure` is None if a person has asked for it."""
        before, live = self.record, self.live
        cause, blame, text, _, volume = failure or Failure("", "", "")
        created = [pod.created for pod in live.all_pods] + [job.meta.creation_timestamp or "" for job in live.jobs]
        record = self.entering(
            "rolling-back",
            text,
            rollback=timestamp(self.now),
            newest_failed_pod=max(created, default=timestamp(self.now)),
            not_before=None,
            cause=cause,
            blame=blame,
            volume=volume,
            was_harmless=health.old_pods_serve(self),
            provisional=blame == "suspected" and before.method == "injection",
            attempts=before.attempts + before.turn,
            pods=before.pods or len(live.serving_pods),
        )
        return Step(record, wait=0, failure=failure)

    def wait_for_health(self, done: str, waiting_for: str, actions: Sequence[Action], wait: float = SOON) -> Step:
        """Refused pods are reported at once: the service may be down, and only a person can lift the refusal."""
        refusal = next((f" {each.with_evidence}" for each in health.refusals(self)), "")
        if not self.has_timed_out:
            said = [Say(f"waiting, but its pods are REFUSED.{refusal}")] if refusal else []
            return Step(self.record, [*actions, *said], wait)
        text = f"{done}, but it is NOT healthy: {self.after_timeout(waiting_for)}. Run this again to go on.{refusal}"
        return Step(self.record, actions, outcome=self.failed(text))

    def not_yet_written(self, holds: Sequence[Hold]) -> list[Hold]:
        """A rollback goes on once it has written a hold, whether or not that changed the record."""
        return [hold for hold in holds if (hold.owner, hold.rollback) not in self.evidence.held]

    def failed(self, text: str) -> Outcome:
        return Outcome("failed", self.with_cause(text))

    def with_cause(self, text: str) -> str:
        return f"{text} Cause: {self.record.detail}" if self.record.detail else text

    def entering(self, state: Phase, detail: str = "", **changes: Any) -> Migration:
        return replace(self.record.entering(state, self.now, detail), **changes)
