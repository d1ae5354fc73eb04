"""A webhook that a real API server calls, and that reaches that server through a proxy which can break."""

import itertools
from contextlib import ExitStack

from tests.support.api_proxy import ApiProxy
from tests.support.control_plane import ControlPlane
from tests.support.helm import NAMESPACE, RELEASE, render
from tests.support.objects import asking, namespace_labels, node, old_node
from tests.support.pod_stream import fate
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook

ACCOUNT = f"{RELEASE}-webhook"

_serial = itertools.count(1)


class Rig(ExitStack):
    """The policy audits, and `namespace` enforces."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def __enter__(self):
        with ExitStack() as stack:
            self.plane = stack.enter_context(ControlPlane(self.folder / "plane"))
            self.api, self.proxy = self.plane.api, stack.enter_context(ApiProxy(self.plane))
            self.api.create({"kind": "Namespace", "metadata": {"name": NAMESPACE}})
            for item in render().values():
                if item["metadata"]["name"] == ACCOUNT and ("Role" in item["kind"] or item["kind"] == "ServiceAccount"):
                    self.api.create(item)
            self.api.create(node("good"))
            self.namespace = self.plane.namespace(labels=namespace_labels(mode="enforce"))
            self.token_file = self.folder / "token"
            self.token_file.write_text(self.plane.service_account_token(NAMESPACE, ACCOUNT))
            self.kubeconfig = self.plane.write_kubeconfig(
                {"tokenFile": str(self.token_file)}, NAMESPACE, self.proxy.url
            )
            self.webhook = stack.enter_context(self.replica(policy={"mode": "audit"})).register()
            self.push(stack.pop_all())
        return self

    def replica(self, *args, **options):
        folder = self.folder / f"webhook-{next(_serial)}"
        return Webhook(folder, *args, **{"plane": self.plane, "kubeconfig": self.kubeconfig} | options)

    def fate(self, item, namespace=None):
        return fate(self.api, item, namespace or self.namespace)

    def becomes_stale(self, resource, timeout=30):
        wait_for(lambda: self.webhook.metric("cache_stale", resource=resource), timeout, f"{resource} to be stale")

    def becomes_fresh(self, timeout=30):
        wait_for(lambda: not self.webhook.metric("cache_stale"), timeout, "a fresh view")

    def remove_pools(self):
        for item in self.api.list("Node", labelSelector="pool"):
            self.api.delete("Node", item["metadata"]["name"])
        wait_for(lambda: self.fate(asking()) == "allowed", what="only the good node to be left")

    def age(self, resource):
        return self.webhook.metric("cache_age_seconds", resource=resource)


class Pools:
    """Three pools of one node each, which `change` behind the webhook's back. Verdicts show what it believes."""

    def __init__(self, rig):
        self._rig, number = rig, next(_serial)
        self.upgraded, self.removed, self.added = (f"{name}-{number}" for name in ("upgraded", "removed", "added"))
        for name in (self.upgraded, self.removed):
            self._add_old_node(name)
            wait_for(lambda name=name: "node-incompatible" in self.fate(name), what=f"node {name} to be seen")
            assert self.fate(name).startswith("refused")

    def fate(self, pool):
        return self._rig.fate(asking(nodeSelector={"pool": pool}))

    def change(self):
        upgrade = {"status": {"nodeInfo": {"kernelVersion": "6.8.0"}}}
        self._rig.api.patch("Node", self.upgraded, upgrade, subresource="status")
        self._rig.api.delete("Node", self.removed)
        self._add_old_node(self.added)

    def assert_no_refusal_rests_on_old_nodes(self):
        verdict = self.fate(self.upgraded)
        assert verdict.startswith("warned: node-incompatible")
        assert "view of nodes is out of date" in verdict

    def assert_view_converges(self, timeout=30):
        self._rig.becomes_fresh(timeout)
        wait_for(lambda: self.fate(self.added).startswith("refused"), what="the new node to be seen")
        assert self.fate(self.upgraded) == "allowed"
        assert self.fate(self.removed).startswith("warned: node-unproven")

    def _add_old_node(self, name):
        self._rig.api.create(old_node(name, {"pool": name}))
