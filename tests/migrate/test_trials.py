import pytest

from tests.probe.stand_in import Node
from tests.support import objects
from tests.support.kubelet import asks, container_failure, stuck, unmapped_id_error
from tests.support.waiting import wait_for
from userns_guard.model.wire import convert
from userns_guard.workloads.controllers import PATCHABLE, ControllerObject, controller_of

# It counts only pods with a deadline, as a probe's has.
NO_PROBES = {
    "spec": {"hard": {"pods": "0"}, "scopes": ["Terminating"]},
    "status": {"hard": {"pods": "0"}, "used": {"pods": "0"}},
}


def rolling(replicas, **update):
    return {"replicas": replicas, "strategy": {"rollingUpdate": update}}


@pytest.mark.parametrize(
    ("kind", "spec", "downtime"),
    [
        ("StatefulSet", {}, True),
        ("Deployment", {"strategy": {"type": "Recreate"}}, True),
        ("Deployment", {}, False),
        ("Deployment", rolling(1, maxUnavailable=1), True),
        ("Deployment", rolling(2, maxUnavailable=1), False),
        ("Deployment", rolling(3, maxUnavailable="100%"), True),
        ("Deployment", rolling(1, maxSurge=0, maxUnavailable="25%"), True),
        ("DaemonSet", {}, True),
        ("DaemonSet", {"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}, False),
        ("CronJob", {}, False),
    ],
)
def test_what_stops_a_pod_before_its_replacement_starts_is_probed(kind, spec, downtime):
    workload = objects.workload(kind)
    workload["spec"] |= spec
    assert controller_of(PATCHABLE[kind], convert(workload, ControllerObject)).failure_means_downtime == downtime


@pytest.fixture
def node(site):
    site.deploy("db", "StatefulSet")
    site.settle()
    site.kubelet.rule = Node(site.folder)
    return site.kubelet.rule


def test_a_workload_that_fails_its_probe_is_left_untouched(site, node):
    node.fault = lambda pod: container_failure(unmapped_id_error(100000)) if asks(pod) else None
    [before] = site.pods("db")
    result = site.apply()
    assert (result.status, "its probe failed: image app" in result.output) == (1, True), result.output
    assert site.is_untouched()
    assert site.pods("db")[0]["metadata"]["uid"] == before["metadata"]["uid"]

    tried = len(node.pods)
    assert site.apply("--no-rehearse").status == 0
    assert (len(node.pods), site.host_users("db")) == (tried, False)


@pytest.mark.parametrize(
    ("fate", "words"),
    [(None, "the probe passed"), (stuck("ImagePullBackOff"), "going on without a probe, as an image cannot")],
)
def test_it_goes_on_unless_the_probe_fails(site, node, fate, words):
    node.fault = lambda pod: fate
    result = site.apply("--probe-image", "mirror/busybox:1")
    assert (result.status, words in result.output, site.host_users("db")) == (0, True, False), result.output
    assert node.pods[0]["spec"]["initContainers"][0]["image"] == "mirror/busybox:1"


def test_it_goes_on_where_no_probe_pod_may_be_created(site, node):
    site.api.create({"kind": "ResourceQuota", "metadata": {"name": "none"}} | NO_PROBES, site.namespace)
    result = site.apply()
    assert (result.status, node.pods, site.host_users("db")) == (0, [], False), result.output
    assert "going on without a probe, as the probe was refused" in result.output


def test_where_the_namespace_injects_the_control_pod_opts_out(site, node):
    site.label(inject="true")
    wait_for(lambda: asks(site.api.create(objects.pod(), site.namespace, dry_run=True)))
    assert "the probe passed" in site.apply().output
    assert [pod["spec"]["hostUsers"] for pod in node.pods] == [False, True]


def test_where_the_namespace_requires_a_user_namespace_it_does_without_a_control_pod(site, node):
    site.require()
    assert "the probe passed" in site.apply().output
    assert [pod["spec"]["hostUsers"] for pod in node.pods] == [False]


@pytest.fixture
def with_claim(site):
    volume = objects.volume(site.namespace, csi={"driver": "ebs.csi.aws.com", "fsType": "ext4", "volumeHandle": "x"})
    volume["spec"]["claimRef"] = {"namespace": site.namespace, "name": "data"}
    claim = objects.claim(volumeName=site.namespace)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    site.api.create(volume)
    site.api.create(claim, site.namespace)
    site.api.patch("PersistentVolumeClaim", "data", {"status": {"phase": "Bound"}}, site.namespace, "status")
    site.deploy("files", **objects.mounting_claim())
    site.settle()
    site.kubelet.rule = Node(site.folder)
    return site.kubelet.rule


def test_a_workload_whose_pvc_fails_its_scan_is_left_untouched(site, with_claim):
    with_claim.file_with_high_owner("-owner")
    result = site.apply()
    assert (result.status, site.is_untouched()) == (1, True), result.output
    assert f"`userns-guard probe claim data -n {site.namespace}` says how to fix that." in " ".join(
        result.output.split()
    )


def test_a_pvc_that_cannot_be_scanned_moves_only_with_no_scan(site, with_claim):
    with_claim.fault = lambda pod: stuck("ImagePullBackOff")
    result = site.apply()
    assert (result.status, "could not be scanned" in result.output, site.is_untouched()) == (1, True, True)
    assert (site.apply("--no-scan").status, site.host_users("files")) == (0, False)
