"""Recorders in this process write to a real API server."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.control_plane import connect
from tests.support.judging import NOW, inventory
from tests.support.objects import pod, typed, workload
from tests.support.waiting import wait_for
from userns_guard.ledger import recorder as recorder_module
from userns_guard.ledger.recorder import LedgerRecorder
from userns_guard.ledger.records import MAX_ROWS_IN_SHARD, Ledger, LedgerRow
from userns_guard.ledger.store import SHARDS, LedgerStore, read_ledger, shard_of

# As the first release wrote it. Never edit it: every later release must read it.
VERSION_1 = json.loads(Path(__file__).with_name("version-1.json").read_text())
NAME = VERSION_1["metadata"]["name"]
WRITES = ("create", "update")


def workload_of(item, namespace="ci"):
    item["metadata"]["namespace"] = namespace
    return inventory(typed(item)).manifests[0].workload


BUILD = workload_of(workload("Job", "build"))


def count(recorder, subject=BUILD):
    recorder.record(subject, "id-out-of-range", "too high", NOW, would_refuse=True, refused=False)


def counts(client, home):
    return {row.name: row.count for row in read_ledger(client, home).rows}


def test_a_version_1_ledger_is_read_and_added_to(control_plane, client, home):
    def at(day, hour, minute=0):
        return datetime(2026, 11, day, hour, minute, tzinfo=UTC)

    control_plane.api.create(VERSION_1, home)
    row = LedgerRow("ci", "Job", "build", "id-out-of-range", 14, at(4, 9), at(9, 17, 12), 12, 3, "runAsUser is 100000.")
    assert read_ledger(client, home) == Ledger([row], at(2, 8), at(9, 17, 15), dropped=2)

    recorder = LedgerRecorder(LedgerStore(client, home))
    count(recorder)
    assert recorder.write()
    (row,) = json.loads(control_plane.api.get("ConfigMap", NAME, home)["data"]["ledger.json"])["rows"]
    assert (row["count"], row["wouldRefuse"], row["first"]) == (15, 13, "2026-11-04T09:00:00Z")


@pytest.mark.parametrize(
    ("data", "why"),
    [
        ({"ledger.json": VERSION_1["data"]["ledger.json"][:200]}, "it is damaged"),
        ({"ledger.json": '{"version": 1, "rows": "none"}'}, "it is damaged"),
        ({"ledger.json": "[" * 100_000}, "it is damaged"),
        ({}, "it is damaged"),
        ({"ledger.json": VERSION_1["data"]["ledger.json"].replace('"version":1', '"version":2')}, "it has version 2"),
    ],
    ids=["cut short", "wrong shape", "nested", "emptied", "newer"],
)
def test_what_cannot_be_read_is_set_aside_and_never_overwritten(control_plane, client, home, data, why):
    stored = control_plane.api.create(VERSION_1 | {"data": data}, home)
    recorder = LedgerRecorder(LedgerStore(client, home))
    for _ in range(2):
        count(recorder)
        assert recorder.write()
    assert control_plane.api.get("ConfigMap", NAME, home) == stored
    assert recorder.store.set_aside == {NAME}
    assert counts(client, home) == {"build": 2}
    (damage,) = read_ledger(client, home).damaged
    assert damage.startswith(f"{home}/{NAME}: {why}")


def test_a_ledger_that_was_deleted_does_not_claim_the_time_before(control_plane, client, home, monkeypatch):
    def write_on(day):
        monkeypatch.setattr(recorder_module, "_now", lambda: NOW + timedelta(day))
        assert recorder.write()

    monkeypatch.setattr(recorder_module, "_now", lambda: NOW)
    recorder = LedgerRecorder(LedgerStore(client, home))
    count(recorder)
    write_on(1)
    write_on(30)
    assert read_ledger(client, home).since == NOW
    control_plane.api.delete("ConfigMap", None, home)
    count(recorder)
    write_on(31)
    assert read_ledger(client, home).since == NOW + timedelta(30)


def test_a_write_that_is_stored_but_whose_reply_is_lost_counts_once(client, home, proxy):
    recorder = LedgerRecorder(LedgerStore(connect(str(proxy.kubeconfig)), home))
    for stored in (1, 2):  # a create, then an update
        count(recorder)
        with proxy.losing_replies(WRITES) as lost:
            recorder.write()
        assert lost.hits
        assert counts(client, home) == {"build": stored}
        assert recorder.write()
        assert counts(client, home) == {"build": stored}


@pytest.mark.parametrize("status", [403, 500])
def test_counts_are_kept_while_writes_fail(client, home, proxy, status):
    recorder = LedgerRecorder(LedgerStore(connect(str(proxy.kubeconfig)), home))
    with proxy.refusing(status, WRITES):
        for _ in range(3):
            count(recorder)
            assert not recorder.write()
    assert recorder.write_failures >= 3
    assert recorder.write()
    assert counts(client, home) == {"build": 3}


def test_a_replica_that_has_read_an_older_ledger_does_not_write_over_the_newer(client, home, proxy):
    slow, quick = (
        LedgerRecorder(LedgerStore(connect(str(proxy.kubeconfig)), home)),
        LedgerRecorder(LedgerStore(client, home)),
    )
    assert slow.write()
    for total in (2, 4):  # a create, then an update
        count(slow), count(quick)
        with ThreadPoolExecutor(1) as background, proxy.holding(("get",)) as read:
            written = background.submit(slow.write)
            wait_for(lambda: read.hits)
            assert quick.write()
        assert written.result()
        assert counts(client, home) == {"build": total}


def test_a_flood_between_two_writes_drops_only_the_flooders_counts(client, home):
    recorder = LedgerRecorder(LedgerStore(client, home))
    neighbour = next(name for n in range(100 * SHARDS) if shard_of(name := f"team-{n}") == shard_of("ci"))
    for n in range(3 * MAX_ROWS_IN_SHARD):
        count(recorder, workload_of(pod(f"flood.{n}")))
    count(recorder, workload_of(pod("quiet"), neighbour))
    assert recorder.write()
    ledger = read_ledger(client, home)
    assert "quiet" in counts(client, home)
    assert len(ledger.rows) == MAX_ROWS_IN_SHARD
    assert ledger.dropped == recorder.dropped == 2 * MAX_ROWS_IN_SHARD + 1
