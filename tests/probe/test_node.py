import json
import os
import signal

import pytest

from tests.probe.stand_in import IDENTITY_MAP, make_volumes, run_script
from tests.support import objects
from tests.support.control_plane import ControlPlane
from tests.support.kubelet import (
    NO_RUNTIME_SUPPORT,
    NO_USER_NAMESPACES,
    Kubelet,
    asks,
    container_failure,
    exits,
    idmap_error,
    sandbox_failure,
    stuck,
)
from tests.support.processes import USERNS_GUARD, Process, free_port, run, userns_guard
from tests.support.waiting import wait_for
from userns_guard.probe.node import named_node, probe_node
from userns_guard.probe.pods import ScriptOutput


def probe(bench, name="worker-1", **options):
    return probe_node(bench.runner(**options), named_node(bench.client, name))


def verdict(bench, **spec):
    manifest = json.dumps({"apiVersion": "v1"} | objects.pod(nodeName="talos", **objects.ASKS | spec))
    result = userns_guard("check", "-", "--live", "-o", "json", "--kubeconfig", bench.plane.kubeconfig, stdin=manifest)
    return json.loads(result.stdout)["workloads"][0]["verdict"]


def test_a_pass_settles_the_node_and_its_range_for_the_engine_until_an_upgrade(bench):
    bench.kubelet.register("talos", {"pool": "new"}, osImage="Talos (v1.14.2)")
    bench.node.map_when_asked = "0 1703936 131072"
    result = bench.command("node", "-l", "pool=new")
    assert (result.returncode, result.stderr.partition("\n")[2]) == (
        0,
        "node talos: starting a pod in a user namespace\n",
    )
    assert result.stdout == (
        "node talos: passed: a pod ran in a user namespace of 131,072 IDs, and used each kind of built-in volume.\n"
        "  Recorded on the node.\n"
    )
    assert verdict(bench, securityContext={"runAsUser": 100000}) == "ready"
    bench.api.patch("Node", "talos", {"status": {"nodeInfo": {"kernelVersion": "6.18.1"}}}, subresource="status")
    assert verdict(bench) == "uncertain"


def test_all_linux_nodes_are_probed_and_one_failure_fails_the_command(bench):
    bench.kubelet.register("windows", operatingSystem="windows")
    bench.api.create(objects.node("not-ready"))
    bench.node.fault = lambda pod: pod["spec"]["nodeName"] == "worker-2" and sandbox_failure(NO_RUNTIME_SUPPORT)
    result = bench.command("node", "--all", "--no-record", "-o", "json")
    found = {probe["name"]: probe["result"] for probe in json.loads(result.stdout)["probes"]}
    assert (result.returncode, found) == (1, {"not-ready": "inconclusive", "worker-1": "passed", "worker-2": "failed"})
    assert not bench.record("Node", "worker-1")


@pytest.mark.parametrize("uid_map", [IDENTITY_MAP, "0 100000 65536", "0 1000 1\nmap 1 65536 65536", ""])
def test_a_pod_without_a_user_namespace_of_its_own_is_a_failure(bench, uid_map):
    bench.node.map_when_asked = uid_map
    assert "started without a user namespace" in probe(bench).detail
    assert bench.record("Node", "worker-1")["result"] == "failed"


@pytest.mark.parametrize(
    ("fate", "detail", "pods"),
    [
        (sandbox_failure(NO_USER_NAMESPACES), "user.max_user_namespaces", 1),
        (container_failure(idmap_error("memory", "kubernetes.io~empty-dir")), 'cannot idmap volume "memory"', 1),
        (container_failure("something new"), "only a pod in a user namespace fails", 3),
    ],
)
def test_a_fault_of_the_node_is_recorded(bench, fate, detail, pods):
    bench.node.fault = lambda pod: asks(pod) and fate
    assert probe(bench).result == "failed"
    assert detail in bench.record("Node", "worker-1")["detail"]
    assert len(bench.node.pods) == pods


@pytest.mark.parametrize("error", [NO_RUNTIME_SUPPORT, NO_USER_NAMESPACES, None])
def test_the_fix_fits_a_node_that_nobody_can_change(bench, error):
    bench.kubelet.register("auto", {"eks.amazonaws.com/compute-type": "auto"})
    bench.node.map_when_asked = IDENTITY_MAP
    bench.node.fault = lambda pod: error and sandbox_failure(error)
    result = bench.command("node", "auto")
    assert (result.returncode, "  Run the pod on a managed node group" in result.stdout) == (1, True)


def test_an_unknown_error_that_does_not_come_again_is_no_failure(bench):
    bench.node.fault = lambda pod: len(bench.node.pods) == 1 and sandbox_failure("cni plugin not initialized")
    assert probe(bench).result == "passed"


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("sandbox 4f1a of NAME is odd", "sandbox c07be of NAME is odd", "failed"),
        ("no IP addresses available", "cni plugin not initialized", "inconclusive"),
        ("context deadline exceeded", "context deadline exceeded", "inconclusive"),
    ],
)
def test_an_unknown_error_counts_only_if_it_is_the_same_twice_and_no_timeout(bench, first, second, result):
    def fault(pod):
        text = first if len(bench.node.pods) == 1 else second
        return asks(pod) and sandbox_failure(text.replace("NAME", pod["metadata"]["name"]))

    bench.node.fault = fault
    assert probe(bench).result == result


