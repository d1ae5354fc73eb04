"""Whether a node can run a user namespace: by the administrator's label, a probe, a ready pod, then what it reports."""

import re
from collections.abc import Iterator
from heapq import nsmallest
from typing import Literal

from msgspec import Struct

from userns_guard.catalog.platforms import (
    caveat_labels,
    caveats_of,
    is_before,
    managed_by,
    parse_runtime,
    parse_version,
    platforms,
    pool_label_patterns,
    pool_of,
)
from userns_guard.model import keys
from userns_guard.model.decision import Cause, NodeVerdict
from userns_guard.model.node import Node, NodeTraits
from userns_guard.model.node_index import NodeGroups, NodeIndex, NodeSet
from userns_guard.model.text import counted, listed
from userns_guard.policy.policy import NodeSettings

DEFAULT_HANDLER = ""

Basis = Literal["label", "handler", "probe", "pod", "versions"]

_REASONS_SHOWN = 2
_NAMES_IN_A_CAUSE = 3
_ENTERPRISE_LINUX_9 = re.compile(r"\.el9(?:_(\d{1,3}))?")


class Support(Struct, frozen=True):
    status: NodeVerdict
    basis: Basis
    reasons: tuple[str, ...]


def support_of(node: Node, settings: NodeSettings) -> Support:
    """Judges the node for its default runtime handler."""
    return assess(node, node.labels.get(settings.label), DEFAULT_HANDLER, settings)


def assess(node: Node, label: str | None, handler: str | None, settings: NodeSettings, tmpfs: bool = True) -> Support:
    """`label` is the value of the administrator's label. `handler` is None for a RuntimeClass that is not known.

    `tmpfs` is False for a pod that may mount none, and so may start on an older kernel.
    """
    if label == "false":
        return Support("incompatible", "label", (f"labelled {settings.label}=false",))
    if settings.strict and label != "true":
        return Support("incompatible", "label", (f"not labelled {settings.label}=true, which the policy demands",))
    traits, findings = node.traits, list(_judge_versions(node, tmpfs))
    against = tuple(reason for status, reason in findings if status == "incompatible")
    if problem := _handler_problem(traits, handler):
        return Support("incompatible", "versions" if against else "handler", (problem, *against))
    if label == "true":
        return Support("compatible", "label", (f"labelled {settings.label}=true",))

    # Karpenter meets steering's NotIn by giving a new node the label, with a random number for its value.
    unset = label is None or (label.isdecimal() and len(label) > 1)
    ignored = () if unset else (f'label {settings.label}={label} has no effect; use "true" or "false"',)
    if traits.probe and traits.probe.passed:
        return Support("compatible", "probe", ("a probe passed", *ignored))
    if traits.probe:
        return Support("incompatible", "probe", (f"a probe failed: {traits.probe.detail}".rstrip(": "), *ignored))
    if against:
        return Support("incompatible", "versions", (*against, *ignored))
    doubts = [reason for _, reason in findings]
    if doubts and handler in traits.proven_handlers:
        return Support("compatible", "pod", ("a pod was ready there in a user namespace", *ignored))
    if handler is None:
        doubts.append("the pod's RuntimeClass is unknown")
    return Support("unproven" if doubts else "compatible", "versions", (*doubts, *ignored))


def is_outdated(node: Node) -> bool:
    """Whether an upgrade is what it needs."""
    return not node.traits.windows and any(status == "incompatible" for status, _ in _judge_versions(node, tmpfs=True))


def has_backports(kernel_version: str) -> bool:
    return _ENTERPRISE_LINUX_9.search(kernel_version) is not None


def _handler_problem(traits: NodeTraits, handler: str | None) -> str | None:
    if not traits.handlers or handler is None:
        return None
    name = f'runtime handler "{handler}"' if handler else "default runtime handler"
    found = [known for known in traits.handlers if known.name == handler]
    if not found:
        return f"it has no {name}"
    return None if found[0].features.user_namespaces else f"its {name} does not support user namespaces"


