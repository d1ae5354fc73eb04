"""Puts the controller's tasks together, and runs them until it is told to stop."""

import logging
import signal
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Gauge

from userns_guard import __version__
from userns_guard.controller.audit import Audit, BoundedGauge, StartFailures, read_whole_cluster
from userns_guard.controller.certificates import CaBundles, Certificates
from userns_guard.controller.issuer import Issuer
from userns_guard.controller.nodes import NodeLabeller
from userns_guard.controller.probes import NodeProber
from userns_guard.controller.reports import write_reports
from userns_guard.kube.kubeconfig import ClusterAccess, own_namespace
from userns_guard.kube.reflector import Reflector
from userns_guard.model.cluster import NODES
from userns_guard.probe import pods
from userns_guard.probe.runner import ProbeRunner
from userns_guard.report.nodes import node_rows
from userns_guard.serving.live import GateWatch, LivePolicy
from userns_guard.serving.ops import create_ops_app, export_cache_metrics, new_registry, serve_ops
from userns_guard.serving.process import repeat, start_logging
from userns_guard.sources.live import LiveSource
from userns_guard.sources.policies import ChosenPolicy, defaults
from userns_guard.sources.watched import WatchedCluster

# After a failure a quick task waits longer than usual, and a slow one less long.
_SHORTEST_RETRY, _LONGEST_RETRY = 2.0, 60.0
# For tasks that compare what watches have brought, and call the API server only to change something.
_RECONCILE_EVERY_SECONDS = 0.5
_COUNT_NODES_EVERY_SECONDS = 2

log = logging.getLogger(__name__)


class Tasks:
    """Runs each task on a thread of its own, and exports whether it succeeds."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._tasks: dict[str, tuple[Callable[[], object], float]] = {}
        self._pauses: dict[str, float] = {}
        self._errors = Counter(
            "userns_guard_controller_errors", "Rounds of a task that failed", ["task"], registry=registry
        )
        self._last_success = Gauge(
            "userns_guard_controller_last_success_timestamp_seconds",
            "When a task last finished a round",
            ["task"],
            registry=registry,
        )

    def every(self, seconds: float, name: str, work: Callable[[], object]) -> None:
        """`work` brings the cluster closer to what it should be, and is safe to do again after any failure."""
        self._tasks[name] = work, seconds

    def start(self, stop: threading.Event) -> None:
        for name in self._tasks:
            repeat(name, partial(self._round, name, stop), 0, stop)

    def _round(self, name: str, stop: threading.Event) -> None:
        if stop.wait(self._pauses.get(name, 0)):
            return
        work, seconds = self._tasks[name]
        self._pauses[name] = min(max(seconds, _SHORTEST_RETRY), _LONGEST_RETRY)
        with self._errors.labels(name).count_exceptions():
            work()
        self._pauses[name] = seconds
        self._last_success.labels(name).set_to_current_time()


class ControllerOptions(Struct, kw_only=True):
    policy_file: Path | None
    host: str
    ops_port: int
    tls_secret: str | None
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
    access: ClusterAccess


class Controller:
    """Each `_add` method is one task, and adds nothing unless the options ask for it."""

    def __init__(self, options: ControllerOptions) -> None:
        self._options, self._registry, self._stop = options, new_registry(), threading.Event()
        self._policy = LivePolicy(options.policy_file, defaults(), self._registry)
        self._client = options.access.connect()
        if not options.policy_file:
            self._policy.current, self._policy.origin, _ = LiveSource(self._client).policy()
        self._namespace = own_namespace() or self._client.default_namespace
        self._view = WatchedCluster(self._client, [NODES])
        self._gate = GateWatch(self._client, self._namespace, self._view.cluster, self._registry)
        self._reflectors: list[Reflector[Any]] = [*self._view.reflectors]
        self._tasks = Tasks(self._registry)

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop.set())
        self._add_certificates()
        self._add_node_counts()
        self._add_node_labels()
        self._add_node_probes()
        self._add_audit()
        export_cache_metrics(self._reflectors, self._registry)
        ops = create_ops_app(self._registry, self._not_ready)
        with serve_ops(ops, self._options.host, self._options.ops_port):
            for reflector in self._reflectors:
                reflector.start(self._stop)
            for part in (self._gate, self._policy, self._tasks):
                part.start(self._stop)
            log.info("running", extra={"version": __version__, "policy": self._policy.origin})
            self._stop.wait()  # every write is whole by itself, so there is nothing to finish
        log.info("stopped")

    def _not_ready(self) -> str:
        waiting = [reflector.resource.plural for reflector in self._reflectors if not reflector.synced.is_set()]
        return f"waiting for {', '.join(waiting)}" if waiting else ""

    def _add_certificates(self) -> None:
        options = self._options
        if not options.tls_secret or not options.webhook_configuration:
            return
        bundles = CaBundles(self._client, options.webhook_configuration, timedelta(seconds=options.certificate_overlap))
        issuer = Issuer(options.issue_for, timedelta(days=options.certificate_days)) if options.issue_for else None
        certificates = Certificates(self._client, self._namespace, options.tls_secret, bundles, issuer)
        self._reflectors += certificates.reflectors
        self._tasks.every(_RECONCILE_EVERY_SECONDS, "certificates", lambda: certificates.reconcile(datetime.now(UTC)))

    def _add_node_counts(self) -> None:
        gauge = BoundedGauge("nodes", "Nodes by pool and status", ["pool", "status"], self._registry)

        def count() -> None:
            cluster, policy = self._view.cluster, self._policy.current
            with self._view.lock:
                rows = cluster.nodes.remember((node_rows, policy), lambda: node_rows(cluster, policy))
            gauge.count((row.pool, row.status) for row in rows)

        self._tasks.every(_COUNT_NODES_EVERY_SECONDS, "node-counts", count)

    def _add_node_labels(self) -> None:
        if self._options.label_nodes:
            labeller = NodeLabeller(self._view, taint_rootless=self._options.taint_rootless)
            self._tasks.every(
                _RECONCILE_EVERY_SECONDS, "node-labels", lambda: labeller.reconcile(self._policy.current.nodes)
            )

    def _add_node_probes(self) -> None:
        if self._options.probe_nodes:
            image, secrets = self._options.probe_image or pods.DEFAULT_IMAGE, self._options.probe_pull_secret
            options = pods.ProbeOptions(self._namespace, image, secrets, started_by="controller")
            runner = ProbeRunner(self._client, options, self._stop, log.debug, log.warning)
            prober = NodeProber(self._view, runner, self._registry)
            self._tasks.every(
                _RECONCILE_EVERY_SECONDS, "node-probes", lambda: prober.reconcile(self._policy.current.nodes.label)
            )

    def _add_audit(self) -> None:
        if not self._options.audit_interval:
            return
        audit, start_failures = Audit(self._registry), StartFailures(self._client, self._registry)

        def one_round() -> None:
            self._gate.asked.wait()
            policy = ChosenPolicy(self._policy.current, self._policy.origin)
            state = read_whole_cluster(self._client, policy, gate_off=self._view.cluster.gate_off)
            rows = audit.judge(state, datetime.now(UTC))
            start_failures.count(state)
            if self._options.write_reports:
                write_reports(self._client, rows)

        self._tasks.every(self._options.audit_interval, "audit", one_round)


def run(options: ControllerOptions) -> None:
    start_logging()
    Controller(options).run()
