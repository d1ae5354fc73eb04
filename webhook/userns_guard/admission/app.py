"""The routes: each takes a body within the limits and judges it on a thread. shortcut.py answers most before them."""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import msgspec
from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from userns_guard.admission.metrics import ENDPOINTS
from userns_guard.admission.review import NotAReviewError
from userns_guard.admission.reviewer import Reviewer
from userns_guard.admission.view import Deadline
from userns_guard.documents.reader import MIB

MAX_BODY_BYTES = 32 * MIB
# A body up to this size may be judged on the event loop, and never waits for room.
SMALL_BODY_BYTES = 128 * 1024
# For all larger ones together: two of the largest, and some to spare for the middling.
MAX_BYTES_IN_FLIGHT = 72 * MIB
WAIT_FOR_ROOM_SECONDS = 8.0
# One that waits holds its start and its connection's buffers, which come to most of a MiB.
MAX_WAITING_FOR_ROOM = 32
# Room is for bodies that keep coming. Past a head start, one that falls below this pace gives its room up.
MIN_BYTES_A_SECOND = 2 * MIB
HEAD_START_SECONDS = 2.0
FETCH_SECONDS = 1.0


class _RejectedError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class _DisconnectedError(Exception):
    pass


class _Room:
    """Counts the bytes of large bodies in memory. One that fits never waits behind one that does not."""

    def __init__(self) -> None:
        self._free = MAX_BYTES_IN_FLIGHT
        self._waiting = 0
        self._freed = asyncio.Event()

    async def take(self, size: int) -> None:
        self._waiting += 1
        try:
            async with asyncio.timeout(WAIT_FOR_ROOM_SECONDS if self._waiting <= MAX_WAITING_FOR_ROOM else 0):
                while self._free < size:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise _RejectedError(503, "overloaded", "too many large reviews are in flight; try again") from None
        finally:
            self._waiting -= 1
        self._free -= size

    def give_back(self, size: int) -> None:
        self._free += size
        self._freed.set()


class _Endpoint:
    """A plain ASGI route, as FastAPI's own would read a body of any size, at any pace."""

    def __init__(
        self, name: str, reviewer: Reviewer, room: _Room, waiting: ThreadPoolExecutor, large: ThreadPoolExecutor
    ) -> None:
        self._name, self._reviewer, self._room, self._waiting, self._large = name, reviewer, room, waiting, large

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, reply = await self._reply(scope, receive)
        except _RejectedError as error:
            status, reply = self._rejection(error)
        except _DisconnectedError:
            return
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    async def _reply(self, scope: Scope, receive: Receive) -> tuple[int, bytes]:
        declared = declared_size(scope["headers"])
        if declared > MAX_BODY_BYTES:
            raise _too_large()
        body = bytearray()
        # A caller that only says that its body is large gets no further than this, and so holds no room.
        ended = await _read_into(body, receive, SMALL_BODY_BYTES)
        if ended and len(body) <= SMALL_BODY_BYTES:
            return await self._on_thread(self._waiting, body, lengthy=False)

        size = len(body) if ended else declared or MAX_BODY_BYTES
        await self._room.take(size)
        try:
            if not ended:
                await _read_at_pace(body, receive)
            return await self._on_thread(self._large, body, lengthy=True)
        finally:
            self._room.give_back(size)

    async def _on_thread(self, threads: ThreadPoolExecutor, body: bytearray, *, lengthy: bool) -> tuple[int, bytes]:
        arrived = time.monotonic()

        def judge() -> tuple[int, bytes]:
            # Time in the queue counts against a small review, so that a slow API server builds no backlog.
            deadline = Deadline((time.monotonic() if lengthy else arrived) + FETCH_SECONDS, lengthy)
            try:
                return 200, self._reviewer.reply(self._name, body, arrived, deadline)
            except NotAReviewError as error:  # caught here, as its traceback would keep the body alive in a future
                return self._rejection(_RejectedError(400, "malformed", str(error)))

        return await asyncio.get_running_loop().run_in_executor(threads, judge)

    def _rejection(self, error: _RejectedError) -> tuple[int, bytes]:
        self._reviewer.metrics.errors(error.reason).inc()
        return error.status, msgspec.json.encode({"detail": str(error)})


def create_app(reviewer: Reviewer) -> FastAPI:
    room, waiting, large = _Room(), ThreadPoolExecutor(32, "fetch"), ThreadPoolExecutor(1, "large")
    routes = [
        Route(f"/{name}", _Endpoint(name, reviewer, room, waiting, large), methods=["POST"]) for name in ENDPOINTS
    ]
    return FastAPI(routes=list(routes), openapi_url=None)


def declared_size(headers: Iterable[tuple[bytes, bytes]]) -> int:
    for name, value in headers:
        if name == b"content-length":
            return int(value)
    return 0


async def _read_into(body: bytearray, receive: Receive, limit: int) -> bool:
    """Whether the body ended. If not, it has passed the limit and there is more to read."""
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise _DisconnectedError
        body += message["body"]
        if not message["more_body"]:
            return True
        if len(body) > limit:
            return False


async def _read_at_pace(body: bytearray, receive: Receive) -> None:
    start, ended = time.monotonic() + HEAD_START_SECONDS, False
    while not ended:
        try:
            async with asyncio.timeout(start + len(body) / MIN_BYTES_A_SECOND - time.monotonic()):
                ended = await _read_into(body, receive, len(body))
        except TimeoutError:
            raise _RejectedError(408, "overloaded", "the body is arriving too slowly to keep its room") from None
        if len(body) > MAX_BODY_BYTES:
            raise _too_large()


def _too_large() -> _RejectedError:
    return _RejectedError(413, "too-large", f"the body is larger than the limit of {MAX_BODY_BYTES // MIB} MiB")
