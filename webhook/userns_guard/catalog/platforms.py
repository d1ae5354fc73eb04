"""Kernels, runtimes and managed platforms, and their version numbers. What is known of them is in platforms.yaml."""

import re
from collections.abc import Mapping
from functools import cache

from userns_guard.catalog import Data, load

Version = tuple[int, int, int]

_NUMBERS = re.compile(r"v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?")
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


def parse_version(text: str) -> Version | None:
    """Reads the numbers at the start, whatever a vendor puts after them."""
    match = _NUMBERS.match(text)
    return (int(match[1]), int(match[2]), int(match[3] or 0)) if match else None


def parse_runtime(text: str) -> tuple[str, Version | None]:
    """Splits "containerd://2.1.5-k3s1" into its name and version."""
    name, _, version = text.partition("://")
    return name.lower(), parse_version(version)


def is_before(version: Version, first: str) -> bool:
    return version < tuple(int(number) for number in first.split("."))
