"""What /mutate does to a pod."""

import pytest

from tests.support.judging import Admission
from tests.support.objects import ASKS, NFS, affinity, asking, mounting, old_node, pod, review, workload

STEERING = [("userns-guard.io/compatible", "NotIn", "false"), ("userns-guard.io/status", "NotIn", "incompatible")]
ZONE_A, ZONE_B = ("zone", "In", "a"), ("zone", "In", "b")


@pytest.fixture
def enforce():
    return Admission(mode="enforce")


@pytest.fixture
def inject():
    return Admission(mode="enforce", inject=True)


def test_an_asking_pod_is_steered(enforce):
    assert enforce.mutate(asking()) == asking(**affinity(STEERING))


def test_every_term_is_narrowed_and_an_empty_one_stays_empty(enforce):
    before, after = affinity([ZONE_A], {}, [ZONE_B]), affinity([ZONE_A, *STEERING], {}, [ZONE_B, *STEERING])
    assert enforce.mutate(asking(**before)) == asking(**after)


def test_strict_asks_for_the_operators_label():
    steered = Admission(mode="enforce", nodes={"strict": True}).mutate(asking())
    assert steered == asking(**affinity([("userns-guard.io/compatible", "In", "true"), STEERING[1]]))


@pytest.mark.parametrize(
    "item",
    [
        pod(),
        workload(**ASKS),
        asking(nodeName="a"),
        asking(nodeSelector={"kubernetes.io/hostname": "a"}),
        asking(**affinity({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]})),
        asking() | {"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}},
    ],
)
def test_what_is_left_alone(enforce, item):
    assert enforce.answer(review(item), "mutate") == {"uid": "5b1e-7", "allowed": True}


def test_a_new_pod_with_nowhere_to_go_is_refused_rather_than_steered():
    admission = Admission(old_node("a", {"userns-guard.io/status": "incompatible"}), mode="enforce")
    assert admission.validate(admission.mutate(asking()))["status"]["message"].startswith("node-incompatible: ")


def test_a_ready_pod_is_injected_steered_and_marked(inject):
    after = inject.mutate(pod("app"))
    assert after["spec"] == asking(**affinity(STEERING))["spec"]
    assert "userns-guard.io/injected" in after["metadata"]["annotations"]


def test_an_injection_withheld_is_counted(inject):
    item = pod(**mounting(NFS))
    assert inject.mutate(item) == item
    assert inject.registry.get_sample_value("userns_guard_mutations_total", {"action": "withheld"}) == 1


@pytest.mark.parametrize("own", [{}, affinity([ZONE_A]), affinity([STEERING[0]]), {"affinity": {"podAffinity": {}}}])
def test_injection_is_withdrawn_when_a_later_webhook_makes_the_pod_unfit(inject, own):
    injected = inject.mutate(pod(**own))
    injected["spec"] |= mounting(NFS)
    after = inject.mutate(injected)
    assert (after["spec"], after["metadata"]["annotations"]) == (pod(**own | mounting(NFS))["spec"], {})


@pytest.mark.parametrize("mark", ["2020-01-01T00:00:00Z", "true", "2020-01-01"])
def test_a_mark_copied_from_another_pod_removes_nothing(inject, mark):
    item = asking(**mounting(NFS))
    item["metadata"]["annotations"] = {"userns-guard.io/injected": mark}
    assert inject.mutate(item)["spec"]["hostUsers"] is False


def test_fresh_marks_from_a_pod_of_another_name_remove_nothing(inject):
    marks = inject.mutate(pod("first"))["metadata"]["annotations"]
    item = asking(**mounting(NFS)) | {"metadata": {"name": "second", "annotations": marks}}
    assert inject.mutate(item)["spec"]["hostUsers"] is False
