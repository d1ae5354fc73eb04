"""An API server for clusters that the real one could not hold on a small machine. It makes each page as it is asked."""

import itertools
import json
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import msgspec

from benchmarks import world

# For each plural: how many there are, and what makes one from its number
Contents = dict[str, tuple[int, Callable[[int], dict]]]

_READ_BY_NAME = ("namespaces", "persistentvolumeclaims", "persistentvolumes")


def cluster_of(nodes: int, claims: int) -> Contents:
    return {
        "namespaces": (world.NAMESPACES, world.namespace),
        "nodes": (nodes, world.node),
        "persistentvolumeclaims": (claims, world.claim),
        "persistentvolumes": (claims, world.volume),
        "storageclasses": (2, world.storage_class),
    }


class StandIn(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, folder: Path, contents: Contents) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.contents = contents
        self.heartbeats_a_second = 0
        self.node_at_beat = lambda number, beat: world.node(number, heartbeat=str(beat))
        self.lists_finished: Counter[str] = Counter()
        self.expired: set[str] = set()  # the next watch event of each of these is a 410
        self.config_maps: dict[str, dict] = {}
        # The load comes from this process too, and making pages again would hold it up.
        self._packed_page = cache(lambda *which: zlib.compress(self._make_page(*which), level=1))
        # For what the webhook asks for by name, while its view is stale
        named = (contents[plural] for plural in _READ_BY_NAME)
        self.numbers = {make(number)["metadata"]["name"]: number for count, make in named for number in range(count)}
        self.kubeconfig = folder / f"kubeconfig-{self.server_port}"
        config = {
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "a", "user": {}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        self.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def page(self, plural: str, start: int, end: int) -> bytes:
        return zlib.decompress(self._packed_page(plural, start, end))

    def _make_page(self, plural: str, start: int, end: int) -> bytes:
        count, make = self.contents.get(plural, (0, dict))
        metadata = {"resourceVersion": "1", "continue": str(end) if end < count else ""}
        return msgspec.json.encode({"metadata": metadata, "items": [make(number) for number in range(start, end)]})

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: StandIn

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query, (parent, last) = dict(parse_qsl(url.query)), url.path.split("/")[-2:]
        if parent == "configmaps":
            self._send(self.server.config_maps.get(last))
        elif parent in _READ_BY_NAME:
            self._send(self.server.contents[parent][1](self.server.numbers[last]))
        elif "watch" in query:
            self._watch(last, int(query["timeoutSeconds"]))
        else:
            count, _ = self.server.contents.get(last, (0, dict))
            start = int(query.get("continue", 0))
            end = min(count, start + int(query.get("limit", count)))
            self._reply(200, self.server.page(last, start, end))
            self.server.lists_finished[last] += end == count

    def do_POST(self) -> None:
        item = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/configmaps" in self.path:
            item["metadata"] |= {"namespace": "userns-guard", "resourceVersion": "1"}
            self.server.config_maps[item["metadata"]["name"]] = item
        self._send(item)

    do_PUT = do_PATCH = do_POST  # noqa: N815

    def log_message(self, *_: object) -> None:
        pass

    def _send(self, item: dict | None) -> None:
        self._reply(200 if item else 404, msgspec.json.encode(item or {"message": "not found"}))

    def _reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _watch(self, plural: str, seconds: int) -> None:
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        due = time.monotonic()
        end = due + seconds
        while due < end and plural not in self.server.expired:
            rate = self.server.heartbeats_a_second if plural == "nodes" else 0
            if rate:
                beat = next(_beats)
                self._event("MODIFIED", self.server.node_at_beat(beat % self.server.contents["nodes"][0], beat))
            due += 1 / (rate or 4)
            time.sleep(max(0, due - time.monotonic()))
        if plural in self.server.expired:
            self.server.expired.discard(plural)
            self._event("ERROR", {"code": 410, "message": "too old resource version"})
        self.wfile.write(b"0\r\n\r\n")

    def _event(self, kind: str, item: dict) -> None:
        line = msgspec.json.encode({"type": kind, "object": item}) + b"\n"
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))


_beats = itertools.count()
