"""What a pod that is ready in a user namespace proves, and what only looks like one."""

import json

import pytest

from tests.support.judging import judge, report_of, rules_of
from tests.support.objects import (
    ASKS,
    NFS,
    asking,
    claim,
    mounting,
    mounting_claim,
    node,
    owned,
    pod,
    running,
    volume,
    workload,
)

TALOS = {
    "osImage": "Talos (v1.14.2)",
    "kernelVersion": "6.18.54-talos",
    "containerRuntimeVersion": "containerd://2.3.6",
}
BEFORE, AFTER = "2027-01-10T09:00:00Z", "2027-01-10T11:00:00Z"  # the start of a pod
TOKEN = {"projected": {"sources": []}}
CRUN = {"kind": "RuntimeClass", "metadata": {"name": "fast"}, "handler": "crun"}
UNKNOWN_DRIVER = {"csi": {"driver": "unknown.example.org"}}


def worker(labels=None, ready=None, since=BEFORE, handlers=("", "crun"), annotations=None, **info):
    item = node("worker", labels, **TALOS | info)
    item["metadata"]["annotations"] = {f"userns-guard.io/{k}": json.dumps(v) for k, v in (annotations or {}).items()}
    item["status"]["runtimeHandlers"] = [{"name": name, "features": {"userNamespaces": True}} for name in handlers]
    item["status"]["conditions"] = [{"type": "Ready", "status": ready or "True", "lastTransitionTime": since}]
    return item


def record(time=BEFORE, **fields):
    software = {"kernel": "6.18.54-talos", "runtime": "containerd://2.3.6", "osImage": "Talos (v1.14.2)"}
    return {"version": 1, "time": time, **software, **fields}


def with_metadata(item, **metadata):
    return item | {"metadata": item["metadata"] | metadata}


READY = running(asking(), "worker")
WITH_TOKEN = running(asking(**mounting(TOKEN)), "worker")
EL9_2 = {"kernelVersion": "5.14.0-284.11.1.el9_2.x86_64"}
OLD_KUBELET = {"kubeletVersion": "v1.32.4"}
CASES = {
    "a ready pod": (worker(), READY, "compatible"),
    "host users": (worker(), running(pod(), "worker"), "unproven"),
    "not ready": (worker(), running(asking(), "worker", ready=False), "unproven"),
    "on another node": (worker(), running(asking(), "other"), "unproven"),
    "being deleted": (worker(), with_metadata(READY, deletionTimestamp=AFTER), "unproven"),
    "a mirror pod": (worker(), with_metadata(READY, annotations={"kubernetes.io/config.mirror": "1"}), "unproven"),
    "another handler": (worker(), running(asking(runtimeClassName="fast"), "worker"), "unproven"),
    "an unknown RuntimeClass": (worker(), running(asking(runtimeClassName="gone"), "worker"), "unproven"),
    "a node that is not Ready": (worker(ready="Unknown"), READY, "unproven"),
    "a virtual kubelet": (worker(handlers=(), containerRuntimeVersion="kwok-v0.7.0"), READY, "unproven"),
    "no handlers, but a runtime that does": (worker(handlers=()), READY, "compatible"),
    "a kubelet whose gate is on": (worker(**OLD_KUBELET), READY, "compatible"),
    "such a kubelet, restarted since": (worker(since=AFTER, **OLD_KUBELET), READY, "unproven"),
    "a node that was only unreachable": (worker(since=AFTER), READY, "compatible"),
    "an old kernel and no tmpfs": (worker(**EL9_2), READY, "unproven"),
    "an old kernel and a tmpfs": (worker(**EL9_2), WITH_TOKEN, "compatible"),
    "a tmpfs that is not mounted": (
        worker(**EL9_2),
        running(asking(volumes=[{"name": "data", **TOKEN}]), "worker"),
        "unproven",
    ),
    "a kernel that is too old": (worker(kernelVersion="6.1.0"), WITH_TOKEN, "incompatible"),
    "a kubelet that ignores the field": (worker(kubeletVersion="v1.29.0"), READY, "incompatible"),
    "the administrator's word": (worker({"userns-guard.io/compatible": "false"}), READY, "incompatible"),
    "a failed probe": (worker(annotations={"probe": record(result="failed")}), READY, "incompatible"),
    "upgraded since, by a probe's record": (
        worker(annotations={"probe": record(AFTER, result="passed", runtime="containerd://2.2.0")}),
        READY,
        "unproven",
    ),
    "upgraded since, by the controller": (worker(annotations={"ready-pods": record(since=AFTER)}), READY, "unproven"),
    "upgraded before": (worker(annotations={"ready-pods": record(since=BEFORE)}), READY, "compatible"),
    "rebooted since": (worker(since=AFTER, annotations={"ready-pods": record(kernel="6.12.0")}), READY, "unproven"),
}


