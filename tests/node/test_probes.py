"""The probes, on a real kubelet."""

import json

import pytest

from tests.node import settings
from tests.support.waiting import wait_for

pytestmark = pytest.mark.node

PROBE = "userns-guard.io/probe"
# With each file's change time, to the nanosecond
LISTING = "find . -exec stat -c '%n %u:%g %a %s %y %z' {} + | sort"


def probe(cluster, namespace, *args):
    result = cluster.command("probe", *args, "-n", namespace, "--image", settings.BUSYBOX, "-o", "json")
    assert result.stdout, result.stderr
    wait_for(lambda: not cluster.api.list("Pod", namespace, labelSelector=PROBE), 120, "the probe's pods to go")
    return json.loads(result.stdout)["probes"][0]


def test_a_node_passes_on_containerd_2_and_fails_on_1(any_cluster):
    cluster = any_cluster
    try:
        found = probe(cluster, cluster.namespace("restricted"), "node", cluster.node)
        assert found["result"] == ("failed" if cluster.has_old_runtime else "passed"), found
        record = json.loads(cluster.api.get("Node", cluster.node)["metadata"]["annotations"][PROBE])
        assert (record["result"], record.get("idsPerPod")) == (
            found["result"],
            None if cluster.has_old_runtime else 65536,
        )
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
