"""One minimal pod, plus what a node said of it."""

import re

import pytest
from msgspec.structs import replace

from tests.support import kubelet, objects
from tests.support.judging import NOW, judge
from userns_guard.catalog.node_errors import node_error_catalog, node_errors, recognise
from userns_guard.diagnose import explain_pod, explain_refusal
from userns_guard.model.cluster import PARTS, Cluster
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.wire import convert
from userns_guard.policy.policy import default_policy

POD_DIRECTORY = "/var/lib/kubelet/pods/0b5e5a1c"
UNSHARE = "failed to start noop process for unshare: fork/exec /proc/self/exe: "
UNKNOWN_HANDLER = 'RuntimeClass handler "kata" does not support user namespaces: the handler "kata" is not known'
STEERING = [
    {"key": "userns-guard.io/compatible", "operator": "NotIn", "values": ["false"]},
    {"key": "userns-guard.io/status", "operator": "NotIn", "values": ["incompatible"]},
]
CLAIM = {
    "kind": "PersistentVolumeClaim",
    "metadata": {"namespace": "shop", "name": "posters"},
    "spec": {"volumeName": "pvc-81c"},
}
VOLUMES = [
    {"name": "scratch", "emptyDir": {}},
    {"name": "posters", "persistentVolumeClaim": {"claimName": "posters"}},
    {"name": "fuse", "hostPath": {"path": "/dev/fuse"}},
    {"name": "share", "nfs": {"server": "nas", "path": "/share"}},
    {"name": "sockets", "hostPath": {"path": "/var/run/app/"}},
    {"name": "token", "projected": {}},
]
MOUNTS = [{"name": volume["name"], "mountPath": f"/mnt/{volume['name']}"} for volume in VOLUMES]
MOUNTING = {"volumes": VOLUMES, "containers": [{"name": "app", "image": "app", "volumeMounts": MOUNTS}]}


def explain(status, events=(), known=(), policy=None, metadata=None, **spec):
    cluster = Cluster()
    for item in known:
        part = next(part for part in PARTS if part.kind == item["kind"])
        decoded = convert(item, part.shape)
        cluster.store(part)[decoded.metadata.key] = part.record(decoded)
    pod = objects.pod("web", **objects.ASKS | spec) | {"status": status}
    pod["metadata"] |= {"namespace": "shop", "uid": "now"} | (metadata or {})
    events = [convert(event, Event) for event in events]
    return explain_pod(convert(pod, PodWithStatus), events, cluster, policy, NOW)


def container(state, last=None, phase="Running"):
    return {"phase": phase, "containerStatuses": [{"name": "app", "state": state, "lastState": last}]}


def cannot_start(message):
    fate = kubelet.container_failure(message)
    return container(fate.state, fate.last_state)


CREATING = container({"waiting": {"reason": "ContainerCreating"}}, phase="Pending")


def warning(message, reason="FailedCreatePodSandBox", uid="now"):
    return {"type": "Warning", "reason": reason, "message": message, "involvedObject": {"name": "web", "uid": uid}}


def volume(**spec):
    return {"kind": "PersistentVolume", "metadata": {"name": "pvc-81c"}, "spec": spec}


def runc(path):
    return f"failed to set MOUNT_ATTR_IDMAP on {path}: invalid argument"


