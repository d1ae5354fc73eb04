"""Counts in memory on the admission path, to be written from another thread."""

import logging
import secrets
import threading
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

from userns_guard.catalog.kinds import qualified_kind
from userns_guard.kube.errors import ClusterError
from userns_guard.ledger.records import MAX_ROWS_IN_SHARD, Key, LedgerBatch, LedgerRow
from userns_guard.ledger.store import SHARDS, LedgerStore, shard_of
from userns_guard.model.text import shorten
from userns_guard.model.workload import Owner, Workload

WRITE_EVERY_SECONDS = 5.0
# With nothing to count, a write still says that someone was watching.
_HEARTBEAT = timedelta(minutes=15)
# When a shard's worth of rows is waiting, as many again are kept for namespaces that have fewer than this.
_FAIR_SHARE = 50
_LAST_WRITE_SECONDS = 8.0

log = logging.getLogger(__name__)


class _PendingCounts:
    """One shard's counts since its last batch. It claims no earlier time, as the ledger may have been deleted."""

    def __init__(self, since: datetime) -> None:
        self.since = since
        self.rows: dict[Key, LedgerRow] = {}
        self.overflow = 0
        self._rows_by_namespace: Counter[str] = Counter()

    def add(self, row: LedgerRow) -> None:
        if known := self.rows.get(row.key):
            self.rows[row.key] = known.plus(row)
        elif len(self.rows) < MAX_ROWS_IN_SHARD * (2 if self._rows_by_namespace[row.namespace] < _FAIR_SHARE else 1):
            self.rows[row.key] = row
            self._rows_by_namespace[row.namespace] += 1
        else:
            self.overflow += 1


class LedgerRecorder:
    def __init__(self, store: LedgerStore) -> None:
        self.store = store
        self.write_failures = 0
        self.dropped = 0
        self._writer = secrets.token_hex(8)
        self._batches = 0
        self._last_batch: datetime | None = None
        self._lock = threading.Lock()
        self._waiting = [_PendingCounts(_now()) for _ in range(SHARDS)]
        self._unconfirmed: dict[int, LedgerBatch] = {}
        self._writing = threading.Lock()

    def record(
        self, workload: Workload, rule: str, message: str, now: datetime, *, would_refuse: bool, refused: bool
    ) -> None:
        # Whoever can reach the webhook can send anything, so even lengths that the API server ensures are capped.
        kind, name = ledger_name(workload.top_owner)
        second = now.replace(microsecond=0)
        names = workload.namespace[:63], kind[:63], name[:253]
        row = LedgerRow(*names, rule, 1, second, second, int(would_refuse), int(refused), shorten(message, 240))
        with self._lock:
            self._waiting[shard_of(row.namespace)].add(row)

    def finish(self) -> None:
        """Writes one last time, and retries for as long as a terminating pod can spare."""
        written = threading.Event()

        def keep_trying() -> None:
            while not self.write(final=True):
                time.sleep(0.5)
            written.set()

        threading.Thread(target=keep_trying, name="ledger-finish", daemon=True).start()
        if not written.wait(_LAST_WRITE_SECONDS):
            log.error("the last write of the ledger failed; the counts since the one before may be lost")

    def write(self, *, final: bool = False) -> bool:
        """Stores everything counted so far, and returns whether that succeeded."""
        with self._writing:
            now, complete = _now(), True
            heartbeat = final or self._last_batch is None or now - self._last_batch > _HEARTBEAT
            for shard in range(SHARDS):
                try:
                    self._send(shard)
                    self._gather(shard, now, even_if_empty=heartbeat and shard == 0)
                    self._send(shard)
                except ClusterError as error:
                    self.write_failures += 1
                    if complete:
                        log.warning("the ledger could not be written; counts are kept", extra={"cause": str(error)})
                    complete = False
            return complete

    def _gather(self, shard: int, now: datetime, *, even_if_empty: bool) -> None:
        with self._lock:
            waiting, self._waiting[shard] = self._waiting[shard], _PendingCounts(now)
        if waiting.rows or even_if_empty:
            self._batches += 1
            self._last_batch = now
            self._unconfirmed[shard] = LedgerBatch(
                self._writer, self._batches, waiting.since, now, [*waiting.rows.values()], waiting.overflow
            )

    def _send(self, shard: int) -> None:
        """A batch stays as it is until it is confirmed: a write that seemed to fail may have been stored."""
        if batch := self._unconfirmed.get(shard):
            self.dropped += self.store.add(shard, batch)
            del self._unconfirmed[shard]


def ledger_name(owner: Owner) -> tuple[str, str]:
    """A row has no API group, so the kind carries it where two kinds have one name."""
    return qualified_kind(owner.group, owner.kind), owner.name


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
