"""`probe claim`: lists the files on a PVC whose owner or group a user namespace cannot map.

It never writes to the volume.
"""

import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from userns_guard.kube.client import Client
from userns_guard.kube.resources import PODS
from userns_guard.model import keys, wire
from userns_guard.model.cluster import CLAIMS
from userns_guard.model.errors import GuardError
from userns_guard.model.status import PodStatus
from userns_guard.model.text import counted
from userns_guard.model.wire import Json, Meta
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy
from userns_guard.probe.pods import (
    CONTAINER,
    ROOT,
    USER,
    ScriptOutput,
    containers_of,
    on_linux,
    pin,
    probe_pod,
    script_command,
)
from userns_guard.probe.records import save_record
from userns_guard.probe.result import InconclusiveError, ProbeResult, probing
from userns_guard.probe.runner import PodRun, PodSecurityError, ProbeRunner

_SUGGESTED_ID = 1000
_NOTHING: Json = {}


class _MountingPod(NamedTuple):
    """A pod that has the PVC mounted."""

    name: str
    node: str
    mount_path: str  # of the whole volume, if it mounts that
    context: Json  # the pod's security context, under that of the container that mounts it
    has_moved: bool  # it is ready, in a user namespace


def named_claim(client: Client, namespace: str, name: str) -> Json:
    if claim := client.get(CLAIMS, name, namespace, shape=Json) if name else None:
        return claim
    raise GuardError(f'there is no PersistentVolumeClaim "{name}" in namespace {namespace}')


def all_claims(client: Client, namespace: str, policy: Policy) -> list[Json]:
    """Leaves out other probes' scratch PVCs and, unless one is named, the exempt namespaces."""
    claims = client.items(CLAIMS, namespace, shape=Json, query={"labelSelector": f"!{keys.PROBE}"})
    return [each for each in claims if namespace or each["metadata"]["namespace"] not in policy.exempt_namespaces]


def scan_workload(runner: ProbeRunner, workload: Workload, ids_per_pod: int) -> list[ProbeResult]:
    """Scans and records each PVC that the workload mounts. One that has no volume yet has no files, and no result."""
    claims = (runner.client.get(CLAIMS, name, workload.namespace, shape=Json) for name in workload.claim_names)
    return probe_claims(runner, [each for each in claims if each and each["spec"].get("volumeName")], ids_per_pod)


def probe_claims(runner: ProbeRunner, claims: Sequence[Json], ids_per_pod: int, at_once: int = 4) -> list[ProbeResult]:
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda claim: _probe_claim(runner, claim, ids_per_pod), claims))


def _probe_claim(runner: ProbeRunner, claim: Json, ids_per_pod: int) -> ProbeResult:
    meta, holder = wire.convert(claim["metadata"], Meta), None
    runner = runner.within(meta.namespace)
    with probing("claim", meta.key) as result:
        try:
            holder = _mounting_pod(runner, meta.name)
            _check_mountable(claim, holder)
            run = _scan(runner, meta.name, ids_per_pod, holder, result.notes)
        except GuardError as error:  # one namespace's trouble must not end the scans of the others
            raise InconclusiveError(f"{error}.") from None
        if run.output is None:
            raise InconclusiveError(run.problem)
        result.ids_per_pod = ids_per_pod
        _conclude(run.output, result, ids_per_pod, holder)
    save_record(runner, CLAIMS, meta, result, in_user_namespace=bool(holder and holder.has_moved))
    return result


def _mounting_pod(runner: ProbeRunner, claim: str) -> _MountingPod | None:
    query = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="}
    found = []
    for pod in runner.client.items(PODS, runner.options.namespace, shape=Json, query=query):
        spec, name = pod["spec"], pod["metadata"]["name"]
        volumes = {
            volume["name"]
            for volume in spec.get("volumes", ())
            if volume.get("persistentVolumeClaim", {}).get("claimName") == claim
            or ("ephemeral" in volume and f"{name}-{volume['name']}" == claim)
        }
        if volumes:
            mounts = ((c, m) for c in spec["containers"] for m in c.get("volumeMounts", ()) if m["name"] in volumes)
            container, mount = next(mounts, (_NOTHING, _NOTHING))
            context = spec.get("securityContext", {}) | container.get("securityContext", {})
            path = "" if mount.get("subPath") or mount.get("subPathExpr") else mount.get("mountPath", "")
            status = wire.convert(pod["status"], PodStatus)
            moved = spec.get("hostUsers") is False and status.is_ready
            found.append((status.phase == "Running", _MountingPod(name, spec["nodeName"], path, context, moved)))
    # One that is still Pending may be waiting, on another node, for the volume to be detached.
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _check_mountable(claim: Json, holder: _MountingPod | None) -> None:
    spec = claim["spec"]
    if not spec.get("volumeName") or claim.get("status", {}).get("phase") != "Bound":
        raise InconclusiveError("it is not bound to a PersistentVolume, and mounting it could provision one.")
    if spec.get("volumeMode") == "Block":
        raise InconclusiveError("it is a raw block volume: it has no files, and no pod in a user namespace can use it.")
    if holder and "ReadWriteOncePod" in spec.get("accessModes", ()):
        raise InconclusiveError(
            f"it is ReadWriteOncePod, and pod {holder.name} holds it, so no second pod may mount it.",
            "Probe it while that pod is stopped, or probe a clone of it.",
        )