HOOK = "error running createContainer hook #0: fork/exec /opt/hook.sh: permission denied"
AT_RUN = "mkdirat /run/containerd/x/rootfs/run/secrets: permission denied"
GATE = 'the feature gate "UserNamespacesSupport" is disabled'
TEXTS = {
    "error running prestart hook #0: exit status 1\nnvidia-container-cli: permission denied": "device-hook-failed",
    HOOK: "userns-not-permitted",
    r"error mounting \"sysfs\" to rootfs at \"/sys\": operation not permitted": "userns-not-permitted",
    "failed to set MOUNT_ATTR_IDMAP on /data: operation not permitted": "userns-not-permitted",
    "mount_setattr `/etc/hosts`: Operation not permitted": "userns-not-permitted",
    "doesn't support idmap mounts on this host, configure `slow_chown`": "snapshotter-unsupported",
    'creating overlay mount: create mapped mount for "/var/lib/containers/l/A"': "snapshotter-unsupported",
    "cannot create gofer process: error setting namespace of type user": "runtime-unsupported",
    'RuntimeClass handler "" does not support user namespaces': "runtime-unsupported",
    "cannot setresgid to `131072`: Invalid argument": "image-id-out-of-range",
    "write to `/proc/sys/net/ipv4/ping_group_range`: Invalid argument": "id-out-of-range",
    kubelet.NO_RUNTIME_SUPPORT: "runtime-unsupported",
    r"RuntimeClass handler \"runsc\" does not support user namespaces": "runtime-unsupported",
    'the feature gate "UserNamespacesSupport" is disabled: can\'t set spec.HostUsers': "kubelet-gate-off",
    UNSHARE + "no space left on device": "userns-disabled",
    UNSHARE + "operation not permitted": "userns-not-permitted",
    UNSHARE + "invalid argument": "last-id-range",
    "could not find an empty slot to allocate a user namespace": "id-ranges-used-up",
    "mkdirat /run/containerd/x/rootfs/run/secrets: permission denied": "image-volume-at-run",
    runc(f"{POD_DIRECTORY}/etc-hosts"): "node-filesystem-no-idmap",
    runc("/somewhere"): "volume-no-idmap",
    kubelet.unmapped_id_error(100000): "image-id-out-of-range",
    kubelet.unmapped_id_error(65536): "image-id-out-of-range",
    kubelet.unmapped_id_error(65536 * 917): "snapshotter-unsupported",
    "failed to write sysctl net.ipv4.ping_group_range = 0 2147483647": "id-out-of-range",
    # containerd
    "failed to prepare idmapped overlay: failed to create idmapped mount": "snapshotter-unsupported",
    "failed to remap snapshot: lchown /x: read-only file system": "snapshotter-unsupported",
    f"failed to remap snapshot: {kubelet.unmapped_id_error(100000)}": "image-id-out-of-range",
    "unable to shift GID/UID or set mount attrs for /tmp/l: operation not permitted": "userns-not-permitted",
    "failed to create network namespace: failed to set effective UID: invalid argument": "userns-not-permitted",
    "idmap mounts not supported: missing `mountExtensions.idmap` entry in `features` command": "runtime-unsupported",
    "idmap mounts not yet supported, but they were requested for: /data": "runtime-unsupported",
    "failed to pin user namespace: failed to get user namespace fd: bad file descriptor": "userns-setup-failed",
    "user namespace config for sandbox is different from container": "userns-setup-failed",
    # CRI-O
    "idmap mounts specified but OCI runtime does not support them": "runtime-unsupported",
    "[pinns:e]: Failed to unshare namespaces: No space left on device": "userns-disabled",
    "[pinns:e]: Failed to unshare namespaces: Operation not permitted": "userns-not-permitted",
    "[pinns:e]: Cannot write uid mappings: 0-131072-65536@: Operation not permitted": "userns-not-permitted",
    "[pinns:e]: Cannot write gid mappings: 0-4294901760-65536@: Invalid argument": "last-id-range",
    "[pinns:w]: failed to write to /proc/sys/net/ipv4/ping_group_range: Invalid argument": "id-out-of-range",
    "potentially insufficient UIDs or GIDs available in user namespace (requested 0:70000 for /x)": (
        "image-id-out-of-range"
    ),
    "cannot mount layer 9f: shifting not enabled": "snapshotter-unsupported",
    # runc
    "user namespaces aren't enabled in the kernel": "userns-disabled",
    "user namespaces enabled, but no mapping found for uid 100000": "image-id-out-of-range",
    "nsexec-0[9]: failed to update /proc/10/uid_map: Operation not permitted": "userns-not-permitted",
    "id-mapped mounts are not supported for rootless containers": "userns-not-permitted",
    "failed to create userns for /x id-mapping: fork/exec: no space left on device": "userns-disabled",
    "failed to set MOUNT_ATTR_IDMAP on /data: function not implemented": "node-filesystem-no-idmap",
    "failed to set MOUNT_ATTR_IDMAP on /data: device or resource busy": "userns-setup-failed",
    # crun
    "clone: No space left on device": "userns-disabled",
    "unshare (CLONE_NEWUSER): No space left on device": "userns-disabled",
    "unshare (CLONE_NEWUSER): Operation not permitted": "userns-not-permitted",
    "write to `/proc/12/gid_map`: Operation not permitted": "userns-not-permitted",
    "mount `proc` to `proc`: Operation not permitted": "userns-not-permitted",
    "mount_setattr `/run/.containerenv`: Invalid argument": "node-filesystem-no-idmap",
}


