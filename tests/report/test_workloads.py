"""One row for each top owner, from its template and its live pods."""

import pytest

from tests.support.judging import report_of
from tests.support.objects import (
    ASKS,
    HIGH_UID,
    NFS,
    OLD_KERNEL,
    exception,
    in_phase,
    mounting,
    namespace,
    node,
    owned,
    pod,
    policy,
    workload,
    write,
)
from userns_guard.sources.offline import FileSource

NODES = (node("new"), node("old", {"userns-guard.io/status": "incompatible"}, **OLD_KERNEL))
SIDECAR = {"name": "proxy", "image": "proxy", **HIGH_UID}
STEERING = [
    {"key": "userns-guard.io/compatible", "operator": "NotIn", "values": ["false"]},
    {"key": "userns-guard.io/status", "operator": "NotIn", "values": ["incompatible"]},
]


def affinity(**term):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def replica(name="web-5d8-a", annotations=None, **spec):
    made = pod(name, {"pod-template-hash": "5d8"}, **{"nodeName": "new"} | spec)
    return in_phase(owned(made, "ReplicaSet", "web-5d8", annotations=annotations or {}))


def revision(name, replicas, **spec):
    made = owned(workload("ReplicaSet", name, **spec), "Deployment", "web")
    return made | {"spec": made["spec"] | {"replicas": replicas}}


def only_row(folder, *items):
    (row,) = report_of(folder, *items).workloads
    return row


def rules(row):
    return [finding.rule for finding in row.findings]


def test_old_revisions_and_finished_pods_do_not_count(tmp_path):
    row = only_row(
        tmp_path,
        replica(**ASKS),
        replica("web-5d8-b"),
        in_phase(replica("web-5d8-c", hostPID=True), "Failed"),
        in_phase(replica("web-5d8-d", **ASKS), "Pending"),
        revision("web-111", 0, hostNetwork=True),
        revision("web-5d8", 3),
        workload("Deployment", "web"),
    )
    assert (row.title, row.state, row.findings) == ("Deployment default/web", "ready", ())
    assert (row.pods, row.running, row.running_in_user_namespace) == (3, 2, 1)


@pytest.mark.parametrize(
    ("items", "title"),
    [
        ([replica()], "Deployment default/web"),
        (
            [
                workload("CronJob", "nightly"),
                owned(workload("Job", "by-hand"), "CronJob", "nightly", "batch/v1"),
                owned(pod(), "Job", "by-hand", "batch/v1"),
            ],
            "CronJob default/nightly",
        ),
        ([owned(pod(), "Cluster", "pg-pgsql", "db.example/v1") for _ in "ab"], "Cluster default/pg-pgsql"),
        (
            [owned(workload("Deployment", name), "Suite", "all", "example/v1") for name in ("web", "api")],
            "Suite default/all",
        ),
        (
            [owned(pod("etcd-new"), "Node", "new", annotations={"kubernetes.io/config.mirror": "1"})],
            "Pod default/etcd-new",
        ),
        ([pod() | {"metadata": {"name": f"ci-{n}", "generateName": "ci-"}} for n in "ab"], "Pod default/ci"),
    ],
)
def test_everything_counts_under_its_top_owner(tmp_path, items, title):
    assert only_row(tmp_path, *items).title == title


def test_a_ring_of_owners_ends(tmp_path):
    ring = [owned(workload("Deployment", a), "Deployment", b) for a, b in ("ab", "ba")]
    assert len(report_of(tmp_path, *ring).workloads) == 2


def test_a_finding_is_listed_once_although_a_mesh_shifts_the_indexes(tmp_path):
    meshed = {
        "containers": [{"name": "proxy", "image": "proxy"}, *mounting(NFS)["containers"]],
        "volumes": [{"name": "envoy", "emptyDir": {}}, *mounting(NFS)["volumes"]],
    }
    (finding,) = only_row(tmp_path, workload("Deployment", "web", **mounting(NFS)), replica(**meshed)).findings
    assert (finding.path, finding.pod) == ("spec.template.spec.volumes[0]", None)


def test_a_sidecar_stops_replacements_but_not_a_change(tmp_path):
    meshed = replica("web-5d8-b", containers=[{"name": "app"}, SIDECAR], **ASKS)
    row = only_row(tmp_path, workload("Deployment", "web", **ASKS), replica(**ASKS), meshed)
    assert (row.verdict, row.denied, row.replacements_refused_by) == ("blocked", False, ("id-out-of-range",))
    assert [(f.pod, f.path) for f in row.findings] == [("web-5d8-b", "spec.containers[1].securityContext.runAsUser")]


def test_require_stops_a_change_but_only_an_operators_replacements(tmp_path):
    items = workload("Deployment", "web"), replica(), owned(pod(), "Cluster", "pg", "db.example/v1"), pod("bare")
    rows = report_of(tmp_path, namespace(require="true"), *items).workloads
    assert [(row.name, row.denied, row.replacements_refused_by, rules(row)) for row in rows] == [
        ("pg", True, ("userns-required",), ["userns-required"]),
        ("web", True, (), ["userns-required"]),
        ("bare", True, (), ["userns-required"]),
    ]


