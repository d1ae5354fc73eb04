"""The plain-HTTP port for the kubelet and Prometheus: /healthz, /readyz and /metrics."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, disable_created_metrics
from prometheus_client.exposition import choose_encoder

from userns_guard.kube.reflector import Reflector
from userns_guard.serving.http import ConnectionLimits, HttpServer, listen

# Says what is wrong, or "" if nothing is.
StatusCheck = Callable[[], str]

# No grace, as the kubelet's probe waits for only a second.
OPS_LIMITS = ConnectionLimits(
    connections=64, header_bytes=16 * 1024, request_seconds=5, idle_seconds=5, grace_seconds=0
)


def create_ops_app(registry: CollectorRegistry, ready: StatusCheck, healthy: StatusCheck = lambda: "") -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/healthz")
    async def healthz() -> Response:
        return _health(healthy())

    @app.get("/readyz")
    async def readyz() -> Response:
        return _health(ready())

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), media_type=content_type)

    return app


def _health(problem: str) -> Response:
    return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)


@contextmanager
def serve_ops(app: FastAPI, host: str, port: int) -> Iterator[None]:
    """Serves on a thread and an event loop of its own, so that reviews cannot crowd it out."""
    server = HttpServer(app, listen(host, port), OPS_LIMITS)
    thread = threading.Thread(target=server.run, name="ops")
    thread.start()
    try:
        yield
    finally:  # an event loop that still runs while the interpreter exits can crash the process
        server.should_exit = server.force_exit = True
        thread.join()


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def export_cache_metrics(reflectors: Iterable[Reflector[Any]], registry: CollectorRegistry) -> None:
    """Exports how current each watch is. Call it once, with all of a server's watches."""
    age = Gauge(
        "userns_guard_cache_age_seconds",
        "Since the cache was last known to be current",
        ["resource"],
        registry=registry,
    )
    stale = Gauge("userns_guard_cache_stale", "1 while the cache cannot be relied on", ["resource"], registry=registry)
    for reflector in reflectors:
        age.labels(reflector.name).set_function(partial(getattr, reflector, "age"))
        stale.labels(reflector.name).set_function(partial(getattr, reflector, "stale"))
