"""The controller's migration records. Most changes can wait, and are written together for each namespace."""

from collections.abc import Iterator

from msgspec.structs import replace

from userns_guard.model.cluster import Cluster
from userns_guard.model.errors import GuardError
from userns_guard.model.migration import NO_MIGRATIONS, Migration, NamespaceMigrations
from userns_guard.model.workload import Owner
from userns_guard.records.config_maps import MIGRATION_RECORDS, RecordStore
from userns_guard.workloads.names import WorkloadKey


class MigrationRecords:
    def __init__(self, cluster: Cluster, store: RecordStore) -> None:
        self._cluster, self.store = cluster, store
        self._unwritten: dict[str, dict[Owner, Migration | None]] = {}  # None removes it
        # Those that are not worth storing: a one-off Job's, and the baseline of a workload that nothing injects yet
        self._in_memory: dict[WorkloadKey, Migration] = {}

    def get(self, key: WorkloadKey) -> Migration | None:
        unwritten = self._unwritten.get(key.namespace, {})
        stored = unwritten[key.owner] if key.owner in unwritten else self._stored(key.namespace).of(key.owner)
        return stored or self._in_memory.get(key)

    def put(self, key: WorkloadKey, record: Migration | None, *, store: bool = True) -> None:
        self._in_memory.pop(key, None)
        if self.get(key) != (wanted := record if store else None):
            self._unwritten.setdefault(key.namespace, {})[key.owner] = wanted
        if record and not store:
            self._in_memory[key] = record

    def write(self, key: WorkloadKey, record: Migration) -> None:
        """At once. If that fails, the record stays as it was."""
        self._change(key.namespace, self._unwritten.get(key.namespace, {}) | {key.owner: record})
        self._in_memory.pop(key, None)

    def flush(self, only: str = "") -> None:
        """One namespace's trouble holds up no other."""
        errors = []
        for namespace, changes in list(self._unwritten.items()):
            try:
                if only in ("", namespace):
                    self._change(namespace, changes)
            except GuardError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def keys(self, namespace: str) -> Iterator[WorkloadKey]:
        yield from (WorkloadKey(namespace, Owner.from_key(name)) for name in self._stored(namespace).workloads)

    def _stored(self, namespace: str) -> NamespaceMigrations:
        return self._cluster.migrations.get(namespace, NO_MIGRATIONS)

    def _change(self, namespace: str, changes: dict[Owner, Migration | None]) -> None:
        def edit(stored: NamespaceMigrations) -> NamespaceMigrations:
            merged = stored.workloads | {owner.key: record for owner, record in changes.items()}
            return replace(stored, workloads={name: record for name, record in merged.items() if record})

        self.store.change(MIGRATION_RECORDS, namespace, edit)
        self._unwritten.pop(namespace, None)
