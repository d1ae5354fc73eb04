"""`migrate verify`: waits for a GitOps tool to deliver a wave, and then watches it. It writes nothing."""

import time

from userns_guard.migrate.injected import survey
from userns_guard.migrate.limits import format_duration
from userns_guard.migrate.monitor import RolloutMonitor
from userns_guard.migrate.observed import ObservedWorkload, why_not_injected
from userns_guard.migrate.plan_file import PlanEntry, Wave
from userns_guard.migrate.run import Migration, Outcome
from userns_guard.migrate.workload import Target, fetch
from userns_guard.model.workload import Owner
from userns_guard.sources.source import ClusterState

_TAKEN_OUT = "hostUsers: false was taken out again, or the inject label"


def verify_wave(run: Migration, wave: Wave) -> dict[Target, Outcome]:
    """Waits for a GitOps tool to deliver the wave, and then watches it as `apply` does."""
    state = run.read([entry.target for entry in wave.workloads], policy_required=False)
    return run.poll_until_done({entry.target: _Delivery(run, entry, state).poll for entry in wave.workloads})


class _Delivery:
    """One workload of a wave. Its change is hostUsers: false or the inject label, in its template or its operator's."""

    def __init__(self, run: Migration, entry: PlanEntry, state: ClusterState) -> None:
        self._run, self._entry, self._target, self._state = run, entry, entry.target, state
        self._monitor: RolloutMonitor | None = None
        self._deadline: float | None = None
        self._earlier_pods: set[str] | None = None  # the UIDs of those that were there when the label arrived

    def poll(self) -> Outcome | None:
        outcome = self._poll_by_pods() if self._entry.group else self._poll_template()
        if outcome and outcome.result == "failed" and self._monitor:  # said at once, as others may soak for long
            self._run.say(f"{self._target}: FAILED: {outcome.detail}")
        return outcome

    def _poll_template(self) -> Outcome | None:
        live = fetch(self._run.client, self._target)
        if live is None:
            return Outcome("failed", "it is not in the cluster")
        if not live.asks and not live.is_labelled:
            return self._wait_for_change("its template does not have hostUsers: false, or the inject label")
        self._monitor = self._monitor or RolloutMonitor(self._run, self._state)
        return (None if live.asks else self._injection_failure(self._observe())) or self._monitor.poll(live)

    def _poll_by_pods(self) -> Outcome | None:
        observed = self._observe()
        if not observed.is_labelled and not any(each.asks for each in observed.templates_and_pods):
            if self._monitor is None:
                return self._wait_for_change("none of its pods has hostUsers: false, or the inject label")
            if observed.pods:
                return Outcome("failed", _TAKEN_OUT)
        self._monitor = self._monitor or RolloutMonitor(self._run, self._state)
        return self._injection_failure(observed) or self._monitor.poll_pods(self._target, observed)

    def _observe(self) -> ObservedWorkload:
        namespace, owner = self._entry.namespace, Owner(self._entry.kind, self._entry.name, self._entry.api_group)
        return survey(self._run, namespace).get(namespace, owner)

    def _wait_for_change(self, missing: str) -> Outcome | None:
        if self._monitor:
            return Outcome("failed", _TAKEN_OUT)
        if self._deadline is None:
            self._deadline = time.monotonic() + self._run.limits.timeout
            self._run.say(f"{self._target}: waiting for hostUsers: false to reach the cluster, or the inject label")
        if time.monotonic() < self._deadline:
            return None
        return Outcome("failed", f"after {format_duration(self._run.limits.timeout)}, {missing}")

    def _injection_failure(self, observed: ObservedWorkload) -> Outcome | None:
        """A workload that has fallen back looks healthy, so its hold and its new pods must tell."""
        if hold := observed.hold:
            return Outcome("failed", f"it fell back, and is held on host users ({hold.cause}): {hold.message}")
        labelled = [each for each in observed.templates_and_pods if each.inject_label == "true" and not each.asks]
        first_look = self._earlier_pods is None
        if self._earlier_pods is None:  # an operator may label a pod that is running, and restart it later
            self._earlier_pods = {pod.item.metadata.uid for pod in observed.pods}
        missed = [each for each in labelled if each.is_pod and each.meta.uid not in self._earlier_pods]
        if labelled and (first_look or missed):
            state = self._run.read([self._target], policy_required=False)
            if state.chosen_policy.known and (why := why_not_injected(missed or labelled, state)):
                return Outcome("failed", f"it has the inject label, but is not injected because {why}")
        return Outcome("failed", f"its new pod {missed[0].name} was not injected") if missed else None