@pytest.mark.parametrize(("text", "cause"), TEXTS.items())
def test_a_known_error_is_named_whether_it_is_in_an_event_or_a_status(text, cause):
    for found in (explain(CREATING, [warning(text)]), explain(cannot_start(text))):
        assert (found.cause, found.user_namespace, found.evidence) == (cause, True, text)
        assert found.fix.endswith(".")


@pytest.mark.parametrize("text", ['Failed to pull image "app": not found', "Error: ErrImagePull"])
def test_a_failed_pull_is_known_from_its_event_before_the_status_has_it(text):
    assert explain(CREATING, [warning(text, "Failed")]).cause == "image-pull-failed"


def test_every_entry_of_the_table_is_tested():
    assert set(TEXTS.values()) == set(node_errors())
    assert {recognise(text)[0].message for text in TEXTS} == {
        e.message for e in node_error_catalog().errors if e.patterns
    }


@pytest.mark.parametrize(
    ("text", "bound", "name", "kind"),
    [
        (kubelet.idmap_error("pvc-81c"), {"csi": {"driver": "nfs.csi.k8s.io"}}, "posters", "nfs.csi.k8s.io"),
        (runc("/mnt/ram"), {"hostPath": {"path": "/mnt/ram"}}, "posters", "hostPath"),
        (runc(f"{POD_DIRECTORY}/volumes/kubernetes.io~local-volume/pvc-81c"), {"local": {}}, "posters", "local"),
        (runc(f"{POD_DIRECTORY}/volume-subpaths/pvc-81c/app/1"), {"nfs": {}}, "posters", "nfs"),
        (runc(f"{POD_DIRECTORY}/volumes/kubernetes.io~nfs/share"), {}, "share", "nfs"),
        (runc("/dev/fuse"), {}, "fuse", "hostPath"),
        (runc("/run/app"), {}, "sockets", "hostPath"),
        ("mount_setattr `/mnt/share` (maybe the file system): Invalid argument", {}, "share", "nfs"),
    ],
)
def test_a_failed_idmap_is_traced_to_its_volume(text, bound, name, kind):
    found = explain(cannot_start(text), known=[CLAIM, volume(**bound)], **MOUNTING)
    index = [known["name"] for known in VOLUMES].index(name)
    assert (found.cause, found.volume, found.volume_type) == ("volume-no-idmap", name, kind)
    assert found.path == f"spec.volumes[{index}]"


def test_the_kubelets_own_volume_blames_the_node():
    found = explain(cannot_start(kubelet.idmap_error("token", "kubernetes.io~projected")), **MOUNTING)
    assert (found.cause, found.volume, found.volume_type) == ("node-filesystem-no-idmap", "token", "projected")


def test_with_no_view_of_claims_it_names_the_only_suspect_and_never_guesses_among_several():
    status = cannot_start(kubelet.idmap_error("pvc-81c", "kubernetes.io~nfs"))
    found = explain(status, **MOUNTING | {"volumes": VOLUMES[:2]})
    assert (found.volume, found.volume_type) == ("posters", "nfs")
    found = explain(status, **MOUNTING)
    assert found.volume == ""
    assert "one of these volumes: posters, fuse, share and 1 more" in found.message


@pytest.mark.parametrize(
    ("text", "context", "field"),
    [
        (kubelet.unmapped_id_error(131072), {"runAsUser": 131072}, "runAsUser"),
        ("cannot setgid to unmapped gid 70001", {"runAsUser": 70000, "runAsGroup": 70001}, "runAsGroup"),
        ("cannot setresuid to `100000`: Invalid argument", {"runAsUser": 100000}, "runAsUser"),
        ("setgroups: invalid argument", {"fsGroup": 65536}, "fsGroup"),
        ("setgroups: Invalid argument", {"supplementalGroups": [65535, 65536]}, "supplementalGroups[1]"),
        (
            "failed to write sysctl net.ipv4.ping_group_range",
            {"sysctls": [{"name": "net/ipv4/ping_group_range", "value": "0 2147483647"}]},
            "sysctls[0].value",
        ),
    ],
)
def test_a_high_id_is_traced_to_its_field(text, context, field):
    found = explain(CREATING, [warning(text)], securityContext=context)
    assert (found.cause, found.path) == ("id-out-of-range", f"spec.securityContext.{field}")


