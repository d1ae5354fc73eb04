"""What passes every version check, or looks harmless, and is reported to fail all the same."""

import re
import shlex
import subprocess

import pytest

from tests.support.judging import judge, rules_of
from tests.support.objects import (
    asking,
    claim,
    container,
    mounting,
    mounting_claim,
    node,
    owned,
    pod,
    storage_class,
    volume,
    workload,
)
from userns_guard.cli.probe import command as probe
from userns_guard.engine import fixes

ONCE, MANY, READERS = "ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"
TRUSTED = {"userns-guard.io/compatible": "true"}
MINIKUBE = {"minikube.k8s.io/name": "minikube"}
STREAMING = "cloud.google.com/gke-image-streaming"


def provided(provider_id, labels=None):
    return node("n", labels) | {"spec": {"providerID": provider_id}}


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (provided("kind://podman/dev/dev-worker"), "kind node"),
        (provided("kind://docker/dev/dev-worker", TRUSTED), None),
        (provided("aws:///eu-west-1a/i-0kind"), None),
        (node("n", osImage="K3s v1.34.1+k3s1"), "k3d"),
        (provided("k3s://n"), None),
        (node("n", MINIKUBE), "minikube"),
        (node("n", {"minikube.k8s.io/primary": "false"}), "minikube"),
        (node("n", MINIKUBE, osImage="Buildroot 2025.02"), None),
        (node("n", {STREAMING: "true"}), "Image Streaming"),
        (node("n", {STREAMING: "false"}), None),
        (node("n", {"eks.amazonaws.com/compute-type": "fargate"}), "Fargate"),
        (node("n", {"eks.amazonaws.com/compute-type": "ec2"}), None),
    ],
)
def test_a_platform_with_a_known_fault_is_unproven_beside_a_node_of_the_same_versions(item, reason):
    findings = judge(asking(), node("first"), item, node("last")).findings
    assert [(f.rule, f.cause.nodes, reason in f.message) for f in findings] == (
        [("node-unproven", ("n",), True)] if reason else []
    )


@pytest.mark.parametrize(
    ("driver", "parameters", "mode", "verdict"),
    [
        ("csi.hpe.com", {"accessProtocol": "nfs"}, ONCE, "blocked"),
        ("csi.hpe.com", {"accessProtocol": "nfs"}, MANY, "blocked"),
        ("csi.hpe.com", {"accessProtocol": "iscsi"}, ONCE, "ready"),
        ("pxd.portworx.com", {"proxy_endpoint": "nfs://nas"}, ONCE, "blocked"),
        ("pxd.portworx.com", {"proxy_endpoint": "s3://bucket"}, ONCE, "uncertain"),
        ("csi-unity.dellemc.com", {"protocol": "NFS"}, ONCE, "blocked"),
        ("csi-unity.dellemc.com", {"protocol": "iSCSI"}, ONCE, "ready"),
        ("csi-powerstore.dellemc.com", {"Protocol": "nfs"}, ONCE, "blocked"),
        ("csi-powerstore.dellemc.com", {}, MANY, "blocked"),
        ("csi-powerstore.dellemc.com", {}, READERS, "uncertain"),
        ("csi-powerstore.dellemc.com", {"Protocol": "scsi"}, ONCE, "ready"),
        ("driver.harvesterhci.io", {}, MANY, "blocked"),
        ("driver.harvesterhci.io", {}, ONCE, "ready"),
        ("nasplugin.csi.alibabacloud.com", {}, ONCE, "blocked"),
        ("nasplugin.csi.alibabacloud.com", {"mountType": "losetup"}, ONCE, "uncertain"),
        ("nasplugin.csi.alibabacloud.com", {"mountProtocol": "efc"}, MANY, "uncertain"),
        ("block.csi.vultr.com", {"storage_type": "vfs"}, MANY, "uncertain"),
        ("block.csi.vultr.com", {"storage_type": "block"}, ONCE, "ready"),
    ],
)
def test_a_driver_that_gives_both_disks_and_shares(driver, parameters, mode, verdict):
    item = asking(**mounting_claim())
    known = storage_class("c", driver, parameters=parameters)
    assert judge(item, claim(modes=[mode], storageClassName="c"), known).verdict == verdict
    bound = volume(modes=[mode], csi={"driver": driver, "fsType": "ext4", "volumeAttributes": parameters})
    assert judge(item, claim(volumeName="pv"), bound).verdict == verdict


