"""Holds the engine's verdicts, and the causes that `diagnose` gives, against a real kubelet."""

import contextlib
import json
from collections import Counter

import pytest

from tests.node import settings
from tests.node.table import CASES, DEPENDS, HIGH_ID, IMAGE_ID, INVALID, NO_IDMAP, STARTS, assert_verdict, judge, pod_of
from tests.support.api import ApiError
from tests.support.waiting import wait_for

pytestmark = pytest.mark.node

AT_ONCE = 10
UNSETTLED = {"cause": "neither started nor failed"}


def is_expected(case, outcome):
    return outcome["cause"] in ((STARTS, NO_IDMAP) if case.fate == DEPENDS else (case.fate,))


def look(cluster, namespace, cases):
    """What has become of each pod so far: {"cause": STARTS}, or its diagnosis."""
    phases = {pod["metadata"]["name"]: pod["status"]["phase"] for pod in cluster.api.list("Pod", namespace)}
    problems = json.loads(cluster.command("diagnose", "-n", namespace, "-o", "json").stdout)["problems"]
    stuck = {problem["name"]: problem["diagnosis"] for problem in problems}
    return {
        case.name: {"cause": STARTS} if phases.get(case.name) == "Succeeded" else stuck.get(case.name, UNSETTLED)
        for case in cases
    }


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
        wait_for(settled, 90)
    for case in created:
        cluster.api.delete("Pod", case.name, namespace, gracePeriodSeconds=1)
    return outcomes


@pytest.fixture(scope="module")
def trial(cluster):
    namespace, outcomes = cluster.namespace(), {}
    cluster.as_root_in(namespace, settings.DIRECTORY, "true")  # makes the directory
    rows = judge(cluster, namespace)
    for first in range(0, len(CASES), AT_ONCE):
        outcomes |= start(cluster, namespace, CASES[first : first + AT_ONCE])
    return rows, outcomes


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_pod_fares_as_it_was_judged(trial, case):
    row, outcome = (found[case.name] for found in trial)
    assert_verdict(case, row)
    assert is_expected(case, outcome), outcome
    if outcome["cause"] in (HIGH_ID, NO_IDMAP):
        assert outcome["path"] in [finding["path"] for finding in row["findings"]], outcome


def test_no_blocked_pod_starts_and_every_ready_one_does_but_for_its_image(trial, cluster, capsys):
    rows, outcomes = trial
    totals = Counter((rows[name]["verdict"], outcome["cause"]) for name, outcome in outcomes.items())
    versions = ", ".join(cluster.info[key] for key in ("kubeletVersion", "containerRuntimeVersion", "kernelVersion"))
    with capsys.disabled():
        print(f"\n\n{totals.total()} pods on {versions}")
        for (verdict, cause), count in sorted(totals.items()):
            print(f"{count:4}  {verdict:10} {cause}")
    assert totals["blocked", STARTS] == 0
    assert {cause for verdict, cause in totals if verdict == "ready"} <= {STARTS, IMAGE_ID}


def test_on_containerd_1_a_plain_pod_is_blocked_and_does_not_start(any_cluster):
    if not any_cluster.has_old_runtime:
        pytest.skip("the node does not have containerd 1")
    case, namespace = CASES[0]._replace(fate="runtime-unsupported"), any_cluster.namespace()
    checked = any_cluster.command("check", "-", "--live", "-n", namespace, stdin=json.dumps(pod_of(case, any_cluster)))
    assert checked.returncode == 1
    assert "node-incompatible" in checked.stdout
    outcome = start(any_cluster, namespace, [case])[case.name]
    assert is_expected(case, outcome), outcome
