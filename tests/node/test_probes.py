"""The probes, on a real kubelet."""

import json
import re

import pytest

from tests.node import settings
from tests.node.cluster import PROBE
from tests.node.table import cases_for
from tests.support import objects
from tests.support.waiting import wait_for

pytestmark = pytest.mark.node

# With each file's change time, to the nanosecond
LISTING = "find . -exec stat -c '%n %u:%g %a %s %y %z' {} + | sort"


def probe(cluster, namespace, *args):
    [found] = cluster.probe(namespace, *args)
    return found


def test_a_node_passes_unless_its_runtime_or_kernel_is_too_old(each_node):
    cluster = each_node
    expected = ("failed", None) if cluster.has_old_runtime or cluster.has_old_kernel else ("passed", 65536)
    try:
        found = probe(cluster, cluster.namespace("restricted"), "node", cluster.node)
        assert found["result"] == expected[0], found
        record = json.loads(cluster.api.get("Node", cluster.node)["metadata"]["annotations"][PROBE])
        assert (record["result"], record.get("idsPerPod")) == expected
    finally:
        cluster.api.patch("Node", cluster.node, {"metadata": {"annotations": {PROBE: None}}})


def test_a_claims_file_that_100000_owns_is_found_and_nothing_changes(any_cluster):
    cluster = any_cluster
    namespace, helpers = cluster.namespace("baseline"), cluster.namespace()
    directory = f"{settings.DIRECTORY}/{namespace}"
    fill = "mkdir shut; echo a >fine; echo b >shut/old; chown 100000:100000 shut/old; chown 1000 shut; chmod 700 shut"
    before = cluster.as_root_in(helpers, directory, f"{fill}; {LISTING}")
    cluster.claim(namespace, "data", {"local": {"path": directory}})
    wait_for(lambda: cluster.api.get("PersistentVolumeClaim", "data", namespace)["status"]["phase"] == "Bound", 90)
    found = probe(cluster, namespace, "claim", "data")
    assert found.get("files") == [{"path": "shut/old", "user": 100000, "group": 100000}], found
    assert cluster.as_root_in(helpers, directory, f"{LISTING}; rm -r fine shut") == before


@pytest.mark.parametrize(
    ("image", "result", "words"),
    [
        (settings.BUSYBOX, "passed", "runs as 0:0"),
        (settings.USER_100000, "failed", "USER is 100000"),
        (settings.NAMED_100000, "failed", "USER is 100000"),
        (settings.GROUP_100000, "failed", "adds group 100000"),
    ],
)
def test_an_images_high_id_is_found(any_cluster, image, result, words):
    found = probe(any_cluster, any_cluster.namespace("baseline"), "image", image)
    assert (found["result"], words in found["detail"]) == (result, True), found


@pytest.mark.parametrize(
    ("parent", "result"),
    [(settings.DIRECTORY, "passed"), *((path, "failed") for path in settings.NO_IDMAP_DIRECTORIES)],
)
def test_a_class_is_judged_by_the_filesystem_under_it(cluster, parent, result):
    name = cluster.namespace("restricted")
    cluster.as_root_in(cluster.namespace(), f"{parent}/{name}", "true")
    cluster.create({"kind": "StorageClass", "metadata": {"name": name}, "provisioner": "kubernetes.io/no-provisioner"})
    cluster.volume(name, {"local": {"path": f"{parent}/{name}"}}, storage_class=name)
    found = probe(cluster, name, "class", name, "--allow-existing-volume")
    assert (found["result"], found.get("recorded")) == (result, True), found


def test_a_class_on_nfs_fails(each_node):
    if "claim-on-nfs" not in (case.name for case in cases_for(each_node)):
        pytest.skip("NFS is not tried on this node")
    name, (server, _, path) = each_node.namespace("restricted"), settings.NFS.rpartition(":")
    each_node.create(
        {"kind": "StorageClass", "metadata": {"name": name}, "provisioner": "kubernetes.io/no-provisioner"}
    )
    each_node.volume(name, {"nfs": {"server": server, "path": path}}, storage_class=name)
    found = probe(each_node, name, "class", name, "--allow-existing-volume")
    assert (found["result"], "cannot be idmapped" in found["detail"]) == ("failed", True), found


def rehearse(cluster, image, context=None, **spec):
    namespace = cluster.namespace("baseline")
    app = {"name": "app", "image": image, "command": ["false"], "securityContext": context or {}}
    deployment = objects.workload("Deployment", "web", containers=[app], **cluster.on_node | spec)
    deployment["spec"]["replicas"] = 0
    cluster.api.create(deployment, namespace)
    return probe(cluster, namespace, "workload", "deployment/web")


@pytest.mark.parametrize(
    ("image", "context", "result", "words"),
    [
        (settings.FILE_100000, {}, "failed", "/data/private"),
        (settings.FILE_100000, {"runAsUser": 1000}, "passed", "keeps the access"),
        (settings.SUBUID_100000, {}, "failed", "100000-165535 in /etc/subuid"),
    ],
)
def test_a_rehearsal_finds_what_breaks_only_after_the_start(cluster, image, context, result, words):
    found = rehearse(cluster, image, context)
    assert (found["result"], words in json.dumps(found)) == (result, True), found


def test_a_rehearsal_fails_volume_run_where_containerd_has_that_bug(cluster):
    has_bug = re.match(r"containerd://2\.(0\.[0-6]|1\.[0-4])\b", cluster.info["containerRuntimeVersion"])
    found = rehearse(cluster, settings.VOLUME_RUN)
    assert (found["result"], "VOLUME /run" in found["detail"]) == (("failed", True) if has_bug else ("passed", False))


@pytest.mark.skipif(not settings.FAILING_HANDLER, reason="NODE_TEST_FAILING_HANDLER is not set")
def test_a_rehearsal_finds_a_runtime_class_that_fails_only_in_a_user_namespace(cluster):
    cluster.create({"kind": "RuntimeClass", "metadata": {"name": "failing"}, "handler": settings.FAILING_HANDLER})
    found = rehearse(cluster, settings.BUSYBOX, runtimeClassName="failing")
    assert found["result"] == "failed", found
