"""A workload that schedules without us, and that we call ready, schedules after steering: asked of the real scheduler.

Each random trial has nodes of its own and runs twice, in two namespaces: as written, and as the webhook changes it.
"""

import json
import random
from collections import Counter

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.judging import Admission, judge
from tests.support.objects import claim, namespace, node, pod, storage_class, workload
from tests.support.processes import userns_guard
from tests.support.waiting import wait_for

TRIALS = 80
WIDGET, HOSTNAME = "example.org/widget", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
POLICY = {"mode": "enforce", "levels": {"device-access": "ignore"}}


class Trial:
    def __init__(self, number):
        self.rng = rng = random.Random(number)
        self.name, self.number, self.zone = f"t{number}", number, f"zone-{number}"
        self.replicas = rng.randint(1, 3)
        self.nodes = [self._node(index) for index in range(rng.randint(2, 4))]
        self.spec = {"hostUsers": False, "nodeSelector": {"trial": self.name}} | self._constraint()
        self.has_host_port = "affinity" not in self.spec and rng.random() < 0.15
        self.limits = {WIDGET: 1} if rng.random() < 0.4 else {}
        selector = {"scheduler.alpha.kubernetes.io/node-selector": f"{self.zone}={rng.choice('ab')}"}
        self.annotations = selector if rng.random() < 0.25 else {}
        self.storage_class = self._storage_class() if rng.random() < 0.25 else None

    def _node(self, index):
        rng, name = self.rng, f"{self.name}-{index}"
        labels = {"trial": self.name, HOSTNAME: name, self.zone: rng.choice("ab")}
        old = index == 0 or rng.random() < 0.15
        if old or rng.random() < 0.1:  # on a good node, the label is out of date
            labels["userns-guard.io/status"] = "incompatible"
        item = node(name, labels, kernelVersion="5.15.0" if old else "6.8.0")
        item["status"] |= {key: {"pods": "99", WIDGET: "99"} for key in ("allocatable", "capacity")}
        taint = rng.choice([WIDGET, "readiness.k8s.io/network", "dedicated", *[""] * 6])
        return item | {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []}}

    def _constraint(self):
        rng = self.rng
        term = {"topologyKey": rng.choice([HOSTNAME, self.zone]), "labelSelector": {"matchLabels": {"app": "app"}}}
        counting = rng.choice([{}, {"minDomains": 2}, {"nodeAffinityPolicy": "Ignore", "topologyKey": self.zone}])
        spread = term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | counting
        return rng.choice(
            [
                {},
                {},
                {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}},
                {"affinity": {"podAffinity": {REQUIRED: [term]}}},
                {"topologySpreadConstraints": [spread]},
            ]
        )

    def _storage_class(self):
        terms = [{"matchLabelExpressions": [{"key": self.zone, "values": [self.rng.choice("ab")]}]}]
        mode = "WaitForFirstConsumer"
        return storage_class(self.name, "ebs.csi.aws.com", volumeBindingMode=mode, allowedTopologies=terms)

    def _pod_spec(self, claim_name, port=80):
        ports = [{"containerPort": 80, "hostPort": port}] if self.has_host_port else []
        container = {"name": "app", "image": "app", "ports": ports, "resources": {"limits": self.limits}}
        if not self.storage_class:
            return self.spec | {"containers": [container]}
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}]
        return self.spec | {"containers": [container], "volumes": volumes}

    @property
    def cluster_objects(self):
        return [*self.nodes, *filter(None, [self.storage_class])]

    @property
    def stateful_set(self):
        item = workload("StatefulSet", "app", **self._pod_spec("data"))
        item["spec"]["replicas"] = self.replicas
        if self.storage_class:
            item["spec"]["volumeClaimTemplates"] = [claim("data", storageClassName=self.name)]
        return item

    def decision(self):
        return judge(self.stateful_set, namespace(annotations=self.annotations), *self.cluster_objects, **POLICY)

    def run(self, api, steered):
        """Makes the pods that a StatefulSet would. The webhook sees each one after the built-in admission plugins."""
        where = f"{self.name}-{'steered' if steered else 'plain'}"
        api.create(namespace(where, annotations=self.annotations))
        names = [f"app-{ordinal}" for ordinal in range(self.replicas)]
        claims = [claim(name, storageClassName=self.name) for name in names if self.storage_class]
        webhook = Admission(namespace(annotations=self.annotations), *self.cluster_objects, *claims, **POLICY)
        for item in claims:
            api.create(item, where)
        for name in names:
            item = pod(name, {"app": "app"}, **self._pod_spec(name, 81 if steered else 80))
            if steered:
                admitted = item | {"spec": api.create(item, where, dry_run=True)["spec"]}
                item["spec"]["affinity"] = webhook.mutate(admitted)["spec"].get("affinity")
            api.create(item, where)


