"""Keeps a server's view aware of whether the cluster has user namespaces switched on."""

import logging
import threading
import time

from prometheus_client import CollectorRegistry, Gauge

from userns_guard.kube.client import Client
from userns_guard.kube.errors import ApiError
from userns_guard.kube.gate import gate_is_on
from userns_guard.model.cluster import Cluster
from userns_guard.serving.repeat import repeat

_ASK_EVERY_SECONDS = 60.0
# Another admission webhook that is down fails our question with a 500 for as long as it likes. Readiness cannot wait.
_PASSING_FAULTS = 2

log = logging.getLogger(__name__)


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
