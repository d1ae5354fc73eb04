"""Stands in for kube-proxy: hands each connection to a Service's address on to the next of its endpoints."""

import contextlib
import itertools
import select
import socket
import socketserver
import threading


class ServiceProxy(socketserver.ThreadingTCPServer):
    """`endpoints` is a list of (address, port), which the caller keeps. With none, connections are closed."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address, port):
        super().__init__((address, port), None)
        self.endpoints = []
        self._turn = itertools.count()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _):
        if not (endpoints := self.endpoints):
            return
        endpoint = endpoints[next(self._turn) % len(endpoints)]
        with contextlib.suppress(OSError), socket.create_connection(endpoint) as upstream:
            other_end = {request: upstream, upstream: request}
            for end in other_end:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(other_end, (), ())[0]:
                    if not (data := end.recv(65536)):
                        return
                    other_end[end].sendall(data)
