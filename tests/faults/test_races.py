"""An object and the pod that uses it are created in the same instant. Holding the watch's events makes it certain."""

import pytest

from tests.support.judging import NFS, asking, claim, mounting, mounting_claim, storage_class, volume
from tests.support.objects import ASKS, namespace_labels, workload
from tests.support.pod_stream import nfs_pod
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("stream")

STORAGE = ("persistentvolumeclaims", "persistentvolumes", "storageclasses")


def late(rig, *resources):
    return rig.proxy.holding(("watch",), resources)


def label(rig, namespace, mode):
    rig.api.patch("Namespace", namespace, {"metadata": {"labels": namespace_labels(mode=mode)}})


def test_a_pod_on_a_new_claim_and_its_new_volume_is_refused(rig):
    with late(rig, *STORAGE):
        rig.api.create(volume("new-nfs", **NFS))
        rig.api.create(claim("bound", volumeName="new-nfs", storageClassName=""), rig.namespace)
        verdict = rig.fate(asking(**mounting_claim("bound")))
    assert verdict.startswith("refused")
    assert "PVC bound -> PV new-nfs" in verdict


def test_a_pod_on_a_new_good_claim_gets_no_false_warning(rig):
    with late(rig, *STORAGE):
        rig.api.create(storage_class("new-disks", "ebs.csi.aws.com"))
        rig.api.create(claim("disk", storageClassName="new-disks"), rig.namespace)
        assert rig.fate(asking(**mounting_claim("disk"))) == "allowed"


def test_a_claim_template_of_a_new_class_is_refused(rig):
    template = {"spec": claim(storageClassName="new-filer")["spec"]}
    stateful_set = workload("StatefulSet", **ASKS, containers=mounting_claim()["containers"])
    stateful_set["spec"]["volumeClaimTemplates"] = [template | {"metadata": {"name": "data"}}]
    with late(rig, *STORAGE):
        rig.api.create(storage_class("new-filer", "nfs.csi.k8s.io"))
        for item in (stateful_set, asking(**mounting({"ephemeral": {"volumeClaimTemplate": template}}))):
            verdict = rig.fate(item)
            assert verdict.startswith("refused")
            assert "StorageClass new-filer" in verdict


def test_a_namespace_that_is_created_labelled_and_used_at_once_enforces(rig):
    with late(rig, "namespaces"):
        namespace = rig.plane.namespace()
        label(rig, namespace, "enforce")
        assert rig.fate(nfs_pod(), namespace).startswith("refused")


@pytest.mark.parametrize(
    ("first", "then", "verdict"), [("audit", "enforce", "refused"), ("enforce", "audit", "warned")]
)
def test_a_label_counts_though_only_the_namespaces_creation_has_been_heard_of(rig, first, then, verdict):
    def attempt():
        with late(rig, "namespaces") as events:
            namespace = rig.plane.namespace(labels=namespace_labels(mode=first))
            wait_for(lambda: events.hits, what="the creation to be on its way")
        with rig.proxy.refusing(500, ("get",), ("namespaces",)):  # so only the watch can have told it
            wait_for(lambda: "out of date" not in rig.fate(nfs_pod(), namespace), what="the creation to arrive")
        with late(rig, "namespaces"):
            label(rig, namespace, then)
            return rig.fate(nfs_pod(), namespace).startswith(verdict)

    # "At once" is two seconds, which a busy machine can overrun.
    assert any(attempt() for _ in range(3))
