"""Accepts connections for uvicorn, which by itself bounds neither their number, their headers nor their slowness."""

import asyncio
import socket
import time
from contextlib import suppress
from typing import Any

import uvicorn

from userns_guard.admission.reviewer import Reviewer
from userns_guard.admission.shortcut import Shortcut
from userns_guard.admission.tls import ServingCertificate

# A busy one holds up to half a MiB, whatever we do.
MAX_CONNECTIONS = 384
MAX_HEAD_BYTES = 64 * 1024
# The API server sends one request at a time. uvicorn would queue as many as a caller can write.
MAX_PIPELINED = 16
# What the kernel and TLS may each read ahead on a connection. Unbounded, they hold several MiB, and both count as ours.
_READ_AHEAD_BYTES = 32 * 1024
# From connecting, or a request's first byte, to its reply. The API server waits 30 s at most, and 10 by default.
REQUEST_SECONDS = 15.0
# The API server holds an idle connection for 90 s and never repeats a POST, so it must be the one to hang up.
KEEP_ALIVE_SECONDS = 120
# A connection gets this long to send its request before it may be closed to make room.
_GRACE_SECONDS = 1.0
# An idle caller may never answer our goodbye, and the process cannot end until it has or this has passed.
_GOODBYE_SECONDS = 1.0


class _Connection(Shortcut):
    raw: socket.socket
    since = 0.0  # when it last began or finished a request
    idle = False
    served = False
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        transport.set_read_buffer_limits(_READ_AHEAD_BYTES)
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self.cut()

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError("too many requests at once")  # stops the parser, and uvicorn hangs up
        self.since, self.idle = time.monotonic(), False
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_answered(self) -> None:
        self.since, self.idle, self.served, self._head_bytes = time.monotonic(), True, True, 0

    def on_response_complete(self) -> None:
        self.on_answered()
        # The rest of a body that was turned away is read and dropped, so that the caller gets to see the reply.
        self.idle = not self.pipeline and not self.cycle.more_body
        super().on_response_complete()

    def cut(self) -> None:
        """Works in the middle of a handshake too, when there is no transport yet."""
        with suppress(OSError):
            self.raw.shutdown(socket.SHUT_RDWR)
        if self.transport:
            self.transport.abort()


class Server(uvicorn.Server):
    """Each new connection takes the certificate that is current, so a rotation drops no call."""

    def __init__(
        self, config: uvicorn.Config, reviewer: Reviewer, listener: socket.socket, certificate: ServingCertificate
    ) -> None:
        super().__init__(config)
        self.last_tick = time.monotonic()
        self._reviewer, self._listener, self._certificate = reviewer, listener, certificate
        self._shaking: dict[_Connection, asyncio.Task[None]] = {}

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._listener.setblocking(False)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _READ_AHEAD_BYTES)
        self._background = [asyncio.create_task(self._accept()), asyncio.create_task(self._sweep())]
        self.servers.append(_Stopper(self._background[0], self._listener))  # type: ignore[arg-type]

    def _connections(self) -> list[_Connection]:
        return list(
            {*self._shaking, *(known for known in self.server_state.connections if isinstance(known, _Connection))}
        )

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                raw, _ = await loop.sock_accept(self._listener)
            except OSError:  # out of file descriptors, or the caller gave up first
                await asyncio.sleep(0.05)
                continue
            while len(self._shaking) + len(self.server_state.connections) >= MAX_CONNECTIONS:
                await asyncio.sleep(0 if self._make_room() else 0.05)
            connection = _Connection(self.config, self.server_state, self._reviewer)
            connection.raw, connection.since = raw, time.monotonic()
            self._shaking[connection] = asyncio.create_task(self._shake_hands(connection))

    async def _shake_hands(self, connection: _Connection) -> None:
        try:
            if context := self._certificate.context:
                connection.raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: connection, connection.raw, ssl=context, ssl_shutdown_timeout=_GOODBYE_SECONDS
                )
                return
        except OSError:
            pass
        finally:
            del self._shaking[connection]
        connection.raw.close()

    def _make_room(self) -> bool:
        """The API server's own connections have been served, so they are the last to go."""
        now = time.monotonic()
        spare = [known for known in self._connections() if now - known.since > _GRACE_SECONDS]
        if spare:
            min(spare, key=lambda known: (known.served, known.since)).cut()
        return bool(spare)

    async def _sweep(self) -> None:
        while True:
            now = self.last_tick = time.monotonic()
            for known in self._connections():
                if now - known.since > (KEEP_ALIVE_SECONDS + 1 if known.idle else REQUEST_SECONDS):
                    known.cut()
            await asyncio.sleep(1)


class _Stopper:
    """Stands among uvicorn's listeners, so that we stop accepting when it would: after the lame-duck time."""

    def __init__(self, accepting: asyncio.Task[None], listener: socket.socket) -> None:
        self._accepting, self._listener = accepting, listener

    def close(self) -> None:
        self._accepting.cancel()
        self._accepting.add_done_callback(lambda _: self._listener.close())

    async def wait_closed(self) -> None:
        await asyncio.wait([self._accepting])
