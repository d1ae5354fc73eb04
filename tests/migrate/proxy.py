"""Stands between `migrate` and the API server, on loopback, so that a test can act at the moment of each write."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.api import ApiError


class Proxy(ThreadingHTTPServer):
    """`before(write)` runs ahead of each write and `after(write)` once it is stored; if that is true, no reply is sent.

    A write is "METHOD plural/name". Dry runs, access reviews and the lock's renewals, which leave no state, are none.
    """

    def __init__(self, plane, before=None, after=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.before, self.after = plane.api, before, after
        self.writes = []
        self.down = False
        self.kubeconfig = plane.write_kubeconfig({"token": "none"}, server=f"http://127.0.0.1:{self.server_port}")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def _forward(self):
        proxy, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if proxy.down:
            return
        stateless = (
            "dryRun" in query or "accessreviews" in url.path or (self.command == "PATCH" and "leases" in url.path)
        )
        write = self.command != "GET" and not stateless and f"{self.command} {'/'.join(url.path.split('/')[-2:])}"
        if write and proxy.before:
            proxy.before(write)
        try:
            status, reply = 200, proxy.api.request(self.command, url.path, body, self.headers["Content-Type"], **query)
        except ApiError as error:
            status, reply = error.status, {"message": error.message}
        if write and status == 200:
            proxy.writes.append(write)
            if proxy.after and proxy.after(write):
                return
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _forward  # noqa: N815

    def log_message(self, *_):
        pass
