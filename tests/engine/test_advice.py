"""A fix must be one that the cluster would then accept, or that its platform allows."""

import json
import re

import pytest

from tests.support import objects
from tests.support.judging import Admission, judge, report_of, rules_of
from tests.support.objects import HIGH_UID, NFS, asking, container, mounting, namespace, node, workload, write
from tests.support.processes import userns_guard

RESTRICTED = namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
OPENSHIFT = namespace(annotations={"openshift.io/sa.scc.uid-range": "1000680000/10000"})
RHCOS = node("n", kernelVersion="5.14.0-570.83.1.el9_6.x86_64", containerRuntimeVersion="cri-o://1.33.8")
CEPHFS = "openshift-storage.cephfs.csi.ceph.com"


def fix_of(rule, *items):
    return next(finding.fix for finding in judge(*items).findings if finding.rule == rule)


def under_scc(scc, **spec):
    pod = asking(**spec)
    pod["metadata"]["annotations"] = {"openshift.io/required-scc": scc}
    return pod


@pytest.mark.parametrize(
    ("pod", "around", "says"),
    [
        (asking(**mounting(NFS), securityContext={"runAsNonRoot": True}), RESTRICTED, "or remove hostUsers: false."),
        (asking(**mounting(NFS)), RESTRICTED, "remove hostUsers: false and run as non-root with runAsNonRoot: true"),
        (
            under_scc("restricted-v3", **mounting(NFS)),
            namespace(),
            "hostUsers: false and set openshift.io/required-scc",
        ),
        (under_scc("nested-container", **mounting(NFS)), namespace(), "(nested-container does not)"),
        (under_scc("anyuid", **mounting(NFS)), namespace(), "or remove hostUsers: false."),
    ],
)
def test_the_way_back_to_host_users_names_what_else_would_refuse_the_pod(pod, around, says):
    assert says in fix_of("volume-no-idmap", pod, around)


@pytest.mark.parametrize(
    ("pod", "around", "says"),
    [
        (
            asking(**HIGH_UID),
            OPENSHIFT,
            "Use an ID from 1000 to 65534 and annotate the pod openshift.io/required-scc=re",
        ),
        (under_scc("restricted-v3", **HIGH_UID), OPENSHIFT, "Use an ID from 1000 to 65534, as restricted-v3"),
        (under_scc("anyuid", **HIGH_UID), OPENSHIFT, "Use an ID of at most 65535,"),
        (
            asking(**HIGH_UID),
            namespace(annotations={"openshift.io/sa.scc.uid-range": "1000/10000"}),
            "range 1000/10000",
        ),
    ],
)
def test_a_lower_id_is_one_that_openshift_admits(pod, around, says):
    assert says in fix_of("id-out-of-range", pod, around)


def test_a_blocked_pod_is_not_told_just_to_ask():
    fix = fix_of("userns-required", objects.pod(hostPID=True), namespace(require="true"))
    assert fix.startswith("Fix host-namespace")


@pytest.mark.parametrize(
    ("bad", "says", "verb"),
    [
        (objects.old_node("n"), "Upgrade those nodes", "Upgrade"),
        (
            node("n", {"userns-guard.io/compatible": "false"}),
            "Label those nodes userns-guard.io/compatible=true",
            "Fix",
        ),
    ],
)
def test_only_an_old_node_is_to_be_upgraded(tmp_path, bad, says, verb):
    assert fix_of("node-incompatible", asking(), bad).startswith(says)
    assert report_of(tmp_path, objects.workload(), bad).fixes[0].action.startswith(f"{verb} 1 node")


def on_cephfs(probe=None):
    annotations = {"userns-guard.io/probe": json.dumps({"version": 1, "result": "passed"} | probe)} if probe else {}
    claim = objects.claim(storageClassName="shared")
    return objects.workload(**objects.mounting_claim()), claim, objects.storage_class("shared", CEPHFS, annotations)


def test_a_kernel_with_backports_is_probed_and_not_upgraded(tmp_path):
    assert fix_of("volume-unproven", *on_cephfs(), RHCOS).startswith("Run `userns-guard probe class shared`")
    assert report_of(tmp_path, *on_cephfs(), RHCOS).fixes[0].action == "Probe StorageClass shared"


@pytest.mark.parametrize(("tried", "verdict"), [("6.8.0", "blocked"), ("6.5.0-1", "ready")])
def test_a_probe_of_a_storage_class_says_nothing_of_an_older_kernel(tried, verdict):
    assert judge(*on_cephfs({"kernel": tried}), node("n", kernelVersion="6.5.0")).verdict == verdict


def test_an_image_volume_gets_advice_for_the_nodes_runtime(tmp_path):
    workload = objects.workload(**mounting({"image": {"reference": "models"}}))
    assert "containerd" not in fix_of("volume-unproven", workload, RHCOS)
    assert report_of(tmp_path, workload, node("n")).fixes[0].action == "Upgrade the nodes that mount image volumes"


def test_a_writable_cgroup_is_asked_of_the_runtime_that_the_nodes_have():
    pod = asking(**container(image="docker:dind"))
    assert "cgroup_writable" in fix_of("nested-runtime", pod, node("n"))
    assert "cri-o.cgroup2-mount-hierarchy-rw" in fix_of("nested-runtime", pod, RHCOS)


def test_an_unmasked_proc_nests_a_sandbox_whatever_the_image_is_called():
    assert rules_of(judge(asking(**container(securityContext={"procMount": "Unmasked"})), node("n"))) == [
        "nested-runtime"
    ]


