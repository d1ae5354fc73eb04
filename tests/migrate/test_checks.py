"""The user's command and query."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.processes import free_port
from userns_guard.migrate import checks
from userns_guard.migrate.checks import CommandCheck, PrometheusCheck
from userns_guard.migrate.workload import Target
from userns_guard.model.errors import GuardError

WEB = Target("shop", "Deployment", "web")


def test_a_command_gets_the_names_in_its_environment_and_no_shell():
    assert (
        CommandCheck("sh -c 'test $USERNS_GUARD_NAMESPACE/$USERNS_GUARD_KIND = shop/Deployment'").why_failing(WEB) == ""
    )
    assert "exited with 1" in CommandCheck("test $USERNS_GUARD_NAME = web").why_failing(WEB)


@pytest.mark.parametrize("line", ["", "no-such-program", "true 'open", "true && false"])
def test_a_command_that_cannot_be_meant_is_refused_at_once(line):
    with pytest.raises(GuardError, match="--check"):
        CommandCheck(line)


def test_a_command_that_hangs_has_failed(monkeypatch):
    monkeypatch.setattr(checks, "CHECK_SECONDS", 0.05)
    assert "did not end" in CommandCheck("sleep 60").why_failing(WEB)


def vector(*series):
    return json.dumps({"status": "success", "data": {"resultType": "vector", "result": series}})


@pytest.mark.parametrize(
    ("status", "body", "complaint"),
    [
        (200, vector(), ""),
        (200, vector({"metric": {"app": "web"}, "value": [1.5, "0.2"]}), 'the query returned {app="web"} 0.2'),
        (200, '{"data": {"resultType": "scalar", "result": [1.5, "1"]}}', "Prometheus answered 200, and not with an"),
        (400, '{"status": "error", "error": "parse error"}', "Prometheus answered 400: parse error"),
        (401, "<html>", "Prometheus answered 401"),
    ],
)
def test_a_query_passes_only_when_it_returns_nothing(monkeypatch, status, body, complaint):
    seen = []

    class Prometheus(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((parse_qs(urlsplit(self.path).query)["query"], self.headers["Authorization"]))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body.encode())

    monkeypatch.setenv(checks.TOKEN_VARIABLE, "token\n")
    with HTTPServer(("127.0.0.1", 0), Prometheus) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        found = PrometheusCheck(f"http://127.0.0.1:{server.server_port}", 'errors{app="${name}"} > 0').why_failing(WEB)
    assert found.startswith(complaint)
    assert bool(found) == bool(complaint)
    assert seen == [(['errors{app="web"} > 0'], "Bearer token")]


def test_a_token_that_no_header_can_hold_is_refused_and_not_shown(monkeypatch):
    monkeypatch.setenv(checks.TOKEN_VARIABLE, "two\nlines")
    with pytest.raises(GuardError, match=r"TOKEN must be one line of ASCII$"):
        PrometheusCheck("http://127.0.0.1", "up == 0")


def test_a_prometheus_that_is_down_has_not_passed():
    assert "cannot be reached" in PrometheusCheck(f"http://127.0.0.1:{free_port()}", "up == 0").why_failing(WEB)
