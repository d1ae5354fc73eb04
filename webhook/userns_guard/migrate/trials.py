"""Pods that try a workload before it is changed: a scan of its PVCs, and a probe where failure means downtime."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor

from userns_guard.engine.resolve.scans import claims_without_passed_scan
from userns_guard.engine.rules import file_owner_out_of_range
from userns_guard.kube.client import Client
from userns_guard.migrate.plan_file import PlanEntry
from userns_guard.model.errors import GuardError
from userns_guard.model.text import shell_words
from userns_guard.probe.claim import scan_workload
from userns_guard.probe.pods import ProbeOptions
from userns_guard.probe.real_pods import real_pod
from userns_guard.probe.runner import ProbeRunner
from userns_guard.probe.workload import probe_workload
from userns_guard.sources.source import ClusterState
from userns_guard.workloads.controllers import Controller
from userns_guard.workloads.live import LiveWorkload

AT_ONCE = 4


class Trials:
    """Setting `stop` ends those that are running, and removes their pods."""

    def __init__(
        self,
        client: Client,
        options: ProbeOptions,
        pool: Executor,
        tell: Callable[[str], None],
        *,
        scans: bool = True,
        probes: bool = True,
    ) -> None:
        self.pool, self.stop = pool, threading.Event()
        self._runner = ProbeRunner(client, options, self.stop, lambda _step: None, tell)
        self._tell, self._scans, self._probes = tell, scans, probes

    def why_fails(self, entry: PlanEntry, live: LiveWorkload, state: ClusterState) -> str:
        if (own := live.own) is None:
            return ""
        has_moved = any(pod.asks and pod.is_ready for pod in live.pods)  # by injection, so it has been tried for real
        is_accepted = file_owner_out_of_range.RULE.name in entry.accept
        scans = self._scans and own.workload.claim_names and not is_accepted and not has_moved
        if scans and (why := self._scan(entry, own, state)):
            return why
        return self._probe(entry, live, own, state) if self._probes and own.failure_means_downtime else ""

    def _scan(self, entry: PlanEntry, own: Controller, state: ClusterState) -> str:
        """Such files can break a workload with no sign of it: a backup exits 0, and archives the wrong owners."""
        self._tell(f"{entry.target}: scanning its PVCs for files whose owner a user namespace cannot map")
        results = scan_workload(self._runner, own.workload, state.policy.ids_per_pod)
        skip = f"Go on with --skip {entry.target.argument}"
        if failed := next((each for each in results if each.result == "failed"), None):
            namespace, _, name = failed.name.partition("/")
            probe = shell_words("userns-guard", "probe", "claim", name, "-n", namespace)
            return f"the scan of PVC {failed.name} failed: {failed.detail} `{probe}` says how to fix that. {skip}."
        unproven = claims_without_passed_scan(own.workload, state.cluster, state.policy)
        for each in results:
            if each.result != "passed" and each.name.rpartition("/")[2] in unproven:
                return (
                    f"PVC {each.name} could not be scanned: {each.detail} {skip}, or move it unscanned with --no-scan."
                )
        return ""

    def _probe(self, entry: PlanEntry, live: LiveWorkload, own: Controller, state: ClusterState) -> str:
        target, client = entry.target, self._runner.client
        self._tell(f"{target}: probing its pod, as a failed rollout would mean downtime")
        try:
            real = real_pod(client, target.namespace, own.identity, own.template, [pod.name for pod in live.pods[:1]])
            result = probe_workload(self._runner, real, state.policy)
        except GuardError as error:
            self._tell(f"{target}: going on without a probe, as {error}")
            return ""
        if result.result == "failed":
            ways = f"Go on with --skip {target.argument}, or change it all the same with --no-rehearse."
            return " ".join(filter(None, [f"its probe failed: {result.detail}", result.fix, ways]))
        lead = "the probe passed:" if result.result == "passed" else "going on without a probe, as"
        self._tell(f"{target}: {lead} {result.detail}")
        return ""
