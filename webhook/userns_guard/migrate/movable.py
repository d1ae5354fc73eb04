"""A Deployment, StatefulSet, DaemonSet or CronJob as it stands: its template, its rollout and our record on it."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal

import msgspec

from userns_guard.kube.client import Client, Json
from userns_guard.kube.errors import ForbiddenError
from userns_guard.migrate.record import FORWARD, Record, State, read_record
from userns_guard.migrate.target import RESOURCES, Target
from userns_guard.model import keys, wire
from userns_guard.model.selectors import Requirement
from userns_guard.model.status import Condition
from userns_guard.model.workload import POD_SPEC_PATHS, ControllerObject, Workload, template_workload
from userns_guard.sources.live import read_namespace

# undone: someone else took our change out. superseded: someone else set the field after our rollback.
Standing = State | Literal["untouched", "undone", "superseded"]


class Selector(wire.Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        """As a query takes it."""
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
        terms = [f"{key}={value}" for key, value in self.match_labels.items()]
        terms += [forms[term.operator].format(term.key, ",".join(term.values)) for term in self.match_expressions]
        return ",".join(terms)


class RollingUpdate(wire.Wire):
    partition: int = 0


class Strategy(wire.Wire):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class Spec(wire.Wire):
    replicas: int = 1
    paused: bool = False
    suspend: bool = False
    selector: Selector = Selector()
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()


class Status(wire.Wire):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    # A DaemonSet's
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0


class ManagedFields(wire.Wire):
    manager: str = ""


class Bookkeeping(wire.Wire):
    generation: int = 0
    managed_fields: tuple[ManagedFields, ...] = ()


class Details(wire.Wire):
    """What `migrate` reads and the engine does not."""

    metadata: Bookkeeping = Bookkeeping()
    spec: Spec = Spec()
    status: Status = Status()


class Movable:
    def __init__(self, kind: str, raw: Json, namespace: str = "") -> None:
        """`namespace` is for a file's object that names none."""
        self.raw = raw
        self.resource = RESOURCES[kind]
        controller = wire.convert(raw, ControllerObject)
        self.meta = controller.metadata
        self.target = Target(self.meta.namespace or namespace, kind, self.meta.name)
        details = wire.convert(raw, Details)
        self.spec, self.status, self.generation = details.spec, details.status, details.metadata.generation
        self.field_managers = [entry.manager for entry in details.metadata.managed_fields]
        workload = template_workload(self.resource.group, kind, controller, self.target.namespace)
        assert workload is not None  # these kinds are not valid without a template
        self.workload: Workload = workload

    @property
    def asks(self) -> bool:
        return self.workload.asks

    @cached_property
    def record(self) -> Record | None:
        """Raises RecordError."""
        annotation = self.meta.annotations.get(keys.MIGRATION)
        return None if annotation is None else read_record(annotation)

    @property
    def standing(self) -> Standing:
        """The record's state, so long as the template bears it out."""
        if self.record is None:
            return "untouched"
        if (self.record.state in FORWARD) == self.asks:
            return self.record.state
        return "superseded" if self.asks else "undone"

    @property
    def template(self) -> Json:
        found = self.raw
        for key in self.workload.path.split(".")[:-1]:
            found = found[key]
        return found

    @cached_property
    def template_hash(self) -> str:
        """Leaves hostUsers out, so that it tells of others' changes before and after ours alike."""
        spec = {key: value for key, value in self.template["spec"].items() if key != "hostUsers"}
        return hashlib.sha256(msgspec.json.encode(self.template | {"spec": spec}, order="sorted")).hexdigest()[:16]


def in_pod_spec(kind: str, fields: Json) -> Json:
    """The fields, nested as deep as this kind keeps its pod spec."""
    for key in reversed(POD_SPEC_PATHS[RESOURCES[kind].group, kind].split(".")):
        fields = {key: fields}
    return fields


def fetch(client: Client, target: Target) -> Movable | None:
    """None also for one that is being deleted."""
    raw = client.get(RESOURCES[target.kind], target.name, target.namespace, shape=Json)
    return None if raw is None or raw["metadata"].get("deletionTimestamp") else Movable(target.kind, raw)


def fetch_recorded(client: Client, namespace: str) -> list[Movable]:
    """Those that bear our annotation. A misspelt namespace must not pass for one with nothing to undo."""
    found = [movable for movable in fetch_all(client, namespace) if keys.MIGRATION in movable.meta.annotations]
    if namespace and not found:
        with suppress(ForbiddenError):
            read_namespace(client, namespace)
    return found


def fetch_all(client: Client, namespace: str = "") -> Iterator[Movable]:
    for kind, resource in RESOURCES.items():
        for raw in client.items(resource, namespace, shape=Json):
            if not raw["metadata"].get("deletionTimestamp"):
                yield Movable(kind, raw)