def test_a_pv_that_hides_what_its_storage_class_says_is_not_ready():
    known = storage_class("c", "pxd.portworx.com", parameters={"proxy_endpoint": "nfs://nas"})
    bound = volume(storageClassName="c", csi={"driver": "pxd.portworx.com"})
    (finding,) = judge(asking(**mounting_claim()), claim(volumeName="pv"), bound, known).findings
    assert (finding.rule, "its StorageClass gives NFS" in finding.message) == ("volume-unproven", True)


@pytest.mark.parametrize(
    ("local", "verdict"),
    [
        ({"path": "/tank/data", "fsType": "ext4"}, "uncertain"),
        ({"path": "/devices/a", "fsType": "xfs"}, "uncertain"),
        ({"path": "/dev/shm/a", "fsType": "ext4"}, "uncertain"),
        ({"path": "/dev/disk/by-id/nvme-1"}, "ready"),
        ({"path": "/dev/sdb", "fsType": "gfs2"}, "uncertain"),
    ],
)
def test_the_fs_type_of_a_local_pv_counts_only_for_a_device(local, verdict):
    assert judge(asking(**mounting_claim()), claim(volumeName="pv"), volume(local=local)).verdict == verdict


@pytest.mark.parametrize(
    ("name", "handler", "paths"),
    [
        ("nvidia", None, ["spec.runtimeClassName"]),
        ("gpu", "nvidia-cdi", ["spec.runtimeClassName"]),
        ("fast", "crun", []),
    ],
)
def test_a_gpu_can_come_by_runtime_class(name, handler, paths):
    around = [{"kind": "RuntimeClass", "metadata": {"name": name}, "handler": handler}] if handler else []
    findings = judge(asking(runtimeClassName=name), *around).findings
    assert [(f.rule, f.path) for f in findings] == [("device-access", path) for path in paths]


def test_a_gpu_that_is_requested_too_is_reported_once():
    gpu = container(resources={"limits": {"nvidia.com/gpu": 1}})
    assert len(judge(asking(runtimeClassName="nvidia", **gpu)).findings) == 1


@pytest.mark.parametrize(
    ("spec", "kubelet", "labels", "warned"),
    [
        ({"hostUsers": True}, "v1.32.9", None, True),
        ({"hostUsers": True}, "v1.30.0", None, True),
        ({"hostUsers": True}, "v1.32.9", TRUSTED, False),
        ({"hostUsers": True}, "v1.33.0", None, False),
        ({"hostUsers": True, "nodeName": "new"}, "v1.32.9", None, False),
        ({}, "v1.32.9", None, False),
    ],
)
def test_host_users_true_is_warned_of_where_the_gate_may_be_off(spec, kubelet, labels, warned):
    decision = judge(pod(**spec), node("new"), node("n", labels, kubeletVersion=kubelet))
    assert [f.rule for f in decision.concerns] == ["kubelet-gate-off"] * warned
    assert not decision.denied


@pytest.mark.parametrize(
    ("image", "advice"),
    [
        ("docker:dind", "cgroup_writable"),
        ("mirror:5000/library/docker:28.5-dind@sha256:0a", "cgroup_writable"),
        ("mirror:5000/buildkit", "cgroup_writable"),
        ("summerwind/actions-runner-dind:v2", "cgroup_writable"),
        ("quay.io/podman/stable", "cgroup_writable"),
        ("registry.access.redhat.com/ubi9/buildah:9.6", "cgroup_writable"),
        ("docker:28-dind-rootless", "drain the node first"),
        ("moby/buildkit:rootless", "/etc/subuid"),
        ("docker:28", None),
        ("buildkite/agent:3", None),
        ("gitea/gitea:1.24-rootless", None),
        ("navidys/prometheus-podman-exporter", None),
    ],
)
def test_a_nested_runtime_is_told_by_its_image(image, advice):
    findings = judge(asking(**container(image=image))).findings
    assert [(f.rule, f.level, advice in f.fix) for f in findings] == [("nested-runtime", "risk", True)] * bool(advice)


