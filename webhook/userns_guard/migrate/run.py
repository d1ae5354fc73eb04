"""One run of `apply`, `verify`, `rollback` or `retry`: its settings, reads and writes, and the loop that drives it."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import msgspec

from userns_guard.engine.decide import namespace_settings
from userns_guard.engine.resolve.ready_pods import ReadyPods
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ApiError, ClusterError, ConflictError
from userns_guard.kube.resources import PODS
from userns_guard.migrate.checks import HealthCheck
from userns_guard.migrate.limits import Limits
from userns_guard.migrate.lock import Lock
from userns_guard.migrate.watches import ClusterWatches, WatchingSource
from userns_guard.migrate.workload import LiveWorkload, MigrationRecord, Target, pod_spec_patch
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.resource import Resource
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.wire import Json, Meta
from userns_guard.policy.settings import Settings
from userns_guard.sources.live import LiveSource
from userns_guard.sources.owners import Workloads
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.source import ClusterState, Progress, no_progress

GONE = "it is not in the cluster any more"

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_LONGEST_OUTAGE = 60.0


class Outcome(NamedTuple):
    # failed: it needs a person. The last three were not changed: refused for a problem of its own, not-started for
    # another workload's, and left for none.
    result: Literal["migrated", "unverified", "rolled-back", "retried", "failed", "refused", "not-started", "left"]
    detail: str = ""

    @property
    def stops_run(self) -> bool:
        return self.result not in ("migrated", "unverified", "retried", "left")


# Reads a workload again and takes at most one step, so it is safe to repeat after any error. None means "not yet".
Poll = Callable[[], Outcome | None]


class Migration:
    """Every write needs `lock` to be held, and raises ConflictError if the object has changed since it was read."""

    def __init__(
        self,
        client: Client,
        policy: ChosenPolicy | None,  # None: the installed one
        limits: Limits,
        checks: Sequence[HealthCheck],
        say: Callable[[str], None],
    ) -> None:
        self.watches = ClusterWatches(client)
        self.client, self.policy, self.limits, self.checks, self.say = client, policy, limits, checks, say
        self.lock = Lock(client, say)
        self._ready_pods: ReadyPods | None = None  # listed once, for the targets of the first read

    def _source(self, targets: Collection[Target]) -> LiveSource:
        namespaces = {target.namespace for target in targets}
        return self.source(namespaces.pop() if len(namespaces) == 1 else "")

    def source(self, namespace: str, progress: Progress = no_progress) -> LiveSource:
        return WatchingSource(self.client, namespace, self.policy, progress, self.watches)

    def read(self, targets: Collection[Target], *, policy_required: bool = True) -> ClusterState:
        """Unlike Source.read, it does not raise if the namespace is gone, as other workloads may need watching."""
        source = self._source(targets)
        cluster, policy = source.cluster(), source.policy(required=policy_required)
        if self._ready_pods is None:
            self._ready_pods = source.evidence_for({target.namespace for target in targets}, cluster).ready_pods
        self._ready_pods.settle(cluster, policy.policy.nodes)
        return ClusterState(cluster, policy, Workloads([]))

    def injects(self, target: Target) -> bool:
        """A rollback waits for this, so it reads as little as it can, and does without what it cannot read."""
        source = self._source([target])
        if not (policy := source.policy(required=False)).known:
            self.say(f"Going on without the installed policy, using {policy.origin}.")
        return injects(ClusterState(source.cluster([NAMESPACES]), policy, Workloads([])), target.namespace)

    def why_checks_fail(self, target: Target) -> str:
        return next(filter(None, (check.why_failing(target) for check in self.checks)), "")

    def write(self, live: LiveWorkload, record: MigrationRecord, pod_spec: Json | None = None) -> None:
        """Saves the record and changes the pod spec in one patch, so that the two never disagree."""
        annotations = {keys.MIGRATION: msgspec.json.encode(record).decode()}
        patch: Json = {"metadata": {"resourceVersion": live.meta.resource_version, "annotations": annotations}}
        patch |= pod_spec_patch(live.kind, pod_spec) if pod_spec else {}
        self.lock.renew()
        self.client.patch(live.resource, live.target.name, live.target.namespace, patch)

    def delete(self, resource: Resource, meta: Meta) -> None:
        unchanged = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        options = {"preconditions": unchanged, "propagationPolicy": "Background"}
        self.lock.renew()
        self.client.delete(resource, meta.name, meta.namespace, options)

    def evict(self, pod: Meta) -> None:
        """Raises ApiError with status 429 if a PodDisruptionBudget does not allow it now."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        self.lock.renew()
        body = eviction | {"deleteOptions": {"preconditions": {"uid": pod.uid}}}
        self.client.request("POST", f"{PODS.path(pod.namespace, pod.name)}/eviction", body=body)

    def poll_until_done(self, polls: Mapping[Target, Poll]) -> dict[Target, Outcome]:
        """Retries a lost connection for a minute, or for the timeout if that is shorter."""
        outcomes: dict[Target, Outcome] = {}
        pause, lost_at = _FIRST_PAUSE, None
        self.watches.catch_up()
        while True:
            try:
                for target, poll in polls.items():
                    if target not in outcomes and (outcome := self._poll_once(poll)):
                        outcomes[target] = outcome
                lost_at = None
            except ClusterError as error:
                if lost_at is None:
                    lost_at = time.monotonic()
                    self.say(f"{error}; trying again")
                if time.monotonic() - lost_at > min(self.limits.timeout, _LONGEST_OUTAGE):
                    raise
            if len(outcomes) == len(polls):
                return {target: outcomes[target] for target in polls}
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    def _poll_once(self, poll: Poll) -> Outcome | None:
        self.lock.raise_if_lost()
        try:
            return poll()
        except ConflictError:
            return None
        except UnreadableRecordError as error:
            return Outcome("failed", str(error))
        except ApiError as error:
            if is_transient(error):
                raise
            return Outcome("failed", f"{error}. `migrate status` shows where that leaves it.")


def settings_today(state: ClusterState, namespace: str) -> Settings:
    return namespace_settings(namespace, state.cluster, state.policy, datetime.now(UTC).date())


def injects(state: ClusterState, namespace: str) -> bool:
    settings = settings_today(state, namespace)
    return settings.inject and settings.mode == "enforce"


def is_transient(error: ApiError) -> bool:
    """True for an expired login, a conflict, or a busy or broken server, none of which rejects the request itself."""
    return error.status in (401, 409, 429) or error.status >= 500
