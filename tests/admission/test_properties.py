"""What holds for any review."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.judging import Admission, judge, patched
from tests.support.objects import (
    HIGH_UID,
    NFS,
    REPLICA_SET_CONTROLLER,
    TEMPLATE_KINDS,
    affinity,
    mounting,
    node,
    old_node,
    pod,
    review,
    workload,
)

NODES = node("new", {"zone": "a"}), old_node("old", {"zone": "b", "userns-guard.io/status": "incompatible"})
ENFORCE = Admission(*NODES, mode="enforce", inject=True, require=True)
AUDIT = Admission(*NODES, inject=True, require=True)

expressions = st.sampled_from(
    [
        ("zone", "In", "a"),
        ("zone", "In", "b"),
        ("gpu", "DoesNotExist"),
        ("userns-guard.io/status", "NotIn", "incompatible"),
    ]
)
changes = st.one_of(
    st.sampled_from([{"hostUsers": value} for value in (False, True, None)]),
    st.sampled_from([HIGH_UID, mounting(NFS), {"hostPID": True}, {"nodeName": "old"}, {"nodeSelector": {"zone": "b"}}]),
    st.sampled_from(
        [{"affinity": value} for value in (None, {}, {"nodeAffinity": None}, {"nodeAffinity": {"new": 1}})]
    ),
    st.lists(st.lists(expressions, max_size=2), max_size=3).map(lambda terms: affinity(*terms)),
)
specs = st.lists(changes, max_size=4).map(lambda parts: {key: value for part in parts for key, value in part.items()})
metadata = st.sampled_from([{}, {"generateName": "a-"}, {"annotations": None}, {"annotations": {"a/b~c": "kept"}}])
pods = st.builds(lambda spec, meta: pod(**spec) | {"metadata": meta}, specs, metadata)
items = pods | st.builds(lambda kind, spec: workload(kind, **spec), st.sampled_from(TEMPLATE_KINDS), specs)
users = st.sampled_from(["alice", REPLICA_SET_CONTROLLER])
endpoints = st.sampled_from(["validate", "mutate"])
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@st.composite
def damaged_reviews(draw):
    item = draw(items)
    body = json.loads(json.dumps(review(item, draw(st.sampled_from([None, item])), user=draw(users))))
    for _ in range(draw(st.integers(0, 2))):
        holder, key = draw(st.sampled_from([place for place in places(body["request"]) if place[1] != "uid"]))
        holder[key] = draw(anything)
    return body


@settings(max_examples=400)
@given(damaged_reviews(), endpoints)
def test_any_review_gets_a_well_formed_reply(body, endpoint):
    response = ENFORCE.answer(body, endpoint)
    assert response["uid"] == "5b1e-7"
    assert response["allowed"] or (endpoint, response["status"]["code"]) == ("validate", 403)
    assert ("patch" in response) == ("patchType" in response) <= (endpoint == "mutate")
    assert all(warning.isprintable() for warning in response.get("warnings", []))
    assert all(
        re.fullmatch("[a-z]+", key) and type(text) is str for key, text in response.get("auditAnnotations", {}).items()
    )
    patched(body["request"]["object"], response)


@given(damaged_reviews(), endpoints)
def test_audit_mode_never_refuses_or_patches(body, endpoint):
    response = AUDIT.answer(body, endpoint)
    assert response["allowed"]
    assert "patch" not in response


def is_kept(before, after):
    if isinstance(before, dict):
        return all(is_kept(value, after.get(key)) for key, value in before.items())
    if isinstance(before, list):
        return len(after) >= len(before) and all(map(is_kept, before, after))
    return before is None or before == after


@settings(max_examples=300)
@given(pods, users)
def test_a_patch_only_adds_and_a_second_one_changes_nothing(item, user):
    once = ENFORCE.mutate(item, user=user)
    assert is_kept(item, once)
    assert once["spec"].get("hostUsers") in (item["spec"].get("hostUsers"), False)
    assert ENFORCE.answer(review(once, user=user), "mutate") == {"uid": "5b1e-7", "allowed": True}


@given(pods)
def test_mutation_and_validation_together_refuse_what_check_does(item):
    denied = judge(item, *NODES, mode="enforce", inject=True, require=True).denied
    assert ENFORCE.validate(ENFORCE.mutate(item))["allowed"] != denied
