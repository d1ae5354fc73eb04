"""The HTTP server below both apps."""

import httpx
import pytest
from fastapi import FastAPI, Response

from tests.support.processes import free_port
from userns_guard.serving.ops import serve_ops


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
@pytest.mark.parametrize(("method", "body"), [("GET", b"{}"), ("GET", b""), ("GET", b"HTTP/1.1 200 "), ("HEAD", b"")])
def test_a_head_that_waits_for_its_body_is_always_sent(method, body, connection):
    app, port = FastAPI(), free_port()
    app.add_api_route("/", lambda: Response(body), methods=[method])
    with serve_ops(app, "127.0.0.1", port), httpx.Client(trust_env=False, timeout=60) as client:
        replies = [client.request(method, f"http://127.0.0.1:{port}", headers={"Connection": connection}) for _ in "12"]
    assert [(reply.status_code, reply.content) for reply in replies] == [(200, body)] * 2
