"""As much of the node tests' table as a control plane can check. This runs with the ordinary tests."""

import sys

import pytest

from tests.node import settings
from tests.node.cluster import Cluster
from tests.node.table import CASES, IMAGE_ID, INVALID, STARTS, assert_verdict, cases_for, judge, pod_of
from tests.support import objects
from tests.support.api import ApiError
from tests.support.processes import run
from tests.support.programs import ROOT


def test_the_table_expects_no_blocked_pod_to_start_and_every_ready_one_but_for_its_image():
    assert len({case.name for case in CASES}) == len(CASES) >= 60
    assert STARTS not in {case.fate for case in CASES if case.verdict == "blocked"}
    assert {case.fate for case in CASES if case.verdict == "ready"} == {STARTS, IMAGE_ID}


@pytest.fixture(params=["6.12.0", "6.1.0"])
def without_a_kubelet(request, control_plane, monkeypatch):
    monkeypatch.setattr(settings, "NFS", "nas:/share")
    monkeypatch.setattr(settings, "SMB_DIRECTORY", "/mnt/smb")
    labels = {"kubernetes.io/hostname": "table", "kubernetes.io/os": "linux"}
    control_plane.api.create(objects.node("table", labels))
    control_plane.api.patch("Node", "table", {"status": {"nodeInfo": {"kernelVersion": request.param}}}, None, "status")
    cluster = Cluster(control_plane.kubeconfig)
    yield cluster
    for volume in control_plane.api.list("PersistentVolume"):  # no controller is there to let them go
        control_plane.api.patch("PersistentVolume", volume["metadata"]["name"], {"metadata": {"finalizers": None}})
    cluster.remove_all()
    control_plane.api.delete("Node", "table")


def test_each_pod_gets_its_verdict_and_is_valid_unless_the_table_says_not(without_a_kubelet):
    cluster, refusals = without_a_kubelet, {}
    namespace = cluster.namespace()
    rows, cases = judge(cluster, namespace), cases_for(cluster)
    for case in cases:
        assert_verdict(case, rows[case.name])
        try:
            cluster.api.create(pod_of(case, cluster), namespace, dry_run=True)
        except ApiError as error:
            refusals[case.name] = error.message
    assert refusals.keys() == {case.name for case in cases if case.fate == INVALID}, refusals
    assert all("hostUsers" in message for message in refusals.values())


def test_the_node_tests_refuse_to_guess_a_cluster():
    result = run(sys.executable, "-m", "pytest", "-m", "node", "tests/node", env={"KUBECONFIG": ""}, cwd=ROOT)
    assert result.returncode == 2
    assert "Set KUBECONFIG to a throwaway cluster" in result.stdout
