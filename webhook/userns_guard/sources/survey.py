"""The cluster, its policy and its workloads in one reading, from files or from the API server."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from userns_guard.model.cluster import NAMESPACES, Cluster
from userns_guard.model.errors import GuardError
from userns_guard.model.text import closest
from userns_guard.sources.files import find_files
from userns_guard.sources.manifests import Inventory, read_cluster_files
from userns_guard.sources.owners import Workloads
from userns_guard.sources.policies import ChosenPolicy, policy_from_file
from userns_guard.sources.progress import Progress, counting, silent
from userns_guard.sources.snapshot_header import lacks_policy, stand_in_policy
from userns_guard.sources.workloads import list_workloads, workloads_in

if TYPE_CHECKING:
    from userns_guard.kube.client import Client


class Survey(Struct, frozen=True):
    cluster: Cluster
    policy: ChosenPolicy
    workloads: Workloads
    source: str = ""  # the API server, or the paths
    namespace: str = ""  # where it is of only one
    policy_known: bool = True  # False where the defaults stand in for one that could not be read
    inventory: Inventory = field(default_factory=Inventory)  # empty for a live cluster

    @property
    def namespaces(self) -> list[str]:
        if self.namespace:
            return [self.namespace]
        return sorted({*self.cluster.namespaces, *(deployed.namespace for deployed in self.workloads.deployed)})


def survey_files(
    paths: Sequence[str],
    policy_file: Path | None = None,
    namespace: str = "",
    *,
    progress: Progress = silent,
) -> Survey:
    policy = policy_from_file(policy_file) if policy_file else None
    inventory = read_cluster_files(counting(find_files(paths), "files", progress), namespace or "default")
    policy = policy or inventory.policy()
    known = policy is not None or not lacks_policy(inventory.snapshots)
    workloads = workloads_in(inventory, namespace)
    if namespace and not workloads.deployed:
        _expect(namespace, inventory.cluster, [manifest.workload.namespace for manifest in inventory.manifests])
    policy = policy or stand_in_policy(inventory.snapshots)
    return Survey(inventory.cluster, policy, workloads, ", ".join(paths), namespace, known, inventory)


def survey_cluster(
    client: "Client", policy_file: Path | None = None, namespace: str = "", *, progress: Progress = silent
) -> Survey:
    from userns_guard.sources.live import UNKNOWN_POLICY, installed_policy, read_cluster  # imports kubernetes

    policy = policy_from_file(policy_file) if policy_file else installed_policy(client)
    cluster = read_cluster(client, namespace)
    if namespace:
        _expect(namespace, cluster, ())
    workloads = list_workloads(client, namespace, progress=progress)
    return Survey(cluster, policy, workloads, client.server, namespace, policy is not UNKNOWN_POLICY)


def _expect(namespace: str, cluster: Cluster, others: Iterable[str]) -> None:
    """A misspelt namespace holds nothing to refuse, and would be called safe."""
    if namespace not in cluster.namespaces and NAMESPACES.plural not in cluster.unlisted:
        meant = closest(namespace, {*cluster.namespaces, *others})
        raise GuardError(f'there is no namespace "{namespace}"' + (f'; did you mean "{meant}"?' if meant else ""))
