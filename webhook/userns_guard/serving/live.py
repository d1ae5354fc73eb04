"""What both servers keep current besides their watches: the policy file, and the feature gate."""

import logging
import threading
import time
from pathlib import Path
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge

from userns_guard.documents.reader import read_text
from userns_guard.kube.client import Client, gate_is_on
from userns_guard.kube.errors import ApiError
from userns_guard.model.cluster import Cluster
from userns_guard.model.errors import InputError
from userns_guard.serving.process import repeat
from userns_guard.sources.policies import MAX_POLICY_BYTES, ChosenPolicy, policy_from_text

_LOOK_EVERY_SECONDS = 0.4

log = logging.getLogger(__name__)


class _Reading(NamedTuple):
    """What one look at the file found."""

    text: str = ""
    unreadable: str = ""  # why, if it is


class LivePolicy:
    """Raises at once if the file is bad. Without a file, `fallback` stays for good."""

    def __init__(self, path: Path | None, fallback: ChosenPolicy, registry: CollectorRegistry) -> None:
        self._path = path
        self._taken = self._glimpsed = _Reading(read_text(path, MAX_POLICY_BYTES) if path else "")
        self.current, self.origin, _ = policy_from_text(self._taken.text, str(path)) if path else fallback
        self._failures = Counter(
            "userns_guard_policy_reload_failures", "Bad policies that were not taken", registry=registry
        )
        self._valid = Gauge("userns_guard_policy_valid", "0 while the policy file is bad", registry=registry)
        self._valid.set(1)

    def start(self, stop: threading.Event) -> None:
        if self._path:
            repeat("reloading the policy", self.look, _LOOK_EVERY_SECONDS, stop)

    def look(self) -> None:
        """Takes a text only once two looks agree on it: the first half of a policy can be a valid, laxer one."""
        assert self._path
        try:
            reading = _Reading(read_text(self._path, MAX_POLICY_BYTES))
        except InputError as error:
            reading = _Reading(unreadable=str(error))
        settled, self._glimpsed = reading == self._glimpsed, reading
        if not settled or reading == self._taken:
            return
        self._taken = reading
        trouble = reading.unreadable or self._take(reading.text)
        self._valid.set(not trouble)
        if trouble:
            self._failures.inc()
            log.error("the policy file is bad; the last good policy stays", extra={"cause": trouble})
        else:
            log.info("policy reloaded", extra={"mode": self.current.mode})

    def _take(self, text: str) -> str:
        """Says what is wrong with it, or "" if it is now the policy."""
        try:
            self.current = policy_from_text(text, str(self._path)).policy
        except InputError as error:
            return str(error)
        return ""


_ASK_EVERY_SECONDS = 60.0
# Another admission webhook that is down fails our question with a 500 for as long as it likes. Readiness cannot wait.
_PASSING_FAULTS = 2


class GateWatch:
    """Sets `cluster.gate_off`. The gate is taken to be on until the API server shows otherwise."""

    def __init__(self, client: Client, namespace: str, cluster: Cluster, registry: CollectorRegistry) -> None:
        self.asked = threading.Event()
        self._client, self._namespace, self._cluster = client, namespace, cluster
        self._next_time = 0.0
        self._faults = 0
        enabled = Gauge("userns_guard_feature_gate_enabled", "0 if the API server drops hostUsers", registry=registry)
        enabled.set_function(lambda: not cluster.gate_off)

    def start(self, stop: threading.Event) -> None:
        repeat("asking for the feature gate", self._ask_if_due, 1, stop)

    def _ask_if_due(self) -> None:
        if time.monotonic() < self._next_time:
            return
        try:
            self._cluster.gate_off = not gate_is_on(self._client, self._namespace)
        except ApiError as error:
            self._faults += 1
            if (error.status == 401 or error.status >= 429) and self._faults <= _PASSING_FAULTS:
                raise  # ask again at once, as when there is no answer
            log.warning("cannot tell whether the feature gate is on", extra={"cause": str(error)})
        if self._cluster.gate_off:
            log.error("the API server's UserNamespacesSupport gate is off, so require and inject stand down")
        self._next_time, self._faults = time.monotonic() + _ASK_EVERY_SECONDS, 0
        self.asked.set()
