"""Records what a probe found, as an annotation on the Node, StorageClass or PVC."""

import msgspec

from userns_guard.kube.errors import ClusterError
from userns_guard.model import keys
from userns_guard.model.node import NodeInfo
from userns_guard.model.probe import USUAL_ACCESS, ProbeRecord
from userns_guard.model.resource import Resource
from userns_guard.model.stored import NewerVersionError, UnreadableRecordError, decode_record
from userns_guard.model.text import shorten
from userns_guard.model.wire import Meta, timestamp
from userns_guard.probe.result import ProbeResult
from userns_guard.probe.runner import ProbeRunner

_LONGEST_DETAIL = 300  # it ends up in admission warnings
_NOT_A_NODE = NodeInfo()


def has_newer_record(meta: Meta) -> bool:
    """True if a newer release wrote the object's probe record, which must then not be overwritten."""
    try:
        decode_record(meta.annotations.get(keys.PROBE, ""), ProbeRecord)
    except UnreadableRecordError as error:
        return isinstance(error, NewerVersionError)
    return False


def save_record(
    runner: ProbeRunner,
    resource: Resource,
    meta: Meta,
    result: ProbeResult,
    info: NodeInfo = _NOT_A_NODE,
    *,
    access_mode: str = USUAL_ACCESS,
    in_user_namespace: bool = False,
) -> None:
    """Annotates the object and sets `result.recorded`. `info` predates the probe, so an upgrade since voids it."""
    if result.result == "inconclusive" or not runner.options.record:
        return
    if has_newer_record(meta):
        result.record_error = f"a later version of userns-guard wrote its {keys.PROBE} annotation"
        return
    stored = ProbeRecord(
        version=1,
        result=result.result,
        time=timestamp(),
        detail=shorten(result.detail.rstrip("."), _LONGEST_DETAIL),
        ids_per_pod=result.ids_per_pod,
        kernel=info.kernel_version,
        runtime=info.container_runtime_version,
        os_image=info.os_image,
        kubelet=info.kubelet_version,
        access_mode=access_mode,
        in_user_namespace=in_user_namespace,
    )
    # With the uid, the patch fails on a new object of the same name.
    patch = {"metadata": {"uid": meta.uid, "annotations": {keys.PROBE: msgspec.json.encode(stored).decode()}}}
    try:
        runner.client.patch(resource, meta.name, meta.namespace, patch)
    except ClusterError as error:
        result.record_error = str(error)
    else:
        result.recorded = True
