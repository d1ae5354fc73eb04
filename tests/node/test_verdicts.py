"""Holds the engine's verdicts, and the causes that `diagnose` gives, against a real kubelet."""

import contextlib
import json
from collections import Counter

import pytest

from tests.node import settings
from tests.node.cluster import PATIENCE
from tests.node.table import DEPENDS, HIGH_ID, INVALID, NO_IDMAP, STARTS, assert_verdict, cases_for, judge, pod_of
from tests.support import objects
from tests.support.api import ApiError
from tests.support.waiting import wait_for

pytestmark = pytest.mark.node

AT_ONCE = 10
UNSETTLED = {"cause": "neither started nor failed"}


def is_expected(case, outcome):
    return outcome["cause"] in ((STARTS, NO_IDMAP) if case.fate == DEPENDS else (case.fate,))


def has_succeeded(pod):
    """Goes by the containers, as a busy kubelet can take minutes longer to set the phase."""
    ends = [each["state"].get("terminated", {}).get("exitCode") for each in pod["status"].get("containerStatuses", ())]
    return set(ends) == {0}


def look(cluster, namespace, cases):
    """What has become of each pod so far: {"cause": STARTS}, or its diagnosis."""
    started = {pod["metadata"]["name"] for pod in cluster.api.list("Pod", namespace) if has_succeeded(pod)}
    problems = json.loads(cluster.command("diagnose", "-n", namespace, "-o", "json").stdout)["problems"]
    stuck = {problem["name"]: problem["diagnosis"] for problem in problems}
    return {case.name: {"cause": STARTS} if case.name in started else stuck.get(case.name, UNSETTLED) for case in cases}


def start(cluster, namespace, cases):
    outcomes, created = {}, []
    for case in cases:
        try:
            cluster.api.create(pod_of(case, cluster), namespace)
            created.append(case)
        except ApiError as error:
            outcomes[case.name] = {"cause": INVALID, "evidence": error.message}

    def settled():
        # A pod may be unschedulable or unmounted on its way, so only the expected fate ends the wait early.
        outcomes.update(look(cluster, namespace, created))
        return all(is_expected(case, outcomes[case.name]) for case in created)

    with contextlib.suppress(AssertionError):  # each pod's own test says what is amiss
        wait_for(settled, PATIENCE)
    for case in created:
        cluster.api.delete("Pod", case.name, namespace, gracePeriodSeconds=1)
    return outcomes


@pytest.fixture(scope="module")
def trial(each_node):
    """Gives each case with its row from `check` and what became of its pod."""
    cluster, cases = each_node, cases_for(each_node)
    namespace, outcomes = cluster.namespace(), {}
    cluster.as_root_in(namespace, settings.DIRECTORY, "true")  # makes the directory
    rows = judge(cluster, namespace)
    for first in range(0, len(cases), AT_ONCE):
        outcomes |= start(cluster, namespace, cases[first : first + AT_ONCE])
    wait_for(lambda: not cluster.api.list("Pod", namespace), PATIENCE, "the pods to go")
    return [(case, rows[case.name], outcomes[case.name]) for case in cases]


def test_each_pod_fares_as_it_was_judged(trial, subtests):
    for case, row, outcome in trial:
        with subtests.test(case.name):
            assert_verdict(case, row)
            assert is_expected(case, outcome), outcome
            if outcome["cause"] in (HIGH_ID, NO_IDMAP):
                assert outcome["path"] in [finding["path"] for finding in row["findings"]], outcome


def test_no_blocked_pod_starts(trial, each_node, capsys):
    totals = Counter((row["verdict"], outcome["cause"]) for _, row, outcome in trial)
    versions = ", ".join(each_node.info[key] for key in ("kubeletVersion", "containerRuntimeVersion", "kernelVersion"))
    with capsys.disabled():
        print(f"\n\n{totals.total()} pods on {each_node.node}: {versions}")
        for (verdict, cause), count in sorted(totals.items()):
            print(f"{count:4}  {verdict:10} {cause}")
    assert totals["blocked", STARTS] == 0


def test_a_ready_pod_starts_exactly_if_its_rehearsal_passes(trial, each_node):
    ready = [(case, outcome) for case, row, outcome in trial if row["verdict"] == "ready"]
    if not ready:
        pytest.skip("no pod is ready on this node")
    namespace = each_node.namespace()
    for case, _ in ready:
        spec = {"suspend": True, "template": {"spec": pod_of(case, each_node)["spec"]}}
        each_node.api.create({"kind": "Job", "metadata": {"name": case.name}, "spec": spec}, namespace)
    found = {each["name"].rpartition("/")[2]: each for each in each_node.probe(namespace, "workload", "--all")}
    expected = {case.name: "passed" if outcome["cause"] == STARTS else "failed" for case, outcome in ready}
    assert {name: each["result"] for name, each in found.items()} == expected, found


def test_a_ready_pod_that_does_not_start_is_blocked_once_it_runs_with_host_users(trial, each_node):
    failing = [case for case, row, outcome in trial if row["verdict"] == "ready" and outcome["cause"] != STARTS]
    if not failing:
        pytest.skip("no pod is ready on this node")
    namespace = each_node.namespace()
    for case in failing:
        containers = [each | {"command": ["sleep", "3600"]} for each in case.spec["containers"]]
        spec = {"containers": containers, "terminationGracePeriodSeconds": 1} | each_node.on_node
        each_node.api.create(objects.workload("Deployment", case.name, **spec), namespace)
    each_node.kubectl("rollout", "status", "deployment", "-n", namespace, f"--timeout={PATIENCE}s")
    rows = json.loads(each_node.command("report", "-n", namespace, "-o", "json").stdout)["workloads"]
    assert {row["name"]: row["verdict"] for row in rows} == {case.name: "blocked" for case in failing}
