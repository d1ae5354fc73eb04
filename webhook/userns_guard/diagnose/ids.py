"""Finds where an ID that cannot be mapped came from: a field of the pod, a PersistentVolume, or else the image."""

from msgspec.structs import replace

from userns_guard.catalog.node_errors import NodeError, node_errors
from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.diagnose.nodes import diagnosis_of, platform_of
from userns_guard.engine import fixes
from userns_guard.engine.resolve.ids import PING_GROUP_RANGE, PodId, ids_of
from userns_guard.engine.resolve.mounts import mounts_of
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD, Policy


def explain_id(
    error: NodeError, caught: dict[str, str], workload: Workload, container: str, cluster: Cluster, policy: Policy
) -> Diagnosis:
    """`caught` holds what the error's pattern captured. `container` is empty if the sandbox failed."""
    if "sysctl" in caught:
        names = [sysctl.name.replace("/", ".") for sysctl in workload.spec.security_context.sysctls]
        index = f"[{names.index(PING_GROUP_RANGE)}].value" if PING_GROUP_RANGE in names else ""
        message = f"sysctl {PING_GROUP_RANGE} reaches a group outside the pod's range."
        path = f"spec.securityContext.sysctls{index}"
        return replace(diagnosis_of(error), message=message, fix=fixes.PING_GROUP_RANGE, path=path)

    named = int(caught["id"]) if "id" in caught else None
    node = cluster.nodes.get(workload.spec.node_name)
    size = (node.traits.probe.ids_per_pod if node and node.traits.probe else 0) or policy.ids_per_pod
    namespace, platform = cluster.namespace(workload.namespace), platform_of(workload, cluster)
    for found in _candidates(workload, container, cluster):
        if found.value == named if named else found.value >= size:
            fix = found.fix or fixes.lower_id(size - 1, workload, namespace)
            if found.value < size:
                probe = fixes.probe_command("node", [name]) if (name := workload.spec.node_name) else "A probe"
                lower = fixes.lower_id(DEFAULT_IDS_PER_POD - 1, workload, namespace)
                fix = (
                    f"This node gives a pod fewer than the expected {size} IDs. {probe} shows how many. "
                    f"{fixes.either(lower, fixes.widen_id_range(platform))}"
                )
            message = f"{found.description}, which lies outside the pod's range of IDs."
            volume = found.mount.name if found.mount else ""
            return replace(diagnosis_of(error), message=message, fix=fix, path=found.path, volume=volume)
    # The snapshotter trips over the first ID of the pod's range on the host. An image's USER 65536 is likelier than
    # the very first range.
    if (
        "on_disk" in caught
        and named
        and named > DEFAULT_IDS_PER_POD
        and named != size
        and named % DEFAULT_IDS_PER_POD == 0
    ):
        return diagnosis_of(node_errors()["snapshotter-unsupported"], node, platform)
    of_image = _explain_image(named, workload, container, "on_disk" in caught)
    if keys.OPENSHIFT_UID_RANGE not in namespace.annotations:
        return of_image
    how = "Give it as runAsUser and runAsGroup with supplementalGroupsPolicy: Strict, or rebuild the image"
    return replace(of_image, fix=f"{fixes.lower_id(size - 1, workload, namespace)}. {how}")


def _candidates(workload: Workload, container: str, cluster: Cluster) -> list[PodId]:
    """The IDs that the runtime sets for a process, the likeliest first."""
    containers = workload.spec.all_containers()
    failed = [(path, each) for path, each in containers if container in ("", each.name)]
    ids = ids_of(workload, failed, mounts_of(workload, containers, cluster, ()))
    first = "container" if container else "pod"
    return sorted(
        (each for each in ids if each.source not in ("sysctl", "file-owner")), key=lambda each: each.source != first
    )


def _explain_image(named: int | None, workload: Workload, container: str, on_disk: bool) -> Diagnosis:
    """`on_disk` is True for an error from preparing the image's files, whose owners can be at fault too."""
    found = diagnosis_of(node_errors()["image-id-out-of-range"])
    suspects = [(path, known) for path, known in workload.spec.all_containers() if container in ("", known.name)]
    if len(suspects) != 1:
        return found
    path, image = suspects[0][0], suspects[0][1].image
    what = f"ID {named}" if named else "a group"
    where = "its USER, its /etc/group or a file's owner" if on_disk else "its USER or /etc/group"
    message = f"image {image} has {what}, from {where}, which lies outside the pod's range of IDs."
    return replace(found, message=message, path=f"spec.{path}.image")