def test_an_id_that_fails_within_the_policys_range_points_at_the_node():
    wide = replace(default_policy(), ids_per_pod=131072)
    found = explain(
        CREATING, [warning(kubelet.unmapped_id_error(70000))], policy=wide, securityContext={"runAsUser": 70000}
    )
    assert found.path == "spec.securityContext.runAsUser"
    assert found.fix.startswith("This node gives a pod fewer than the expected 131072 IDs.")
    assert "drain the node first" in found.fix


def test_a_high_group_is_traced_to_a_persistent_volume_or_else_the_image():
    annotated = volume(local={})
    annotated["metadata"]["annotations"] = {"pv.beta.kubernetes.io/gid": "100000"}
    status = cannot_start("setgroups: invalid argument")
    assert explain(status, known=[CLAIM, annotated], **MOUNTING).path == "spec.volumes[1]"
    assert explain(status, known=[CLAIM, volume(local={})], **MOUNTING).path == "spec.containers[0].image"


@pytest.mark.parametrize(
    ("status", "events", "cause"),
    [
        (container({"waiting": {"reason": "ErrImagePull"}}, phase="Pending"), [UNSHARE], "image-pull-failed"),
        (CREATING, ["cni plugin not initialized"], "sandbox-failed"),
        (CREATING, [UNKNOWN_HANDLER], "sandbox-failed"),
        (cannot_start("executable file not found in $PATH"), [], "start-failed"),
        (container({"terminated": {"exitCode": 1, "message": "setgroups: invalid argument"}}), [], "crashed"),
        ({"phase": "Failed", "reason": "Evicted", "message": "low on memory"}, [], "stopped"),
    ],
)
def test_other_failures_are_kept_apart(status, events, cause):
    found = explain(status, map(warning, events))
    assert (found.cause, found.user_namespace) == (cause, False)
    assert "setgroups" not in found.evidence


def test_a_pod_with_host_users_is_blamed_on_the_feature_only_for_the_gate():
    assert not explain(cannot_start("setgroups: invalid argument"), hostUsers=True).user_namespace
    gate = warning('the feature gate "UserNamespacesSupport" is disabled')
    assert explain(CREATING, [gate], hostUsers=True).cause == "kubelet-gate-off"


@pytest.mark.parametrize(
    ("status", "uid"),
    [
        (CREATING, "its predecessor"),
        (CREATING | {"conditions": [{"type": "PodReadyToStartContainers", "status": "True"}]}, "now"),
        (container({"running": {}}), "now"),
        (container({"terminated": {"exitCode": 0}}, phase="Succeeded"), "now"),
    ],
)
def test_an_old_event_does_not_count(status, uid):
    assert explain(status, [warning(kubelet.NO_RUNTIME_SUPPORT, uid=uid)]) is None


@pytest.mark.parametrize(("pool", "cause"), [("old", "held-by-steering"), ("gone", "unschedulable")])
def test_steering_is_blamed_only_where_it_bars_a_node_that_the_pod_would_take(pool, cause):
    complaint = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
    scheduled = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": complaint}
    required = {"nodeSelectorTerms": [{"matchExpressions": STEERING}]}
    found = explain(
        {"phase": "Pending", "conditions": [scheduled]},
        known=[objects.node("old-1", {"pool": "old", "userns-guard.io/status": "incompatible"})],
        nodeSelector={"pool": pool},
        affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
    )
    assert found.cause == cause
    assert ("old-1" in found.message) == (pool == "old")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('admission webhook "pods.userns-guard.io" denied the request: no', "refused-by-webhook"),
        ('failed calling webhook "pods.userns-guard.io": connection refused', "webhook-unreachable"),
        ('Pod "a" is invalid: spec.hostPID: Forbidden: when `hostUsers` is false', "invalid-with-userns"),
        ('admission webhook "other.example.org" denied the request: see userns-guard', "create-failed"),
    ],
)
def test_a_refusal_is_ours_only_if_it_comes_from_us_or_the_field(text, cause):
    assert explain_refusal(text).cause == cause


def test_an_ephemeral_volume_is_followed_through_the_pvc_that_was_made_for_it():
    volumes = [{"name": "posters", "ephemeral": {"volumeClaimTemplate": {}}}, VOLUMES[3]]
    claim = CLAIM | {"metadata": {"namespace": "shop", "name": "web-posters"}}
    known = [claim, volume(csi={"driver": "nfs.csi.k8s.io"})]
    found = explain(cannot_start(kubelet.idmap_error("pvc-81c")), known=known, **MOUNTING | {"volumes": volumes})
    assert (found.path, found.volume_type) == ("spec.volumes[0]", "nfs.csi.k8s.io")
    assert "(PVC web-posters -> PV pvc-81c -> nfs.csi.k8s.io)" in found.message


