import json
import threading

import pytest

from tests.probe.stand_in import Node
from tests.support.control_plane import ControlPlane, connect
from tests.support.kubelet import Kubelet
from tests.support.processes import userns_guard
from tests.support.waiting import wait_for
from userns_guard.probe.pods import ProbeOptions
from userns_guard.probe.runner import ProbeRunner


@pytest.fixture(scope="package")
def probed_cluster(tmp_path_factory):
    # Tests bind claims themselves: the real binder can take 15 s to come round.
    flags = ["--disable-admission-plugins=StorageObjectInUseProtection"]
    with (
        ControlPlane(tmp_path_factory.mktemp("probe"), flags=flags, scheduler=True) as plane,
        Kubelet(plane.api) as kubelet,
    ):
        yield plane, kubelet


class Bench:
    """Two nodes and a namespace that enforces Pod Security `restricted`, all new for each test."""

    def __init__(self, plane, kubelet, folder):
        self.plane, self.api, self.kubelet = plane, plane.api, kubelet
        self.node = kubelet.rule = Node(folder)
        self.namespace = self.new_namespace("restricted")
        self.client, self.stop, self.warnings = connect(str(plane.kubeconfig)), threading.Event(), []
        for name in ("worker-1", "worker-2"):
            kubelet.register(name)

    def new_namespace(self, level):
        return self.plane.namespace(labels={"pod-security.kubernetes.io/enforce": level})

    def runner(self, **options):
        options = ProbeOptions(**{"namespace": self.namespace, "timeout": 60} | options)
        return ProbeRunner(self.client, options, self.stop, lambda step: None, self.warnings.append)

    def command(self, *args):
        return userns_guard("probe", *args, "-n", self.namespace, env={"KUBECONFIG": self.plane.kubeconfig})

    def bind(self, claim, volume):
        bound = {
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": volume},
        }
        self.api.patch("PersistentVolumeClaim", claim, bound, self.namespace)
        self.api.patch("PersistentVolumeClaim", claim, {"status": {"phase": "Bound"}}, self.namespace, "status")

    def record(self, kind, name):
        annotation = self.api.get(kind, name)["metadata"].get("annotations", {}).get("userns-guard.io/probe")
        return annotation and json.loads(annotation)

    def leftovers(self):
        return [
            item["metadata"]["name"]
            for kind in ("Pod", "PersistentVolumeClaim")
            for item in self.api.list(kind, labelSelector="userns-guard.io/probe")
        ]


@pytest.fixture
def bench(probed_cluster, tmp_path):
    """Whatever the outcome, no probe may leave anything behind."""
    bench = Bench(*probed_cluster, tmp_path)
    yield bench
    for node in bench.api.list("Node"):
        bench.api.delete("Node", node["metadata"]["name"])
    wait_for(lambda: not bench.leftovers(), what="the probe's objects to go")
    assert not bench.warnings
