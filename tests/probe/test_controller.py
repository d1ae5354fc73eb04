"""The controller's optional job: when it probes, when it waits, and with which rights."""

import pytest
from prometheus_client import CollectorRegistry

from tests.support import objects
from tests.support.helm import render
from tests.support.kubelet import stuck
from tests.support.processes import USERNS_GUARD, Process, free_port
from tests.support.waiting import wait_for
from userns_guard.controller.probes import NodeProber
from userns_guard.model.cluster import NODES
from userns_guard.sources.watched import WatchedCluster

LABEL = "userns-guard.io/compatible"


class Job:
    def __init__(self, bench):
        self.bench, self.now, self.registry = bench, 0, CollectorRegistry()
        self.view = WatchedCluster(bench.client, [NODES])
        self.view.start(bench.stop)
        wait_for(lambda: all(reflector.synced.is_set() for reflector in self.view.reflectors))
        self.restart()

    def restart(self):
        self.registry = CollectorRegistry()
        self._prober = NodeProber(self.view, self.bench.runner(), self.registry, lambda: self.now)

    def round(self, after=0):
        """The nodes that one round probes, this many seconds after the last."""
        self.now += after
        self.bench.node.pods.clear()
        self._prober.reconcile(LABEL)
        return sorted(pod["spec"]["nodeName"] for pod in self.bench.node.pods)


@pytest.fixture
def job(bench):
    bench.kubelet.register("ruled-out", {LABEL: "false"})
    bench.api.create(objects.node("not-ready"))
    yield Job(bench)
    bench.stop.set()


def test_a_node_is_probed_once_and_again_after_each_upgrade(bench, job):
    assert job.round() == ["worker-1", "worker-2"]
    assert job.registry.get_sample_value("userns_guard_node_probes_total", {"result": "passed"}) == 2
    job.restart()
    assert job.round(after=86400) == []
    for upgrade in ({"kernelVersion": "6.12.1"}, {"kubeletVersion": "v1.35.0"}):
        bench.api.patch("Node", "worker-2", {"status": {"nodeInfo": upgrade}}, subresource="status")
        assert wait_for(job.round) == ["worker-2"]


def test_the_wait_doubles_after_each_inconclusive_probe_up_to_an_hour(bench, job):
    bench.node.fault = lambda pod: pod["spec"]["nodeName"] == "worker-2" and stuck("ErrImagePull")
    job.round()
    for wait in (30, 60, 120, 240, 480, 960, 1920, 3600, 3600):
        assert (job.round(after=wait - 1), job.round(after=1)) == ([], ["worker-2"])
    assert bench.record("Node", "worker-2") is None


def test_the_chart_grants_nothing_for_it_unless_it_is_on():
    chart = render()
    assert "pods" not in [name for rule in chart["Role/userns-guard-controller"]["rules"] for name in rule["resources"]]
    assert "--probe-nodes" not in str(chart["Deployment/userns-guard-controller"])


def test_with_the_charts_flags_and_rights_it_probes_and_clears_up(bench, tmp_path):
    probes = {"nodeProbes": {"enabled": True, "image": "mirror/busybox:1"}}
    others_off = {"nodeLabels": {"enabled": False}, "audit": {"enabled": False}}
    chart = render({"controller": probes | others_off, "image": {"pullSecrets": ["key"]}})
    role = chart["Role/userns-guard-controller"] | {"kind": "ClusterRole", "metadata": {"name": "in-its-namespace"}}
    for item, namespace in ((role, bench.namespace), (chart["ClusterRole/userns-guard-controller"], None)):
        bench.api.create(item)
        objects.grant(bench.api, "controller", item["metadata"]["name"], namespace)
    left = {"userns-guard.io/probe": "true", "userns-guard.io/started-by": "controller"}
    bench.api.patch("Namespace", bench.namespace, {"metadata": {"labels": None}})
    wait_for(lambda: bench.api.create(objects.pod("left", left, schedulerName="none"), bench.namespace))

    args = chart["Deployment/userns-guard-controller"]["spec"]["template"]["spec"]["containers"][0]["args"]
    command = [USERNS_GUARD, "controller", f"--ops-port={free_port()}", *(a for a in args if a.startswith("--probe"))]
    env = {"KUBECONFIG": bench.plane.user_kubeconfig("controller"), "POD_NAMESPACE": bench.namespace}
    bench.node.fault = lambda pod: pod["spec"]["nodeName"] == "worker-2" and stuck()
    with Process(command, tmp_path / "log", env) as controller:
        controller.wait_until(lambda: bench.record("Node", "worker-1") and len(bench.node.pods) == 2)
        assert controller.stop() == 0  # in the middle of worker-2's probe
    assert "forbidden" not in controller.output()
    spec = bench.node.pods[0]["spec"]
    assert (spec["containers"][0]["image"], spec["imagePullSecrets"]) == ("mirror/busybox:1", [{"name": "key"}])
