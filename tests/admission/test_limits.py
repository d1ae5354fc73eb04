"""What one review may cost: no cache outgrows its size, and no lengthy work runs on the event loop."""

import gc
import json
import time
import tracemalloc

import pytest

from tests.support.judging import Admission, judge, rules_of
from tests.support.objects import (
    HIGH_UID,
    affinity,
    asking,
    container,
    mounting,
    namespace,
    node,
    old_node,
    owned,
    review,
    workload,
)
from userns_guard.admission.view import Deadline, LengthyReviewError
from userns_guard.engine.resolve import pending
from userns_guard.model.cache import BoundedCache, cached

MIB = 2**20
TERMS = affinity(*([("rank", "Gt", str(number))] for number in range(2001)))
COMPARING = {"tolerations": [{"key": "rank", "operator": "Gt", "value": str(number)} for number in range(17)]}


def test_a_cache_is_limited_by_bytes_and_returns_what_it_cannot_keep():
    cache = BoundedCache(mib=1)
    for number in range(100):
        assert cache.put(number, [{"text": f"{number:100000}"}]) == cache[number]
        assert len(cache) <= 10
    assert cache.put("large", "x" * MIB) == "x" * MIB
    assert "large" not in cache
    assert 99 in cache


def test_a_cached_function_runs_once_for_the_same_arguments():
    calls = []
    noted = cached(mib=1)(lambda *arguments: calls.append(arguments))
    noted(1, "a"), noted(1, "b"), noted(1, "a")
    assert calls == [(1, "a"), (1, "b")]


def stateful_set(templates, replicas, **claim):
    item = workload("StatefulSet", "db", hostUsers=False, **mounting())
    claims = [{"metadata": {"name": f"data{number or ''}"}, "spec": claim} for number in range(templates)]
    item["spec"] |= {"replicas": replicas, "volumeClaimTemplates": claims}
    return item


KEYED_BY_THE_CALLER = {
    "toleration": lambda text: review(asking(tolerations=[{"key": text}])),
    "label": lambda text: review(asking(**affinity([(text, "Exists"), (text, "Gt", "1")]))),
    "image": lambda text: review(asking(**container(image=text))),
    "hostPath": lambda text: review(asking(**mounting({"hostPath": {"path": text}}))),
    "driver": lambda text: review(asking(**mounting({"csi": {"driver": text}}))),
    "attribute": lambda text: review(asking(**mounting({"csi": {"driver": "a", "volumeAttributes": {"a": text}}}))),
    "StorageClass": lambda text: review(stateful_set(1, 1, storageClassName=text)),
    "owner": lambda text: review(owned(asking(**HIGH_UID), text, "a")),
    "namespace": lambda text: review(asking(), namespace=text),
    "annotation": lambda text: review(namespace(text[:9], annotations={"userns-guard.io/other": text})),
}


@pytest.mark.parametrize("field", KEYED_BY_THE_CALLER)
def test_long_texts_that_never_repeat_are_not_kept(field):
    admission, make = Admission(node("a")), KEYED_BY_THE_CALLER[field]
    room = {"namespace": 16, "annotation": 16, "StorageClass": 4, "attribute": 4}.get(field, 2)
    admission.answer(make("a"))
    tracemalloc.start()
    try:
        for number in range(4 * (room + 2)):
            admission.answer(make(f"a{number:08}" + "x" * (MIB // 4)))
        gc.collect()  # a lengthy review's copy of the nodes refers to itself
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < (room + 1) * MIB


MANY = range(1000)
LENGTHY = {
    "terms": asking(**TERMS),
    "tolerations": asking(tolerations=[{"key": f"k{number}"} for number in MANY]),
    "spread": asking(topologySpreadConstraints=[{"topologyKey": f"k{number}"} for number in MANY]),
    "anti-affinity": asking(
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{} for _ in MANY]}}
    ),
    "containers": asking(containers=[{} for _ in MANY]),
    "volumes": asking(volumes=[{"name": f"v{number}"} for number in MANY]),
    "groups": asking(securityContext={"supplementalGroups": list(MANY)}),
    "text": asking(**container(image="x" * 100_000)),
    "replicas": stateful_set(200, 10**9),
    "exceptions": namespace(exceptions="- {}\n" * 1000),
    "aliases": namespace(exceptions="- &a {}\n- *a"),
}


@pytest.mark.parametrize("item", LENGTHY.values(), ids=LENGTHY)
def test_a_lengthy_review_is_judged_neither_on_the_event_loop_nor_under_the_lock(item):
    admission, body = Admission(node("a")), json.dumps(review(item)).encode()
    for deadline in (None, Deadline(float("inf"))):
        with pytest.raises(LengthyReviewError):
            admission.reviewer.reply("validate", body, time.monotonic(), deadline)
    assert admission.validate(item)["allowed"]


@pytest.mark.parametrize(("spec", "limit"), [(TERMS, "the 2,000 that"), (COMPARING, "the 16 that")])
def test_past_a_limit_a_pod_is_warned_and_not_refused_for_its_nodes(spec, limit):
    declaring = node("b", {"rank": "5"})
    declaring["status"]["declaredFeatures"] = ["UserNamespacesHostNetworkSupport"]
    decision = judge(workload("DaemonSet", hostUsers=False, hostNetwork=True, **spec), old_node("a"), declaring)
    assert rules_of(decision) == ["node-unproven"]
    assert limit in decision.findings[0].message
    assert not decision.denied
    assert judge(asking(**spec, **HIGH_UID), declaring).denied


def test_too_many_topology_domains_give_a_warning(monkeypatch):
    barred = {"userns-guard.io/status": "incompatible"}
    nodes = [each for n in "123" for each in (node(f"a{n}", {"rack": n}), old_node(f"b{n}", {"rack": n} | barred))]
    pod = asking(topologySpreadConstraints=[{"topologyKey": "rack"}] * 5)
    monkeypatch.setattr(pending, "MAX_DOMAINS", 3)
    assert rules_of(judge(pod, *nodes)) == []
    monkeypatch.setattr(pending, "MAX_DOMAINS", 2)
    decision = judge(pod, *nodes)
    assert "more topology domains than the 2 that are checked" in decision.findings[0].message
    assert not decision.denied
