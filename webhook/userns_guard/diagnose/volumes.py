"""Finds the volume behind a failed idmap. runc names the path on the node, and crun the path in the container."""

import posixpath
import re

from msgspec.structs import replace

from userns_guard.catalog.node_errors import NodeError
from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.diagnose.nodes import FailedPod
from userns_guard.engine import fixes
from userns_guard.engine.idmap import volume_problem
from userns_guard.engine.resolve.mounts import Mount, mounts_of
from userns_guard.engine.resolve.placement import place
from userns_guard.model.pod import ClaimReference, Container, Volume
from userns_guard.model.text import listed

_IN_POD_DIRECTORY = re.compile(r"/pods/[^/]+/volumes/(?P<plugin>[^/]+)/(?P<name>[^/]+)")
_SUB_PATH = re.compile(r"/pods/[^/]+/volume-subpaths/[^/]+/(?P<container>[^/]+)/(?P<index>\d{1,6})")
_RUNTIME_SOURCE = re.compile(
    r"/pods/[^/]+/(?:etc-hosts|containers/|volumes/kubernetes\.io~projected/)|/sandboxes/|/overlay-containers/"
)
_RUNTIME_TARGETS = (
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/dev/termination-log", "/dev/shm"),
    *("/run/.containerenv", "/run/secrets"),  # CRI-O's
    "/run/secrets/kubernetes.io/serviceaccount",  # a pod's manifest lacks the token's volume
)
_MADE_BY_KUBELET = ("emptyDir", "configMap", "secret", "downwardAPI", "projected")
_UNTRACED = Mount(trail="")  # stands for a volume that the kubelet makes
_SOURCES = [
    pair for pair in zip(Volume.__struct_fields__, Volume.__struct_encode_fields__, strict=True) if pair[0] != "name"
]


def explain_volume(error: NodeError, caught: dict[str, str], pod: FailedPod) -> Diagnosis | None:
    """Returns None if nothing shows that the failed call was an idmap."""
    workload = pod.workload
    every = [found for _, found in workload.spec.all_containers()]
    containers = [found for _, found in pod.suspects] or every
    mounted = {mount.name for found in containers for mount in found.volume_mounts}
    volumes = [volume for volume in workload.spec.volumes if volume.name in mounted]
    source, target = caught.get("source", ""), caught.get("target", "")

    mounts = _mounts_by_name(pod)
    name = _mounted_at(target, containers) if target else _named_by(source, volumes, every, mounts)
    if name is None and (_resolved(target) in _RUNTIME_TARGETS or _RUNTIME_SOURCE.search(source)):
        return pod.diagnosis("node-filesystem-no-idmap")
    if name is None and target and "hint" not in caught:
        return None
    suspects = [v for v in volumes if v.name == name] or [v for v in volumes if not _is_made_by_kubelet(v)]
    if len(suspects) != 1:
        among = f" It belongs to one of these volumes: {listed([v.name for v in suspects])}." if suspects else ""
        return pod.diagnosis(error, message=f"the filesystem at {source or target} cannot be idmapped.{among}")
    volume, path = suspects[0], f"spec.volumes[{workload.spec.volumes.index(suspects[0])}]"
    mount = mounts.get(volume.name, _UNTRACED)
    kind = _type_of(volume, mount, source)
    if _is_made_by_kubelet(volume):
        found = pod.diagnosis("node-filesystem-no-idmap")
        message = f'the node cannot idmap volume "{volume.name}" ({kind}), which the kubelet itself makes.'
    else:
        found = pod.diagnosis(error, fix=_fix(mount, pod))
        trail = f"PVC {mount.claim_name}" if mount.is_claim and not mount.volume else mount.trail or kind
        message = f'volume "{volume.name}" ({trail}) is on a filesystem that this node cannot idmap.'
    return replace(found, message=message, path=path, volume=volume.name, volume_type=kind)


def _mounts_by_name(pod: FailedPod) -> dict[str, Mount]:
    """The pod exists, so each of its ephemeral volumes has become a PVC."""
    workload = pod.workload
    volumes = tuple(
        Volume(name=v.name, persistent_volume_claim=ClaimReference(f"{workload.meta.name}-{v.name}"))
        if v.ephemeral
        else v
        for v in workload.spec.volumes
    )
    with_claims = replace(workload, spec=replace(workload.spec, volumes=volumes))
    mounts = mounts_of(with_claims, workload.spec.all_containers(), pod.cluster, pod.policy.storage)
    return {mount.name: mount for mount in mounts}


def _fix(mount: Mount, pod: FailedPod) -> str:
    """Gives what `check` advises, except to try the volume: the node has just done that."""
    problem = volume_problem(mount, place(pod.workload, [mount], pod.cluster, pod.policy.nodes, steer=False))
    return problem.fix if problem and (problem.certainty == "never" or problem.nodes) else fixes.replace_mount(mount)


def _mounted_at(target: str, containers: list[Container]) -> str | None:
    mounts = (mount for container in containers for mount in container.volume_mounts)
    return next((mount.name for mount in mounts if _resolved(mount.mount_path) == _resolved(target)), None)


def _named_by(source: str, volumes: list[Volume], containers: list[Container], mounts: dict[str, Mount]) -> str | None:
    if match := _SUB_PATH.search(source):
        for container in containers:
            if container.name == match["container"] and int(match["index"]) < len(container.volume_mounts):
                return container.volume_mounts[int(match["index"])].name
    in_pod = _IN_POD_DIRECTORY.search(source)
    for volume in volumes:
        mount = mounts.get(volume.name, _UNTRACED)
        if in_pod and in_pod["name"] == (mount.volume_name if mount.is_claim else volume.name):
            return volume.name
        on_node = volume.host_path.path if volume.host_path else mount.volume.location if mount.volume else ""
        if on_node and _resolved(on_node) == _resolved(source):
            return volume.name
    return None


def _resolved(path: str) -> str:
    """Runtimes resolve symbolic links, and /var/run links to /run on every node."""
    return re.sub(r"^/var/run(?=/|$)", "/run", posixpath.normpath("/" + path.lstrip("/")))


def _source_of(volume: Volume) -> str:
    return next((field for attribute, field in _SOURCES if getattr(volume, attribute) is not None), "emptyDir")


def _is_made_by_kubelet(volume: Volume) -> bool:
    huge = volume.empty_dir is not None and volume.empty_dir.medium.startswith("HugePages")
    return _source_of(volume) in _MADE_BY_KUBELET and not huge


def _type_of(volume: Volume, mount: Mount, source: str) -> str:
    if volume.csi:
        return volume.csi.driver
    if mount.volume:
        return _volume_source_name(mount.volume.backend.driver)
    if mount.is_claim and (match := _IN_POD_DIRECTORY.search(source)):
        # Even with no view of the cluster, the kubelet's directory names the plugin.
        plugin = _volume_source_name(match["plugin"].replace("~", "/").removesuffix("-volume"))
        if any(plugin == field for _, field in _SOURCES):
            return plugin
    return _source_of(volume)


def _volume_source_name(driver: str) -> str:
    """Turns an in-tree plugin's name into its field in a pod spec: kubernetes.io/host-path into hostPath."""
    if not driver.startswith("kubernetes.io/"):
        return driver
    return re.sub(r"-(\w)", lambda match: match[1].upper(), driver.removeprefix("kubernetes.io/"))
