"""Rehearses a workload's pod before the change, where a new pod that cannot start would mean downtime."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from msgspec.structs import replace

from userns_guard.migrate.pods import pods_of
from userns_guard.migrate.run import Migration
from userns_guard.migrate.workload import LiveWorkload, Target
from userns_guard.model.errors import GuardError
from userns_guard.policy.policy import Policy
from userns_guard.probe.pods import ProbeOptions
from userns_guard.probe.real_pods import real_pod
from userns_guard.probe.runner import ProbeRunner
from userns_guard.probe.workload import rehearse

_AT_ONCE = 4


def failure_means_downtime(live: LiveWorkload) -> bool:
    """True if the rollout stops a pod that nothing stands in for before it has seen a new one start."""
    spec = live.raw["spec"]
    if live.kind == "DaemonSet":
        return spec.get("updateStrategy", {}).get("rollingUpdate", {}).get("maxSurge", 0) in (0, "0%")
    if live.kind != "Deployment":
        return live.kind == "StatefulSet"
    strategy, replicas = spec.get("strategy", {}), spec.get("replicas", 1)
    if strategy.get("type") == "Recreate":
        return True
    rolling = strategy.get("rollingUpdate", {})
    unavailable = rolling.get("maxUnavailable", "25%")
    if isinstance(unavailable, str):
        unavailable = replicas * int(unavailable.removesuffix("%")) // 100
    # With no surge, the controller takes one pod down even where the percentage rounds to none.
    return bool(0 < replicas <= max(unavailable, rolling.get("maxSurge") in (0, "0%")))


class Rehearsals:
    """They run in threads, so that a wave's other workloads stay watched. Leaving the block removes their pods."""

    def __init__(self, run: Migration, options: ProbeOptions | None) -> None:  # None: rehearse nothing
        self._run, self._options = run, options
        self._stop, self._pool = threading.Event(), ThreadPoolExecutor(_AT_ONCE)
        self._begun: dict[Target, tuple[str, Future[str]]] = {}  # with the hash of the template

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def is_running(self, target: Target) -> bool:
        return target in self._begun and not self._begun[target][1].done()

    def why_fails(self, live: LiveWorkload, policy: Policy) -> str | None:
        """Begins the rehearsal if one is due. Returns None until it has ended, then "" unless the workload failed."""
        if self._options is None or not failure_means_downtime(live):
            return ""
        if live.target not in self._begun or self._begun[live.target][0] != live.template_hash:
            self._begun[live.target] = (
                live.template_hash,
                self._pool.submit(self._rehearse, live, policy, self._options),
            )
        future = self._begun[live.target][1]
        return future.result() if future.done() else None

    def _rehearse(self, live: LiveWorkload, policy: Policy, options: ProbeOptions) -> str:
        run, target = self._run, live.target
        options = replace(options, timeout=max(1, min(options.timeout, int(run.limits.timeout))))
        runner = ProbeRunner(run.client, options, self._stop, lambda _step: None, run.say)
        run.say(f"{target}: rehearsing its pod, as a failed rollout would mean downtime")
        try:
            pod_names = [pod.metadata.name for pod in pods_of(run.client, live)][:1]
            real = real_pod(run.client, target.namespace, live.workload.identity, live.template, pod_names)
            result = rehearse(runner, real, policy)
        except GuardError as error:
            run.say(f"{target}: going on without a rehearsal, as {error}")
            return ""
        if result.result == "failed":
            ways = f"Go on with --skip {target.argument}, or change it all the same with --no-rehearse."
            return " ".join(filter(None, [f"its rehearsal failed: {result.detail}", result.fix, ways]))
        lead = "the rehearsal passed:" if result.result == "passed" else "going on without a rehearsal, as"
        run.say(f"{target}: {lead} {result.detail}")
        return ""
