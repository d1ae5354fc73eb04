"""The changes that enforce mode makes to a new pod. They only ever add, or take back what they added."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from userns_guard.model import keys
from userns_guard.model.selectors import Requirement
from userns_guard.model.steering import STEERING_TESTS
from userns_guard.model.wire import timestamp
from userns_guard.model.workload import Workload

Json = dict[str, Any]

# No admission takes longer. An older mark was copied from another pod, and the field beside it is a person's now.
_ONE_ADMISSION = timedelta(seconds=60)
_REQUIRED = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


def was_just_injected(pod: Workload, now: datetime) -> bool:
    """Whether the API server is calling us again, after a later webhook changed the pod."""
    mark = pod.meta.annotations.get(keys.INJECTED)
    try:
        return pod.asks and mark is not None and abs(now - datetime.fromisoformat(mark)) < _ONE_ADMISSION
    except (TypeError, ValueError):
        return False


def steer(pod: Json, steering: Sequence[Requirement]) -> list[str]:
    """Adds the requirements to every term. Returns the keys of those that the pod had in none."""
    if not steering:
        return []
    required = _below(pod, "spec", *_REQUIRED[:-1]).get(_REQUIRED[-1])
    if required is None:
        terms: list[Json] = [{}]
        _below(pod, "spec", *_REQUIRED)["nodeSelectorTerms"] = terms
    else:  # an empty term matches no node, so adding to it would loosen it
        terms = [term for term in required.get("nodeSelectorTerms") or () if any(term.values())]
    added = []
    for requirement in steering:
        expression = {"key": requirement.key, "operator": requirement.operator, "values": list(requirement.values)}
        lacking = [term for term in terms if expression not in (term.get("matchExpressions") or ())]
        for term in lacking:
            term["matchExpressions"] = [*(term.get("matchExpressions") or ()), expression]
        if len(lacking) == len(terms):
            added.append(requirement.key)
    return added


def inject(pod: Json, steering: Sequence[Requirement], now: datetime) -> None:
    steered_by = steer(pod, steering)
    pod["spec"]["hostUsers"] = False
    annotations = _below(pod, "metadata", "annotations")
    annotations[keys.INJECTED] = timestamp(now)
    if steered_by or keys.STEERED in annotations:
        annotations[keys.STEERED] = ",".join(steered_by)


def withdraw(pod: Json) -> None:
    """Undoes `inject`, and keeps whatever others have added since."""
    annotations = pod["metadata"]["annotations"]
    del pod["spec"]["hostUsers"], annotations[keys.INJECTED]
    steered_by = annotations.pop(keys.STEERED, "").split(",")
    required = ((pod["spec"].get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED[-1]) or {}
    for term in required.get("nodeSelectorTerms") or ():
        written = term.get("matchExpressions") or []
        kept = [expression for expression in written if not _is_steering(expression, steered_by)]
        if kept == written:
            continue
        term["matchExpressions"] = kept
        if not kept:
            del term["matchExpressions"]
        if not any(term.values()):  # a term that was only ours stood for "any node"
            _prune(pod["spec"], _REQUIRED)
            break


def _is_steering(expression: Json, steered_by: list[str]) -> bool:
    test = expression.get("operator"), expression.get("values")
    ours = [(operator, list(values)) for operator, values in STEERING_TESTS]
    return expression.get("key") in steered_by and test in ours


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
