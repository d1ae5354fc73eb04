"""What both servers keep current besides their watches: the policy file, and the feature gate."""

import logging
import threading
from pathlib import Path
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge

from userns_guard.documents.reader import read_text
from userns_guard.kube.client import Client, gate_is_on
from userns_guard.kube.errors import ApiError
from userns_guard.model.cluster import Cluster
from userns_guard.model.errors import InputError
from userns_guard.sources.policies import MAX_POLICY_BYTES, ChosenPolicy, policy_from_text

# Another admission webhook that is down can fail our dry run with a 500 indefinitely, and readiness cannot wait.
_QUICK_RETRIES = 2

log = logging.getLogger(__name__)


class _FileContent(NamedTuple):
    """The policy file's text, or why it cannot be read."""

    text: str = ""
    unreadable: str = ""


class LivePolicy:
    """Follows the policy file. A bad file raises at the start, and later never replaces a good policy."""

    def __init__(self, path: Path | None, fallback: ChosenPolicy, registry: CollectorRegistry) -> None:
        self._path = path
        self._loaded = self._previous = _FileContent(read_text(path, MAX_POLICY_BYTES) if path else "")
        self.current, self.origin, _ = policy_from_text(self._loaded.text, str(path)) if path else fallback
        self._failures = Counter(
            "userns_guard_policy_reload_failures", "Invalid policy files that were not loaded", registry=registry
        )
        self._valid = Gauge("userns_guard_policy_valid", "0 while the policy file is bad", registry=registry)
        self._valid.set(1)

    def reload(self) -> None:
        """Loads the file only once two reads agree, as a half-written policy can be a valid, laxer one."""
        assert self._path
        try:
            reading = _FileContent(read_text(self._path, MAX_POLICY_BYTES))
        except InputError as error:
            reading = _FileContent(unreadable=str(error))
        settled, self._previous = reading == self._previous, reading
        if not settled or reading == self._loaded:
            return
        self._loaded = reading
        problem = reading.unreadable
        try:
            if not problem:
                self.current = policy_from_text(reading.text, str(self._path)).policy
        except InputError as error:
            problem = str(error)
        self._valid.set(not problem)
        if problem:
            self._failures.inc()
            log.error("the policy file is bad; the last good policy stays", extra={"cause": problem})
        else:
            log.info("policy reloaded", extra={"mode": self.current.mode})


class GateCheck:
    """Sets `cluster.gate_off`. The gate is taken to be on until the API server shows otherwise."""

    def __init__(self, client: Client, namespace: str, cluster: Cluster, registry: CollectorRegistry) -> None:
        self.asked = threading.Event()
        self._client, self._namespace, self._cluster = client, namespace, cluster
        self._failures = 0
        enabled = Gauge("userns_guard_feature_gate_enabled", "0 if the API server drops hostUsers", registry=registry)
        enabled.set_function(lambda: not cluster.gate_off)

    def ask(self) -> None:
        try:
            self._cluster.gate_off = not gate_is_on(self._client, self._namespace)
        except ApiError as error:
            self._failures += 1
            if (error.status == 401 or error.status >= 429) and self._failures <= _QUICK_RETRIES:
                raise  # ask again at once, as when there is no answer
            log.warning("cannot tell whether the feature gate is on", extra={"cause": str(error)})
        if self._cluster.gate_off:
            log.error("the API server's UserNamespacesSupport gate is off, so require and inject have no effect")
        self._failures = 0
        self.asked.set()