def test_a_runtime_class_that_admission_adds_is_not_taken_for_the_node(bench, monkeypatch):
    create = bench.client.create

    def admit(*args, **options):
        pod = create(*args, **options)
        return pod | {"spec": pod["spec"] | {"runtimeClassName": "gvisor"}}

    monkeypatch.setattr(bench.client, "create", admit)
    result = probe(bench)
    assert (result.result, bench.node.pods) == ("inconclusive", [])
    assert "RuntimeClass gvisor" in result.detail


@pytest.mark.parametrize(
    ("fate", "timeout", "detail"),
    [
        (stuck("ErrImagePull"), 60, "an image cannot be pulled"),
        (stuck(), 1, "timed out after 1 s"),
        (sandbox_failure("cni plugin not initialized"), 60, "without a user namespace fails too"),
        (sandbox_failure("could not find an empty slot to allocate a user namespace"), 60, "no ID range left"),
        (exits(137), 60, "exited with 137"),
        (exits(0, "map 0 65536 65536\n"), 60, "did not finish"),
        (exits(0, "map 0 65536 65536\nlacks stat\n"), 60, "has no stat"),
    ],
)
def test_what_says_nothing_of_the_node_is_never_recorded(bench, fate, timeout, detail):
    bench.node.fault = lambda pod: fate
    result = probe(bench, timeout=timeout)
    assert (result.result, bench.record("Node", "worker-1")) == ("inconclusive", None)
    assert detail in result.detail


def test_a_quota_is_inconclusive(bench):
    quota = {"spec": {"hard": {"pods": "0"}}, "status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}
    bench.api.create({"kind": "ResourceQuota", "metadata": {"name": "none"}} | quota, bench.namespace)
    result = wait_for(lambda: (found := probe(bench, record=False)).result == "inconclusive" and found)
    assert "exceeded quota" in result.detail


def test_a_refusal_by_our_webhook_names_the_missing_right(bench):
    entry = {
        "name": "pods.userns-guard.io",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/validate"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": bench.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    bench.api.create({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "down"}, "webhooks": [entry]})
    result = wait_for(lambda: (found := probe(bench, record=False)).result == "inconclusive" and found)
    assert f"`bypass` on probes.userns-guard.io in namespace {bench.namespace}" in result.fix


def test_a_later_versions_record_is_not_overwritten(bench):
    bench.api.patch("Node", "worker-1", {"metadata": {"annotations": {"userns-guard.io/probe": '{"version":2}'}}})
    result = bench.command("node", "worker-1")
    assert (result.returncode, bench.record("Node", "worker-1")) == (2, {"version": 2})
    assert "Not recorded: a later version" in result.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_removes_the_pods(bench, tmp_path, ending):
    bench.node.fault = lambda pod: stuck()
    command = [USERNS_GUARD, "probe", "node", "--all", "-n", bench.namespace, "--image=mine", "--pull-secret=key"]
    with Process(command, tmp_path / "log", {"KUBECONFIG": bench.plane.kubeconfig}) as process:
        process.wait_until(lambda: len(bench.node.pods) == 2)
        process.popen.send_signal(ending)
        assert process.popen.wait(30) == 130
    assert all("deletionTimestamp" in pod["metadata"] for pod in bench.api.list("Pod", bench.namespace))
    spec = bench.node.pods[0]["spec"]
    assert (spec["containers"][0]["image"], spec["imagePullSecrets"]) == ("mine", [{"name": "key"}])


def test_with_the_api_servers_gate_off_no_pod_is_started_and_nothing_is_recorded(tmp_path):
    with ControlPlane(tmp_path, flags=["--feature-gates=UserNamespacesSupport=false"]) as plane:
        Kubelet(plane.api).register("worker-1")
        result = userns_guard("probe", "node", "worker-1", "--kubeconfig", plane.kubeconfig)
        assert result.returncode == 2
        assert "inconclusive: the API server drops hostUsers: false" in result.stdout
        assert "annotations" not in plane.api.get("Node", "worker-1")["metadata"]


def test_the_script_reads_the_real_map_and_finds_a_volume_that_it_cannot_use(bench, tmp_path):
    probe(bench)
    pod = bench.node.pods[0]
    command = pod["spec"]["containers"][0]["command"]
    make_volumes(pod, tmp_path)
    (tmp_path / "memory" / "file").mkdir()
    nested = ("unshare", "--user", "--map-root-user")
    may_nest = run(*nested, "true").returncode == 0  # some distributions forbid it
    report = ScriptOutput(run_script(command, tmp_path, nested if may_nest else ())[1])
    assert report.uid_map == (f"0 {os.geteuid()} 1" if may_nest else IDENTITY_MAP)
    assert report.ids_per_pod == 0
    assert [fault.partition(":")[0] for fault in report.all("fault")] == ["volume memory cannot be written"]
