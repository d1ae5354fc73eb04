"""Every user and group ID that a pod sets, for the rule that judges them and the diagnosis that looks for one."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from userns_guard.engine.resolve.mounts import Mount
from userns_guard.model import keys
from userns_guard.model.pod import Container, Files, Volume
from userns_guard.model.wire import Wire
from userns_guard.model.workload import Workload

PING_GROUP_RANGE = "net.ipv4.ping_group_range"
NUMBER = re.compile(r"\d{1,19}")


class PodId(Struct, gc=False):
    value: int
    source: Literal["pod", "container", "sysctl", "persistent-volume", "file-owner"]
    path: str
    description: str  # a clause that names the value, such as "the pod's fsGroup is 70000"
    container: str = ""
    mount: Mount | None = None


def ids_of(
    workload: Workload, containers: Sequence[tuple[str, Container]], mounts: Sequence[Mount], at_least: int = 0
) -> Iterator[PodId]:
    yield from _process_ids(workload, containers, at_least)
    yield from _volume_ids(workload, mounts, at_least)


def _process_ids(workload: Workload, containers: Sequence[tuple[str, Container]], at_least: int) -> Iterator[PodId]:
    # The pod's own count even where every container overrides them: the sandbox runs with them.
    pod, at = workload.spec.security_context, workload.path
    for field, value in (("runAsUser", pod.run_as_user), ("runAsGroup", pod.run_as_group), ("fsGroup", pod.fs_group)):
        if value is not None and value >= at_least:
            yield PodId(value, "pod", f"{at}.securityContext.{field}", f"the pod's {field} is {value}")
    for path, container in containers:
        context = container.security_context
        for field, value in (("runAsUser", context.run_as_user), ("runAsGroup", context.run_as_group)):
            if value is not None and value >= at_least:
                description = f'container "{container.name}" has {field} {value}'
                yield PodId(value, "container", f"{at}.{path}.securityContext.{field}", description, container.name)
    for index, value in enumerate(pod.supplemental_groups):
        if value >= at_least:
            path = f"{at}.securityContext.supplementalGroups[{index}]"
            yield PodId(value, "pod", path, f"the pod has supplemental group {value}")
    for index, sysctl in enumerate(pod.sysctls):
        value = max(map(int, NUMBER.findall(sysctl.value)), default=0)
        if sysctl.name.replace("/", ".") == PING_GROUP_RANGE and value >= at_least:
            path = f"{at}.securityContext.sysctls[{index}].value"
            yield PodId(value, "sysctl", path, f"sysctl {PING_GROUP_RANGE} reaches group {value}")


def _volume_ids(workload: Workload, mounts: Sequence[Mount], at_least: int) -> Iterator[PodId]:
    for mount in mounts:
        if mount.volume and NUMBER.fullmatch(gid := mount.volume.gid) and int(gid) >= at_least:
            added = f"PersistentVolume {mount.volume_name} adds group {gid} through its {keys.VOLUME_GID} annotation"
            yield PodId(int(gid), "persistent-volume", mount.path, added, mount=mount)
    for index, volume in enumerate(workload.spec.volumes):
        if _names_an_owner(volume) and volume.name in workload.spec.mounted_volumes():
            for field, value in _owners_in(volume):
                if value is not None and value >= at_least:
                    owned = f'files in volume "{volume.name}" are to belong to user {value} and would be unreadable'
                    yield PodId(value, "file-owner", f"{workload.path}.volumes[{index}].{field}", owned)


def _names_an_owner(volume: Volume) -> bool:
    # Every pod has such a volume, and hardly any names an owner. Encoding omits what is unset, so it is a quick test.
    return volume.files is not None and b"user" in msgspec.json.encode(volume.files).lower()


def _owners_in(part: Wire, path: str = "") -> Iterator[tuple[str, int | None]]:
    for attribute, field in zip(part.__struct_fields__, part.__struct_encode_fields__, strict=True):
        value = getattr(part, attribute)
        if field in ("user", "defaultUser"):
            yield path + field, value
        elif isinstance(value, Files):
            yield from _owners_in(value, f"{path}{field}.")
        elif field in ("items", "sources"):
            for index, item in enumerate(value):
                yield from _owners_in(item, f"{path}{field}[{index}].")
