"""A Lease that lets only one run write to a cluster at a time. The next run takes over that of a killed one."""

import getpass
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
from userns_guard.kube.errors import ApiError, ClusterError, ConflictError, NotFoundError
from userns_guard.kube.resources import LEASES
from userns_guard.model.errors import GuardError
from userns_guard.model.wire import Json

# Every cluster has this namespace, and managed ones let their users write to it, which is not so of kube-system.
NAMESPACE = "default"
NAME = "userns-guard-migrate"
LEASE_SECONDS = 15

_RENEWAL_SECONDS = 2
_CLOCK_SKEW = timedelta(minutes=2)


class LockError(GuardError):
    pass


class Lock:
    def __init__(self, client: Client, say: Callable[[str], None]) -> None:
        self._client, self._say = client, say
        self._identity = f"{_user()}@{socket.gethostname()}, process {os.getpid()}, run {secrets.token_hex(4)}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._lost = False

    def __enter__(self) -> Self:
        while not self._take():
            pass
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join(_RENEWAL_SECONDS)
        with suppress(ClusterError):  # then it expires
            lease = self._read()
            if lease and _holder(lease) == self._identity:
                unchanged = {"resourceVersion": lease["metadata"]["resourceVersion"]}
                self._client.delete(LEASES, NAME, NAMESPACE, {"preconditions": unchanged})

    def raise_if_lost(self) -> None:
        if self._lost:
            raise LockError(f"this run has lost its lock (Lease {NAMESPACE}/{NAME}), and stops")

    def renew(self) -> None:
        """Call it before each write: after a laptop has slept, only the API server knows who holds the Lease."""
        renewal: list[Json] = [
            {"op": "test", "path": "/spec/holderIdentity", "value": self._identity},
            {"op": "replace", "path": "/spec/renewTime", "value": _now()},
        ]
        try:
            self._client.patch(LEASES, NAME, NAMESPACE, renewal, kind="json")
        except ApiError as error:
            if error.status not in (404, 422):
                raise
            self._lost = True
        self.raise_if_lost()

    def _keep_renewing(self) -> None:
        while not self._lost and not self._released.wait(_RENEWAL_SECONDS):
            with suppress(ClusterError, LockError):
                self.renew()

    def _read(self) -> Json | None:
        return self._client.get(LEASES, NAME, NAMESPACE, shape=Json)

    def _take(self) -> bool:
        """Returns False if the Lease changed hands in the meantime."""
        metadata = {"name": NAME, "namespace": NAMESPACE}
        found = self._read()
        if found and not _has_expired(found):
            self._wait_for_expiry(found)
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": _now()}
        try:
            if found:
                unchanged = {"resourceVersion": found["metadata"]["resourceVersion"], "uid": found["metadata"]["uid"]}
                self._client.replace(LEASES, {"metadata": metadata | unchanged, "spec": spec})
            else:
                self._client.create(LEASES, {"metadata": metadata, "spec": spec}, NAMESPACE)
        except ConflictError:
            return False
        except NotFoundError:
            if not found:
                raise
            return False
        return True

    def _wait_for_expiry(self, lease: Json) -> None:
        """Clocks differ between machines, so a holder is taken for dead only when we see it fail to renew."""
        seconds = min(lease["spec"].get("leaseDurationSeconds", LEASE_SECONDS), 4 * LEASE_SECONDS)
        self._say(f"The lock is held by {_holder(lease)}. Waiting up to {seconds}s to see whether that run is alive.")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(0.25)
            if (latest := self._read()) is None:
                return
            if latest["spec"] != lease["spec"]:
                raise LockError(
                    f"another migrate is running ({_holder(latest)}); let it finish, or stop it with "
                    f"`kubectl delete lease {NAME} -n {NAMESPACE}`"
                )


def current_holder(client: Client) -> str:
    """Returns who holds the lock and has renewed it recently, or ""."""
    lease = client.get(LEASES, NAME, NAMESPACE, shape=Json)
    return _holder(lease) if lease and not _has_expired(lease, timedelta()) else ""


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
