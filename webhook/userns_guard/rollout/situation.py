"""All that one step of the engine goes by."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import replace

from userns_guard.engine.decide import namespace_settings
from userns_guard.model.cluster import Cluster
from userns_guard.model.hold import Hold, NamespaceHolds
from userns_guard.model.migration import Baseline, Migration
from userns_guard.model.text import format_duration
from userns_guard.model.workload import Owner
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings
from userns_guard.workloads.controllers import JobController
from userns_guard.workloads.live import LivePod, LiveWorkload

DEFAULT_TIMEOUT = 600.0


class Limits(Struct, frozen=True):
    timeout: float = DEFAULT_TIMEOUT  # seconds for which a rollout, or its rollback, may make no progress
    soak: float = 0
    max_restarts: int = 0
    allows_downtime: bool = True  # a workload's only pod may be evicted to move it
    paused: str = ""  # why no further pod is moved; a rollback goes on
    # After this, another timeout, the soak time and a rollback do not fit the window.
    last_start: datetime | None = None


class RefusedEviction(NamedTuple):
    at: datetime
    tries: int
    why: str
    by_operator: bool  # its operator has taken it over, as Strimzi's does, and will replace the pod itself


class Evidence(Struct):
    """What earlier actions have brought. It is not stored: after a crash it is gathered again."""

    rollback_asked: bool = False
    has_checks: bool = False
    checked_at: datetime | None = None  # when the latest run began
    failed_checks: int = 0  # in a row; one that gives no answer neither adds to them nor ends them
    why_not_passed: str = ""  # of the latest run
    reads_logs: bool = False
    logs_read_at: datetime | None = None
    log_errors: dict[str, dict[str, int]] = {}  # by the UID of each pod whose logs could be read
    refused: dict[str, RefusedEviction] = {}  # by the pod's UID
    deletions: Counter[str] = field(default_factory=Counter)  # by the pod's name
    knows_policy: bool = True
    can_hold: bool = True
    held: set[tuple[Owner, str]] = set()  # the holds that have been written, each with its rollback
    not_held: str = ""  # why one could not be

    def note_logs(self, errors: dict[str, dict[str, int]], began: datetime) -> None:
        self.log_errors, self.logs_read_at = errors, began

    def note_check(self, outcome: str, why: str, began: datetime) -> None:
        self.checked_at, self.why_not_passed = began, why
        self.failed_checks = 0 if outcome == "passed" else self.failed_checks + (outcome == "failed")


@dataclass(frozen=True)
class Situation:
    record: Migration
    live: LiveWorkload
    cluster: Cluster
    policy: Policy
    evidence: Evidence
    limits: Limits
    now: datetime

    def with_record(self, record: Migration) -> Self:
        return type(self)(record, self.live, self.cluster, self.policy, self.evidence, self.limits, self.now)

    def noting(self, **changes: Any) -> Self:
        return self.with_record(replace(self.record, **changes))

    def seconds_since(self, moment: datetime | str | None) -> float:
        if not moment:
            return 0
        return (self.now - (datetime.fromisoformat(moment) if isinstance(moment, str) else moment)).total_seconds()

    def is_older(self, moment: datetime | None, seconds: float) -> bool:
        """What has never happened counts as older."""
        return moment is None or self.seconds_since(moment) > seconds + 1e-3

    def after(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)

    @property
    def has_timed_out(self) -> bool:
        return self.seconds_since(self.record.began) >= self.limits.timeout

    @property
    def is_overdue(self) -> bool:
        """Injection has no timeout as a whole: pods move whenever they are replaced, and each has its own deadline."""
        return self.record.method != "injection" and self.has_timed_out

    @property
    def has_new_spec(self) -> bool:
        return self.live.spec_key not in ("", self.record.spec)

    def after_timeout(self, what: str) -> str:
        return f"after {format_duration(self.limits.timeout)}, {what}"

    @property
    def baseline(self) -> Baseline:
        return self.record.baseline or Baseline()

    @property
    def settings(self) -> Settings:
        return namespace_settings(self.live.namespace, self.cluster, self.policy, self.now.date())

    def has_moved(self, pod: LivePod) -> bool:
        """Whether this migration is what gave the pod a user namespace."""
        if self.record.method == "injection":
            return pod.is_injected
        by_field = self.record.method == "field" or bool(self.live.own and self.live.own.workload.asks)
        return pod.asks and not (by_field and pod.is_injected)

    @cached_property
    def pods(self) -> list[LivePod]:
        """The pods that can tell something. One that has ended counts only where nothing takes its place."""
        if not self.live.runs_to_completion:
            found = [pod for pod in self.live.all_pods if not pod.job and not (pod.has_ended and pod.is_replaced)]
        else:
            earlier = {job.meta.name for job in self.live.jobs if job not in self._jobs} | {*self.record.earlier_jobs}
            found = [pod for pod in self.live.all_pods if pod.job not in earlier]
        retried = max((hold.ended for hold in self.holds.holds), default="")
        return [
            pod
            for pod in found
            if not pod.is_terminating and not pod.is_disrupted and (pod.is_replaced or pod.created > retried)
        ]

    @cached_property
    def ever_moved(self) -> list[LivePod]:
        """With those that have ended."""
        return [pod for pod in self.pods if self.has_moved(pod)]

    @cached_property
    def moved(self) -> list[LivePod]:
        return [pod for pod in self.ever_moved if not pod.has_ended]

    @cached_property
    def on_host_users(self) -> list[LivePod]:
        return [pod for pod in self.pods if not self.has_moved(pod) and not pod.has_ended]

    @cached_property
    def _jobs(self) -> list[JobController]:
        """Its runs of the present template, but for those of an earlier attempt."""
        own = self.live.own
        jobs = [job for job in self.live.jobs if job.meta.name not in self.record.earlier_jobs]
        return [job for job in jobs if own is None or job.spec_key == own.spec_key]

    @cached_property
    def unmoved_runs(self) -> list[JobController]:
        moved = {pod.job for pod in self.live.all_pods if pod.asks}
        return [job for job in self._jobs if job not in self.moved_runs and job.meta.name not in moved]

    @cached_property
    def moved_runs(self) -> list[JobController]:
        if not self.live.runs_to_completion:
            return []
        names = {pod.job for pod in self.ever_moved} | {*self.record.injected_jobs}
        by_template = self.record.method != "injection"
        return [job for job in self._jobs if job.meta.name in names or (by_template and job.workload.asks)]

    @cached_property
    def holds(self) -> NamespaceHolds:
        """This workload's, with those that have ended."""
        return self.live.holds_in(self.cluster)

    @cached_property
    def hold(self) -> Hold | None:
        """The hold in force. It is not one that has let newer pods in and has no stuck pod left to replace."""
        if not self.moved:
            ended = (self.holds.on(pod.workload) for pod in self.ever_moved)
            return self.live.hold_among(self.holds) or next(filter(None, ended), None)
        found = [(pod, self.holds.on(pod.workload)) for pod in self.moved]
        all_held = all(hold for _, hold in found)
        return next((hold for pod, hold in found if hold and (all_held or not pod.is_ready)), None)
