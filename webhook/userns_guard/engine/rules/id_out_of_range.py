import re
from collections.abc import Iterator

import msgspec

from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model import keys
from userns_guard.model.cluster import NODES
from userns_guard.model.pod import Files, Volume
from userns_guard.model.wire import Wire
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD

_PING_GROUPS = "net.ipv4.ping_group_range"
_NUMBER = re.compile(r"\d{1,19}")


def check(subject: Subject) -> Iterator[Problem]:
    for value, problem in (*_process_ids(subject), *_group_ids(subject), *_file_owners(subject), *_assigned(subject)):
        ranges = subject.placement.fleet.id_ranges(subject.placement.landing, subject.policy.ids_per_pod)
        if value < min(ranges):
            continue
        fits_somewhere = value < max(ranges)
        highest = (min(ranges) if fits_somewhere else max(ranges)) - 1
        where = " on some candidate nodes" if fits_somewhere else ""
        problem.message += f", but a user namespace holds only IDs 0-{highest}{where}."
        problem.fix = problem.fix or f"Use an ID of at most {highest}"
        problem.uncertain |= fits_somewhere
        if ranges != [subject.policy.ids_per_pod]:
            problem.rests_on += (NODES.plural,)
        yield problem


def _process_ids(subject: Subject) -> Iterator[tuple[int, Problem]]:
    # The pod's own count even where every container overrides them: the sandbox runs with them.
    pod = subject.spec.security_context
    for field, value in (("runAsUser", pod.run_as_user), ("runAsGroup", pod.run_as_group), ("fsGroup", pod.fs_group)):
        if value and value >= DEFAULT_IDS_PER_POD:
            yield value, Problem(subject.at(f"securityContext.{field}"), f"the pod's {field} is {value}", "")
    for path, container in subject.containers:
        context = container.security_context
        for field, value in (("runAsUser", context.run_as_user), ("runAsGroup", context.run_as_group)):
            if value and value >= DEFAULT_IDS_PER_POD:
                message = f'container "{container.name}" has {field} {value}'
                yield value, Problem(subject.at(f"{path}.securityContext.{field}"), message, "")


def _group_ids(subject: Subject) -> Iterator[tuple[int, Problem]]:
    pod = subject.spec.security_context
    for index, value in enumerate(pod.supplemental_groups):
        if value >= DEFAULT_IDS_PER_POD:
            path = subject.at(f"securityContext.supplementalGroups[{index}]")
            yield value, Problem(path, f"the pod has supplemental group {value}", "")
    for index, sysctl in enumerate(pod.sysctls):
        if sysctl.name.replace("/", ".") == _PING_GROUPS:
            value = max(map(int, _NUMBER.findall(sysctl.value)), default=0)
            path = subject.at(f"securityContext.sysctls[{index}].value")
            yield value, Problem(path, f"sysctl {_PING_GROUPS} reaches group {value}", 'Set it to "0 65535"')
    for mount in subject.mounts:
        if mount.volume and _NUMBER.fullmatch(gid := mount.volume.gid):
            message = f"PersistentVolume {mount.volume_name} adds group {gid} through its {keys.VOLUME_GID} annotation"
            yield int(gid), Problem(mount.path, message, "", rests_on=mount.rests_on)


def _file_owners(subject: Subject) -> Iterator[tuple[int, Problem]]:
    mounted = None
    for index, volume in enumerate(subject.spec.volumes):
        for field, value in _owners_in(volume) if _names_an_owner(volume) else ():
            mounted = mounted or {each.name for _, container in subject.containers for each in container.volume_mounts}
            if value and volume.name in mounted:
                message = f'files in volume "{volume.name}" are to belong to user {value} and would be unreadable'
                yield value, Problem(subject.at(f"volumes[{index}].{field}"), message, "", uncertain=True)


def _names_an_owner(volume: Volume) -> bool:
    """Every pod has such a volume, and hardly any does. Encoding, which omits what is unset, is the quick test."""
    files = volume.projected or volume.config_map or volume.secret or volume.downward_api
    return files is not None and b"user" in msgspec.json.encode(files).lower()


def _owners_in(part: Wire, path: str = "") -> Iterator[tuple[str, int | None]]:
    """Wherever they stand below it, with their paths."""
    for attribute, field in zip(part.__struct_fields__, part.__struct_encode_fields__, strict=True):
        value = getattr(part, attribute)
        if field in ("user", "defaultUser"):
            yield path + field, value
        elif isinstance(value, Files):
            yield from _owners_in(value, f"{path}{field}.")
        elif field in ("items", "sources"):
            for index, item in enumerate(value):
                yield from _owners_in(item, f"{path}{field}[{index}].")


def _assigned(subject: Subject) -> Iterator[tuple[int, Problem]]:
    """OpenShift gives a pod that names no user the first ID of its namespace's range."""
    id_range = subject.settings.namespace.annotations.get(keys.OPENSHIFT_UID_RANGE)
    start = _NUMBER.match(id_range) if id_range else None
    if start is None or subject.spec.security_context.run_as_user is not None:
        return
    if subject.workload.pod_meta.annotations.get(keys.OPENSHIFT_REQUIRED_SCC) == "restricted-v3":
        return
    if any(container.security_context.run_as_user is None for _, container in subject.containers):
        message = f"OpenShift's restricted-v2 will assign user {start[0]} from the namespace's range"
        fix = f"Annotate the pod {keys.OPENSHIFT_REQUIRED_SCC}=restricted-v3"
        yield int(start[0]), Problem(subject.at("securityContext"), message, fix, uncertain=True)


RULE = Rule(
    name="id-out-of-range",
    level="blocker",
    fatal=True,
    summary="A user or group ID lies outside the pod's range.",
    explanation="""
A pod's user namespace holds IDs 0-65535, unless the policy's `idsPerPod` or a node's probe shows a wider range. A
higher ID stops the pod from starting wherever it stands: `runAsUser` and `runAsGroup` of the pod or of any container,
`fsGroup`, `supplementalGroups`, the sysctl `net.ipv4.ping_group_range`, or a PersistentVolume's
`pv.beta.kubernetes.io/gid` annotation.

It is a risk, not a blocker, for the file owners of projected volumes, for an ID that OpenShift will assign later, and
where only some candidate nodes are too narrow. An image's `USER` is invisible here: `userns-guard probe image` finds
it.
""",
    bad="""
securityContext: {runAsUser: 65536}
containers: [{name: app}]
""",
    good="""
securityContext: {runAsUser: 65535}
containers: [{name: app}]
""",
    check=check,
)