def test_a_pvc_is_found_by_the_name_of_a_pv_that_cannot_be_read():
    found = explain(cannot_start(kubelet.idmap_error("pvc-81c")), known=[CLAIM], **MOUNTING)
    assert 'volume "posters" (PVC posters)' in found.message


ETC_HOSTS = runc(f"{POD_DIRECTORY}/etc-hosts")


@pytest.mark.parametrize(
    ("text", "info", "says", "never"),
    [
        (kubelet.NO_RUNTIME_SUPPORT, {"containerRuntimeVersion": "containerd://1.7.24"}, "to containerd 2.0", "runc"),
        (kubelet.NO_RUNTIME_SUPPORT, {"containerRuntimeVersion": "containerd://2.1.5-k3s1"}, "runc 1.2", "2.0"),
        (kubelet.NO_RUNTIME_SUPPORT, {"containerRuntimeVersion": "cri-o://1.33.8"}, "crun 1.9", "containerd"),
        (kubelet.NO_RUNTIME_SUPPORT, {"containerRuntimeVersion": "docker://28.5.2"}, "containerd 2.0", "Upgrade"),
        (AT_RUN, {"containerRuntimeVersion": "containerd://2.1.4"}, "to containerd 2.1.5", "2.0.7"),
        (AT_RUN, {"containerRuntimeVersion": "containerd://2.1.5"}, "emptyDir", "containerd"),
        (ETC_HOSTS, {"kernelVersion": "6.1.0"}, "to Linux 6.3", "ext4"),
        (ETC_HOSTS, {"kernelVersion": "6.8.0"}, "ext4", "Linux"),
        (ETC_HOSTS, {"kernelVersion": "5.14.0-570.el9_6.x86_64"}, "ext4", "Linux"),
        (GATE, {"kubeletVersion": "v1.32.1"}, "to kubelet 1.33", "true"),
        (GATE, {"kubeletVersion": "v1.34.3"}, "Turn the gate on", "1.33"),
        (UNSHARE + "no space left on device", {"osImage": "Talos (v1.14.2)"}, "machine.sysctls", "settings"),
    ],
)
def test_a_fix_fits_the_node(text, info, says, never):
    fix = explain(CREATING, [warning(text)], [objects.node("n", **info)], nodeName="n").fix
    assert says in fix
    assert never not in fix


def test_host_users_true_is_simply_removed_where_the_gate_is_off():
    fix = explain(CREATING, [warning(GATE)], hostUsers=True).fix
    assert fix.startswith("Remove hostUsers: true")
    assert "false" not in fix


@pytest.mark.parametrize(("provider", "cause"), [("aws://", "device-hook-failed"), ("kind://", "userns-not-permitted")])
def test_a_hook_is_the_gpus_unless_the_node_runs_in_a_container(provider, cause):
    known = [objects.node("n") | {"spec": {"providerID": f"{provider}n"}}]
    assert explain(cannot_start(HOOK), known=known, nodeName="n", runtimeClassName="nvidia").cause == cause


@pytest.mark.parametrize("require", ["true", "false"])
@pytest.mark.parametrize(
    ("text", "spec"),
    [
        (runc("/dev/net/tun"), objects.mounting({"hostPath": {"path": "/dev/net/tun"}})),
        (runc("/somewhere"), objects.mounting(objects.NFS)),
        (runc("/somewhere"), objects.mounting({"image": {"reference": "models"}})),
        (runc("/somewhere"), objects.mounting({"cephfs": {}})),
        ("cannot setresuid to `65536`", objects.HIGH_UID),
        (
            "cannot setresuid to `65536`",
            objects.HIGH_UID | objects.container(securityContext={"procMount": "Unmasked"}),
        ),
    ],
)
def test_the_fix_is_the_one_that_check_gives(text, spec, require):
    node, spec = objects.node("n", kernelVersion="6.5.0"), spec | {"nodeName": "n"}
    (finding,) = judge(objects.asking(**spec), node, objects.namespace(require=require)).refusals
    assert (
        explain(cannot_start(text), known=[node, objects.namespace("shop", require=require)], **spec).fix == finding.fix
    )


