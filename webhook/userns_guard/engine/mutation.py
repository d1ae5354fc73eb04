"""The changes that admission makes to a pod's JSON. They only ever add, or take back what they added."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from userns_guard.engine.steering import add_steering
from userns_guard.model import keys
from userns_guard.model.selectors import NodeSelector, Requirement
from userns_guard.model.wire import Meta, timestamp

Json = dict[str, Any]

# No admission takes longer, so a mark that is further from the pod's creation was copied from another pod.
_ONE_ADMISSION = timedelta(seconds=60)
_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


def was_injected(pod: Meta) -> bool:
    """Whether a stored pod has its hostUsers from us. A pod can also carry our annotations as a copy of another's."""
    name = _name_of(pod)
    if keys.INJECTED not in pod.annotations or pod.annotations.get(keys.INJECTED_INTO, name) != name:
        return False
    return pod.creation_timestamp is None or _marked_around(pod, pod.creation_timestamp)


def was_just_injected(pod: Meta, written: Json, now: datetime) -> bool:
    """Whether the API server is calling us again for a pod that we injected, after a later webhook changed it."""
    # The API server records which fields the client sent before it calls any webhook.
    managers = (written.get("metadata") or {}).get("managedFields") or ()
    if any("f:hostUsers" in manager.get("fieldsV1", {}).get("f:spec", {}) for manager in managers):
        return False
    return pod.annotations.get(keys.INJECTED_INTO) == _name_of(pod) and _marked_around(pod, timestamp(now))


def steer(pod: Json, steering: Sequence[Requirement]) -> list[str]:
    """Adds the requirements to every term, and returns the keys of those that no term had."""
    if not steering:
        return []
    node_affinity = _below(pod, *_REQUIRED[:-1])
    if (required := node_affinity.get(_REQUIRED[-1])) is None:
        node_affinity[_REQUIRED[-1]] = required = {"nodeSelectorTerms": [{}]}
        return add_steering(required["nodeSelectorTerms"], steering)
    # An empty term matches no node, so adding to it would loosen it.
    return add_steering([term for term in required.get("nodeSelectorTerms") or () if any(term.values())], steering)


def inject(pod: Json, meta: Meta, steering: Sequence[Requirement], now: datetime) -> None:
    steered_by = steer(pod, steering)
    pod["spec"]["hostUsers"] = False
    marks = {keys.INJECTED: timestamp(now), keys.INJECTED_INTO: _name_of(meta), keys.STEERED: ",".join(steered_by)}
    _below(pod, "metadata", "annotations").update(marks)


def withdraw(pod: Json, own_affinity: NodeSelector | None) -> None:
    """Undoes `inject`, and keeps whatever others have added since."""
    del pod["spec"]["hostUsers"]
    annotations = pod["metadata"]["annotations"]
    del annotations[keys.INJECTED], annotations[keys.INJECTED_INTO]
    if annotations.pop(keys.STEERED, ""):
        set_node_affinity(pod, own_affinity)


def set_node_affinity(pod: Json, required: NodeSelector | None) -> None:
    _below(pod, *_REQUIRED[:-1])[_REQUIRED[-1]] = msgspec.json.decode(msgspec.json.encode(required))
    if required is None:
        _prune(pod["spec"], _REQUIRED[1:])


def _name_of(pod: Meta) -> str:
    """A mutating webhook sees no generated name."""
    return pod.generate_name or pod.name


def _marked_around(pod: Meta, moment: str) -> bool:
    try:
        return (
            abs(datetime.fromisoformat(moment) - datetime.fromisoformat(pod.annotations[keys.INJECTED]))
            < _ONE_ADMISSION
        )
    except (KeyError, TypeError, ValueError):
        return False


def _below(mapping: Json, *path: str) -> Json:
    for key in path:
        if mapping.get(key) is None:
            mapping[key] = {}
        mapping = mapping[key]
    return mapping


def _prune(mapping: Json, path: Sequence[str]) -> None:
    """Removes what lies at the path, and each level above it that is left empty."""
    if len(path) > 1:
        _prune(mapping[path[0]], path[1:])
    if len(path) == 1 or not mapping[path[0]]:
        del mapping[path[0]]
