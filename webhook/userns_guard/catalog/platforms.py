"""What is known of kernels, runtimes and managed platforms. The knowledge itself is in platforms.yaml."""

from collections.abc import Mapping
from functools import cache

from userns_guard.catalog import Data, load

_ROLE_LABEL = "node-role.kubernetes.io/"


class Platforms(Data):
    kernel: str
    kernel_without_tmpfs: str
    enterprise_linux_minor: int
    runtimes: dict[str, str | None]
    kubelet: str
    kubelet_by_default: str
    off_by_default: tuple[str, ...]
    transient_taints: tuple[str, ...]
    node_per_pod_schedulers: tuple[str, ...]
    pool_labels: tuple[str, ...]
    not_devices: tuple[str, ...]


@cache
def platforms() -> Platforms:
    return load("platforms.yaml", Platforms)


def pool_of(node_labels: Mapping[str, str]) -> str:
    """Returns the node's pool, else its role, else "default"."""
    for label in platforms().pool_labels:
        if pool := node_labels.get(label):
            return pool
    return min((key.removeprefix(_ROLE_LABEL) for key in node_labels if key.startswith(_ROLE_LABEL)), default="default")
