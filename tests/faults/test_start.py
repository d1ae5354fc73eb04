"""A replica is ready only once its view is complete, and refuses nothing on the part that it has before then."""

import re
from contextlib import ExitStack

import httpx

from tests.faults.rig import Pools
from tests.support.objects import asking, review
from tests.support.pod_stream import nfs_pod
from tests.support.waiting import wait_for


def readiness(webhook):
    reply = httpx.get(f"{webhook.ops_url}/readyz", trust_env=False, verify=False)
    return reply.status_code, reply.text.strip()


def test_it_is_ready_only_when_everything_is_listed(rig):
    on_an_old_node = review(asking(nodeSelector={"pool": Pools(rig).upgraded}), namespace=rig.namespace, dryRun=True)
    with ExitStack() as running:
        with rig.proxy.holding(("list",), ("nodes", "namespaces")):
            replica = running.enter_context(rig.replica(policy={}, wait=False))
            wait_for(lambda: readiness(replica) == (503, "waiting for namespaces, nodes"))
            assert replica.review(on_an_old_node)["allowed"]
            assert not replica.review(review(nfs_pod(), namespace=rig.namespace, dryRun=True))["allowed"]
        wait_for(lambda: readiness(replica) == (200, "ok"))
        assert not replica.review(on_an_old_node)["allowed"]


def test_another_webhook_that_fails_the_question_about_the_gate_does_not_keep_it_unready(rig):
    with rig.proxy.refusing(500, ("create",), ("podtemplates",)), rig.replica(policy={}, wait=False) as replica:
        wait_for(lambda: readiness(replica) == (200, "ok"))
        assert "cannot tell whether the feature gate is on" in replica.process.output()


def test_it_logs_the_context_server_and_user_before_it_serves(rig):
    with rig.replica(policy={}) as replica:
        assert re.search(r'"using context \S+, server https?://\S+, user .*"serving"', replica.process.output(), re.S)


def test_looking_for_revisions_does_not_misread_a_kind_that_keeps_its_pod_spec_elsewhere(rig):
    def worker(image):
        spec = {"template": "small", "runner": {"containers": [{"name": "app", "image": image}]}}
        return {"apiVersion": "example.org/v1", "kind": "Worker", "metadata": {"name": "w"}, "spec": spec}

    kinds = [{"group": "example.org", "kind": "Worker", "podSpec": "spec.runner"}]
    with rig.replica(policy={"mode": "enforce", "require": True, "kinds": kinds}) as replica:
        response = replica.review(review(worker("new"), worker("old"), namespace=rig.namespace, dryRun=True))
    assert response["status"]["message"].startswith("userns-required")