def test_dockers_plain_image_is_a_runtime_only_when_privileged():
    item = asking(**container(image="docker:28", securityContext={"privileged": True}))
    assert rules_of(judge(item)) == ["nested-runtime", "privileged"]


def test_subordinate_ids_are_not_blamed_once_they_fit():
    image = "moby/buildkit:rootless"
    narrowed = asking(**container(image=image, volumeMounts=[{"name": "ids", "mountPath": "/etc/subuid"}]))
    for decision in judge(narrowed), judge(asking(**container(image=image)), idsPerPod=196608):
        assert "subordinate" not in decision.findings[0].message


def test_privileged_promises_no_start():
    privileged = [{"name": "tune", "securityContext": {"privileged": True}}]
    first, second = judge(asking(initContainers=privileged, containers=privileged)).findings
    assert ("vm.max_map_count" in first.message, "on the node" in first.fix) == (True, True)
    assert "start" not in second.message


@pytest.mark.parametrize(("path", "is_device"), [("/dev/net/tun", True), ("/dev/fuse", True), ("/proc", False)])
def test_a_device_from_the_node_is_sent_to_a_device_plugin(path, is_device):
    (finding,) = judge(asking(**mounting({"hostPath": {"path": path}}))).refusals
    assert ("device plugin" in finding.fix) == is_device


def talos(count, labels=None):
    return [node(f"t{number}", labels, osImage="Talos (v1.14.2)") for number in range(count)]


def of_class(provisioner, mode=ONCE):
    return [asking(**mounting_claim()), claim(modes=[mode], storageClassName="c"), storage_class("c", provisioner)]


GPU = {"runtimeClassName": "nvidia"}


@pytest.mark.parametrize(
    ("items", "arguments"),
    [
        ([asking(), *talos(2)], "node t0 t1"),
        ([asking(), *talos(4)], "node --all"),
        ([asking(), *talos(4, {"userns-guard.io/status": "unproven"})], "node -l userns-guard.io/status=unproven"),
        (of_class("example.org"), "class c"),
        (of_class("pxd.portworx.com", MANY), "class c --access-mode ReadWriteMany"),
        ([workload("CronJob", "train", **GPU)], "workload cronjob/train -n default"),
        ([asking(**GPU)], "workload pod/app -n default"),
        ([owned(pod("db-0", **GPU), "StatefulSet", "db")], "workload statefulset/db -n default"),
    ],
)
def test_a_probe_in_a_fix_is_a_whole_command(items, arguments):
    (printed,) = re.findall(r"`userns-guard probe (.*?)`", judge(*items).findings[0].fix)
    assert printed == arguments
    name, *rest = shlex.split(printed)
    probe.commands[name].make_context(name, rest)


def test_a_storage_class_without_a_provisioner_is_not_sent_to_a_probe_that_would_refuse():
    assert "probe" not in judge(*of_class("kubernetes.io/no-provisioner")).findings[0].fix


@pytest.mark.parametrize("name", ["a b", "$(echo x)", "it's", "a;b", "--all"])
def test_a_name_reaches_the_probe_as_one_argument(name):
    printed = fixes.probe_command("node", [name]).strip("`").replace("userns-guard probe node", "printf '%s\\n'", 1)
    arguments = subprocess.run(["sh", "-c", printed], capture_output=True, text=True, check=True).stdout.splitlines()
    assert probe.commands["node"].make_context("node", arguments).params["names"] == (name,)
