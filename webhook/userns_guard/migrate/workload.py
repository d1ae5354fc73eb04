"""A Deployment, StatefulSet, DaemonSet or CronJob as it is now, and the record that `migrate` keeps on it."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from userns_guard.catalog.kinds import catalog_kinds, layout_of
from userns_guard.diagnose.controllers import ObservedController
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.kube.resources import CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, STATEFUL_SETS
from userns_guard.migrate.ownership import Ownership
from userns_guard.model import keys, wire
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import Fingerprint, fingerprint
from userns_guard.model.stored import VERSION, NewerVersionError, UnreadableRecordError, decode_record
from userns_guard.model.text import closest, listed, shell_words, shorten
from userns_guard.model.wire import Json
from userns_guard.model.workload import Workload
from userns_guard.sources.live import read_namespace

RESOURCES = {resource.kind: resource for resource in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, CRON_JOBS)}
# A name that matches is safe in a URL, a file name and a PromQL string.
NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

RecordedState = Literal["changed", "migrated", "unverified", "rolling-back", "rolled-back"]
# undone: someone else removed hostUsers: false. superseded: someone else set it after our rollback.
State = RecordedState | Literal["untouched", "undone", "superseded"]
UNFINISHED = ("changed", "unverified", "rolling-back")

_MAX_DETAIL = 2000


class Target(NamedTuple):
    """Names a workload in a plan or a message."""

    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def argument(self) -> str:
        """The form that the command line takes, quoted for a shell."""
        return shell_words(f"{self.namespace}/{self.kind.lower()}/{self.name}")


class MigrationRecord(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """The annotation on a changed workload. It holds all that another machine needs to resume or undo the change."""

    version: int
    state: RecordedState
    time: str  # of the last change of state
    # These two describe the template before the change.
    template_hash: str
    host_users: Literal["unset", "true"]
    # Why it is unverified, or why it failed. Empty after a rollback that the user asked for.
    detail: str = ""
    # A CronJob's Jobs from an earlier attempt, which say nothing about this one
    earlier_jobs: tuple[str, ...] = ()
    # What the controller's hold is tied to, should it be rolled back. Earlier releases wrote none.
    fingerprint: Fingerprint = ()

    @property
    def expects_user_namespace(self) -> bool:
        return self.state in ("changed", "migrated", "unverified")

    def with_state(self, state: RecordedState, detail: str = "") -> "MigrationRecord":
        return replace(self, state=state, time=wire.timestamp(), detail=shorten(detail, _MAX_DETAIL))


class _ManagedFieldsEntry(wire.Wire):
    manager: str = ""


class _FieldManagers(wire.Wire):
    managed_fields: tuple[_ManagedFieldsEntry, ...] = ()


class LiveWorkload:
    def __init__(self, kind: str, raw: Json, default_namespace: str = "") -> None:
        self.kind, self.raw, self.resource = kind, raw, RESOURCES[kind]
        self.rollout = wire.convert(raw, ObservedController)
        self.meta = self.rollout.metadata
        self.target = Target(self.meta.namespace or default_namespace, kind, self.meta.name)
        self._managers = wire.convert(raw["metadata"], _FieldManagers).managed_fields
        entry = catalog_kinds()[self.resource.group, kind]
        found = catalog_kinds().workload(entry, wire.convert(raw, layout_of(entry).shape), self.target.namespace)
        assert found is not None  # these kinds are not valid without a template
        self.workload: Workload = found
        self.asks, self.host_users = found.asks, found.spec.host_users
        self.is_labelled = found.inject_label == "true"
        self.why_not_rolled_out = self.rollout.why_not_rolled_out(kind)
        self.why_not_rolling = self.rollout.why_not_rolling(kind)

    @cached_property
    def record(self) -> MigrationRecord | None:
        """Raises UnreadableRecordError, so that a record which we cannot read is never overwritten."""
        annotation = self.meta.annotations.get(keys.MIGRATION)
        try:
            return None if annotation is None else decode_record(annotation, MigrationRecord)
        except UnreadableRecordError as error:
            way_out = "" if isinstance(error, NewerVersionError) else "; fix or remove it"
            raise UnreadableRecordError(f"its annotation {keys.MIGRATION} cannot be read: {error}{way_out}") from None

    @property
    def state(self) -> State:
        """The recorded state, unless the template contradicts it."""
        if self.record is None:
            return "untouched"
        if self.record.expects_user_namespace == self.asks:
            return self.record.state
        return "superseded" if self.asks else "undone"

    @property
    def ownership(self) -> Ownership:
        return Ownership.of_object(self.meta, self.target.namespace, [entry.manager for entry in self._managers])

    @property
    def template(self) -> Json:
        found = self.raw
        for key in self.workload.path.split(".")[:-1]:
            found = found[key]
        return found

    @cached_property
    def template_hash(self) -> str:
        """The hash leaves out hostUsers, so it changes only when someone else edits the template."""
        spec = {key: value for key, value in self.template["spec"].items() if key != "hostUsers"}
        return hashlib.sha256(msgspec.json.encode(self.template | {"spec": spec}, order="sorted")).hexdigest()[:16]

    def new_record(self, earlier_jobs: tuple[str, ...] = ()) -> MigrationRecord:
        before: Literal["unset", "true"] = "true" if self.host_users else "unset"
        return MigrationRecord(
            VERSION,
            "changed",
            wire.timestamp(),
            self.template_hash,
            before,
            "",
            earlier_jobs,
            fingerprint(self.workload),
        )


def pod_spec_patch(kind: str, fields: Json) -> Json:
    """Nests the fields as deep as this kind keeps its pod spec."""
    for key in reversed(catalog_kinds()[RESOURCES[kind].group, kind].pod_spec.split(".")):
        fields = {key: fields}
    return fields


def fetch(client: Client, target: Target) -> LiveWorkload | None:
    """Returns None if the workload does not exist, or is being deleted."""
    raw = client.get(RESOURCES[target.kind], target.name, target.namespace, shape=Json)
    return None if raw is None or raw["metadata"].get("deletionTimestamp") else LiveWorkload(target.kind, raw)


def fetch_all(client: Client, namespace: str = "") -> Iterator[LiveWorkload]:
    for kind, resource in RESOURCES.items():
        for raw in client.items(resource, namespace, shape=Json):
            if not raw["metadata"].get("deletionTimestamp"):
                yield LiveWorkload(kind, raw)


def fetch_recorded(client: Client, namespace: str) -> list[LiveWorkload]:
    """Returns the workloads that have a migration record."""
    found = [live for live in fetch_all(client, namespace) if keys.MIGRATION in live.meta.annotations]
    if namespace and not found:  # a misspelt namespace must not pass for one with nothing to undo
        with suppress(ForbiddenError):
            read_namespace(client, namespace)
    return found


def find_targets(arguments: Sequence[str], namespace: str, known: Collection[Target], among: str) -> set[Target]:
    """Resolves KIND/NAME and NAMESPACE/KIND/NAME arguments. Each must match exactly one known workload."""
    chosen = set()
    for text in arguments:
        wanted = _parse_target(text, namespace)
        found = sorted(t for t in known if t[1:] == wanted[1:] and wanted.namespace in ("", t.namespace))
        if not found:
            near = closest(wanted.name, (target.name for target in known if target.kind == wanted.kind))
            hint = f'; did you mean "{near}"?' if near and near != wanted.name else ""
            raise GuardError(f"{text} is not among {among}{hint}")
        if len(found) > 1:
            raise GuardError(f"{text} is in several namespaces; write one of {listed([t.argument for t in found])}")
        chosen.add(found[0])
    return chosen


def _parse_target(text: str, namespace: str) -> Target:
    reference = text
    if text.count("/") == 2:
        namespace, _, reference = text.partition("/")
    kind, name, group = catalog_kinds().parse_reference(reference)
    if kind not in RESOURCES or group != RESOURCES[kind].group:
        raise GuardError(f'"{text}": migrate changes only these kinds: {", ".join(RESOURCES)}')
    return Target(namespace, kind, name)
