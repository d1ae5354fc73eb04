"""Manifests are laid over a cluster as `kubectl apply` would lay them."""

import pytest

from tests.support.judging import inventory
from tests.support.objects import namespace, node, storage_class, volume
from userns_guard.sources.overlay import apply_to

WORD = {"userns-guard.io/idmap": "unsupported"}
PROBE = {"userns-guard.io/probe": '{"version": 1, "result": "failed"}'}


def applied(known, manifest):
    cluster = inventory(known).cluster
    apply_to(cluster, inventory(manifest).cluster)
    return cluster


@pytest.mark.parametrize(
    ("known", "manifest"),
    [
        (namespace(require="true"), namespace()),
        (storage_class("c", "a", WORD | PROBE), storage_class("c", "a")),
        (volume(annotations=WORD, csi={"driver": "a"}), volume(csi={"driver": "a"})),
        (node("n", {"pool": "a"}), {"kind": "Node", "metadata": {"name": "n"}}),
    ],
    ids=lambda item: item["kind"],
)
def test_what_a_manifest_does_not_name_stays(known, manifest):
    assert applied(known, manifest) == inventory(known).cluster


@pytest.mark.parametrize(
    "manifest", [storage_class("c", "a", {"userns-guard.io/idmap": "supported"}), storage_class("c", "another")]
)
def test_its_own_word_wins_and_another_driver_inherits_none(manifest):
    assert applied(storage_class("c", "a", WORD), manifest) == inventory(manifest).cluster
