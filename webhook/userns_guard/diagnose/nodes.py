"""Fits a known error's advice to the node that the pod is on, so that it names only what can be done there."""

from typing import NamedTuple

from msgspec.structs import replace

from userns_guard.catalog.node_errors import NodeError, node_errors
from userns_guard.catalog.platforms import (
    caveats_of,
    first_with_fix,
    is_before,
    managed_by,
    parse_runtime,
    parse_version,
    platforms,
)
from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.engine import fixes
from userns_guard.engine.resolve.candidates import gets_a_new_node
from userns_guard.engine.resolve.node_support import has_backports
from userns_guard.engine.resolve.placement import FARGATE
from userns_guard.engine.rules.device_access import devices_of
from userns_guard.model.cluster import Cluster
from userns_guard.model.node import Node, NodeInfo
from userns_guard.model.pod import Container
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy


class FailedPod(NamedTuple):
    """A pod that its node could not start, with all that may explain why."""

    workload: Workload
    container: str  # empty if the sandbox failed
    cluster: Cluster
    policy: Policy

    @property
    def node(self) -> Node | None:
        return self.cluster.nodes.get(self.workload.spec.node_name)

    @property
    def platform(self) -> str:
        """The one that lets nobody change its node, or ""."""
        return FARGATE if gets_a_new_node(self.workload) else managed_by(self.node)

    @property
    def suspects(self) -> list[tuple[str, Container]]:
        """The container that failed, or all if the sandbox did, with their paths."""
        return [(path, each) for path, each in self.workload.spec.all_containers() if self.container in ("", each.name)]

    def diagnosis(self, error: NodeError | str, **changes: str) -> Diagnosis:
        """Takes an entry of the catalog, or a cause for its general one. The fix has no full stop yet."""
        error = node_errors()[error] if isinstance(error, str) else error
        fix = _fix(error, self.node, self.platform)
        return replace(Diagnosis(cause=error.cause, user_namespace=True, message=error.message, fix=fix), **changes)


def explain_node(error: NodeError, caught: dict[str, str], pod: FailedPod) -> Diagnosis:
    caveats = caveats_of(pod.node) if pod.node else []
    # The same words come from a node in a container and from the hook of a GPU.
    if error.blames == "device" or ("hook" in caught and not any(caveat.in_container for caveat in caveats)):
        for device in devices_of(pod.workload.spec, pod.cluster):
            return pod.diagnosis("device-hook-failed", path=f"spec.{device.field}")
    found = pod.diagnosis(error)
    if error.cause == "userns-disabled" and (fix := next(filter(None, (c.sysctl_fix for c in caveats)), "")):
        return replace(found, fix=fix)
    if error.cause == "kubelet-gate-off" and not pod.workload.asks:
        return replace(found, fix=fixes.either(fixes.REMOVE_HOST_USERS_TRUE, found.fix), path="spec.hostUsers")
    return found


def _fix(error: NodeError, node: Node | None, platform: str) -> str:
    if platform and error.blames == "node":
        return fixes.either(error.where_managed, fixes.leave_platform(platform))
    if platform:
        return error.where_managed or error.fix
    if not error.upgrade:
        return error.fix
    versions = " or ".join(f"{name} {_any_of(releases)}" for name, releases in error.upgrade.items())
    runtimes = platforms().runtimes
    runtime = parse_runtime(node.traits.info.container_runtime_version)[0] if node else ""
    if runtime in runtimes and runtime not in error.upgrade and error.upgrade.keys() <= runtimes.keys():
        # Another runtime's releases are no upgrade for this one.
        return fixes.either("" if runtimes[runtime] else f"Replace the node's {runtime} with {versions}", error.fix)
    if node and (upgrade := _upgrade(error, node.traits.info)) is not None:
        return fixes.either(upgrade or error.otherwise, error.fix)
    return fixes.either(f"Make sure that the node has at least {versions}", error.otherwise, error.fix)


def _upgrade(error: NodeError, info: NodeInfo) -> str | None:
    """Returns the upgrade that the node needs, "" if it needs none, and None if its versions do not tell."""
    runtime, runtime_version = parse_runtime(info.container_runtime_version)
    installed = {
        runtime: runtime_version,
        "Linux": parse_version(info.kernel_version),
        "kubelet": parse_version(info.kubelet_version),
    }
    for name, releases in error.upgrade.items():
        if version := installed.get(name):
            first = first_with_fix(version, releases)
            if not is_before(version, first) or (name == "Linux" and has_backports(info.kernel_version)):
                return ""
            return f"Upgrade the node from {name} {'.'.join(map(str, version))} to {name} {first} or later"
    return None


def _any_of(releases: tuple[str, ...]) -> str:
    return " or ".join(filter(None, (", ".join(releases[:-1]), releases[-1])))
