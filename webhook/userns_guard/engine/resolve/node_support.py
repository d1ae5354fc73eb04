"""Can this node run a pod in a user namespace? The operator's word, then a probe, then what the node reports."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from userns_guard.catalog.platforms import platforms
from userns_guard.model.decision import NodeVerdict
from userns_guard.model.node import Node, NodeTraits
from userns_guard.model.versions import is_before, parse_runtime, parse_version
from userns_guard.policy.policy import NodeSettings

DEFAULT_HANDLER = ""

Basis = Literal["label", "handler", "probe", "versions"]

_ENTERPRISE_LINUX_9 = re.compile(r"\.el9(?:_(\d{1,3}))?")


class Support(Struct, frozen=True):
    status: NodeVerdict
    basis: Basis
    reasons: tuple[str, ...]


def support_of(node: Node, settings: NodeSettings) -> Support:
    """For the default runtime handler."""
    return assess(node.traits, node.labels.get(settings.label), DEFAULT_HANDLER, settings)


def assess(traits: NodeTraits, word: str | None, handler: str | None, settings: NodeSettings) -> Support:
    """`word` is the value of the operator's label. `handler` is None for a RuntimeClass that we do not know."""
    if word == "false":
        return Support("incompatible", "label", (f"labelled {settings.label}=false",))
    if settings.strict and word != "true":
        return Support("incompatible", "label", (f"not labelled {settings.label}=true, which the policy demands",))
    findings = list(_judge_versions(traits))
    against = tuple(reason for status, reason in findings if status == "incompatible")
    if lack := _handler_lack(traits, handler):
        return Support("incompatible", "versions" if against else "handler", (lack, *against))
    if word == "true":
        return Support("compatible", "label", (f"labelled {settings.label}=true",))

    ignored = () if word is None else (f'label {settings.label}={word} has no effect; use "true" or "false"',)
    if traits.probe and traits.probe.passed:
        return Support("compatible", "probe", ("a probe passed", *ignored))
    if traits.probe:
        return Support("incompatible", "probe", (f"a probe failed: {traits.probe.detail}".rstrip(": "), *ignored))
    if against:
        return Support("incompatible", "versions", (*against, *ignored))
    doubts = [reason for _, reason in findings]
    if handler is None:
        doubts.append("the pod's RuntimeClass is unknown")
    return Support("unproven" if doubts else "compatible", "versions", (*doubts, *ignored))


def has_backports(kernel_version: str) -> bool:
    return _ENTERPRISE_LINUX_9.search(kernel_version) is not None


def _handler_lack(traits: NodeTraits, handler: str | None) -> str | None:
    if not traits.handlers or handler is None:
        return None
    name = f'runtime handler "{handler}"' if handler else "default runtime handler"
    listed = [known for known in traits.handlers if known.name == handler]
    if not listed:
        return f"it has no {name}"
    return None if listed[0].features.user_namespaces else f"its {name} does not support user namespaces"


def _judge_versions(traits: NodeTraits) -> Iterator[tuple[NodeVerdict, str]]:
    """Everything that speaks against the node, or leaves a doubt."""
    if traits.windows:
        yield "incompatible", "it runs Windows"
        return
    yield from _judge_kernel(traits.info.kernel_version)
    yield from _judge_runtime(traits.info.container_runtime_version)
    yield from _judge_kubelet(traits.info.kubelet_version)
    if not traits.handlers:
        yield "unproven", "it lists no runtime handlers"
    for name in platforms().off_by_default:
        if name.lower() in traits.info.os_image.lower():
            yield "unproven", f"{name} ships with user.max_user_namespaces=0"
    if traits.info.running_in_user_namespace:
        yield "unproven", "it is rootless, and may not be able to nest user namespaces"


def _judge_kernel(text: str) -> Iterator[tuple[NodeVerdict, str]]:
    known, version = platforms(), parse_version(text)
    if version is None:
        yield "unproven", f'its kernel version "{text}" cannot be read'
    elif is_before(version, known.kernel):
        enterprise = _ENTERPRISE_LINUX_9.search(text)
        if enterprise is None:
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
    elif is_before(version, known.kubelet_by_default):
        yield "unproven", f"kubelet {version[0]}.{version[1]} has the UserNamespacesSupport gate off by default"
