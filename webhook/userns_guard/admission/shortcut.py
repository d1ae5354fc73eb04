"""Answers an everyday review as soon as its last byte is parsed. All else goes on to the routes in app.py.

The way there, through an ASGI task and FastAPI's middleware, costs as much as judging does.
"""

import time

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from userns_guard.admission.app import SMALL_BODY_BYTES, declared_size
from userns_guard.admission.metrics import ENDPOINTS
from userns_guard.admission.reviewer import Reviewer

_ENDPOINT_AT = {f"/{name}".encode(): name for name in ENDPOINTS}
_RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class Shortcut(HttpToolsProtocol):
    """Holds a request back from uvicorn, and hands it over unchanged if it cannot be answered on the spot."""

    def __init__(self, config: uvicorn.Config, server_state: ServerState, reviewer: Reviewer) -> None:
        super().__init__(config, server_state, {})
        self._reviewer = reviewer
        self._endpoint: str | None = None  # of the request that is held back
        self._body = bytearray()

    def on_answered(self) -> None:
        """Called where uvicorn would call on_response_complete."""

    def on_headers_complete(self) -> None:
        self._endpoint = _ENDPOINT_AT.get(self.url.partition(b"?")[0])
        if not (
            self._endpoint
            and self.parser.get_method() == b"POST"
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and not self.expect_100_continue
            and 0 < declared_size(self.headers) <= SMALL_BODY_BYTES
            and (self.cycle is None or self.cycle.response_complete)  # replies go out in order
        ):
            self._hand_over()

    def on_body(self, body: bytes) -> None:
        if self._endpoint:
            self._body += body
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._endpoint:
            if reply := self._reply(self._endpoint):
                self._endpoint, self._body = None, bytearray()
                self.transport.write(_RESPONSE % (len(reply), reply))
                return self.on_answered()
            self._hand_over()
        return super().on_message_complete()

    def shutdown(self) -> None:
        if self._endpoint:  # else uvicorn would take the connection for an idle one
            self._hand_over()
        super().shutdown()

    def _reply(self, endpoint: str) -> bytes | None:
        now = time.monotonic()
        # Past its deadline the connection is to end with this reply, which uvicorn sees to.
        if now >= self.deadline or self.flow.write_paused:
            return None
        try:
            return self._reviewer.reply(endpoint, self._body, now)
        except Exception:  # the route can wait for the API server, and has a reply for each error
            return None

    def _hand_over(self) -> None:
        body, self._endpoint, self._body = self._body, None, bytearray()
        super().on_headers_complete()
        if body:
            super().on_body(bytes(body))
