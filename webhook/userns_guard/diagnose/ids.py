"""Finds where an ID that cannot be mapped came from: a field of the pod, a PersistentVolume, or else the image."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from userns_guard.catalog.node_errors import NodeError, node_errors
from userns_guard.diagnose.diagnosis import Diagnosis, diagnosis_of
from userns_guard.engine.resolve.mounts import mounts_of
from userns_guard.model import keys
from userns_guard.model.cluster import Cluster
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD


class Setting(NamedTuple):
    value: int | None
    path: str
    what: str
    volume: str = ""


def blame_id(
    error: NodeError, caught: dict[str, str], workload: Workload, container: str, cluster: Cluster
) -> Diagnosis:
    if "sysctl" in caught:
        names = [sysctl.name.replace("/", ".") for sysctl in workload.spec.security_context.sysctls]
        index = f"[{names.index(caught['sysctl'])}].value" if caught["sysctl"] in names else ""
        message = f"sysctl {caught['sysctl']} reaches a group outside the pod's range."
        path = f"spec.securityContext.sysctls{index}"
        return replace(diagnosis_of(error), message=message, fix='Set it to "0 65535".', path=path)

    named = int(caught["id"]) if "id" in caught else None
    node = cluster.nodes.get(workload.spec.node_name)
    size = (node.traits.probe.ids_per_pod if node and node.traits.probe else 0) or DEFAULT_IDS_PER_POD
    for setting in _settings(workload, container, cluster):
        if setting.value is not None and (setting.value == named if named else setting.value >= size):
            message = f"{setting.what} {setting.value}, which lies outside the pod's range of IDs."
            fix = f"Use an ID of at most {size - 1}."
            return replace(diagnosis_of(error), message=message, fix=fix, path=setting.path, volume=setting.volume)
    # The snapshotter trips over the first ID of the pod's range on the host. An image's USER 65536 is likelier than
    # the very first range.
    if named and named > size and named % DEFAULT_IDS_PER_POD == 0:
        return diagnosis_of(node_errors()["snapshotter-unsupported"])
    return _blame_image(named, workload, container)


def _settings(workload: Workload, container: str, cluster: Cluster) -> Iterator[Setting]:
    """With no container it was the sandbox that failed, or we were not told."""
    spec, pod = workload.spec, workload.spec.security_context
    own = [(path, found) for path, found in spec.all_containers() if container in ("", found.name)]
    of_containers = [
        Setting(value, f"spec.{path}.securityContext.{field}", f'container "{found.name}" has {field}')
        for path, found in own
        for field, value in (
            ("runAsUser", found.security_context.run_as_user),
            ("runAsGroup", found.security_context.run_as_group),
        )
    ]
    of_pod = [
        Setting(value, f"spec.securityContext.{field}", f"the pod's {field} is")
        for field, value in (
            ("runAsUser", pod.run_as_user),
            ("runAsGroup", pod.run_as_group),
            ("fsGroup", pod.fs_group),
        )
    ]
    yield from of_containers + of_pod if container else of_pod + of_containers
    for index, group in enumerate(pod.supplemental_groups):
        yield Setting(group, f"spec.securityContext.supplementalGroups[{index}]", "the pod has supplemental group")
    for mount in mounts_of(workload, spec.all_containers(), cluster, ()):
        if mount.volume and mount.volume.gid.isdecimal() and len(mount.volume.gid) < 20:
            what = f"the {keys.VOLUME_GID} annotation of PersistentVolume {mount.volume_name} adds group"
            yield Setting(int(mount.volume.gid), mount.path, what, mount.name)


def _blame_image(named: int | None, workload: Workload, container: str) -> Diagnosis:
    found = diagnosis_of(node_errors()["image-id-out-of-range"])
    suspects = [(path, known) for path, known in workload.spec.all_containers() if container in ("", known.name)]
    if len(suspects) != 1:
        return found
    path, image = suspects[0][0], suspects[0][1].image
    what = f"ID {named}" if named else "a group"
    message = f"image {image} runs with {what}, from its USER or /etc/group, which lies outside the pod's range of IDs."
    return replace(found, message=message, path=f"spec.{path}.image")
