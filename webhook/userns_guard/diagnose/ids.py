"""Finds where an ID that cannot be mapped came from: a field of the pod, a PersistentVolume, or else the image."""

from msgspec.structs import replace

from userns_guard.catalog.node_errors import NodeError
from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.diagnose.nodes import FailedPod
from userns_guard.engine import fixes
from userns_guard.engine.resolve.ids import PING_GROUP_RANGE, PodId, ids_of
from userns_guard.engine.resolve.mounts import mounts_of
from userns_guard.model import keys
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD


def explain_id(error: NodeError, caught: dict[str, str], pod: FailedPod) -> Diagnosis:
    """`caught` holds what the error's pattern captured."""
    workload, node = pod.workload, pod.node
    if "sysctl" in caught:
        names = [sysctl.name.replace("/", ".") for sysctl in workload.spec.security_context.sysctls]
        index = f"[{names.index(PING_GROUP_RANGE)}].value" if PING_GROUP_RANGE in names else ""
        message = f"sysctl {PING_GROUP_RANGE} reaches a group outside the pod's range."
        path = f"spec.securityContext.sysctls{index}"
        return pod.diagnosis(error, message=message, fix=fixes.PING_GROUP_RANGE, path=path)

    named, on_disk = int(caught.get("id", 0)), "on_disk" in caught
    size = (node.traits.probe.ids_per_pod if node and node.traits.probe else 0) or pod.policy.ids_per_pod
    namespace = pod.cluster.namespace(workload.namespace)
    for found in _candidates(pod):
        if found.value == named if named else found.value >= size:
            fix = found.fix or fixes.lower_id(size - 1, workload, namespace)
            if found.value < size:
                probe = fixes.probe_command("node", [name]) if (name := workload.spec.node_name) else "A probe"
                lower = fixes.lower_id(DEFAULT_IDS_PER_POD - 1, workload, namespace)
                fix = (
                    f"This node gives a pod fewer than the expected {size} IDs. {probe} shows how many. "
                    f"{fixes.either(lower, fixes.widen_id_range(pod.platform))}"
                )
            message = f"{found.description}, which lies outside the pod's range of IDs."
            volume = found.mount.name if found.mount else ""
            return pod.diagnosis(error, message=message, fix=fix, path=found.path, volume=volume)
    # The snapshotter trips over the first ID of the pod's range on the host. An image's USER 65536 is likelier than
    # the very first range.
    if on_disk and named > DEFAULT_IDS_PER_POD and named != size and named % DEFAULT_IDS_PER_POD == 0:
        return pod.diagnosis("snapshotter-unsupported")
    of_image = _explain_image(pod, named, on_disk)
    if keys.OPENSHIFT_UID_RANGE not in namespace.annotations:
        return of_image
    how = "Give it as runAsUser and runAsGroup with supplementalGroupsPolicy: Strict, or rebuild the image"
    return replace(of_image, fix=f"{fixes.lower_id(size - 1, workload, namespace)}. {how}")


def _candidates(pod: FailedPod) -> list[PodId]:
    """The IDs that the runtime sets for a process, the likeliest first."""
    mounts = mounts_of(pod.workload, pod.workload.spec.all_containers(), pod.cluster, ())
    ids = (each for each in ids_of(pod.workload, pod.suspects, mounts) if each.source not in ("sysctl", "file-owner"))
    first = "container" if pod.container else "pod"
    return sorted(ids, key=lambda each: each.source != first)


def _explain_image(pod: FailedPod, named: int, on_disk: bool) -> Diagnosis:
    """`on_disk` is True for an error from preparing the image's files, whose owners can be at fault too."""
    found = pod.diagnosis("image-id-out-of-range")
    if len(pod.suspects) != 1:
        return found
    path, container = pod.suspects[0]
    what = f"ID {named}" if named else "a group"
    where = "its USER, its /etc/group or a file's owner" if on_disk else "its USER or /etc/group"
    message = f"image {container.image} has {what}, from {where}, which lies outside the pod's range of IDs."
    return replace(found, message=message, path=f"spec.{path}.image")
