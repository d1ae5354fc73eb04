"""Kernels, runtimes and managed platforms, and their version numbers. What is known of them is in platforms.yaml."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from userns_guard.catalog import Data, load
from userns_guard.model.cache import cached
from userns_guard.model.node import Node
from userns_guard.model.patterns import matches

Version = tuple[int, int, int]

_NUMBERS = re.compile(r"v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?")
_ROLE_LABEL = "node-role.kubernetes.io/"


class Caveat(Data):
    """A kind of node that passes every version check and may still fail. Every pattern that is given must match."""

    reason: str
    source: str
    os_image: str = "*"
    not_os_image: str = ""
    provider: str = "*"
    label: tuple[str, str] | None = None  # its key and value
    in_container: bool = False
    managed_by: str = ""
    sysctl_fix: str = ""  # what to do on this platform where user.max_user_namespaces is 0

    def applies_to(self, node: Node) -> bool:
        os_image, label = node.traits.info.os_image.lower(), self.label
        return (
            matches(os_image, self.os_image.lower())
            and not (self.not_os_image and matches(os_image, self.not_os_image.lower()))
            and matches(node.traits.provider, self.provider)
            and (not label or any(matches(k, label[0]) and matches(v, label[1]) for k, v in node.labels.items()))
        )


class NestedRuntime(Data):
    name: str
    images: tuple[str, ...]
    privileged_images: tuple[str, ...] = ()


class Platforms(Data):
    kernel: str
    kernel_without_tmpfs: str
    enterprise_linux_minor: int
    runtimes: dict[str, str | None]
    kubelet: str
    kubelet_by_default: str
    caveats: tuple[Caveat, ...]
    transient_taints: tuple[str, ...]
    node_per_pod_schedulers: tuple[str, ...]
    pool_labels: tuple[str, ...]
    not_devices: tuple[str, ...]
    gpu_runtimes: tuple[str, ...]
    nested_runtimes: tuple[NestedRuntime, ...]


@cache
def platforms() -> Platforms:
    return load("platforms.yaml", Platforms)


def caveats_of(node: Node) -> list[Caveat]:
    found: dict[str, Caveat] = {}
    for caveat in platforms().caveats:
        if caveat.applies_to(node):
            found.setdefault(caveat.reason, caveat)
    return list(found.values())


def managed_by(node: Node | None) -> str:
    """Returns the platform that lets nobody upgrade or configure the node, or ""."""
    managed = (caveat for caveat in platforms().caveats if caveat.managed_by)
    return next((caveat.managed_by for caveat in managed if node and caveat.applies_to(node)), "")


@cache
def caveat_labels() -> tuple[str, ...]:
    """Returns patterns for the keys of the labels that `caveats_of` reads."""
    return tuple(caveat.label[0] for caveat in platforms().caveats if caveat.label)


@cached(mib=1)
def nested_runtime_in(image: str, privileged: bool) -> str:
    """Returns the name of the container runtime that an image is known to run, or ""."""
    *folders, last = image.partition("@")[0].split("/")
    name = f"{folders[-1].partition(':')[0] if folders else ''}/{last if ':' in last else last + ':latest'}"
    for runtime in platforms().nested_runtimes:
        if any(
            matches(name, pattern) for pattern in runtime.images + (runtime.privileged_images if privileged else ())
        ):
            return runtime.name
    return ""


def pool_label_patterns() -> tuple[str, ...]:
    """Returns patterns for the keys of the labels that `pool_of` reads."""
    return *platforms().pool_labels, f"{_ROLE_LABEL}*"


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


def first_with_fix(version: Version, releases: Sequence[str]) -> str:
    """Of the first fixed release of each release line, oldest first, returns the one that counts for this version."""
    return next((fixed for fixed in releases if fixed.startswith(f"{version[0]}.{version[1]}.")), releases[-1])
