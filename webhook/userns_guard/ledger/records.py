"""The ledger's stored format, and how counts are added up."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

MAX_ROWS_IN_SHARD = 1000
MAX_SHARD_BYTES = 512 * 1024
_MAX_WRITERS = 64
# Long enough for a monthly job to come round. What has not been seen for longer is taken to be gone for good.
REMEMBERED = timedelta(days=35)

# Not a rule: a pod that a namespace would have injected, and did not.
INJECTION_WITHHELD = "injection-withheld"

Key = tuple[str, str, str, str]
Time = Annotated[datetime, Meta(tz=True)]


class LedgerRow(Struct, rename="camel", frozen=True, gc=False):
    """How often one rule had a finding for one top-level owner."""

    namespace: str
    kind: str
    name: str
    rule: str
    count: int
    first: Time
    last: Time
    would_refuse: int = 0  # of `count`, the times that enforce mode refused or would have
    refused: int = 0  # of those, the times that it did
    message: str = ""  # the latest

    @property
    def key(self) -> Key:
        return self.namespace, self.kind, self.name, self.rule

    def plus(self, other: "LedgerRow") -> "LedgerRow":
        return replace(
            self if self.last > other.last else other,
            count=self.count + other.count,
            first=min(self.first, other.first),
            would_refuse=self.would_refuse + other.would_refuse,
            refused=self.refused + other.refused,
        )


class LedgerBatch(Struct, frozen=True):
    """One writer's counts since its last write. The number makes a repeated write harmless."""

    writer: str
    number: int
    since: datetime
    until: datetime
    rows: list[LedgerRow]
    dropped: int


class Shard(Struct, rename="camel", frozen=True):
    """Version 1 of one ConfigMap's data."""

    version: Literal[1]
    since: Time
    until: Time
    rows: list[LedgerRow] = []
    dropped: int = 0  # counts that there was no room for
    writers: dict[str, int] = {}  # the last batch taken from each, most recent last


class Ledger(Struct, rename="camel", frozen=True):
    """All shards together. `since` and `until` are None where no webhook has written any."""

    rows: list[LedgerRow] = []
    since: Time | None = None
    until: Time | None = None
    dropped: int = 0
    damaged: list[str] = []  # for each ConfigMap that was set aside, its name and why

    def within(self, namespace: str) -> "Ledger":
        """Only this namespace's rows, or all of them if it is empty."""
        return replace(self, rows=[row for row in self.rows if namespace in ("", row.namespace)])


def summed(rows: Iterable[LedgerRow]) -> list[LedgerRow]:
    by_key: dict[Key, LedgerRow] = {}
    for row in rows:
        known = by_key.get(row.key)
        by_key[row.key] = known.plus(row) if known else row
    return [by_key[key] for key in sorted(by_key)]


def with_batch(shard: Shard | None, batch: LedgerBatch) -> Shard:
    shard = shard or Shard(1, batch.since, batch.until)
    if shard.writers.get(batch.writer, 0) >= batch.number:
        return shard
    writers = [pair for pair in shard.writers.items() if pair[0] != batch.writer] + [(batch.writer, batch.number)]
    rows = summed((*shard.rows, *batch.rows))
    kept = _within_bounds(rows, batch.until)
    lost = sum(row.count for row in rows) - sum(row.count for row in kept)
    return Shard(
        1,
        min(shard.since, batch.since),
        max(shard.until, batch.until),
        kept,
        shard.dropped + batch.dropped + lost,
        dict(writers[-_MAX_WRITERS:]),
    )


def _within_bounds(rows: list[LedgerRow], now: datetime) -> list[LedgerRow]:
    """Drops expired rows first. Then namespaces take turns to keep a row, so a noisy one pushes out only its own."""
    if len(rows) <= MAX_ROWS_IN_SHARD and len(msgspec.json.encode(rows)) <= MAX_SHARD_BYTES:
        return rows
    turns: Counter[tuple[bool, str]] = Counter()
    ranked = []
    for row in sorted(rows, key=lambda row: (row.would_refuse > 0, row.last), reverse=True):
        gone = now - row.last > REMEMBERED
        turns[gone, row.namespace] += 1
        ranked.append(((gone, turns[gone, row.namespace]), row))
    ranked.sort(key=lambda pair: pair[0])
    kept, size = [], 0
    for _, row in ranked[:MAX_ROWS_IN_SHARD]:
        size += len(msgspec.json.encode(row)) + 1
        if size >= MAX_SHARD_BYTES:
            break
        kept.append(row)
    return sorted(kept, key=lambda row: row.key)
