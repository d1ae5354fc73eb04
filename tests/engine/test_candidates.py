"""Candidate nodes, held against the real scheduler, and the index behind them against one that was built afresh."""

import random

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.control_plane import ControlPlane
from tests.support.judging import NOW, chosen_policy, inventory
from tests.support.objects import affinity, asking, mounting, node, pod
from tests.support.waiting import wait_for
from userns_guard.engine.decide import decide
from userns_guard.engine.resolve.candidates import allowed_by_spec
from userns_guard.model.cluster import Cluster, Scheduling
from userns_guard.model.decision import Occasion
from userns_guard.model.node_index import NodeIndex

NAMES = ["n0", "n1", "n2", "n3", "n4"]
KEYS, VALUES = ["a", "b", "c"], ["1", "2", "x"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]


def some(rng, choices, most):
    return rng.sample(choices, rng.randint(0, most))


def random_node(rng, name):
    labels = {key: rng.choice(VALUES) for key in some(rng, KEYS, 3)} | {"only": name}
    if rng.random() < 0.3:
        labels[rng.choice(["userns-guard.io/compatible", "userns-guard.io/status"])] = rng.choice(
            ["false", "incompatible"]
        )
    item = node(name, labels, kernelVersion=rng.choice(["5.15.0", "6.8.0", "6.12.0", "?"]))
    taints = [{"key": key, "value": rng.choice(VALUES), "effect": rng.choice(EFFECTS)} for key in some(rng, KEYS, 1)]
    item["status"] |= {"allocatable": {"pods": "9999"}, "capacity": {"pods": "9999"}}
    return item | {"spec": {"taints": taints}}


def random_term(rng):
    expressions = []
    for key in some(rng, KEYS, 2):
        operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
        values = {"In": rng.sample(VALUES, 2), "NotIn": rng.sample(VALUES, 1), "Gt": ["1"], "Lt": ["2"]}
        expressions.append({"key": key, "operator": operator, "values": values.get(operator, [])})
    fields = [{"key": "metadata.name", "operator": rng.choice(["In", "NotIn"]), "values": [rng.choice(NAMES)]}]
    return {"matchExpressions": expressions, "matchFields": fields if rng.random() < 0.3 else []}


def random_toleration(rng, key):
    matching = {"operator": "Exists"} if not key or rng.random() < 0.4 else {"value": rng.choice(VALUES)}
    return {"key": key, "effect": rng.choice(["", *EFFECTS])} | matching


def random_spec(rng):
    spec = {
        "nodeSelector": {rng.choice(KEYS): rng.choice(VALUES)} if rng.random() < 0.25 else {},
        "tolerations": [random_toleration(rng, key) for key in some(rng, ["", *KEYS], 3)],
    }
    return spec | (affinity(*(random_term(rng) for _ in range(rng.randint(1, 3)))) if rng.random() < 0.8 else {})


def test_candidates_agree_with_the_real_scheduler(tmp_path):
    rng = random.Random(7)
    nodes, specs = [random_node(rng, name) for name in NAMES], [random_spec(rng) for _ in range(80)]
    index = inventory(*nodes).cluster.nodes
    ours = {
        f"p{number}-{name}"
        for number, spec in enumerate(specs)
        for name in index.names(allowed_by_spec(inventory(pod(**spec)).manifests[0].workload.spec, Scheduling(), index))
    }
    with ControlPlane(tmp_path, scheduler=True) as plane:
        for item in nodes:
            plane.api.create(item)
        # One copy of each pod for each node, which the scheduler can put there or nowhere.
        for number, spec in enumerate(specs):
            for name in NAMES:
                narrowed = spec | {"nodeSelector": spec["nodeSelector"] | {"only": name}}
                plane.api.create(pod(f"p{number}-{name}", **narrowed), "default")

        def settled():
            pods = plane.api.list("Pod", "default")
            return all(item["status"].get("conditions") for item in pods) and pods

        placed = {item["metadata"]["name"] for item in wait_for(settled, 120) if "nodeName" in item["spec"]}
    assert placed == ours
    assert 80 < len(placed) < 320


@given(st.integers(0, 2**32))
def test_an_index_that_has_lived_answers_as_a_fresh_one_does(seed):
    rng = random.Random(seed)
    huge_pages = mounting({"emptyDir": {"medium": "HugePages"}})
    pods = inventory(*(asking(**random_spec(rng) | rng.choice([{}, huge_pages])) for _ in range(3))).manifests
    policies = [chosen_policy().policy, chosen_policy(nodes={"strict": True}).policy]
    lived = Cluster()
    for _ in range(12):
        name = rng.choice(NAMES)
        if rng.random() < 0.3:
            lived.nodes.pop(name, None)
        else:
            lived.nodes[name] = inventory(random_node(rng, name)).cluster.nodes[name]
        for manifest in pods:
            fresh, chosen = NodeIndex(), rng.choice(policies)
            fresh.update(sorted(lived.nodes.items(), reverse=True))
            first, *others = (
                decide(manifest.workload, replace(lived, nodes=nodes), chosen, Occasion.CHANGE, NOW)
                for nodes in (fresh, lived.nodes, lived.nodes.copy())
            )
            assert others == [first, first]
