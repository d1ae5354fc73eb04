"""Builds the pod that stands in for a workload's. It takes only the fields named here, so a new field is left out."""

import copy
import re
from collections.abc import Iterator

from userns_guard.engine.mutation import STATUS_NOT_INCOMPATIBLE, label_requirement, steer
from userns_guard.model import keys
from userns_guard.model.wire import Json
from userns_guard.probe.pods import (
    CONTAINER_LISTS,
    ROOT,
    SHELL,
    TOOLS,
    ProbeOptions,
    bring_tools,
    container,
    containers_of,
    probe_pod,
    script_command,
)
from userns_guard.probe.real_pods import RealPod

OVERFLOW_ID = 65534  # what a user namespace shows for any owner that it cannot map

_POD_FIELDS = (
    *("securityContext", "runtimeClassName", "shareProcessNamespace"),
    *("hostNetwork", "hostPID", "hostIPC", "os"),  # the API server's refusal of these is the answer
    *("nodeName", "tolerations"),
)
_CONTAINER_FIELDS = ("imagePullPolicy", "securityContext", "workingDir")
# Annotations that do the work of a security context, or ask for a device
_ANNOTATIONS = (
    "container.apparmor.security.beta.kubernetes.io/",
    "io.kubernetes.cri-o.Devices",
    "cdi.k8s.io/",
    keys.OPENSHIFT_REQUIRED_SCC,
)
_IN_MEMORY = {"secret", "projected", "downwardAPI"}
_MADE_BY_KUBELET = {"emptyDir", "configMap", *_IN_MEMORY}
_KEPT = ("hostPath", "image")
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_VOLUME = "userns-guard-no-token"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOT_THE_IMAGES = ("/proc", "/sys", "/dev", ROOT)


def pod_copy(real: RealPod, options: ProbeOptions, node_label: str, ids_per_pod: int, *, control: bool) -> Json:
    """The control has host users. It goes only to `real.node`, where the other pod merely prefers that node."""
    theirs = copy.deepcopy(real.spec)
    pod = probe_pod(options, [], {}, user_namespace=not control)
    pod["metadata"]["annotations"] |= {k: v for k, v in real.annotations.items() if k.startswith(_ANNOTATIONS)}
    spec = pod["spec"]
    spec |= {"securityContext": {}} | {field: theirs[field] for field in _POD_FIELDS if field in theirs}
    spec["imagePullSecrets"] += [
        each for each in theirs.get("imagePullSecrets", ()) if each not in spec["imagePullSecrets"]
    ]
    spec["nodeSelector"] = {keys.OS: "linux"} | theirs.get("nodeSelector", {})
    spec["affinity"] = {"nodeAffinity": _node_affinity(theirs, real.node, control=control)}
    if not control and "nodeName" not in spec:  # a probe may bypass the webhook, which would steer the real pod
        steer(pod, [label_requirement(node_label, strict=False), STATUS_NOT_INCOMPATIBLE])
    spec["resourceClaims"] = [each for each in theirs.get("resourceClaims", ()) if "resourceClaimTemplateName" in each]

    volumes = {volume["name"]: volume for volume in theirs.get("volumes", ())}
    devices = {claim["name"] for claim in spec["resourceClaims"]}
    for field in CONTAINER_LISTS:
        spec[field] = []
        for each in theirs.get(field, ()):
            ours = container(each["name"], each.get("image", ""), _command(each, ids_per_pod, control), [])
            ours |= {"securityContext": {}} | {key: each[key] for key in _CONTAINER_FIELDS if key in each}
            ours["volumeMounts"] = list(_mounts(each, volumes, theirs.get("automountServiceAccountToken", True)))
            _add_devices(ours["resources"], each.get("resources", {}), devices)
            if control:
                ours["securityContext"].pop("procMount", None)  # Unmasked is valid only in a user namespace
            spec[field].append(ours)
    mounted = (mount["name"] for each in containers_of(spec) for mount in each["volumeMounts"])
    volumes[_TOKEN_VOLUME] = {"projected": {}}
    spec["volumes"] = [{"name": name, **_stand_in(volumes.get(name, {}))} for name in dict.fromkeys(mounted)]
    return bring_tools(pod, options, ["awk", "find", "stat"])


def left_out(real: RealPod) -> list[str]:
    """Names the storage and the shared devices that the probe does not touch, and so says nothing about."""
    volumes = {volume["name"]: volume for volume in real.spec.get("volumes", ())}
    untried = (
        use["name"]
        for each in containers_of(real.spec)
        for use in (*each.get("volumeMounts", ()), *each.get("volumeDevices", ()))
        # A name that is no volume is a StatefulSet's claim template.
        if not volumes.get(use["name"], {}).keys() & {*_MADE_BY_KUBELET, *(() if _is_part(use) else _KEPT)}
    )
    names = [f'volume "{name}"' for name in dict.fromkeys(untried)]
    shared = (each["name"] for each in real.spec.get("resourceClaims", ()) if "resourceClaimTemplateName" not in each)
    return names + [f'ResourceClaim "{name}"' for name in shared]


def _command(theirs: Json, ids_per_pod: int, control: bool) -> list[str]:
    hidden = [*_NOT_THE_IMAGES, *("/" + mount["mountPath"].strip("/") for mount in theirs.get("volumeMounts", ()))]
    access = "ro" if theirs.get("securityContext", {}).get("readOnlyRootFilesystem") else "rw"
    arguments = [TOOLS, "/", str(ids_per_pod), str(-1 if control else OVERFLOW_ID), access]
    return script_command("workload", [*arguments, *(re.sub(r"[*?\[\\]", r"\\\g<0>", path) for path in hidden)], SHELL)


def _mounts(theirs: Json, volumes: Json, has_token: bool) -> Iterator[Json]:
    """The runtime must make the same mount points: under an image's VOLUME /run, the token's is the one that fails."""
    mounts = theirs.get("volumeMounts", ())
    for mount in mounts:
        path = mount["mountPath"].rstrip("/") or "/"
        if path == _TOKEN_PATH:
            has_token = True
        elif path in ("/run", "/var/run") or not _is_part(mount):
            yield {"name": mount["name"], "mountPath": path, "readOnly": "hostPath" in volumes.get(mount["name"], {})}
    if has_token:
        yield {"name": _TOKEN_VOLUME, "mountPath": _TOKEN_PATH}


def _is_part(mount: Json) -> bool:
    """Part of a volume is often one file, which an empty volume cannot stand in for."""
    return bool(mount.get("subPath") or mount.get("subPathExpr"))


def _stand_in(volume: Json) -> Json:
    """An empty volume on the same kind of filesystem, but for the node's own paths and images."""
    if path := volume.get("hostPath"):
        return {"hostPath": path | {"type": path.get("type", "").removesuffix("OrCreate")}}
    if "image" in volume:
        return {"image": volume["image"]}
    in_memory = volume.keys() & _IN_MEMORY or volume.get("emptyDir", {}).get("medium") == "Memory"
    return {"emptyDir": {"medium": "Memory"} if in_memory else {}}


def _add_devices(ours: Json, theirs: Json, claims: set[str]) -> None:
    wanted = theirs.get("requests", {}) | theirs.get("limits", {})
    ours["limits"] |= {name: amount for name, amount in wanted.items() if "/" in name}
    ours["claims"] = [claim for claim in theirs.get("claims", ()) if claim["name"] in claims]


def _node_affinity(theirs: Json, node: str, *, control: bool) -> Json:
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    if control:
        return {_REQUIRED: {"nodeSelectorTerms": [on_node]}}
    return {
        _REQUIRED: theirs.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED),
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_node}] if node else [],
    }
