"""The plain-HTTP port for the kubelet and Prometheus: /healthz, /readyz and /metrics."""

import io
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, disable_created_metrics
from prometheus_client.exposition import choose_encoder

from userns_guard.kube.reflector import Reflector
from userns_guard.model.errors import GuardError

# Says what is wrong, or "" if nothing is.
Check = Callable[[], str]

_MAX_CONNECTIONS = 64
_MAX_HEAD_BYTES = 16 * 1024

log = logging.getLogger(__name__)


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def listen(host: str, port: int) -> socket.socket:
    """An IPv6 wildcard takes IPv4 too."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    except (OSError, OverflowError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise GuardError(f"cannot listen on {host} port {port}: {cause.partition(' (while')[0]}") from None


def serve_ops(host: str, port: int, registry: CollectorRegistry, ready: Check, healthy: Check = lambda: "") -> None:
    """Serves /healthz, /readyz and /metrics in the background until the process ends."""
    checks = {"/healthz": healthy, "/readyz": ready}

    class Handler(_BoundedHandler):
        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._reply(HTTPStatus.OK, encode(registry), content_type)
            elif path in checks:
                trouble = checks[path]()
                self._reply(
                    HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK, f"{trouble or 'ok'}\n".encode()
                )
            else:
                self._reply(HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n")

        def _reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
            self.send_response_only(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    threading.Thread(target=_Server(listen(host, port), Handler).serve_forever, name="ops", daemon=True).start()


class _BoundedHandler(BaseHTTPRequestHandler):
    """Left to itself, the standard library holds 6 MiB of headers for each client."""

    timeout = 5

    def handle(self) -> None:
        head = bytearray()
        with self.rfile as stream:
            while not head.endswith((b"\n\r\n", b"\n\n")):
                if not (line := stream.readline(_MAX_HEAD_BYTES - len(head))):
                    return
                head += line
        self.rfile = io.BytesIO(head)
        super().handle()


class _Server(socketserver.ThreadingTCPServer):
    """When too many clients linger, the oldest goes: the kubelet's probe must always get through."""

    daemon_threads = True

    def __init__(self, listener: socket.socket, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("", 0), handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self._open: list[socket.socket] = []

    def get_request(self) -> tuple[socket.socket, object]:
        connection, address = super().get_request()
        self._open = [known for known in self._open if known.fileno() != -1] + [connection]
        if len(self._open) > _MAX_CONNECTIONS:
            with suppress(OSError):
                self._open.pop(0).shutdown(socket.SHUT_RDWR)
        return connection, address

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that hangs up is no news
            log.exception("the ops port failed to answer")


def export_cache_metrics(reflectors: Iterable[Reflector[Any]], registry: CollectorRegistry) -> None:
    age, stale = _gauges(registry)
    for reflector in reflectors:
        age.labels(reflector.resource.plural).set_function(partial(getattr, reflector, "age"))
        stale.labels(reflector.resource.plural).set_function(partial(getattr, reflector, "stale"))


@cache
def _gauges(registry: CollectorRegistry) -> tuple[Gauge, Gauge]:
    def gauge(name: str, meaning: str) -> Gauge:
        return Gauge(f"userns_guard_cache_{name}", meaning, ["resource"], registry=registry)

    return (
        gauge("age_seconds", "Since the view was last known to be current"),
        gauge("stale", "1 while the view cannot be relied on"),
    )
