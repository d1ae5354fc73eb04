"""What a review asks of the API server beyond its cache, when the API server does not answer."""

import json

from tests.support.objects import namespace_labels, pod, template_patch, workload
from tests.support.waiting import wait_for


def test_an_update_passes_with_a_warning_when_revisions_never_arrive(rig):
    name = rig.plane.namespace()
    rig.api.create(workload("Deployment", "web"), name)
    rig.api.patch("Namespace", name, {"metadata": {"labels": namespace_labels(mode="enforce", require="true")}})
    wait_for(lambda: rig.fate(pod(), name).startswith("refused"))
    with rig.proxy.holding(["list"], ["replicasets"]) as fault:
        reply = rig.api.patch("Deployment", "web", template_patch("Deployment", spec={"hostname": "new"}), name)
    assert fault.hits
    assert reply.warnings[0].startswith("this update is treated as a rollback")
    assert reply.warnings[1].startswith("userns-required")


def test_a_jobs_pod_is_injected_only_once_its_job_is_known_and_that_is_asked_once(rig):
    name = rig.plane.namespace(labels=namespace_labels(mode="enforce", inject="true"))
    entry = {"workloads": ["backup"], "reason": "NFS", "approvedBy": "platform-team", "expires": "2020-01-01"}
    rig.api.patch("Namespace", name, {"metadata": {"annotations": {"userns-guard.io/exceptions": json.dumps([entry])}}})
    uid = rig.api.create(workload("Job", "once"), name)["metadata"]["uid"]
    item = pod()
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "once", "uid": uid, "controller": True}
    item["metadata"]["ownerReferences"] = [owner]

    def is_injected():
        return rig.api.create(item, name, dry_run=True)["spec"].get("hostUsers") is False

    with rig.proxy.refusing(503, ["list"], ["jobs"]) as fault:
        wait_for(lambda: not is_injected() and fault.hits)
    assert is_injected()
    asked = rig.proxy.count("list", "jobs")
    assert is_injected()
    assert rig.proxy.count("list", "jobs") == asked


def test_an_update_that_starts_asking_passes_with_a_warning_when_its_pods_never_arrive(rig):
    name = rig.plane.namespace(labels=namespace_labels(mode="enforce"))
    rig.api.create(workload("StatefulSet", "db"), name)
    with rig.proxy.holding(["list"], ["pods"]) as fault:
        reply = rig.api.patch("StatefulSet", "db", template_patch("StatefulSet", spec={"hostUsers": False}), name)
    assert fault.hits
    assert reply.warnings[0].startswith("the IDs that its images use were not checked")

    asked = rig.proxy.count("list", "pods")
    assert not rig.api.patch(
        "StatefulSet", "db", template_patch("StatefulSet", spec={"hostname": "new"}), name
    ).warnings
    assert rig.proxy.count("list", "pods") == asked
