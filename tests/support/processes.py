"""Runs servers and commands for tests: on loopback, with their logs in a file, and never on the developer's cluster."""

import atexit
import json
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.waiting import wait_for

USERNS_GUARD = str(Path(sys.executable).with_name("userns-guard"))


def free_port():
    """A loopback TCP port that is this process's until it exits, so a server can stop and start on it again.

    It lies below the range of outgoing connections. Holding the UDP port of that number warns off other test runs.
    """
    for port in random.SystemRandom().sample(range(15000, 32000), 500):
        claim = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
            continue
        atexit.register(claim.close)
        return port
    raise RuntimeError("no free port on loopback")


def environment(extra=None):
    """The environment of a child: no proxy, no width of screen, and no cluster but the one that the test names."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith(("KUBERNETES_", "HELM_", "COLUMNS"))
    }
    return kept | {"KUBECONFIG": os.devnull} | {name: str(value) for name, value in (extra or {}).items()}


def run(*command, stdin=None, env=None, cwd=None, check=False, timeout=120):
    """Runs a command to its end. With `check`, a failure shows what it printed."""
    result = subprocess.run(
        [str(word) for word in command],
        input=stdin or "",
        env=environment(env),
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
    if check and result.returncode:
        raise AssertionError(f"{result.args} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def userns_guard(*args, **options):
    """Runs this environment's `userns-guard`; takes the options of `run`."""
    return run(USERNS_GUARD, *args, **options)


def answers(url, **options):
    """Whether a GET gives 200."""
    try:
        return httpx.get(url, trust_env=False, **{"verify": False} | options).status_code == 200
    except httpx.TransportError:
        return False


class Process:
    """A server, started at once. As a context manager it is killed on the way out."""

    def __init__(self, command, log, env=None):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                self.command, env=environment(env), stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, timeout=60, what="it to be ready"):
        """`wait_for`, but it gives up at once if the process exits, and shows the end of its log."""

        def alive_and_true():
            if self.popen.poll() is not None:
                raise RuntimeError(f"it exited with {self.popen.returncode}")
            return condition()

        try:
            return wait_for(alive_and_true, timeout, what)
        except (AssertionError, RuntimeError) as error:
            raise RuntimeError(f"{self.command[0]}: {error}\n{self.output()[-3000:]}") from None

    def stop(self, timeout=30):
        """Sends SIGTERM, waits, and returns the exit status."""
        self.popen.send_signal(signal.SIGTERM)
        try:
            return self.popen.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        self.popen.kill()
        self.popen.wait()


def json_of(*args, status=0, **options):
    """What a command prints with `-o json`."""
    done = userns_guard(*args, "-o", "json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)