def _judge_versions(node: Node, tmpfs: bool) -> Iterator[tuple[NodeVerdict, str]]:
    """Yields each reason why the node is incompatible or unproven."""
    traits = node.traits
    if traits.windows:
        yield "incompatible", "it runs Windows"
        return
    yield from _judge_kernel(traits.info.kernel_version, tmpfs)
    yield from _judge_runtime(traits.info.container_runtime_version)
    yield from _judge_kubelet(traits.info.kubelet_version)
    if not traits.handlers:
        yield "unproven", "it lists no runtime handlers"
    for caveat in caveats_of(node):
        yield "unproven", caveat.reason
    if traits.info.running_in_user_namespace:
        yield "unproven", "it is rootless, and may not be able to nest user namespaces"


def _judge_kernel(text: str, tmpfs: bool) -> Iterator[tuple[NodeVerdict, str]]:
    known, version = platforms(), parse_version(text)
    if version is None:
        yield "unproven", f'its kernel version "{text}" cannot be read'
    elif is_before(version, known.kernel):
        enterprise = _ENTERPRISE_LINUX_9.search(text)
        if enterprise is None and not tmpfs and not is_before(version, known.kernel_without_tmpfs):
            yield "unproven", f"kernel {version[0]}.{version[1]} can run only a pod with no token or other tmpfs volume"
        elif enterprise is None:
            yield "incompatible", f"kernel {version[0]}.{version[1]} is older than {known.kernel}"
        elif int(enterprise[1] or 0) < known.enterprise_linux_minor:
            yield "unproven", f"kernel {text} may lack the backports of el9_{known.enterprise_linux_minor}"


def _judge_runtime(text: str) -> Iterator[tuple[NodeVerdict, str]]:
    runtimes, (name, version) = platforms().runtimes, parse_runtime(text)
    first = runtimes.get(name)
    if name in runtimes and first is None:
        yield "incompatible", f"{name} does not support user namespaces for pods"
    elif first is None or version is None:
        yield "unproven", f'its runtime "{text}" is not one that we know'
    elif is_before(version, first):
        yield "incompatible", f"{name} {version[0]}.{version[1]}.{version[2]} is older than {first}"


def _judge_kubelet(text: str) -> Iterator[tuple[NodeVerdict, str]]:
    known, version = platforms(), parse_version(text)
    if version is None:
        yield "unproven", f'its kubelet version "{text}" cannot be read'
    elif is_before(version, known.kubelet):
        yield "incompatible", f"kubelet {version[0]}.{version[1]} is older than {known.kubelet}"
    elif _gate_is_off_by_default(text):
        yield "unproven", f"kubelet {version[0]}.{version[1]} has the UserNamespacesSupport gate off by default"


def _gate_is_off_by_default(kubelet_version: str) -> bool:
    known, version = platforms(), parse_version(kubelet_version)
    return bool(version and not is_before(version, known.kubelet) and is_before(version, known.kubelet_by_default))


def _features_of(node: Node) -> Iterator[str]:
    traits, kernel = node.traits, node.traits.info.kernel_version
    features = {
        "gate-off": _gate_is_off_by_default(traits.info.kubelet_version),
        "too-old-for-tmpfs": list(_judge_kernel(kernel, tmpfs=True)) != list(_judge_kernel(kernel, tmpfs=False)),
        "windows": traits.windows,
        "rootless": traits.info.running_in_user_namespace,
        "host-network": traits.supports_host_network,
    }
    return (feature for feature, present in features.items() if present)


def _probed_range_of(node: Node) -> list[int]:
    return [node.traits.probe.ids_per_pod if node.traits.probe else 0]


