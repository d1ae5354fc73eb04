"""What a full shard keeps, and that it owns up to the rest."""

from collections import Counter
from datetime import timedelta

import msgspec

from tests.support.judging import NOW
from userns_guard.ledger.records import (
    MAX_ROWS_IN_SHARD,
    MAX_SHARD_BYTES,
    REMEMBERED,
    LedgerBatch,
    LedgerRow,
    with_batch,
)

EARLIER = NOW - timedelta(days=1)


def row(namespace, name, when=NOW, **fields):
    return LedgerRow(namespace, "Job", str(name), "host-path", 2, when, when, **fields)


def shard_of(rows):
    shard = with_batch(None, LedgerBatch("writer", 1, NOW, NOW, rows, 0))
    assert sum(kept.count for kept in shard.rows) + shard.dropped == sum(given.count for given in rows)
    return shard


def test_a_noisy_namespace_pushes_out_only_its_own_rows():
    shard = shard_of([row("quiet", n, EARLIER) for n in range(100)] + [row("noisy", n) for n in range(3000)])
    assert Counter(kept.namespace for kept in shard.rows) == {"quiet": 100, "noisy": MAX_ROWS_IN_SHARD - 100}


def test_what_enforce_would_refuse_outlasts_newer_warnings():
    refusal = row("ci", "nightly", EARLIER, would_refuse=2)
    assert refusal in shard_of([refusal, *(row("ci", n) for n in range(3000))]).rows


def test_namespaces_that_are_long_gone_do_not_push_out_a_live_one():
    gone = [row(f"preview-{n}", "app", EARLIER - REMEMBERED) for n in range(2000)]
    shard = shard_of(gone + [row("live", n) for n in range(100)])
    assert Counter(kept.namespace for kept in shard.rows)["live"] == 100


def test_long_rows_are_bounded_by_their_bytes():
    shard = shard_of([row("ci", f"{n:0253}", message="\N{ELEPHANT}" * 240) for n in range(MAX_ROWS_IN_SHARD)])
    assert 0.9 * MAX_SHARD_BYTES < len(msgspec.json.encode(shard.rows)) <= MAX_SHARD_BYTES


def test_replicas_that_come_and_go_do_not_make_it_grow():
    shard = None
    for replica in range(500):
        shard = with_batch(shard, LedgerBatch(f"{replica:016}", 1, NOW, NOW, [row("ci", "build")], 0))
    assert [kept.count for kept in shard.rows] == [1000]
    assert len(shard.writers) < 100