def placements(api):
    """Maps each namespace to its pods' nodes, with None for a Pending pod, once the scheduler has tried them all."""
    # No provisioner runs here. The scheduler names its choice on the PVC, and then waits for one.
    chosen = {
        (meta["namespace"], meta["name"]): meta.get("annotations", {}).get("volume.kubernetes.io/selected-node")
        for meta in (item["metadata"] for item in api.list("PersistentVolumeClaim"))
    }
    found = {}
    for item in api.list("Pod"):
        where, name = item["metadata"]["namespace"], item["metadata"]["name"]
        placed = item["spec"].get("nodeName") or chosen.get((where, name))
        assert placed or item["status"].get("conditions"), f"{where}/{name} has not been tried"
        found.setdefault(where, []).append(placed)
    return found


@pytest.mark.parametrize("plugins", ["", "PodNodeSelector,ExtendedResourceToleration"])
def test_a_ready_workload_schedules_after_steering(tmp_path, plugins):
    trials = [Trial(number) for number in range(TRIALS)]
    decisions = {trial: trial.decision() for trial in trials}
    nodes = {item["metadata"]["name"]: item["status"]["nodeInfo"] for trial in trials for item in trial.nodes}
    good = {name for name, info in nodes.items() if info["kernelVersion"] == "6.8.0"}

    def holds():
        placed, seen = placements(plane.api), Counter()
        for trial, decision in decisions.items():
            plain, steered = placed[f"{trial.name}-plain"], placed[f"{trial.name}-steered"]
            if all(plain):
                starts = good.issuperset(steered)
                seen[decision.verdict, starts] += 1
                assert starts or decision.verdict != "ready", f"{trial.name} is ready, and went to {steered}"
                assert not (decision.denied and good.issuperset(plain)), f"{trial.name} is refused, and would start"
        return seen

    with ControlPlane(tmp_path, scheduler=True, flags=[f"--enable-admission-plugins={plugins}"]) as plane:
        for item in (item for trial in trials for item in trial.cluster_objects):
            plane.api.create(item)
        for trial in trials:
            trial.run(plane.api, steered=False)
            trial.run(plane.api, steered=True)
        seen = wait_for(holds, 120)
    # The trials do reach both sides of the line.
    assert seen["ready", True] >= 20
    assert seen["uncertain", False] >= 5
    assert seen["blocked", False] >= 3


@pytest.fixture
def plane(tmp_path):
    with ControlPlane(tmp_path) as plane:
        yield plane


def test_a_snapshot_holds_all_that_decides_where_a_pod_lands(plane, tmp_path):
    trials = [Trial(number) for number in range(30)]
    six_one = {"hostUsers": False, "nodeSelector": {"kernel": "6.1"}}
    plane.api.create(node("six-one", {"kernel": "6.1"}, kernelVersion="6.1.0"))
    for name, spec in {
        "no-token": six_one | {"automountServiceAccountToken": False},
        "own-account": six_one | {"serviceAccountName": "app"},
        "fargate": {"schedulerName": "fargate-scheduler"},
    }.items():
        plane.api.create(workload("Deployment", name, **spec), "default")
    for trial in trials:
        for item in (namespace(trial.name, annotations=trial.annotations), *trial.cluster_objects):
            plane.api.create(item)
        plane.api.create(trial.stateful_set, trial.name)

    def messages(done):
        rows = json.loads(done.stdout)["workloads"]
        return {(row["namespace"], row["name"]): [finding["message"] for finding in row["findings"]] for row in rows}

    plane.userns_guard("snapshot", tmp_path / "cluster.json", check=True)
    live = messages(plane.userns_guard("report", "-o", "json"))
    assert messages(userns_guard("report", "--from", tmp_path / "cluster.json", "-o", "json")) == live
    for words in ("anti-affinity", "spread", "hostPort", "PodNodeSelector", "no token", "Fargate"):
        assert words in str(live)
