"""The chart sends custom kinds to the webhook: real CRDs, behind the real API server."""

import pytest

from tests.support.api import ApiError
from tests.support.helm import template
from tests.support.installation import Installation
from tests.support.objects import ASKS, HIGH_UID, INJECT_LABEL, namespace_labels, node, pod
from tests.support.waiting import wait_for

WORKER = {
    "group": "example.org",
    "kind": "Worker",
    "podSpec": "spec.runner.podTemplate.spec",
    "podLabels": "spec.runner.podLabels",
}
# Worker is the policy's, Rollout the catalog's. The chart is told of neither Gadget nor CloneSet.
GROUPS = {"Worker": "example.org", "Gadget": "example.org", "Rollout": "argoproj.io", "CloneSet": "apps.kruise.io"}


def definition(kind):
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": plural}
    spec = {"group": GROUPS[kind], "names": names, "scope": "Namespaced", "versions": [version]}
    return {"kind": "CustomResourceDefinition", "metadata": {"name": f"{plural}.{GROUPS[kind]}"}, "spec": spec}


def custom(kind, name="app", **pod_spec):
    pod_template = {"spec": pod(**pod_spec)["spec"]}
    spec = {"runner": {"podTemplate": pod_template}} if kind == "Worker" else {"template": pod_template}
    return {"apiVersion": f"{GROUPS[kind]}/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("kinds")) as installation:
        for item in (node("new"), *map(definition, GROUPS)):
            installation.api.create(item)
        installation.values["webhook"] |= {"replicas": 1, "kinds": ["rollouts.argoproj.io"]}
        installation.install({"policy": {"kinds": [WORKER]}})
        installation.start()
        yield installation


def refusal(action, *args, **options):
    try:
        action(*args, **options)
    except ApiError as error:
        return error.message
    return ""


@pytest.fixture(scope="module")
def requiring(release):
    name = release.plane.namespace(labels=namespace_labels(mode="enforce", require="true"))
    for kind in ("Worker", "Rollout"):
        wait_for(lambda kind=kind: "userns-required" in refusal(release.api.create, custom(kind), name, dry_run=True))
    return name


@pytest.mark.parametrize("kind", ["Worker", "Rollout"])
def test_a_kind_that_the_chart_is_told_of_is_judged(release, requiring, kind):
    assert "id-out-of-range" in refusal(release.api.create, custom(kind, **ASKS | HIGH_UID), requiring)
    assert refusal(release.api.create, custom(kind, **ASKS), requiring) == ""
    change = {"spec": custom(kind, **ASKS | HIGH_UID)["spec"]}
    assert "id-out-of-range" in refusal(release.api.patch, f"{GROUPS[kind]}/v1/{kind}", "app", change, requiring)


def test_a_kinds_inject_label_is_found_at_its_own_path(release, requiring):
    def relabel(value):
        change = {"spec": {"runner": {"podLabels": {INJECT_LABEL: value}}}}
        return release.api.patch("example.org/v1/Worker", "labelled", change, requiring)

    item = custom("Worker", "labelled")
    item["spec"]["runner"]["podLabels"] = {INJECT_LABEL: "true"}
    assert release.api.create(item, requiring).warnings == []
    assert "Backing out is allowed" in str(relabel(None).warnings)
    assert "userns-required" in refusal(relabel, "false")


def test_while_the_webhook_is_down_only_a_change_to_a_known_pod_spec_waits(release, requiring):
    api = release.api

    def patch(spec):
        return refusal(api.patch, "example.org/v1/Worker", "down", {"spec": spec}, requiring)

    api.create(custom("Worker", "down", **ASKS), requiring)
    release.stop_webhooks()
    try:
        assert "failed calling webhook" in patch(custom("Worker", **ASKS | HIGH_UID)["spec"])
        assert patch({"replicas": 3}) == ""
        assert patch({"runner": {"podTemplate": {"spec": {"hostUsers": None}}}}) == ""
        for kind in ("Gadget", "CloneSet"):
            assert refusal(api.create, custom(kind, **ASKS | HIGH_UID), requiring) == ""
        assert refusal(api.create, custom("Gadget", "empty") | {"spec": None}, requiring) == ""
    finally:
        release.start_webhooks()


@pytest.mark.parametrize("pod_template", [None, {}, {"spec": None}])
def test_an_object_without_its_pod_spec_passes(release, requiring, pod_template):
    item = custom("Worker", "bare") | {"spec": {"runner": {"podTemplate": pod_template}}}
    wait_for(lambda: release.api.create(item, requiring, dry_run=True))


@pytest.mark.parametrize(
    "values",
    [
        {"webhook": {"kinds": ["rollouts"]}},
        {"policy": {"kinds": [WORKER, WORKER]}},
        {"policy": {"kinds": [WORKER | {"group": "apps"}]}},
        {"policy": {"kinds": [{"group": "example.org", "kind": "Worker", "podSpec": ""}]}},
        {"policy": {"kinds": [WORKER | {"podSpec": "spec']"}]}},
        {"policy": {"kinds": [WORKER | {"makes": [{"group": "batch", "kind": "Job"}]}]}},
        {"policy": {"kinds": [WORKER | {"makes": [{"group": "batch", "kind": "Job", "namePattern": "("}]}]}},
    ],
)
def test_the_chart_refuses_a_wrong_kind(values):
    assert template(values, check=False).returncode