def _scan(runner: ProbeRunner, claim: str, ids_per_pod: int, holder: _MountingPod | None, notes: list[str]) -> PodRun:
    step = f"claim {claim}: reading owners" + (f" on node {holder.node}" if holder else "")
    try:
        run = runner.run(_pod(runner, claim, ids_per_pod, holder, as_root=True), step, _check_admitted)
    except PodSecurityError:
        notes.append(
            "Pod Security forbids root here, so the probe ran as the PVC's user, and read only what that user may."
        )
        return runner.run(
            _pod(runner, claim, ids_per_pod, holder, as_root=False), f"{step}, without root", _check_admitted
        )
    notes.append("To enter every folder the probe ran as root, which meets Pod Security baseline but not restricted.")
    return run


def _pod(runner: ProbeRunner, claim: str, ids_per_pod: int, holder: _MountingPod | None, *, as_root: bool) -> Json:
    # readOnly on the source, not just on the mount, is what keeps the node from relabelling the files for SELinux.
    volumes: dict[str, Json] = {
        "data": {"persistentVolumeClaim": {"claimName": claim, "readOnly": True}},
        "scratch": {"emptyDir": {}},
    }
    command = script_command("claim", [f"{ROOT}/data", f"{ROOT}/scratch", str(ids_per_pod)])
    # With host users: in a user namespace every high owner would show as 65534.
    pod = probe_pod(runner.options, command, volumes, user_namespace=False)
    container, theirs = pod["spec"]["containers"][0], holder.context if holder else {}
    container["volumeMounts"][0]["readOnly"] = True
    # With the label of the pod that uses the files, we may read them, and the mount's options cannot conflict.
    pod["spec"]["securityContext"] |= {k: theirs[k] for k in ("seLinuxOptions", "seLinuxChangePolicy") if k in theirs}
    if as_root:
        # DAC_READ_SEARCH would do, but baseline allows only this one. The mount is read-only either way.
        container["securityContext"] |= {"runAsNonRoot": False, "runAsUser": 0, "runAsGroup": 0}
        container["securityContext"]["capabilities"]["add"] = ["DAC_OVERRIDE"]
    else:
        container["securityContext"]["runAsUser"] = theirs.get("runAsUser") or USER
        groups = [*theirs.get("supplementalGroups", ()), theirs.get("fsGroup"), theirs.get("runAsGroup")]
        pod["spec"]["securityContext"]["supplementalGroups"] = [group for group in groups if group is not None]
    return pin(pod, holder.node) if holder else on_linux(pod)


def _check_admitted(spec: Json) -> None:
    """Refuses a pod that admission has made unsafe for the data, as OpenShift does by adding fsGroup."""
    source: Json = next((v.get("persistentVolumeClaim", {}) for v in spec["volumes"] if v["name"] == "data"), {})
    mounts = [
        (container["name"], mount.get("readOnly"))
        for container in containers_of(spec)
        for mount in container.get("volumeMounts", ())
        if mount["name"] == "data"
    ]
    if "fsGroup" in spec.get("securityContext", {}):
        change = "give the probe's pod an fsGroup, which can change the group of every file"
    elif not source.get("readOnly") or mounts != [(CONTAINER, True)]:
        change = "change how the probe's pod mounts the PVC"
    elif spec.get("hostUsers") is False:
        change = "put the probe's pod in a user namespace, where it cannot see true owners"
    else:
        return
    fix = "Exempt pods labelled userns-guard.io/probe=true from the policy that does so."
    raise InconclusiveError(f"admission would {change}, so it was not started.", fix)


def _conclude(output: ScriptOutput, result: ProbeResult, ids_per_pod: int, holder: _MountingPod | None) -> None:
    if not output.sees_true_owners:
        raise InconclusiveError(f"the probe did not see true owners: its uid_map is {output.uid_map}.")
    files, outside, unreadable = output.number("files"), output.number("outside"), output.number("unreadable")
    unread = f"{counted(unreadable, 'folder or file', 'folders or files')} could not be read"
    ids = f"0-{ids_per_pod - 1}"
    if not outside:
        if unreadable or not files:
            raise InconclusiveError(f"{unread}; the {files:,} that could have owners within {ids}.")
        result.detail = f"the owner and group of {counted(files, 'file or folder', 'files and folders')} lie in {ids}."
        return
    result.result, result.files_outside = "failed", outside
    result.detail = f"the owner or group of {outside:,} of {files:,} files and folders lies outside {ids}."
    if unreadable:
        result.notes.append(f"{unread}, so there may be more.")
    result.files = output.files("file")

    folder = holder.mount_path if holder and holder.mount_path.startswith("/") else "/data"
    theirs = holder.context if holder else {}
    for key, tool, field in (("user", "chown", "runAsUser"), ("group", "chgrp", "runAsGroup")):
        new = theirs[field] if theirs.get(field, ids_per_pod) < ids_per_pod else _SUGGESTED_ID
        for old in output.numbers(key):
            result.commands.append(f"find {shlex.quote(folder)} -{key} {old} -exec {tool} -h {new} {{}} +")
    result.fix = (
        f"Back it up and stop its pods. Then, as root in a pod with host users that mounts it at {folder}, run the "
        "following with the IDs that the workload is to have, and probe again."
    )