class SupportIndex:
    """The support of every node for one runtime handler, as sets of nodes. It holds until a node changes."""

    def __init__(self, nodes: NodeIndex, handler: str | None, settings: NodeSettings, tmpfs: bool) -> None:
        def keys_of(node: Node) -> tuple[Support, NodeVerdict, Basis]:
            label = node.labels.get(settings.label)
            support = assess(node, label if label in ("true", "false") else None, handler, settings, tmpfs)
            return support, support.status, support.basis

        self.nodes, self.handler, self._label = nodes, handler, settings.label
        self._by_support: NodeGroups[Support | NodeVerdict | Basis] = nodes.grouped(
            ("support", handler, settings, tmpfs), keys_of, [settings.label, *caveat_labels()]
        )
        self._by_probed_range = nodes.grouped("probed range", _probed_range_of)
        self.incompatible = self._by_support.get("incompatible", 0)
        self.unproven = self._by_support.get("unproven", 0)

        features = nodes.grouped("features", _features_of)
        self.gate_may_be_off = features.get("gate-off", 0) & (self.unproven | self.incompatible)
        self.too_old_for_tmpfs = features.get("too-old-for-tmpfs", 0) & self.incompatible
        self.windows = features.get("windows", 0)
        self.rootless = features.get("rootless", 0)
        self.with_host_network = features.get("host-network", 0)

        # What steering can keep a pod off
        allowed, refused = nodes.labelled(settings.label, "true"), nodes.labelled(settings.label, "false")
        self.barred_by_label = nodes.everything & ~allowed if settings.strict else refused
        self.barred_by_status = nodes.labelled(keys.STATUS, "incompatible")

    def id_ranges(self, nodes: NodeSet, unprobed: int) -> list[int]:
        """Returns the sizes that a pod's ID range has among these nodes."""
        return [size or unprobed for size, group in self._by_probed_range.items() if group & nodes] or [unprobed]

    def cause(self, nodes: NodeSet) -> Cause:
        by_pool = self.nodes.grouped("pool", lambda node: [pool_of(node.labels)], pool_label_patterns())

        def work_out() -> Cause:
            pools = sorted(pool for pool, group in by_pool.items() if group & nodes)
            names = self.nodes.names(nodes, _NAMES_IN_A_CAUSE)
            return Cause(pools=tuple(pools), node_count=nodes.bit_count(), nodes=tuple(names))

        return by_pool.answers.remember(nodes, work_out)

    def sample(self, nodes: NodeSet) -> str:
        cause = self.cause(nodes)
        return listed(cause.nodes, cause.node_count)

    def managed_by(self, nodes: NodeSet) -> str:
        """Names the platforms that let nobody change these nodes. It is "" if any of them can be changed."""
        groups = self._by_platform()
        return "" if nodes & groups.get("", 0) else " or ".join(sorted(name for name in groups if groups[name] & nodes))

    def _by_platform(self) -> NodeGroups[str]:
        return self.nodes.grouped("platform", lambda node: [managed_by(node)], caveat_labels())

    def remedy(self, nodes: NodeSet, them: str) -> str:
        """Says what would make these incompatible nodes compatible. `them` is what to call them."""
        own = nodes & self._by_platform().get("", 0)
        ways: tuple[tuple[Basis, NodeSet, str], ...] = (
            ("versions", own, f"upgrade {them}"),
            ("handler", own, f"give {them} a runtime handler that supports user namespaces"),
            ("probe", nodes, f"fix what the probe found on {them} and probe again"),
            ("label", nodes, f"label {them} {self._label}=true once they can"),
        )
        found = [way for basis, among, way in ways if among & self._by_support.get(basis, 0)]
        if managed := nodes & ~own & ~self._by_support.get("label", 0):
            platform = self.managed_by(managed)
            found.append(f"use a managed node group in place of {platform} (whose nodes cannot be changed)")
        remedy = " or ".join(found) or f"upgrade {them}"
        return remedy[0].upper() + remedy[1:]

    def describe(self, nodes: NodeSet) -> str:
        """Names some of the nodes with the reasons for their status, commonest first."""
        return self._by_support.answers.remember(nodes, lambda: self._describe(nodes))

    def _describe(self, nodes: NodeSet) -> str:
        groups = [
            (-among.bit_count(), support.reasons, support.basis, among)
            for support, group in self._by_support.items()
            if (among := group & nodes) and type(support) is Support
        ]
        shown = nsmallest(_REASONS_SHOWN, groups)
        parts = [f"{self.sample(group)}: {', '.join(reasons)}" for _, reasons, _, group in shown]
        if others := nodes.bit_count() - sum(group.bit_count() for *_, group in shown):
            parts.append(f"{counted(others, 'node')} for other reasons")
        return "; ".join(parts)


def support_index(nodes: NodeIndex, handler: str | None, settings: NodeSettings, *, tmpfs: bool) -> SupportIndex:
    return nodes.remember(("support", handler, settings, tmpfs), lambda: SupportIndex(nodes, handler, settings, tmpfs))
