"""A pod that admission has changed can be applied again, copied and reported on, behind a real API server."""

import json

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.objects import NFS, affinity, asking, mounting, namespace_labels, node, pod, typed
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook

OWN = affinity([("zone", "In", "a")], [("zone", "In", "b")])
LABEL = "example.org/userns"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steered")
    with ControlPlane(folder) as plane:
        plane.api.create(node("new", {"zone": "a"}))
        with Webhook(folder / "webhook", plane=plane, policy={"nodes": {"label": LABEL}}) as webhook:
            webhook.register()
            yield plane


def apply(plane, namespace, item, *args):
    return plane.kubectl("-n", namespace, "apply", "-f", "-", *args, stdin=json.dumps(typed(item)), check=False)


@pytest.mark.parametrize("args", [(), ("--server-side", "--force-conflicts")], ids=["client-side", "server-side"])
@pytest.mark.parametrize("item", [asking(**OWN), pod("app", **OWN)], ids=["asking", "injected"])
def test_a_steered_pod_can_be_applied_again_also_after_enforce_mode_has_ended(plane, item, args):
    namespace = plane.namespace(labels=namespace_labels(mode="enforce", inject="true"))
    assert apply(plane, namespace, item, *args).returncode == 0
    steered = plane.api.get("Pod", "app", namespace)["spec"]
    assert LABEL in json.dumps(steered["affinity"])
    for mode in ("enforce", "audit"):
        plane.api.patch("Namespace", namespace, {"metadata": {"labels": namespace_labels(mode=mode)}})
        again = apply(plane, namespace, item | {"metadata": {"name": "app", "labels": {"mode": mode}}}, *args)
        assert again.returncode == 0, again.stderr
        assert plane.api.get("Pod", "app", namespace)["spec"] == steered


def test_a_real_change_of_affinity_is_still_the_api_servers_to_refuse(plane):
    namespace = plane.namespace(labels=namespace_labels(mode="enforce"))
    apply(plane, namespace, asking(**OWN))
    changed = apply(plane, namespace, asking(**affinity([("zone", "In", "a")], [("zone", "In", "c")])))
    assert "pod updates may not change fields" in changed.stderr


def test_a_pod_with_annotations_copied_a_moment_ago_keeps_its_own_field(plane):
    namespace = plane.namespace(labels=namespace_labels(mode="enforce", inject="true"))
    marks = plane.api.create(pod("app"), namespace, dry_run=True)["metadata"]["annotations"]
    copy = asking(**mounting({"hostPath": {"path": "/var/cache"}}))
    copy["metadata"]["annotations"] = marks
    assert plane.api.create(copy, namespace)["spec"]["hostUsers"] is False

    blocked = asking(**mounting(NFS)) | {"metadata": {"name": "other", "annotations": marks}}
    assert "volume-no-idmap" in wait_for(lambda: apply(plane, namespace, blocked).stderr)
