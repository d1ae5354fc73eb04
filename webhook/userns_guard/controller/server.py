"""Puts the controller's tasks together, and runs them until it is told to stop."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from prometheus_client import Counter, Gauge

from userns_guard import __version__
from userns_guard.controller.audit import Audit
from userns_guard.controller.autopilot import Autopilot
from userns_guard.controller.certificates import CaBundles, Certificates
from userns_guard.controller.issuer import Issuer
from userns_guard.controller.metrics import BoundedGauge, MigrationMetrics
from userns_guard.controller.nodes import NodeLabeller
from userns_guard.controller.probes import NodeProber
from userns_guard.controller.ready_pods import ReadyPodRecorder
from userns_guard.controller.reconciler import Reconciler
from userns_guard.controller.reports import write_reports
from userns_guard.kube.reflector import WatchedObject
from userns_guard.kube.resources import EVENTS, WEBHOOK_CONFIGURATIONS
from userns_guard.model.cluster import NAMESPACES, NODES, PARTS, RUNTIME_CLASSES
from userns_guard.model.status import PodWithStatus
from userns_guard.model.webhooks import WebhookConfiguration
from userns_guard.probe import pods
from userns_guard.probe.runner import ProbeRunner
from userns_guard.records.config_maps import RecordStore
from userns_guard.report.nodes import node_rows
from userns_guard.serving.process import ProcessOptions, ServerProcess
from userns_guard.sources.live import LiveSource
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.watched import WatchedCluster
from userns_guard.sources.watched_workloads import WatchedSource, WatchedWorkloads
from userns_guard.workloads.controllers import PATCHABLE
from userns_guard.workloads.index import INDEXED_CONTROLLERS, ObjectStore

# After a failure a quick task waits longer than usual, and a slow one less long.
_SHORTEST_RETRY, _LONGEST_RETRY = 2.0, 60.0
# For tasks that compare what watches have brought, and call the API server only to change something.
_RECONCILE_EVERY_SECONDS = 0.5
_QUEUE_EVERY_SECONDS = 0.1
_COUNT_EVERY_SECONDS = 2
_LOGS_AT_ONCE = 4

log = logging.getLogger(__name__)


class ControllerOptions(ProcessOptions, kw_only=True):
    webhook_configuration: str | None
    certificate_overlap: int
    issue_for: str | None
    certificate_days: int
    label_nodes: bool
    taint_rootless: bool
    probe_nodes: bool
    probe_image: str | None
    probe_pull_secret: tuple[str, ...]
    audit_interval: int | None
    write_reports: bool
    fall_back: bool
    autopilot: bool
    read_logs: bool


class ControllerServer:
    """Each `_add` method is one task, and adds nothing unless the options ask for it."""

    def __init__(self, options: ControllerOptions) -> None:
        self._options, self._process = options, ServerProcess(options)
        self._registry, self._policy = self._process.registry, self._process.policy
        self._client = self._process.connect()
        self._process.default_to_policy_of(LiveSource(self._client, in_server=True))
        self._namespace = self._client.release_namespace or self._client.default_namespace
        self._falls_back = options.fall_back or options.autopilot
        parts = PARTS if options.autopilot else [NODES, NAMESPACES, RUNTIME_CLASSES] if self._falls_back else [NODES]
        self._view = WatchedCluster(self._client, parts, self._namespace if self._falls_back else None)
        # The chart lets only the autopilot watch Jobs.
        also = (EVENTS, *(INDEXED_CONTROLLERS if options.autopilot else PATCHABLE.values())) if self._falls_back else ()
        self._workloads = WatchedWorkloads(self._client, self._policy.current.known_kinds, also)
        name = options.webhook_configuration
        self._configurations = [
            WatchedObject(self._client, each, WebhookConfiguration, name) for each in WEBHOOK_CONFIGURATIONS if name
        ]
        self._process.reflectors += [*self._view.reflectors, *(each.reflector for each in self._configurations)]
        self._gate_checked = self._process.check_gate(self._client, self._namespace, self._view.cluster)
        self._errors = Counter(
            "userns_guard_controller_errors", "Rounds of a task that failed", ["task"], registry=self._registry
        )
        name, meaning = "userns_guard_controller_last_success_timestamp_seconds", "When a task last finished a round"
        self._last_success = Gauge(name, meaning, ["task"], registry=self._registry)

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._process.stop.set())
        self._add_certificates()
        self._add_node_counts()
        self._add_node_labels()
        self._add_node_probes()
        self._add_fallback()
        self._add_audit()
        with self._process.running(self._not_ready):
            log.info("running", extra={"version": __version__, "policy": self._policy.origin})
            self._process.stop.wait()  # every write is whole by itself, so there is nothing to finish

    def _not_ready(self) -> str:
        waiting = self._process.waiting_for
        return f"waiting for {', '.join(waiting)}" if waiting else ""

    def _task(self, name: str, work: Callable[[], object], seconds: float = _RECONCILE_EVERY_SECONDS) -> None:
        """`work` brings the cluster closer to what it should be, and is safe to do again after any failure."""

        def one_round() -> None:
            with self._errors.labels(name).count_exceptions():
                work()
            self._last_success.labels(name).set_to_current_time()

        self._process.every(seconds, name, one_round, min(max(seconds, _SHORTEST_RETRY), _LONGEST_RETRY))

    def _add_certificates(self) -> None:
        options = self._options
        if not options.tls_secret or not options.webhook_configuration:
            return
        bundles = CaBundles(self._client, self._configurations, timedelta(seconds=options.certificate_overlap))
        issuer = Issuer(options.issue_for, timedelta(days=options.certificate_days)) if options.issue_for else None
        certificates = Certificates(self._client, self._namespace, options.tls_secret, bundles, issuer)
        self._process.reflectors.append(certificates.reflector)
        self._task("certificates", lambda: certificates.reconcile(datetime.now(UTC)))

    def _add_node_counts(self) -> None:
        gauge = BoundedGauge("nodes", "Nodes by pool and status", ["pool", "status"], self._registry)

        def count() -> None:
            cluster, policy = self._view.cluster, self._policy.current
            with self._view.lock:
                rows = cluster.nodes.remember((node_rows, policy), lambda: node_rows(cluster, policy))
            gauge.count((row.pool, row.status) for row in rows)

        self._task("node-counts", count, _COUNT_EVERY_SECONDS)

    def _add_node_labels(self) -> None:
        if self._options.label_nodes:
            labeller = NodeLabeller(self._view, taint_rootless=self._options.taint_rootless)
            self._task("node-labels", lambda: labeller.reconcile(self._policy.current.nodes))
            recorder = ReadyPodRecorder(self._view, self._watched_pods, self._process.stop)
            self._task("ready-pods", lambda: recorder.reconcile(self._policy.current.nodes))

    def _add_node_probes(self) -> None:
        if self._options.probe_nodes:
            image, secrets = self._options.probe_image or pods.DEFAULT_IMAGE, self._options.probe_pull_secret
            options = pods.ProbeOptions(self._namespace, image, secrets, started_by="controller")
            runner = ProbeRunner(self._client, options, self._process.stop, log.debug, log.warning)
            prober = NodeProber(self._view, runner, self._registry)
            self._task("node-probes", lambda: prober.reconcile(self._policy.current.nodes.label))

    def _watched_pods(self) -> ObjectStore[PodWithStatus]:
        """Unless it falls back, it begins to watch pods only when this is first called."""
        for reflector in () if self._falls_back else self._workloads.reflectors.values():
            reflector.start(self._process.stop)
        return self._workloads.index.pods

    def _add_fallback(self) -> None:
        if not self._falls_back:
            return
        store, now = RecordStore(self._client, self._namespace, self._view.take_record), lambda: datetime.now(UTC)
        policy, metrics = lambda: self._policy.current, MigrationMetrics(self._registry)
        reconciler = Reconciler(
            self._view, self._workloads, store, policy, metrics, ThreadPoolExecutor(_LOGS_AT_ONCE), now
        )
        self._process.reflectors += self._workloads.reflectors.values()
        if self._options.autopilot:
            identity, logs = f"{socket.gethostname()}/{os.getpid()}", self._options.read_logs
            parts = reconciler, reconciler.migrations, reconciler.queue, reconciler.announcer
            reconciler.autopilot = Autopilot(*parts, identity, reads_logs=logs, has_webhook=self._has_webhook)
            self._process.reflectors.append(reconciler.autopilot.reflector)
        self._task("fallback", reconciler.run_round, _QUEUE_EVERY_SECONDS)

    def _has_webhook(self) -> bool:
        """Whether the MutatingWebhookConfiguration may be there."""
        if not self._configurations:
            return True
        mutating, _ = self._configurations
        return mutating.reflector.stale or mutating.current is not None

    def _add_audit(self) -> None:
        if not self._options.audit_interval:
            return
        audit = Audit(self._registry)

        def one_round() -> None:
            self._gate_checked.wait()
            policy = ChosenPolicy(self._policy.current, self._policy.origin)
            source = LiveSource(self._client, policy=policy, in_server=True)
            if self._falls_back:
                for reflector in (*self._view.reflectors, *self._workloads.reflectors.values()):
                    reflector.synced.wait()
                if not self._view.stale and not self._workloads.is_stale:
                    source = WatchedSource(self._view, self._workloads, policy, in_server=True)
            rows = audit.run(source, datetime.now(UTC), gate_off=self._view.cluster.gate_off)
            if self._options.write_reports:
                write_reports(self._client, rows)

        self._task("audit", one_round, self._options.audit_interval)
