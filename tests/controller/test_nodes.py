import pytest

from tests.support.control_plane import connect
from tests.support.objects import asking, node, running
from tests.support.waiting import wait_for
from userns_guard.controller.nodes import NodeLabeller
from userns_guard.model import wire
from userns_guard.model.node import NodeObject, node_record
from userns_guard.policy.policy import NodeSettings
from userns_guard.sources.watched import WatchedCluster

STATUS, ROOTLESS = "userns-guard.io/status", "userns-guard.io/rootless"


@pytest.fixture
def add_node(release):
    names = []

    def add(name, labels=None, **info):
        release.api.create(node(name, labels, **info))
        names.append(name)

    yield add
    for name in names:
        release.api.delete("Node", name)


def becomes(release, name, status):
    def labelled():
        return release.api.get("Node", name)["metadata"].get("labels", {}).get(STATUS) == status

    wait_for(labelled, what=f"{name} to be {status}")


def writes_to(release, name):
    return [e for e in release.requests() if e["verb"] == "patch" and e["objectRef"].get("name") == name]


def test_the_label_follows_the_kernel_and_the_operators_word(release, add_node):
    add_node("upgraded", {"pool": "old"}, kernelVersion="5.15.0")
    becomes(release, "upgraded", "incompatible")
    wait_for(lambda: release.controller.metric("nodes", pool="old", status="incompatible") == 1)

    release.api.patch("Node", "upgraded", {"status": {"nodeInfo": {"kernelVersion": "6.8.0"}}}, subresource="status")
    becomes(release, "upgraded", "compatible")
    wait_for(lambda: release.controller.metric("nodes", pool="old", status="incompatible") == 0)

    release.api.patch("Node", "upgraded", {"metadata": {"labels": {"userns-guard.io/compatible": "false"}}})
    becomes(release, "upgraded", "incompatible")


def test_a_label_that_someone_else_wrote_is_put_right(release, add_node):
    add_node("edited", {STATUS: "compatible", ROOTLESS: "true", "team": "a"}, osImage="Talos (v1.14.2)")
    becomes(release, "edited", "unproven")
    assert release.api.get("Node", "edited")["metadata"]["labels"] == {STATUS: "unproven", "team": "a"}


def test_a_ready_pod_in_a_user_namespace_settles_a_node_until_it_is_upgraded(release, add_node):
    add_node("talos", osImage="Talos (v1.14.2)")
    becomes(release, "talos", "unproven")
    item = release.api.create(asking(nodeName="talos"), "default")
    try:
        status = running(item, started=item["metadata"]["creationTimestamp"])["status"]
        release.api.patch("Pod", "app", {"status": status}, "default", subresource="status")
        becomes(release, "talos", "compatible")
        release.api.patch("Node", "talos", {"status": {"nodeInfo": {"kernelVersion": "6.18.0"}}}, subresource="status")
        becomes(release, "talos", "unproven")
    finally:
        release.api.delete("Pod", "app", "default", gracePeriodSeconds=0)


def test_it_writes_only_on_change(release, add_node):
    add_node("steady")
    becomes(release, "steady", "compatible")
    wait_for(lambda: writes_to(release, "steady"))
    before = len(writes_to(release, "steady"))
    for beat in range(5):
        release.api.patch("Node", "steady", {"metadata": {"labels": {"beat": str(beat)}}})
    add_node("witness")  # its label shows that the controller has seen all that came before
    becomes(release, "witness", "compatible")
    assert len(writes_to(release, "steady")) == before


def test_the_label_follows_the_policy(release, add_node):
    add_node("unlabelled")
    becomes(release, "unlabelled", "compatible")
    release.upgrade({"policy": {"nodes": {"strict": True}}})
    try:
        becomes(release, "unlabelled", "incompatible")
    finally:
        release.upgrade({})
    becomes(release, "unlabelled", "compatible")


def test_a_rootless_node_is_labelled_and_tainted_and_other_taints_stay(control_plane):
    """An API server before 1.37 drops the field that says so, so it is put into the controller's view here."""
    api, view = control_plane.api, WatchedCluster(connect(str(control_plane.kubeconfig)))
    other = {"key": "example.com/other", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}
    api.create(node("rootless") | {"spec": {"taints": [other]}})

    def reconciled(*, rootless, taint):
        seen = api.get("Node", "rootless")
        seen["status"]["nodeInfo"]["runningInUserNamespace"] = rootless
        view.cluster.nodes["rootless"] = node_record(wire.convert(dict(seen), NodeObject))
        NodeLabeller(view, taint_rootless=taint).reconcile(NodeSettings())
        stored = api.get("Node", "rootless")
        return stored["metadata"]["labels"].get(ROOTLESS), stored["spec"]["taints"]

    ours = {"key": ROOTLESS, "value": "true", "effect": "NoSchedule"}
    try:
        assert reconciled(rootless=True, taint=True) == ("true", [other, ours])
        assert reconciled(rootless=True, taint=False) == ("true", [other])
        assert reconciled(rootless=True, taint=True) == ("true", [other, ours])
        assert reconciled(rootless=False, taint=True) == (None, [other])
    finally:
        api.delete("Node", "rootless")