def test_an_injected_pod_is_not_told_to_remove_a_field_that_its_template_lacks():
    injected = {"annotations": {"userns-guard.io/injected": "true"}}
    fix = explain(cannot_start(AT_RUN), metadata=injected).fix
    assert fix.endswith('or label its pod template userns-guard.io/inject: "false".')


@pytest.mark.parametrize(
    ("status", "events", "cause"),
    [
        (CREATING, ["nobody has seen this"], "sandbox-failed"),
        (cannot_start("nobody has seen this"), [], "start-failed"),
        (container({"terminated": {"exitCode": 1}}), [], "crashed"),
    ],
)
def test_an_unknown_error_does_not_clear_the_user_namespace(status, events, cause):
    spec = objects.container(image="docker:dind")
    found = explain(status, map(warning, events), **spec)
    assert (found.cause, found.user_namespace, found.recognised) == (cause, False, False)
    assert [finding.rule for finding in found.findings] == ["nested-runtime"]
    assert "with host users" in found.fix
    assert explain(status, map(warning, events), hostUsers=True, **spec).recognised


@pytest.mark.parametrize(
    "waiting",
    [
        {"reason": "ErrImagePull", "message": "nobody has seen this"},
        {"reason": "CreateContainerConfigError", "message": 'secret "db" not found'},
        {"reason": "RunContainerError", "message": 'exec: "app": executable file not found in $PATH'},
    ],
)
def test_what_host_users_would_meet_too_is_cleared(waiting):
    found = explain(container({"waiting": waiting}, phase="Pending"))
    assert (found.user_namespace, found.recognised, found.fix) == (False, True, "")


def test_a_crash_names_the_probe_for_each_pvc():
    found = explain(container({"terminated": {"exitCode": 1}}), **MOUNTING)
    assert "`userns-guard probe claim posters -n shop`" in found.fix


@pytest.mark.parametrize(
    "other",
    [
        {"reason": "ImagePullBackOff", "message": "Back-off pulling image"},
        {"reason": "CreateContainerConfigError", "message": 'secret "db" not found'},
    ],
)
def test_one_containers_known_trouble_does_not_clear_anothers_unknown_error(other):
    status = container({"waiting": {"reason": "CreateContainerError", "message": "something new"}}, phase="Pending")
    status["containerStatuses"].insert(0, {"name": "first", "state": {"waiting": other}})
    found = explain(status)
    assert (found.recognised, found.evidence) == (False, "something new")


@pytest.mark.parametrize(
    "message",
    [
        runc(f"{POD_DIRECTORY}/volumes/kubernetes.io~projected/kube-api-access-x7k2p"),
        "mount_setattr `/var/run/secrets/kubernetes.io/serviceaccount`: Invalid argument",
    ],
)
def test_a_token_that_the_spec_does_not_show_is_not_blamed_on_the_pods_only_claim(message):
    containers = [{"name": "app", "image": "app", "volumeMounts": MOUNTS[1:2]}]
    found = explain(cannot_start(message), volumes=VOLUMES[1:2], containers=containers)
    assert (found.cause, found.volume) == ("node-filesystem-no-idmap", "")


@pytest.mark.parametrize(
    ("runtime", "message", "fix"),
    [
        ("cri-o://1.33.8", "mkdirat /rootfs/run/secrets: permission denied", "Mount an emptyDir at /run, or remove"),
        (
            "docker://28.5.2",
            "runtime does not support user namespaces",
            "Replace the node's docker with containerd 2.0 or cri-o 1.25, or keep the pod off this node",
        ),
    ],
)
def test_a_fix_names_no_upgrade_of_a_runtime_that_the_node_does_not_run(runtime, message, fix):
    node = objects.node("worker")
    node["status"]["nodeInfo"]["containerRuntimeVersion"] = runtime
    assert explain(cannot_start(message), known=[node], nodeName="worker").fix.startswith(fix)


@pytest.mark.parametrize(
    "text",
    [
        "mount_setattr `/proc/sys`: Device or resource busy",
        "mount_setattr `/proc/sys`: Invalid argument",
        "mount_setattr `/mnt/posters`: Device or resource busy",
    ],
)
def test_cruns_other_uses_of_mount_setattr_are_not_blamed_on_a_volume(text):
    assert explain(cannot_start(text), **MOUNTING | {"volumes": VOLUMES[:2]}).error_kind == "unrecognised"


