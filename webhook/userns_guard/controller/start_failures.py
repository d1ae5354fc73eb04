"""Counts the pods that were let into a user namespace and then could not start: what admission could not foresee."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry

from userns_guard.catalog.platforms import pool_of
from userns_guard.controller.tally import Labels, Tally
from userns_guard.diagnose import ObservedPod, events_by_subject, explain_pod
from userns_guard.kube.client import Client
from userns_guard.kube.resources import PODS
from userns_guard.model.cluster import Cluster

_NONE = "none"
# The runtime failed in words that we do not know, which may yet be about the user namespace.
_UNEXPLAINED = ("sandbox-failed", "start-failed")


class StartFailures:
    def __init__(self, client: Client, registry: CollectorRegistry) -> None:
        self._client = client
        meaning = "Pods that ask for a user namespace and do not start"
        self._tally = Tally("pods_failing_to_start", meaning, ["pool", "volume_type", "cause"], registry)

    def count(self, cluster: Cluster) -> None:
        self._tally.count(self._failures(cluster))

    def _failures(self, cluster: Cluster) -> Iterator[Labels]:
        warnings = None
        for pod in self._client.items(PODS, shape=ObservedPod, query={"fieldSelector": "status.phase!=Succeeded"}):
            if not pod.spec or pod.spec.host_users is not False:
                continue
            if warnings is None and pod.status.phase == "Pending":  # only then do events tell more than the status
                warnings = events_by_subject(self._client)
            events = (warnings or {}).get(("Pod", pod.metadata.namespace, pod.metadata.name), ())
            found = explain_pod(pod, events, cluster)
            if found and (found.user_namespace or found.cause in _UNEXPLAINED):
                node = cluster.nodes.get(pod.spec.node_name)
                yield pool_of(node.labels) if node else _NONE, found.volume_type or _NONE, found.cause
