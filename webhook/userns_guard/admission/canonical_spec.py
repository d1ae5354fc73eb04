"""One form for all the ways to write the same pod spec.

A custom resource keeps its template as it was written. In a ReplicaSet made from it, the API server fills in defaults,
drops empty values and rewrites quantities. What is not known here stays a difference, so it counts as a change.
"""

import re
from decimal import ROUND_UP, Context, Decimal
from typing import Any

from userns_guard.model.pod import default_pull_policy

_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
# By the field that holds them. "" is the pod spec itself.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **{volume: {"defaultMode": 0o644} for volume in ("configMap", "secret", "downwardAPI", "projected")},
    "ports": {"protocol": "TCP"},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "fieldRef": {"apiVersion": "v1"},
    "fileKeyRef": {"optional": False},
    "resourceFieldRef": {"divisor": 0},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "spec": {"volumeMode": "Filesystem"},  # of an ephemeral volume's PVC
    "azureDisk": {"cachingMode": "ReadWrite", "fsType": "ext4", "kind": "Shared"},
    "iscsi": {"iscsiInterface": "default"},
    "rbd": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
}
# Elsewhere, as in hostUsers and runAsUser, false and 0 differ from not set.
_UNSET_IF_ZERO = frozenset(
    {"hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty", "readOnly", "hostPort", "initialDelaySeconds"}
    | _PROBE.keys()
)
_SET_IF_EMPTY = frozenset({"storageClassName", "labelSelector", "namespaceSelector", "downwardAPI", "projected"})
_USERS_MAPS = frozenset({"nodeSelector", "labels", "annotations", "matchLabels", "volumeAttributes", "options"})
_RESOURCE_LISTS = frozenset({"limits", "requests", "overhead"})

_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(rf"(\+?(?:\d{{1,20}}(?:\.\d{{0,20}})?|\.\d{{1,20}})(?:[eE][-+]?\d)?)({'|'.join(_UNITS)})")
_EXACT = Context(prec=80, rounding=ROUND_UP)


def canonical_spec(spec: Any) -> Any:
    """The pod spec without whatever makes no difference to its pods. It is only for comparing."""
    spec = _canonical(spec, "")
    if isinstance(spec, dict) and (alias := spec.pop("serviceAccount", None)):
        spec.setdefault("serviceAccountName", alias)
    return spec


def _canonical(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_canonical(item, field) for item in value]
    if field in ("sizeLimit", "divisor"):
        return _amount(value)
    if not isinstance(value, dict) or field in _USERS_MAPS:
        return value
    if field in _RESOURCE_LISTS:
        return {name: _amount(quantity) for name, quantity in value.items()}
    defaults = _defaults_of(value, field)
    fields = ((key, _canonical(child, key)) for key, child in value.items())
    return {key: child for key, child in fields if child != defaults.get(key) and not _is_unset(key, child)}


def _defaults_of(value: dict[str, Any], field: str) -> dict[str, Any]:
    defaults = _DEFAULTS.get(field, {})
    if defaults is _CONTAINER:
        return defaults | {"imagePullPolicy": default_pull_policy(str(value.get("image")))}
    if field == "image":  # a volume
        return {"pullPolicy": default_pull_policy(str(value.get("reference")))}
    return defaults


def _is_unset(field: str, value: Any) -> bool:
    if value in ("", [], {}):
        return field not in _SET_IF_EMPTY
    return value is None or (field in _UNSET_IF_ZERO and not value)


def _amount(quantity: Any) -> Any:
    """So that 0.5 equals 500m, and 1024Mi equals 1Gi. Like the API server, it rounds up to thousandths."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        return quantity
    return _EXACT.quantize(_EXACT.multiply(Decimal(match[1]), _UNITS[match[2]]), _UNITS["m"])
