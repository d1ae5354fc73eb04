"""An object and the pod that uses it are created in the same instant. Holding the watch's events makes it certain.

The webhook runs in this process, where its limits in seconds can be lifted, so a busy machine changes no outcome.
"""

import asyncio
import math
import threading

import httpx
import pytest

from tests.support.control_plane import connect
from tests.support.judging import chosen_policy
from tests.support.objects import (
    ASKS,
    NFS,
    asking,
    claim,
    mounting,
    mounting_claim,
    namespace_labels,
    review,
    storage_class,
    volume,
    workload,
)
from tests.support.pod_stream import nfs_pod
from tests.support.waiting import wait_for
from userns_guard.admission import app
from userns_guard.admission.recorder import Metrics, ReviewRecorder
from userns_guard.admission.reviewer import Reviewer
from userns_guard.admission.view import ClusterView
from userns_guard.kube import reflector
from userns_guard.serving.live import LivePolicy
from userns_guard.serving.ops import new_registry
from userns_guard.sources import watched

STORAGE = ("persistentvolumeclaims", "persistentvolumes", "storageclasses")


@pytest.fixture
def cache(rig, monkeypatch):
    monkeypatch.setattr(watched, "SETTLING_SECONDS", math.inf)
    monkeypatch.setattr(reflector, "OVERDUE_SECONDS", 3600)
    monkeypatch.setattr(app, "FETCH_SECONDS", 120)
    cache, stop = watched.WatchedCluster(connect(str(rig.kubeconfig))), threading.Event()
    cache.start(stop)
    try:
        wait_for(lambda: not cache.stale, what="the cache to be filled")
        yield cache
    finally:
        stop.set()


@pytest.fixture
def fate(rig, cache):
    """Gives "allowed", or "warned: " or "refused: " and the message."""
    registry = new_registry()
    live_policy = LivePolicy(None, chosen_policy(mode="audit"), registry)
    routes = app.create_app(Reviewer(ClusterView(cache), live_policy, ReviewRecorder(Metrics(registry), None)))

    async def post(body):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(routes)) as client:
            return (await client.post("http://127.0.0.1/validate", json=body)).json()["response"]

    def of(item, namespace=rig.namespace):
        response = asyncio.run(post(review(item, namespace=namespace)))
        if not response["allowed"]:
            return f"refused: {response['status']['message']}"
        return f"warned: {' '.join(response['warnings'])}" if response.get("warnings") else "allowed"

    return of


def late(rig, *resources):
    return rig.proxy.holding(("watch",), resources)


def label(rig, namespace, mode):
    rig.api.patch("Namespace", namespace, {"metadata": {"labels": namespace_labels(mode=mode)}})


def test_a_pod_on_a_new_claim_and_its_new_volume_is_refused(rig, fate):
    with late(rig, *STORAGE):
        rig.api.create(volume("new-nfs", **NFS))
        rig.api.create(claim("bound", volumeName="new-nfs", storageClassName=""), rig.namespace)
        verdict = fate(asking(**mounting_claim("bound")))
    assert verdict.startswith("refused")
    assert "PVC bound -> PV new-nfs" in verdict


def test_a_pod_on_a_new_good_claim_gets_no_false_warning(rig, fate):
    with late(rig, *STORAGE):
        rig.api.create(storage_class("new-disks", "ebs.csi.aws.com"))
        rig.api.create(claim("disk", storageClassName="new-disks"), rig.namespace)
        assert fate(asking(**mounting_claim("disk"))) == "allowed"


def test_a_claim_template_of_a_new_class_is_refused(rig, fate):
    template = {"spec": claim(storageClassName="new-filer")["spec"]}
    stateful_set = workload("StatefulSet", **ASKS, containers=mounting_claim()["containers"])
    stateful_set["spec"]["volumeClaimTemplates"] = [template | {"metadata": {"name": "data"}}]
    with late(rig, *STORAGE):
        rig.api.create(storage_class("new-filer", "nfs.csi.k8s.io"))
        for item in (stateful_set, asking(**mounting({"ephemeral": {"volumeClaimTemplate": template}}))):
            verdict = fate(item)
            assert verdict.startswith("refused")
            assert "StorageClass new-filer" in verdict


def test_a_namespace_that_is_created_labelled_and_used_at_once_enforces(rig, fate):
    with late(rig, "namespaces"):
        namespace = rig.plane.namespace()
        label(rig, namespace, "enforce")
        assert fate(nfs_pod(), namespace).startswith("refused")


@pytest.mark.parametrize(
    ("first", "then", "verdict"), [("audit", "enforce", "refused"), ("enforce", "audit", "warned")]
)
def test_a_label_counts_though_only_the_namespaces_creation_has_been_heard_of(rig, cache, fate, first, then, verdict):
    namespace = rig.plane.namespace(labels=namespace_labels(mode=first))
    wait_for(lambda: namespace in cache.cluster.namespaces, what="the creation to arrive")
    with late(rig, "namespaces"):
        label(rig, namespace, then)
        assert fate(nfs_pod(), namespace).startswith(verdict)