@pytest.mark.parametrize(
    ("driver", "parameters", "verdict"),
    [
        ("csi.truenas.io", {"protocol": "nfs"}, "blocked"),
        ("csi.truenas.io", {}, "blocked"),
        ("csi.truenas.io", {"protocol": "iscsi"}, "ready"),
        ("csi.example.org", {"protocol": "NFS"}, "blocked"),
        ("csi.example.org", {"protocol": "smb"}, "blocked"),
        ("csi.example.org", {"protocol": "iscsi"}, "uncertain"),
    ],
)
def test_a_drivers_protocol_names_its_filesystem(driver, parameters, verdict):
    around = objects.claim(storageClassName="nas"), objects.storage_class("nas", driver, parameters=parameters)
    assert judge(asking(**objects.mounting_claim()), node("n"), *around).verdict == verdict


@pytest.mark.parametrize(("rule", "command"), [("capability-void", "explain"), ("device-access", "probe workload")])
def test_a_probe_is_offered_only_for_what_shows_when_a_pod_starts(tmp_path, rule, command):
    spec = {
        "capability-void": container(securityContext={"capabilities": {"add": ["IPC_LOCK"]}}),
        "device-access": container(resources={"limits": {"nvidia.com/gpu": 1}}),
    }[rule]
    assert command in report_of(tmp_path, objects.workload(**spec), node("n")).fixes[0].commands[0]


@pytest.mark.parametrize(
    ("running", "verdict"),
    [("mirror.example.org/hub/app:1", "uncertain"), ("app:1@sha256:0a", "uncertain"), ("app:0", "ready")],
)
def test_an_image_that_a_webhook_rewrote_still_shows_its_ids(tmp_path, running, verdict):
    workload = objects.workload("StatefulSet", "web", **container(image="app:1"))
    pod = objects.owned(objects.pod("web-0", **container(image=running)), "StatefulSet", "web")
    report = report_of(tmp_path, workload, objects.running(pod, "n", users={"app": (100000, 0)}), node("n"))
    assert report.workloads[0].verdict == verdict


def test_a_draft_exception_says_all_that_host_users_take(tmp_path):
    cluster = write(tmp_path / "cluster.json", RESTRICTED, node("a"), workload(hostUsers=False, **mounting(NFS)))
    drafts = userns_guard("exceptions", "suggest", "--from", cluster, check=True).stdout
    assert "so remove hostUsers: false and run as non-root" in drafts


@pytest.mark.parametrize(("where", "is_said"), [(OPENSHIFT, True), (RESTRICTED, False)])
def test_the_report_names_the_scc_that_allows_a_lower_id(tmp_path, where, is_said):
    cluster = write(tmp_path / "cluster.json", where, node("a"), workload(**HIGH_UID))
    assert ("on OpenShift with restricted-v3" in userns_guard("report", "--from", cluster).stdout) == is_said


def test_the_scc_that_admitted_a_pod_decides_what_id_it_may_have():
    pod = asking(**HIGH_UID)
    pod["metadata"]["annotations"] = {"openshift.io/scc": "anyuid"}
    (finding,) = judge(pod, OPENSHIFT).findings
    assert finding.fix.startswith("Use an ID of at most 65535")


def test_under_restricted_a_user_namespace_alone_does_not_allow_an_unmasked_proc():
    pod = objects.pod(**container(securityContext={"procMount": "Unmasked"}))
    assert any("lower the namespace's Pod Security level" in each.fix for each in judge(pod, RESTRICTED).findings)


FARGATE, AUTO_MODE = ({"eks.amazonaws.com/compute-type": kind} for kind in ("fargate", "auto"))
NEEDS_A_CHANGE_TO_THE_NODE = re.compile(
    "upgrade (the|those|1)|idsPerPod|runtime handler|cgroup_writable|make sure", re.I
)


@pytest.mark.parametrize("labels", [FARGATE, AUTO_MODE])
@pytest.mark.parametrize(
    ("spec", "info", "rule"),
    [
        ({}, objects.OLD_KERNEL, "node-incompatible"),
        (container(image="moby/buildkit:rootless"), {}, "nested-runtime"),
        (container(image="docker:dind"), {}, "nested-runtime"),
        ({"schedulerName": "fargate-scheduler"}, {}, "node-unproven"),
    ],
)
def test_nobody_is_told_to_change_a_node_that_its_platform_manages(tmp_path, labels, spec, info, rule):
    cluster = write(tmp_path / "cluster.json", node("n", labels, **info), asking(**spec))
    (checked,) = json.loads(userns_guard("check", cluster, "-o", "json").stdout)["workloads"]
    (fix,) = (finding["fix"] for finding in checked["findings"] if finding["rule"] == rule)
    assert "a managed node group" in fix
    assert not NEEDS_A_CHANGE_TO_THE_NODE.search(fix)


def test_a_report_upgrades_only_the_nodes_that_can_be(tmp_path):
    def actions(item, *nodes):
        return [fix.action for fix in report_of(tmp_path, item, *nodes).fixes]

    fargate, own = objects.old_node("f", FARGATE), objects.old_node("own")
    assert actions(workload(), fargate) == ["Use a managed node group in place of 1 node in pool default"]
    assert actions(workload(), fargate, own) == ["Fix 2 nodes in pool default"]
    assert "Use a managed node group in place of the nodes that mount image volumes" in actions(
        workload(**mounting({"image": {"reference": "models"}})), node("n", AUTO_MODE)
    )
    assert fix_of("node-incompatible", asking(), fargate, own).startswith(
        "Upgrade those nodes or use a managed node group in place of Fargate"
    )


def test_audit_modes_warning_of_nodes_fits_their_platform():
    barred = objects.old_node("f", FARGATE | {"userns-guard.io/status": "incompatible"})
    (warning,) = Admission(node("new"), barred).validate(asking())["warnings"]
    assert "Use a managed node group in place of Fargate" in warning
