"""The user's own health checks of a workload: a command, and a Prometheus query."""

import os
import shlex
import shutil
import subprocess
import tempfile
from typing import Protocol

import msgspec
import urllib3
from msgspec import Struct

from userns_guard.migrate.workload import Target
from userns_guard.model.errors import GuardError
from userns_guard.model.text import shorten
from userns_guard.sources.repository.programs import kill_with_children

CHECK_SECONDS = 30
TOKEN_VARIABLE = "USERNS_GUARD_PROMETHEUS_TOKEN"

_MAX_SHOWN = 300
_QUERY_ATTEMPTS = 3
_SHELL_OPERATORS = frozenset({"|", "||", "&&", ";", ">", "<"})


class HealthCheck(Protocol):
    def why_failing(self, target: Target) -> str:
        """Returns "" if the check passes. A check that cannot be run has failed."""


class CommandCheck:
    """Runs a command without a shell. Environment variables tell it which workload to check."""

    def __init__(self, line: str) -> None:
        try:
            self._words = shlex.split(line)
        except ValueError as error:
            raise GuardError(f"--check cannot be split into words: {str(error).lower()}") from None
        if not self._words or not shutil.which(self._words[0]):
            raise GuardError(f'--check: there is no program "{"".join(self._words[:1])}"')
        if _SHELL_OPERATORS.intersection(self._words):
            raise GuardError("--check runs without a shell; write sh -c '...' if you need one")

    def why_failing(self, target: Target) -> str:
        names = {f"USERNS_GUARD_{field.upper()}": value for field, value in target._asdict().items()}
        # A file, as a pipe would stay open for as long as anything that the command left running.
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    self._words,
                    env=os.environ | names,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                return f"the check command cannot be run: {error.strerror}"
            try:
                status = process.wait(CHECK_SECONDS)
            except subprocess.TimeoutExpired:
                return f"the check command did not end within {CHECK_SECONDS}s"
            finally:
                if process.poll() is None:
                    kill_with_children(process)
                    process.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_SHOWN))
            said = " ".join(output.read().decode(errors="replace").split())
        return f"the check command exited with {status}: {said}".rstrip(": ") if status else ""


class _PrometheusSeries(Struct):
    metric: dict[str, str]
    value: tuple[float, str] | None = None


class _PrometheusVector(Struct):
    result: list[_PrometheusSeries]


class _PrometheusAnswer(Struct):
    data: _PrometheusVector | None = None
    error: str = ""


class PrometheusCheck:
    """Runs a PromQL query. As with an alerting rule, any series in the result is a failure."""

    def __init__(self, url: str, expression: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise GuardError("--prometheus must be a URL that starts with http:// or https://")
        self._url, self._expression = url.rstrip("/") + "/api/v1/query", expression
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (token.isascii() and token.isprintable()):
            raise GuardError(f"{TOKEN_VARIABLE} must be one line of ASCII")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def why_failing(self, target: Target) -> str:
        expression = self._expression
        for field, value in target._asdict().items():  # names hold nothing that could end a quoted string
            expression = expression.replace(f"${{{field}}}", value)
        try:
            response = urllib3.request(
                "GET",
                self._url,
                fields={"query": expression},
                headers=self._headers,
                timeout=CHECK_SECONDS / _QUERY_ATTEMPTS,
                retries=urllib3.Retry(
                    _QUERY_ATTEMPTS - 1, status_forcelist=(502, 503, 504), respect_retry_after_header=False
                ),
                redirect=False,
            )
            answer = msgspec.json.decode(response.data, type=_PrometheusAnswer)
        except urllib3.exceptions.HTTPError as error:
            return f"Prometheus cannot be reached: {shorten(str(getattr(error, 'reason', error)), _MAX_SHOWN)}"
        except msgspec.DecodeError:
            return f"Prometheus answered {response.status}, and not with an instant vector"
        if answer.data is None:
            return f"Prometheus answered {response.status}: {shorten(answer.error, _MAX_SHOWN)}"
        if not answer.data.result:
            return ""
        series = answer.data.result[0]
        labels = ", ".join(f'{key}="{value}"' for key, value in series.metric.items())
        return shorten(
            f"the query returned {{{labels}}} {series.value[1] if series.value else ''}".rstrip(), _MAX_SHOWN
        )
