"""Which pod specs differ. tests/chart/test_kinds.py asks the real API server which are the same."""

import pytest

from userns_guard.admission.canonical_spec import canonical_spec


def container(**fields):
    return {"containers": [{"name": "app", "image": "app:1", **fields}]}


def scratch(**spec):
    return {"volumes": [{"name": "a", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"hostUsers": False}),
        ({}, {"hostUsers": True}),
        ({}, {"hostNetwork": True}),
        ({}, {"securityContext": {"runAsUser": 0}}),
        ({}, {"automountServiceAccountToken": False}),
        ({}, {"terminationGracePeriodSeconds": 0}),
        ({}, {"nodeSelector": {"pool": ""}}),
        ({}, {"tolerations": [{}]}),
        ({}, {"serviceAccount": "admin"}),
        ({}, {"aLaterField": False}),
        (container(), container(image="app:2")),
        (container(), container(args=[""])),
        (container(), container(imagePullPolicy="Always")),
        (container(), container(restartPolicy="Always")),
        (container(), container(securityContext={"allowPrivilegeEscalation": False})),
        (container(), container(resources={"limits": {"cpu": 0}})),
        (container(image="app"), container(image="app", imagePullPolicy="IfNotPresent")),
        (container(resources={"limits": {"memory": "1G"}}), container(resources={"limits": {"memory": "1Gi"}})),
        ({"volumes": [{"name": "a"}]}, {"volumes": [{"name": "a", "emptyDir": {"medium": "Memory"}}]}),
        ({"volumes": [{"name": "a"}]}, {"volumes": [{"name": "a", "projected": {}}]}),
        (scratch(), scratch(storageClassName="")),
        (scratch(), scratch(volumeMode="Block")),
    ],
)
def test_what_changes_the_pod_stays_a_difference(one, other):
    assert canonical_spec(one) != canonical_spec(other)


@pytest.mark.parametrize("value", [None, 1, "1e999999999", "9" * 20 + "e9Ei", "9" * 5000, [[1]], {"a": {"b": 1}}])
def test_a_custom_resource_may_hold_anything(value):
    def spec(image):
        return {"serviceAccount": value, "volumes": value} | container(image=image, resources={"limits": {"a": value}})

    assert canonical_spec(spec(value)) == canonical_spec(spec(value)) != canonical_spec(spec("app:2"))
