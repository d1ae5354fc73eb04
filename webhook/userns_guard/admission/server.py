"""Puts the webhook's parts together, and runs them until it is told to stop."""

import gc
import logging
import signal
import sys
import threading
import time
from pathlib import Path

from msgspec import Struct
from prometheus_client import CollectorRegistry

from userns_guard import __version__
from userns_guard.admission.app import create_app
from userns_guard.admission.recorder import LedgerMetrics, Metrics, ReviewRecorder
from userns_guard.admission.reviewer import Reviewer
from userns_guard.admission.tls import ServingCertificate
from userns_guard.admission.view import ClusterView
from userns_guard.kube.client import Client
from userns_guard.kube.kubeconfig import ClusterAccess, own_namespace
from userns_guard.ledger.recorder import WRITE_EVERY_SECONDS, LedgerRecorder
from userns_guard.ledger.store import LedgerStore
from userns_guard.model.errors import InputError
from userns_guard.serving.http import ConnectionLimits, HttpServer, listen
from userns_guard.serving.live import GateWatch, LivePolicy
from userns_guard.serving.ops import create_ops_app, export_cache_metrics, new_registry, serve_ops
from userns_guard.serving.process import repeat, start_logging
from userns_guard.sources.live import LiveSource
from userns_guard.sources.offline import FileSource
from userns_guard.sources.policies import ChosenPolicy, defaults
from userns_guard.sources.watched import WatchedCluster

LIMITS = ConnectionLimits(
    connections=384,  # a busy one holds up to half a MiB
    header_bytes=64 * 1024,
    request_seconds=15,  # the API server waits 10 s by default
    idle_seconds=120,  # the API server keeps one for 90 s and never repeats a POST, so it must be the one to hang up
    grace_seconds=1,
)
_STALLED_SECONDS = 30

log = logging.getLogger(__name__)


class ServeOptions(Struct, kw_only=True):
    policy_file: Path | None
    from_paths: tuple[str, ...]
    host: str
    port: int
    ops_port: int
    tls_cert: Path | None
    tls_key: Path | None
    tls_secret: str | None
    ca_out: Path | None
    client_ca: Path | None
    ledger_namespace: str | None
    shutdown_delay: int
    access: ClusterAccess


def serve(options: ServeOptions) -> None:
    start_logging()
    # A thread that decodes a list or judges a large review gives way to the event loop this soon, not after 5 ms.
    sys.setswitchinterval(0.0005)
    registry, stop = new_registry(), threading.Event()
    # A bad policy is reported before anything that needs the cluster can fail or wait.
    policy = LivePolicy(options.policy_file, defaults(), registry)
    needs_cluster = not options.from_paths or options.tls_secret or options.ledger_namespace
    client = options.access.connect() if needs_cluster else None

    view, found = _view_and_policy(options, client)
    if found:
        policy.current, policy.origin, _ = found
    certificate = _certificate(options, client, registry)
    ledger_namespace = options.ledger_namespace or (own_namespace() if view.watched else None)
    recorder = LedgerRecorder(LedgerStore(client, ledger_namespace)) if client and ledger_namespace else None
    registry.register(LedgerMetrics(recorder))
    # The Secret's watch counts too: a replica that misses a rotation fails every call once the old CA is dropped.
    if reflectors := [*(view.watched.reflectors if view.watched else ()), *certificate.reflectors]:
        export_cache_metrics(reflectors, registry)
    gate = None
    if view.watched:
        client = view.watched.client
        gate = GateWatch(
            client, own_namespace() or ledger_namespace or client.default_namespace, view.cluster, registry
        )

    reviewer = Reviewer(view, policy, ReviewRecorder(Metrics(registry), recorder))
    listener = listen(options.host, options.port)
    server = HttpServer(create_app(reviewer), listener, LIMITS, lambda: certificate.context, options.shutdown_delay)

    def not_ready() -> str:
        """A view that has gone stale does not count: every replica would leave the Service at once."""
        waiting = [
            *(view.watched.waiting_for if view.watched else ()),
            *(["the feature gate"] if gate and not gate.asked.is_set() else ()),
            *(["a certificate"] if certificate.context is None else ()),
            *(["the listener"] if not server.started else ()),
        ]
        return "shutting down" if server.should_exit else f"waiting for {', '.join(waiting)}" if waiting else ""

    def not_healthy() -> str:
        return "the event loop is stalled" if time.monotonic() - server.last_tick > _STALLED_SECONDS else ""

    ops = create_ops_app(registry, not_ready, not_healthy)
    with serve_ops(ops, options.host, options.ops_port):
        for part in (view.watched, gate, policy, certificate):
            if part:
                part.start(stop)
        if recorder:
            repeat("writing the ledger", recorder.write, WRITE_EVERY_SECONDS, stop)
        started = {"version": __version__, "host": options.host, "port": options.port, "opsPort": options.ops_port}
        log.info(
            "serving",
            extra=started | {"policy": policy.origin, "mode": policy.current.mode, "ledger": ledger_namespace},
        )

        for number in (
            signal.SIGTERM,
            signal.SIGINT,
        ):  # uvicorn raises them again before our last write
            signal.signal(number, server.handle_exit)
        gc.freeze()  # what start-up made is never garbage, and walking it pauses every review
        server.run()
        stop.set()
        if recorder:
            recorder.finish()
    log.info("stopped")


def _view_and_policy(options: ServeOptions, client: Client | None) -> tuple[ClusterView, ChosenPolicy | None]:
    """The policy is the one that comes with the cluster, where no file is named."""
    if client and not options.from_paths:
        return ClusterView(WatchedCluster(client)), None if options.policy_file else LiveSource(client).policy()
    source = FileSource(options.from_paths)
    return ClusterView(source.cluster(), source.workloads()), None if options.policy_file else source.policy()


def _certificate(options: ServeOptions, client: Client | None, registry: CollectorRegistry) -> ServingCertificate:
    certificate = ServingCertificate(options.client_ca, registry)
    if options.tls_cert and options.tls_key:
        certificate.from_files(options.tls_cert, options.tls_key)
    elif options.tls_secret and client:
        certificate.from_secret(client, own_namespace() or client.default_namespace, options.tls_secret)
    else:
        ca = certificate.self_signed(options.host)
        try:
            if options.ca_out:
                options.ca_out.write_bytes(ca)
        except OSError as error:
            raise InputError(str(options.ca_out), None, f"cannot be written: {error.strerror}") from None
    return certificate
