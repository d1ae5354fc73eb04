"""A node as the API sends it, and as a record that holds nothing that a heartbeat changes."""

import sys

from msgspec import Struct, field

from userns_guard.model import keys
from userns_guard.model.probe import ProbeEvidence, evidence_of, read_record
from userns_guard.model.selectors import Taint
from userns_guard.model.wire import Object, Wire


class NodeInfo(Wire):
    operating_system: str = ""
    os_image: str = ""
    kernel_version: str = ""
    container_runtime_version: str = ""
    kubelet_version: str = ""
    running_in_user_namespace: bool = False


class HandlerFeatures(Wire):
    user_namespaces: bool = False


class RuntimeHandler(Wire):
    name: str = ""
    features: HandlerFeatures = HandlerFeatures()


class NodeStatus(Wire):
    node_info: NodeInfo = NodeInfo()
    runtime_handlers: tuple[RuntimeHandler, ...] = ()
    declared_features: tuple[str, ...] = ()


class NodeSpec(Wire):
    taints: tuple[Taint, ...] = ()
    provider_id: str = field(default="", name="providerID")

    @property
    def provider(self) -> str:
        """The start of the provider ID, such as "kind://". The rest names one machine."""
        scheme, separator, _ = self.provider_id.partition("://")
        return scheme + separator if separator else ""


class NodeObject(Object):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class NodeTraits(Struct, frozen=True, gc=False, cache_hash=True):
    """What rules read of a node besides its labels and taints. The nodes of a pool usually share one."""

    info: NodeInfo
    provider: str
    windows: bool
    handlers: frozenset[RuntimeHandler]
    supports_host_network: bool
    probe: ProbeEvidence | None


class Node(Struct, frozen=True, gc=False):
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    traits: NodeTraits


def node_record(node: NodeObject) -> Node:
    meta, status, info = node.metadata, node.status, node.status.node_info
    probe = read_record(meta.annotations.get(keys.PROBE))
    runs_now = (info.kernel_version, info.container_runtime_version, info.os_image)
    traits = NodeTraits(
        info,
        node.spec.provider,
        "windows" in (info.operating_system, meta.labels.get(keys.OS)),
        frozenset(status.runtime_handlers),
        "UserNamespacesHostNetworkSupport" in status.declared_features,
        evidence_of(probe) if probe and (probe.kernel, probe.runtime, probe.os_image) == runs_now else None,
    )
    labels = {sys.intern(key): sys.intern(value) for key, value in meta.labels.items()}
    return Node(meta.name, labels, node.spec.taints, traits)