@pytest.mark.parametrize(
    ("expires", "allow_rollback", "enforce"),
    [
        ("2027-01-01", True, "safe"),
        ("2027-01-12", True, "safe"),
        ("2027-01-01", False, "unsafe"),
        ("2027-01-12", False, "unknown"),
        ("2027-06-30", False, "safe"),
    ],
)
def test_an_operators_pods_outlive_their_exception_only_with_allow_rollback(tmp_path, expires, allow_rollback, enforce):
    settings = policy(allowRollback=allow_rollback, exceptions=[exception("pg", namespace="default", expires=expires)])
    report = report_of(tmp_path, settings, namespace(require="true"), owned(pod(), "Cluster", "pg", "db.example/v1"))
    (row,) = report.namespaces
    assert row.enforce == enforce
    assert bool(report.workloads[0].replacements_refused_by) == (enforce == "unsafe")
    assert ("are refused after 2027-01-12" in str(row.doubts)) == (enforce == "unknown")


def test_a_job_made_from_a_cron_job_and_its_pod_share_its_exception(tmp_path):
    job = owned(workload("Job", "by-hand"), "CronJob", "backup", "batch/v1")
    items = workload("CronJob", "backup"), job, in_phase(owned(pod(), "Job", "by-hand", "batch/v1"))
    row = only_row(tmp_path, *NODES, namespace(inject="true", exceptions=[exception("backup")]), *items)
    assert (row.name, row.pods, row.excepted, row.injected) == ("backup", 1, True, False)


def test_an_expired_waiver_still_covers_replacements(tmp_path):
    waiver = policy(exceptions=[exception("web", namespace="default", expires="2027-01-01", waive=["id-out-of-range"])])
    row = only_row(tmp_path, waiver, workload("Deployment", "web", **ASKS, **HIGH_UID), replica(**ASKS, **HIGH_UID))
    assert (row.denied, row.replacements_refused_by) == (True, ())


def test_only_a_bare_pod_is_tied_to_its_node(tmp_path):
    items = workload("Deployment", "web"), replica(nodeName="old"), pod("bare", nodeName="old")
    web, bare = report_of(tmp_path, *NODES, *items).workloads
    assert (web.verdict, web.needs_steering, rules(bare)) == ("ready", True, ["node-incompatible"])


def test_a_debug_container_is_no_part_of_the_next_pod(tmp_path):
    assert only_row(tmp_path, replica(ephemeralContainers=[SIDECAR])).findings == ()


def test_our_own_injection_is_not_taken_for_asking(tmp_path):
    marks = {"userns-guard.io/injected": "2027-01-01T00:00:00Z"}
    injected = replica(annotations=marks, affinity=affinity(matchExpressions=STEERING), **ASKS)
    keeper = namespace(inject="true", exceptions=[exception("web")])
    row = only_row(tmp_path, *NODES, keeper, injected)
    assert (row.state, row.asks, row.denied, row.injected) == ("in-user-namespace", False, False, False)
    row = only_row(tmp_path, *NODES, namespace(inject="true"), injected)
    assert (row.injected, row.steered) == (True, True)


def test_our_own_steering_is_not_taken_for_a_constraint(tmp_path):
    steered = replica(affinity=affinity(matchExpressions=STEERING), **ASKS)
    row = only_row(tmp_path, NODES[1], workload("Deployment", "web", **ASKS), steered)
    assert (rules(row), row.denied, row.replacements_refused_by) == (["node-incompatible"], True, ())


def test_pods_that_differ_only_as_replicas_do_are_kept_once(tmp_path):
    def agent(name):
        pin = affinity(matchFields=[{"key": "metadata.name", "operator": "In", "values": [name]}])
        token = [{"name": f"kube-api-access-{name}x7", "projected": {}}]
        return owned(pod(nodeName=name, affinity=pin, volumes=token), "DaemonSet", "agent")

    def member(name):
        return owned(pod(name, **mounting(persistentVolumeClaim={"claimName": f"data-{name}"})), "StatefulSet", "db")

    database = workload("StatefulSet", "db", **mounting())
    database["spec"] |= {"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    items = *NODES, workload("DaemonSet", "agent"), agent("new"), agent("old"), database, member("db-0"), member("db-1")
    state = FileSource([str(write(tmp_path / "cluster.json", *items))]).read()
    assert [(each.pod_count, len(each.pods)) for each in state.workloads.deployed] == [(2, 1), (2, 1)]
    assert [*map(rules, report_of(tmp_path, *items).workloads)] == [["node-incompatible"], ["volume-unproven"]]


def test_a_copied_mark_is_not_taken_for_our_injection(tmp_path):
    copy = replica(annotations={"userns-guard.io/injected": "2026-01-01T00:00:00Z"}, **ASKS)
    copy["metadata"]["creationTimestamp"] = "2027-01-01T00:00:00Z"
    assert only_row(tmp_path, *NODES, copy).asks


def test_steering_by_a_renamed_label_is_not_taken_for_a_constraint(tmp_path):
    label = "example.org/userns"
    steering = [{"key": label, "operator": "NotIn", "values": ["false"]}, STEERING[1]]
    steered = replica(affinity=affinity(matchExpressions=steering), **ASKS)
    row = only_row(tmp_path, policy(nodes={"label": label}), node("barred", {label: "false"}), steered)
    assert (rules(row), row.denied) == (["node-incompatible"], True)


def test_a_copied_mark_does_not_make_our_steering_a_constraint(tmp_path):
    marks = {"userns-guard.io/injected": "2026-01-01T00:00:00Z", "userns-guard.io/steered": ""}
    copy = replica(annotations=marks, affinity=affinity(matchExpressions=STEERING), **ASKS)
    copy["metadata"]["creationTimestamp"] = "2027-01-01T00:00:00Z"
    assert rules(only_row(tmp_path, NODES[1], copy)) == ["node-incompatible"]
