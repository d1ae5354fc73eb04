"""A Lease for each workload that a run is moving. The next run takes over that of a killed one, and a rollback any."""

import getpass
import hashlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Self

from userns_guard.kube.client import Client
from userns_guard.kube.errors import ApiError, ClusterError
from userns_guard.kube.resources import LEASES
from userns_guard.kube.updates import retry_on_conflict
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.wire import Json
from userns_guard.rollout.driver import CannotGoOnError
from userns_guard.workloads.names import Target

# Every cluster has this namespace, and managed ones let their users write to it, which is not so of kube-system.
NAMESPACE = "default"
LEASE_SECONDS = 15

_LABELLED = f"{keys.LOCK}=true"
_RENEWAL_SECONDS = 4
_CLOCK_SKEW = timedelta(minutes=2)


class LockedError(GuardError):
    """Another run is moving the workload."""


class Locks:
    """While it is entered as a context manager, it renews the Leases that it has taken."""

    def __init__(self, client: Client, say: Callable[[str], None]) -> None:
        self._client, self._say = client, say
        self._identity = f"{_user()}@{socket.gethostname()}, process {os.getpid()}, run {secrets.token_hex(4)}"
        self._ended = threading.Event()
        self._held: dict[Target, Json] = {}
        self._lost: set[Target] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        for target in list(self._held):
            self.release(target)
        with suppress(ClusterError):  # a killed run may have left one on a workload that no later run needs to move
            for lease in filter(_has_expired, _leases(self._client)):
                self._delete(lease)

    def take(self, target: Target, *, at_once: bool = False) -> None:
        """Raises LockedError if a live run has it, unless `at_once`."""
        metadata = {"name": lease_name(target), "labels": {keys.LOCK: "true"}, "annotations": {keys.LOCK: str(target)}}

        def attempt() -> Json:
            if found := self._read(target):
                if _holder(found) == self._identity:  # the response to our own attempt was lost
                    return found
                if not at_once and not _has_expired(found):
                    self._wait_for_expiry(target, found)
                self._delete(found)  # a Lease is made anew for each holder, so that its UID tells whose it is
            spec = {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": _now()}
            return self._client.create(LEASES, {"metadata": metadata, "spec": spec}, NAMESPACE)

        self._held[target] = retry_on_conflict(f"the lock on {target}", attempt)

    def release(self, target: Target) -> None:
        if lease := self._held.pop(target, None):
            with suppress(ClusterError):  # then it expires, or is another run's
                self._delete(lease)

    def raise_if_lost(self, target: Target) -> None:
        if target in self._lost:
            raise CannotGoOnError("This run has lost its lock: a rollback has taken it over, or its Lease was deleted.")

    def renew(self, target: Target) -> None:
        """Call it before each write: after a laptop has slept, only the API server knows who holds the Lease."""
        renewal: list[Json] = [
            {"op": "test", "path": "/spec/holderIdentity", "value": self._identity},
            {"op": "replace", "path": "/spec/renewTime", "value": _now()},
        ]
        try:
            self._client.patch(LEASES, lease_name(target), NAMESPACE, renewal, kind="json")
        except ApiError as error:
            if error.status not in (404, 422):
                raise
            if self._held.pop(target, None):
                self._lost.add(target)
        self.raise_if_lost(target)

    def _keep_renewing(self) -> None:
        while not self._ended.wait(_RENEWAL_SECONDS):
            for target in list(self._held):
                with suppress(ClusterError, CannotGoOnError):
                    self.renew(target)

    def _read(self, target: Target) -> Json | None:
        return self._client.get(LEASES, lease_name(target), NAMESPACE, shape=Json)

    def _delete(self, lease: Json) -> None:
        meta = lease["metadata"]
        self._client.delete(LEASES, meta["name"], NAMESPACE, {"preconditions": {"uid": meta["uid"]}})

    def _wait_for_expiry(self, target: Target, lease: Json) -> None:
        """Clocks differ between machines, so a holder is taken for dead only when we see it fail to renew."""
        seconds = min(lease["spec"].get("leaseDurationSeconds", LEASE_SECONDS), 4 * LEASE_SECONDS)
        self._say(
            f"{target}: its lock is held by {_holder(lease)}. Waiting up to {seconds}s to see if that run is alive."
        )
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._ended.wait(1):
            if (latest := self._read(target)) is None:
                return
            if latest["spec"] != lease["spec"]:
                raise LockedError(
                    f"another migrate is running on it ({_holder(latest)}); let that finish, or stop it with "
                    f"`kubectl delete lease {lease_name(target)} -n {NAMESPACE}`"
                )
        if self._ended.is_set():
            raise LockedError("this run has ended")


def lease_name(target: Target) -> str:
    return f"userns-guard-migrate-{hashlib.sha256(str(target).encode()).hexdigest()[:16]}"


def current_holders(client: Client) -> list[str]:
    """The runs that hold a lock and have renewed it recently."""
    return sorted({_holder(lease) for lease in _leases(client) if not _has_expired(lease, timedelta())})


def _leases(client: Client) -> list[Json]:
    return list(client.items(LEASES, NAMESPACE, shape=Json, query={"labelSelector": _LABELLED}))


def _holder(lease: Json) -> str:
    return str(lease["spec"].get("holderIdentity") or "")


def _has_expired(lease: Json, skew: timedelta = _CLOCK_SKEW) -> bool:
    spec = lease["spec"]
    if not _holder(lease) or not spec.get("renewTime"):
        return True
    lasts = timedelta(seconds=spec.get("leaseDurationSeconds", LEASE_SECONDS))
    return datetime.now(UTC) > datetime.fromisoformat(spec["renewTime"]) + lasts + skew


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "someone"


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
