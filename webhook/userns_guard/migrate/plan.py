"""The saved plan: a file that a person can read and edit."""

from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from userns_guard.catalog import Data
from userns_guard.documents.reader import MIB, Document, parse, read_text
from userns_guard.documents.strict import read_strictly
from userns_guard.documents.writer import to_yaml, write_whole
from userns_guard.engine.rules import RULES_BY_NAME
from userns_guard.kube.client import Client
from userns_guard.kube.resources import resource_of
from userns_guard.migrate.target import NAME, Target
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.errors import GuardError, InputError
from userns_guard.model.text import suggestion
from userns_guard.model.wire import Object

KIND = "MigrationPlan"
FROM_FILES = "from-files"
MAX_PLAN_BYTES = 16 * MIB

_HEADER = f"""\
# For `userns-guard migrate apply`. Waves run in order, and the workloads of a wave together. Reorder or remove freely.
#   cluster       the uid of the namespace kube-system, or "{FROM_FILES}", which fits any cluster
#   templateHash  the pod template when the plan was made; without it, any template is taken
#   optedOut      the template said hostUsers: true, which the plan overrules
#   accept        rules whose findings you have weighed; any other stops the run
"""


class Step(Data):
    namespace: str
    kind: Literal["Deployment", "StatefulSet", "DaemonSet", "CronJob"]
    name: str
    template_hash: str = ""
    opted_out: bool = False  # the template said hostUsers: true, which the hash leaves out
    accept: tuple[str, ...] = ()

    @property
    def target(self) -> Target:
        return Target(self.namespace, self.kind, self.name)


class Wave(Data, kw_only=True):
    name: str = ""
    workloads: tuple[Step, ...]


class Plan(Data):
    api_version: Literal["userns-guard.io/v1"]
    kind: Literal["MigrationPlan"]
    cluster: str
    waves: tuple[Wave, ...]

    @property
    def targets(self) -> list[Target]:
        return [step.target for wave in self.waves for step in wave.workloads]


def cluster_identity(client: Client) -> str:
    """It outlives a change of address, and differs between clusters that are alike in all else."""
    found = client.get(resource_of(NAMESPACES), "kube-system", shape=Object)
    if found is None:
        raise GuardError(f"{client.server} has no namespace kube-system, by which a plan knows its cluster")
    return found.metadata.uid


def check_cluster(plan: Plan, source: Path, client: Client) -> None:
    if plan.cluster != FROM_FILES and plan.cluster != (identity := cluster_identity(client)):
        cause = f"this plan is for another cluster ({plan.cluster}), not for {client.server} ({identity})"
        raise InputError(str(source), None, f"{cause}; choose that one with --context, or make a new plan")


def within(plan: Plan, namespace: str) -> Plan:
    if not namespace:
        return plan
    waves = [replace(w, workloads=tuple(s for s in w.workloads if s.namespace == namespace)) for w in plan.waves]
    if not any(wave.workloads for wave in waves):
        raise GuardError(f'the plan has no workload in namespace "{namespace}"')
    return replace(plan, waves=tuple(waves))


def save_plan(plan: Plan, path: Path) -> None:
    write_whole(path, [(_HEADER + to_yaml(plan)).encode()])


def load_plan(path: Path) -> Plan:
    document = _only_document(path)
    _check_version(document)
    plan = read_strictly(document, Plan)
    seen = set()
    for wave_index, wave in enumerate(plan.waves):
        for index, step in enumerate(wave.workloads):
            at = ("waves", wave_index, "workloads", index)
            for key, name in (("namespace", step.namespace), ("name", step.name)):
                if not NAME.fullmatch(name):
                    raise document.error((*at, key), f'"{name}" cannot be a {key} in Kubernetes')
            if step.target in seen:
                raise document.error(at, f"{step.target} is in the plan twice")
            seen.add(step.target)
            for rule in step.accept:
                if rule not in RULES_BY_NAME:
                    raise document.error(
                        (*at, "accept"), f'there is no rule "{rule}"; {suggestion(rule, RULES_BY_NAME)}'
                    )
    return plan


def check_replaceable(path: Path) -> None:
    """A plan may be saved over a plan of this version, however it was edited, but over no later version's."""
    try:
        document = _only_document(path) if path.is_file() else None
    except InputError:
        return
    if document and isinstance(document.data, dict) and document.data.get("kind") == KIND:
        _check_version(document)


def _only_document(path: Path) -> Document:
    documents = parse(read_text(path, MAX_PLAN_BYTES), str(path), unique_keys=True)
    if not documents:
        raise InputError(str(path), 1, "empty; make a plan with `userns-guard migrate plan --save FILE`")
    if len(documents) > 1:
        raise documents[1].error((), "a second document; a plan file holds one")
    return documents[0]


def _check_version(document: Document) -> None:
    data = document.data if isinstance(document.data, dict) else {}
    if data.get("kind") != KIND:
        raise document.error("kind", f"not a {KIND}; make one with `userns-guard migrate plan --save FILE`")
    version = str(data.get("apiVersion"))
    if version.startswith(keys.PREFIX + "v") and version != keys.API_VERSION:
        raise document.error("apiVersion", f"a plan of version {version} needs a newer userns-guard")
