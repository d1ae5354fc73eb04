"""Whether enforce is safe, what to fix first, and the register of exceptions."""

from datetime import timedelta

import pytest

from tests.support.judging import NOW, report_of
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
from userns_guard.ledger.records import Ledger, LedgerRow
from userns_guard.report.report import build_report
from userns_guard.sources.offline import FileSource

BAD = workload("Deployment", "web", **ASKS, **HIGH_UID)


def snapshot(*unlisted):
    return {"apiVersion": "userns-guard.io/v1", "kind": "Snapshot", "unlisted": unlisted}


def ledger(kind="Job", days_ago=1, would_refuse=3, **more):
    last = NOW - timedelta(days=days_ago)
    row = LedgerRow("default", kind, "build", "id-out-of-range", 3, last, last, would_refuse)
    return Ledger([row], NOW - timedelta(days=90), NOW, **more)


@pytest.mark.parametrize(
    ("items", "enforce"),
    [
        ([workload(**mounting(NFS))], "safe"),
        ([workload(**ASKS), node("a")], "safe"),
        ([BAD], "unsafe"),
        ([BAD, policy(exemptNamespaces=["default"])], "exempt"),
        ([workload(**ASKS)], "unknown"),
        ([workload(), namespace(inject="true")], "unknown"),
        ([workload(), snapshot("nodes", "persistentvolumes")], "safe"),
        ([workload(**ASKS), node("a"), snapshot("persistentvolumes")], "unknown"),
        ([BAD, workload(name="web")], "unknown"),
        ([workload(name="web"), workload(name="web")], "safe"),
        ([workload(), snapshot("cronjobs")], "unknown"),
        ([workload(), snapshot("namespaces")], "unknown"),
        ([workload(), snapshot("configmaps")], "unknown"),
        ([workload(), workload() | {"apiVersion": "example/v1", "kind": "Fleet"}], "unknown"),
    ],
)
def test_a_namespace_is_safe_only_where_that_is_known(tmp_path, items, enforce):
    (row,) = report_of(tmp_path, *items).namespaces
    assert row.enforce == enforce


@pytest.mark.parametrize(
    ("seen", "items", "enforce"),
    [
        (ledger(), [], "unsafe"),
        (ledger(days_ago=36), [], "safe"),
        (ledger(would_refuse=0), [], "safe"),
        (ledger(would_refuse=0, damaged=["guard/ledger-1: it has version 2"]), [], "unknown"),
        (ledger(), [namespace(exceptions=[exception("build", waive=["id-out-of-range"])])], "safe"),
        (ledger(), [namespace(exceptions=[exception("build")])], "unsafe"),
        (ledger("CronJob"), [workload("CronJob", "build")], "unknown"),
        (ledger(), [workload("Job", "build"), in_phase(owned(pod(), "Job", "build", "batch/v1"))], "safe"),
    ],
)
def test_the_ledger_speaks_for_what_is_gone(tmp_path, seen, items, enforce):
    report = report_of(tmp_path, namespace(), *items, ledger=seen)
    assert (report.namespaces[0].enforce, report.seen) == (enforce, tuple(seen.rows))


def test_a_ledger_that_may_not_be_read_is_not_an_empty_one(tmp_path):
    state = FileSource([str(write(tmp_path / "cluster.json", workload()))]).read()
    (row,) = build_report(state, None, NOW).namespaces
    assert (row.enforce, row.doubts) == ("unknown", ("the audit ledger could not be read",))


def test_holes_in_the_ledger_are_said(tmp_path):
    report = report_of(
        tmp_path, workload(), node("a"), ledger=ledger(dropped=7, damaged=["guard/ledger-1: it is damaged"])
    )
    assert report.notes == (
        "The ledger was full and dropped 7 counts.",
        "Part of the ledger was set aside: guard/ledger-1: it is damaged.",
    )


def test_a_fix_names_every_pool_that_an_operators_pods_need(tmp_path):
    nodes = [node(pool, {"pool": pool}, **OLD_KERNEL) for pool in "ab"]
    pods = [owned(pod(nodeSelector={"pool": pool}), "Cluster", "pg", "db.example/v1") for pool in "ab"]
    assert [fix.action for fix in report_of(tmp_path, *nodes, *pods).fixes] == ["Upgrade 2 nodes in pools a, b"]


def test_fixes_come_in_the_order_that_frees_the_most(tmp_path):
    old = {"nodeSelector": {"pool": "old"}}
    report = report_of(
        tmp_path,
        node("a", {"pool": "old"}, **OLD_KERNEL),
        node("b", {"pool": "new"}),
        *(workload(**old) for _ in range(3)),
        *(workload(**old, **mounting(NFS)) for _ in range(2)),
        workload(nodeSelector={"pool": "new"}, hostPID=True),
        workload(name="excepted", **old),
        namespace(exceptions=[exception("excepted")]),
    )
    assert [(fix.action, fix.frees, fix.helps) for fix in report.fixes] == [
        ("Upgrade 1 node in pool old", 3, 5),
        ("Move the data off NFS volumes", 2, 2),
        ("Remove hostNetwork, hostPID and hostIPC where they are not needed", 1, 1),
    ]


def test_the_register_shows_origin_status_and_cover(tmp_path):
    report = report_of(
        tmp_path,
        policy(exceptions=[exception("w*", namespace="*", expires="2027-01-09")]),
        namespace(exceptions=[exception("web", expires="2030-01-01"), exception("web"), exception("gone")]),
        namespace("sloppy", exceptions="- reason: x"),
        workload("Deployment", "web"),
    )
    web = ("Deployment default/web",)
    assert [(row.origin, row.entry, row.status, row.covers) for row in report.exceptions] == [
        ("policy", 1, "expired", web),
        ("annotation", 2, "active", web),
        ("annotation", 3, "active", ()),
        ("annotation", 1, "void", ()),
    ]
    assert "approvedBy and expires must be given" in report.namespaces[1].mistakes[0]
