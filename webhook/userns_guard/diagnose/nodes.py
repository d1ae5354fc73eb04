"""Fits a known error's advice to the node that the pod is on, so that it names only what can be done there."""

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
from userns_guard.model.workload import Workload


def explain_node(error: NodeError, caught: dict[str, str], workload: Workload, cluster: Cluster) -> Diagnosis:
    node = cluster.nodes.get(workload.spec.node_name)
    caveats = caveats_of(node) if node else []
    # The same words come from a node in a container and from the hook of a GPU.
    if error.blames == "device" or ("hook" in caught and not any(caveat.in_container for caveat in caveats)):
        for device in devices_of(workload.spec, cluster):
            return replace(diagnosis_of(node_errors()["device-hook-failed"]), path=f"spec.{device.field}")
    found = diagnosis_of(error, node, platform_of(workload, cluster))
    if error.cause == "userns-disabled" and (fix := next(filter(None, (c.sysctl_fix for c in caveats)), "")):
        return replace(found, fix=fix)
    if error.cause == "kubelet-gate-off" and not workload.asks:
        return replace(found, fix=fixes.either(fixes.REMOVE_HOST_USERS_TRUE, found.fix), path="spec.hostUsers")
    return found


def platform_of(workload: Workload, cluster: Cluster) -> str:
    """The platform that lets nobody change the pod's node, or ""."""
    return FARGATE if gets_a_new_node(workload) else managed_by(cluster.nodes.get(workload.spec.node_name))


def diagnosis_of(error: NodeError, node: Node | None = None, platform: str = "") -> Diagnosis:
    """Its fix has no full stop yet."""
    versions = " or ".join(f"{name} {_any_of(releases)}" for name, releases in error.upgrade.items())
    runtimes = platforms().runtimes
    runtime = parse_runtime(node.traits.info.container_runtime_version)[0] if node else ""
    if platform and error.blames == "node":
        fix = fixes.either(error.where_managed, fixes.leave_platform(platform))
    elif platform:
        fix = error.where_managed or error.fix
    elif not versions:
        fix = error.fix
    elif runtime in runtimes and runtime not in error.upgrade and error.upgrade.keys() <= runtimes.keys():
        # Another runtime's releases are no upgrade for this one.
        fix = fixes.either("" if runtimes[runtime] else f"Replace the node's {runtime} with {versions}", error.fix)
    elif node and (upgrade := _upgrade(error, node.traits.info)) is not None:
        fix = fixes.either(upgrade or error.otherwise, error.fix)
    else:
        fix = fixes.either(f"Make sure that the node has at least {versions}", error.otherwise, error.fix)
    return Diagnosis(cause=error.cause, user_namespace=True, message=error.message, fix=fix)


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
