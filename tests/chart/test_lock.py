"""Only approvers may change a namespace's keys of ours. No webhook is running: the lock needs none."""

import pytest

from tests.support.api import ApiError
from tests.support.objects import grant, namespace_labels
from tests.support.waiting import wait_for

EXCEPTIONS = "userns-guard.io/exceptions"
LOCKED = "only an approver may change.*ClusterRole userns-guard-approver"
CHANGES = {
    "label it audit": {"labels": namespace_labels(mode="audit")},
    "remove a label": {"labels": namespace_labels(mode=None)},
    "remove every label": {"labels": None},
    "add a label": {"labels": namespace_labels(inject="false")},
    "write an exception": {"annotations": {EXCEPTIONS: "- reason: mine"}},
    "remove the exceptions": {"annotations": {EXCEPTIONS: None}},
}


def refused(action, *args, **options):
    try:
        action(*args, **options)
    except ApiError as error:
        return "only an approver" in error.message
    return False


@pytest.fixture
def tenant(unstarted):
    return unstarted.api.as_user("tenant")


@pytest.fixture
def name(unstarted, tenant):
    """An enforcing namespace in which the tenant may do everything."""
    name = unstarted.plane.namespace(labels=namespace_labels(mode="enforce"), annotations={EXCEPTIONS: "[]"})
    grant(unstarted.api, "tenant", "cluster-admin", name)
    change = {"metadata": CHANGES["add a label"]}
    wait_for(lambda: refused(tenant.patch, "Namespace", name, change, dry_run=True), what="the lock to load")
    return name


@pytest.mark.parametrize("change", CHANGES)
def test_a_tenant_cannot_and_an_approver_can(unstarted, tenant, name, change):
    patch = {"metadata": CHANGES[change]}
    with pytest.raises(ApiError, match=LOCKED):
        tenant.patch("Namespace", name, patch)

    grant(unstarted.api, "approver", "userns-guard-approver")
    before = unstarted.api.get("Namespace", name)["metadata"]
    after = wait_for(lambda: unstarted.api.as_user("approver").patch("Namespace", name, patch))["metadata"]
    assert (after["labels"], after.get("annotations")) != (before["labels"], before["annotations"])


@pytest.mark.parametrize("subresource", ["status", "finalize"])
def test_subresources_are_locked_too(tenant, name, subresource):
    namespace = tenant.get("Namespace", name)
    namespace["metadata"]["labels"] |= namespace_labels(mode="audit")
    with pytest.raises(ApiError, match=LOCKED):
        tenant.replace(namespace, subresource)


def test_a_tenant_still_edits_other_keys_and_deletes_the_namespace(tenant, name):
    edited = tenant.patch("Namespace", name, {"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}})
    assert edited["metadata"]["labels"]["team"] == "a"
    ending = tenant.delete("Namespace", name)
    ending["spec"]["finalizers"] = []
    tenant.replace(ending, "finalize")


def test_a_namespace_cannot_be_born_with_our_keys(unstarted, name):
    rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]}
    unstarted.api.create({"kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]})
    grant(unstarted.api, "founder", name)
    founder = unstarted.api.as_user("founder")
    wait_for(lambda: founder.create({"kind": "Namespace", "metadata": {"name": f"{name}-plain"}}))
    with pytest.raises(ApiError, match=LOCKED):
        founder.create({"kind": "Namespace", "metadata": {"name": f"{name}-own", **CHANGES["label it audit"]}})
