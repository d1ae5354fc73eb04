"""How a run of `migrate` deals with the person at the terminal: it asks, reports as it goes, and can be stopped."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import click

from userns_guard.cli.output import complain, show
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ClusterError
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.migrate.checks import Check
from userns_guard.migrate.limits import Limits
from userns_guard.migrate.lock import Lock, LockError
from userns_guard.migrate.plan import FROM_FILES, Plan, check_cluster
from userns_guard.migrate.planner import FROM_FILES_NOTE
from userns_guard.migrate.session import Session
from userns_guard.model.errors import GuardError
from userns_guard.model.text import printable
from userns_guard.sources.policies import policy_from_file

_WHAT_NOW = "`migrate status` shows where each workload stands; `migrate apply` or `migrate rollback` completes it."


def open_session(access: ClusterAccess, policy_file: Path | None, limits: Limits, checks: list[Check]) -> Session:
    policy = policy_from_file(policy_file) if policy_file else None
    return Session(access.connect(), policy, limits, checks, _say)


def check_plan(saved: Plan, source: Path, client: Client) -> None:
    check_cluster(saved, source, client)
    if saved.cluster == FROM_FILES:
        complain("warning", FROM_FILES_NOTE)


def confirm(yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise GuardError("nothing was changed, as there is no terminal to ask on; give --yes to go ahead")
    if not click.confirm("Go ahead?", err=True):
        raise GuardError("nothing was changed")


@contextmanager
def locked(session: Session) -> Iterator[Lock]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lock is freed
    with Lock(session.client, _say) as lock:
        try:
            yield lock
        except (KeyboardInterrupt, ClusterError, LockError):
            complain("stopped", _WHAT_NOW)
            raise


def _say(text: str) -> None:
    """A closed pipe or terminal must not end a run between a failure and its rollback."""
    with suppress(OSError):
        show(f"{datetime.now().astimezone():%H:%M:%S} {printable(text)}\n")