@pytest.mark.parametrize(("on", "item", "status"), CASES.values(), ids=CASES)
def test_what_settles_a_node(tmp_path, on, item, status):
    assert [row.status for row in report_of(tmp_path, on, CRUN, item).nodes] == [status]


@pytest.mark.parametrize(
    ("stored", "rules"),
    [
        (record(handlers=[""]), []),
        (record(handlers=[""], addedLater=1), []),
        (record(handlers=["crun"]), ["node-unproven"]),
        (record(handlers=[""], kernel="6.12.0"), ["node-unproven"]),
        (record(handlers=[""], runtime="containerd://2.2.0"), ["node-unproven"]),
        (record(handlers=[""], osImage="Talos (v1.13.0)"), ["node-unproven"]),
        (record(handlers=[""], version=2), ["node-unproven"]),
        ("damaged", ["node-unproven"]),
    ],
)
def test_the_controllers_record_counts_until_the_node_changes(stored, rules):
    assert rules_of(judge(asking(), worker(annotations={"ready-pods": stored}))) == rules


def verdicts(folder, *items):
    return {row.name: row.verdict for row in report_of(folder, *items).workloads}


def test_a_pod_settles_its_own_handler_and_its_own_node(tmp_path):
    assert verdicts(
        tmp_path,
        worker({"pool": "a"}),
        node("idle", {"pool": "b"}, **TALOS),
        CRUN,
        running(asking(runtimeClassName="fast"), "worker"),
        workload(name="same", runtimeClassName="fast", nodeSelector={"pool": "a"}),
        workload(name="default-handler", nodeSelector={"pool": "a"}),
        workload(name="elsewhere", nodeSelector={"pool": "b"}),
    ) == {"app": "ready", "same": "ready", "default-handler": "uncertain", "elsewhere": "uncertain"}


def test_what_runs_in_user_namespaces_on_talos_is_ready(tmp_path):
    """As such clusters are usually run: no token, and data in directories on the nodes."""
    spec = ASKS | mounting_claim() | {"automountServiceAccountToken": False}
    report = report_of(
        tmp_path,
        worker(),
        volume(hostPath={"path": "/var/openebs/local/pv"}),
        claim(volumeName="pv"),
        workload("StatefulSet", "media", **spec),
        running(owned(pod("media-0", **spec), "StatefulSet", "media"), "worker"),
    )
    assert [(row.state, row.verdict, row.findings) for row in report.workloads] == [("in-user-namespace", "ready", ())]


def mounted_by_init(**fields):
    spec = mounting_claim()
    return {"initContainers": [spec["containers"][0] | {"name": "first", **fields}], "volumes": spec["volumes"]}


@pytest.mark.parametrize(
    ("on", "spec", "source", "verdict"),
    [
        (node("worker"), ASKS | mounting_claim(), UNKNOWN_DRIVER, "ready"),
        (node("worker"), ASKS | mounted_by_init(restartPolicy="Always"), UNKNOWN_DRIVER, "ready"),
        (node("worker"), ASKS | mounted_by_init(), UNKNOWN_DRIVER, "uncertain"),
        (node("worker"), ASKS | {"volumes": mounting_claim()["volumes"]}, UNKNOWN_DRIVER, "uncertain"),
        (node("worker"), mounting_claim(), UNKNOWN_DRIVER, "uncertain"),
        (node("worker"), ASKS | mounting_claim("other"), UNKNOWN_DRIVER, "uncertain"),
        (node("worker", kubeletVersion="v1.29.0"), ASKS | mounting_claim(), UNKNOWN_DRIVER, "uncertain"),
        (node("worker"), ASKS | mounting_claim(), NFS, "blocked"),
    ],
)
def test_what_settles_a_pvc(tmp_path, on, spec, source, verdict):
    reader = workload(name="reader", nodeSelector={"pool": "good"}, **mounting_claim())
    around = node("good", {"pool": "good"}), volume(**source), claim(volumeName="pv")
    assert verdicts(tmp_path, on, running(pod(**spec), "worker"), reader, *around)["reader"] == verdict
