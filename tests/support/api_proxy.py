"""Stands between a client and a real API server, on loopback, and breaks the calls that a test names."""

import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import certificates
from tests.support.processes import free_port

_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/?]+(?=/))?/([^/?]+)(/[^?]+)?")
_EXPIRED = b'{"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "your version has expired"}}\n'
_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(eq=False)
class Call:
    verb: str
    resource: str
    path: str
    connection: socket.socket


@dataclass(eq=False)
class Fault:
    """`hits` are the calls that it has met. Empty `verbs` or `resources` stand for all."""

    kind: str
    verbs: tuple
    resources: tuple
    status: int = 0
    hits: list = field(default_factory=list)
    over: threading.Event = field(default_factory=threading.Event)

    def covers(self, call):
        return call.verb in (self.verbs or [call.verb]) and call.resource in (self.resources or [call.resource])


class ApiProxy(ThreadingHTTPServer):
    """A context manager, as is each fault. `kubeconfig` is an administrator's; any other needs a token.

    `before(write)` runs ahead of each write and `after(write)` once it is stored; if that is true, no reply is sent.
    A write is "METHOD plural/name". Dry runs, access reviews and a Lease's renewals, which leave no state, are none.
    While `down` is true, every connection is closed without a reply.
    """

    request_queue_size = 128

    def __init__(self, plane, before=None, after=None):
        super().__init__(("127.0.0.1", free_port()), _Relay)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.plane, self.calls, self.watches, self.connections, self.dead = plane, [], set(), set(), set()
        self.before, self.after, self.writes, self.down = before, after, [], False
        administrator = json.loads(plane.kubeconfig.read_text())["users"][0]["user"]
        self.kubeconfig = plane.write_kubeconfig(administrator, server=self.url)
        self.closed = threading.Event()
        self.trust = ssl.create_default_context(cafile=plane.ca_file)
        self._identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        pair = certificates.server(plane.authority)
        self._identity.load_cert_chain(*certificates.write(pair, plane.folder / f"proxy-{self.server_port}"))
        self._faults = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def cut(self, *resources):
        """Drops the watches that are open now, without a goodbye."""
        for call in [*self.watches]:
            if call.resource in (resources or [call.resource]):
                _drop(call.connection)

    def lose_connections(self):
        """Those that are open now go silent for good, as when the server's machine loses power. New ones work."""
        self.dead |= self.connections

    def refusing(self, status, verbs=(), resources=()):
        return self._fault(Fault("refuse", verbs, resources, status))

    def holding(self, verbs=(), resources=()):
        """Replies and events wait, in silence, until the context is left."""
        return self._fault(Fault("hold", verbs, resources))

    def losing_replies(self, verbs=(), resources=()):
        """The API server gets the request, and the client a closed connection."""
        return self._fault(Fault("lose", verbs, resources))

    def expiring(self, *resources):
        """New watches open, and bring the one event that says that their version is too old."""
        return self._fault(Fault("expire", ("watch",), resources))

    def count(self, verb, resource):
        return sum((call.verb, call.resource) == (verb, resource) for call in [*self.calls])

    def meet(self, kind, call):
        for fault in [*self._faults]:
            if fault.kind == kind and fault.covers(call):
                fault.hits.append(call)
                return fault
        return None

    @contextlib.contextmanager
    def _fault(self, fault):
        self._faults.append(fault)
        try:
            yield fault
        finally:
            self._faults.remove(fault)
            fault.over.set()

    def finish_request(self, request, address):
        ends = contextlib.suppress(OSError, http.client.HTTPException)
        with ends, self._identity.wrap_socket(request, server_side=True) as secure:
            self.connections.add(secure)
            try:
                super().finish_request(secure, address)
            finally:
                self.connections.discard(secure)


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        proxy = self.server
        self.upstream = http.client.HTTPSConnection("127.0.0.1", proxy.plane.port, context=proxy.trust, timeout=60)
        with contextlib.closing(self.upstream):
            super().handle()

    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        resource, name = _PATH.match(self.path).groups()
        verb = _WRITES.get(self.command) or ("watch" if "watch=true" in self.path else "get" if name else "list")
        call = Call(verb, resource, self.path, self.connection)
        proxy.calls.append(call)
        if verb == "watch":
            proxy.watches.add(call)
        try:
            self._forward(call, body)
        finally:
            proxy.watches.discard(call)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def _forward(self, call, body):
        self._stay_silent_if_dead()
        if self.server.down:
            raise ConnectionAbortedError
        if fault := self.server.meet("refuse", call):
            return self._reply(call, fault.status, [json.dumps({"kind": "Status", "message": "not now"}).encode()])
        if self.server.meet("expire", call):
            return self._reply(call, 200, [_EXPIRED])
        write = self._as_write(call)
        if write and self.server.before:
            self.server.before(write)
        self.upstream.request(self.command, self.path, body, dict(self.headers))
        with self.upstream.getresponse() as response:
            if write and response.status < 300:
                self.server.writes.append(write)
                if self.server.after and self.server.after(write):
                    raise ConnectionAbortedError
            if self.server.meet("lose", call):
                raise ConnectionAbortedError
            return self._reply(call, response.status, iter(response.read1, b""))

    def _as_write(self, call):
        path, _, query = call.path.partition("?")
        stateless = "dryRun" in query or "accessreviews" in path or (call.verb, call.resource) == ("patch", "leases")
        return self.command != "GET" and not stateless and f"{self.command} {'/'.join(path.split('/')[-2:])}"

    def _reply(self, call, status, chunks):
        head = f"HTTP/1.1 {status} Relayed\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n"
        head += "Retry-After: 1\r\n\r\n" if status == 429 else "\r\n"
        self._write(None if call.verb == "watch" else call, head.encode())  # a watch opens, whatever its events do
        for chunk in chunks:
            self._write(call, b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self._write(call, b"0\r\n\r\n")

    def _write(self, call, data):
        if call and (fault := self.server.meet("hold", call)):
            fault.over.wait()
        self._stay_silent_if_dead()
        self.wfile.write(data)

    def _stay_silent_if_dead(self):
        if self.connection in self.server.dead:
            self.server.closed.wait()
            raise ConnectionAbortedError


def _drop(connection):
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # under TLS, which another thread may be writing to