@pytest.mark.parametrize(
    ("reason", "text", "kind"),
    [
        ("FailedCreatePodSandBox", "add cmd: failed to assign an IP address to container", "unrelated"),
        ("FailedCreatePodSandBox", 'failed to setup network for sandbox "f1": connection refused', "unrelated"),
        ("FailedCreatePodSandBox", "failed to create pod network sandbox k8s_web_shop: timeout", "unrelated"),
        ("FailedAttachVolume", "anything", "unrelated"),
        ("FailedMount", "anything", "unrelated"),
        ("Failed", 'Error: configmap "settings" not found', "unrelated"),
        ("Failed", "Failed to pull image: potentially insufficient UIDs or GIDs (requested 0:70000", "unrelated"),
        ("FailedCreatePodSandBox", f"failed to setup network for sandbox: {UNSHARE}invalid argument", "user-namespace"),
        ("FailedCreatePodSandBox", "failed to create network namespace for sandbox: something new", "unrecognised"),
    ],
)
def test_a_start_error_is_of_one_of_three_kinds(reason, text, kind):
    assert explain(CREATING, [warning(text, reason)]).error_kind == kind


def test_a_container_that_never_reached_the_runtime_would_fail_with_host_users_too():
    waiting = {"reason": "CreateContainerConfigError", "message": "something new"}
    assert explain(container({"waiting": waiting}, phase="Pending")).error_kind == "unrelated"


@pytest.mark.parametrize(
    ("labels", "os_image"),
    [({"eks.amazonaws.com/compute-type": "auto"}, "Bottlerocket OS 1.49.0"), ({}, "Bottlerocket (EKS Auto, Standard)")],
)
def test_eks_auto_mode_is_not_sent_to_a_setting_that_it_lacks(labels, os_image):
    known = [objects.node("n", labels, osImage=os_image)]
    fix = explain(CREATING, [warning(UNSHARE + "no space left on device")], known, nodeName="n").fix
    assert "managed node group" in fix
    assert "settings.kernel" not in fix


def test_the_way_back_gets_past_pod_security_and_injection():
    shop = objects.namespace("shop", labels={"pod-security.kubernetes.io/enforce": "restricted"}, inject="true")
    fix = explain(cannot_start(AT_RUN), known=[shop]).fix
    assert "runAsNonRoot: true" in fix
    assert 'userns-guard.io/inject: "false"' in fix


def test_on_openshift_an_images_id_is_replaced_by_one_that_the_scc_allows():
    namespace = objects.namespace("shop", annotations={"openshift.io/sa.scc.uid-range": "1000680000/10000"})
    status = cannot_start("cannot setresuid to `100000`: Invalid argument")
    found = explain(status, known=[namespace], metadata={"annotations": {"openshift.io/scc": "restricted-v3"}})
    assert (found.cause, "from 1000 to 65534" in found.fix) == ("image-id-out-of-range", True)


def test_cruns_failure_to_make_proc_read_only_is_not_taken_for_an_idmapped_mount():
    assert not explain(cannot_start("mount_setattr `/proc/sys`: Operation not permitted")).user_namespace


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    ("known", "spec"),
    [
        ([objects.old_node("n", {"eks.amazonaws.com/compute-type": "fargate"})], {}),
        ([objects.node("n", osImage="Bottlerocket (EKS Auto, Standard)", kubeletVersion="v1.32.1")], {}),
        ([], {"schedulerName": "fargate-scheduler"}),
    ],
    ids=["Fargate", "Auto Mode", "an unread Fargate node"],
)
def test_no_fix_changes_a_node_that_its_platform_manages(text, known, spec):
    found = explain(cannot_start(text), known=known, nodeName="n", **spec)
    assert not re.search("upgrade|kubelet|the gate|snapshotter|runc|ext4|Make sure|Give the", found.fix, re.I)
    assert ("managed node group" in found.fix) == (node_errors()[found.cause].blames == "node")


def test_a_range_that_is_too_narrow_is_not_widened_on_auto_mode():
    known = [objects.node("n", {"eks.amazonaws.com/compute-type": "auto"})]
    wide, status = replace(default_policy(), ids_per_pod=131072), cannot_start(kubelet.unmapped_id_error(70000))
    fix = explain(status, known=known, policy=wide, nodeName="n", securityContext={"runAsUser": 70000}).fix
    assert ("managed node group" in fix, "idsPerPod" in fix) == (True, False)
