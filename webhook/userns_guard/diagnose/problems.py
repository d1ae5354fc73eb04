"""The `diagnose` command's result: every stuck pod and controller, grouped by the workload that a person deployed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import get_args

from msgspec import Struct

from userns_guard.diagnose.controllers import explain_controller
from userns_guard.diagnose.diagnosis import Diagnosis, ErrorKind
from userns_guard.diagnose.events import WARNINGS, by_subject
from userns_guard.diagnose.pods import explain_pod
from userns_guard.documents.output import SCHEMA
from userns_guard.kube.resources import CONTROLLERS, EVENTS, PODS
from userns_guard.model.errors import GuardError
from userns_guard.model.status import Event, PodWithStatus
from userns_guard.model.workload import Owner
from userns_guard.sources.offline import FileSource
from userns_guard.sources.source import Source
from userns_guard.workloads.controllers import RolloutObject
from userns_guard.workloads.owners import OwnerChains


class StuckPod(Struct, frozen=True):
    name: str
    node: str


class StuckWorkload(Struct):
    namespace: str
    kind: str
    name: str
    group: str
    diagnosis: Diagnosis  # of the first pod
    pods: list[StuckPod] = []  # empty if they cannot be created


class DiagnoseResult(Struct, rename="camel", kw_only=True):
    schema: int = SCHEMA
    pods_examined: int = 0
    failing_with_host_users: int = 0  # pods that are not among the problems
    problems: list[StuckWorkload] = []
    notes: list[str] = []


def find_problems(source: Source, reference: str | None = None) -> DiagnoseResult:
    """`reference` is KIND/NAME or a pod's name. Without one, other failures of pods with host users are left out."""
    source.policy(required=False)  # an invalid policy must not stop a diagnosis
    state = source.read(workloads=False)
    kinds = state.policy.known_kinds
    target = kinds.parse_reference(reference if "/" in reference else f"pod/{reference}") if reference else None
    events = by_subject(source.objects(EVENTS, Event, WARNINGS))
    controllers = [each.adapted(kind) for kind in CONTROLLERS for each in source.objects(kind, RolloutObject)]
    chains = OwnerChains(kinds)
    for controller in controllers:
        chains.add(controller.meta.namespace, controller.identity, controller.meta)
    problems: dict[tuple[str, Owner, str, str], StuckWorkload] = {}

    def problem(namespace: str, top: Owner, diagnosis: Diagnosis) -> StuckWorkload:
        key = (namespace, top, diagnosis.cause, diagnosis.path)
        return problems.setdefault(key, StuckWorkload(namespace, *top, diagnosis))

    now = datetime.now(UTC)
    pods_examined = controllers_examined = left_out = 0
    for pod in _pods(source):
        meta = pod.metadata
        owners = chains.above(meta.namespace, Owner(PODS.kind, meta.name, PODS.group), meta, meta.labels)
        if pod.spec and (target is None or target in owners):
            pods_examined += 1
            own_events = events.get((PODS.kind, meta.namespace, meta.name), ())
            found = explain_pod(pod, own_events, state.cluster, state.policy, now)
            if found and (found.user_namespace or pod.spec.host_users is False or target):
                problem(meta.namespace, owners[-1], found).pods.append(StuckPod(meta.name, pod.spec.node_name))
            elif found:
                left_out += 1

    for controller in controllers:
        meta = controller.meta
        owners = chains.above(meta.namespace, controller.identity, meta, meta.labels)
        if target is None or target in owners:
            controllers_examined += 1
            # Whatever its template says: the refusal may be for lacking a user namespace.
            own_events = events.get((controller.identity.kind, meta.namespace, meta.name), ())
            if found := explain_controller(controller, own_events):
                problem(meta.namespace, owners[-1], found)

    if target and not (pods_examined or controllers_examined):
        raise GuardError(f'there is no {target.kind} "{target.name}" here; is its namespace given with -n?')
    rank = get_args(ErrorKind).index
    ordered = sorted(problems.values(), key=lambda p: (rank(p.diagnosis.error_kind), p.namespace, p.name, p.kind))
    notes = list(_notes(source, bool(events)))
    return DiagnoseResult(pods_examined=pods_examined, failing_with_host_users=left_out, problems=ordered, notes=notes)


def _pods(source: Source) -> Iterator[PodWithStatus]:
    """Raises if there was nothing to look at, which must not look like a clean result."""
    if isinstance(source, FileSource) and not source.inventory.manifests:
        raise GuardError("these files hold no pod and no controller; save them with `kubectl get pods,events -o yaml`")
    yield from source.objects(PODS, PodWithStatus)
    if PODS.plural in source.unlisted:
        where = f"in namespace {source.namespace}" if source.namespace else "across the cluster; try one with -n"
        raise GuardError(f"not allowed to list pods {where}")


def _notes(source: Source, has_events: bool) -> Iterator[str]:
    if EVENTS.plural in source.unlisted:
        yield "You may not list events. A sandbox's error appears only there."
    elif isinstance(source, FileSource) and not has_events:
        yield "These files contain no Events. Save them too: a sandbox's error appears only there."
    if others := source.unlisted - {EVENTS.plural}:
        yield f"You may not list {', '.join(sorted(others))}, so those were not looked at."
    if not (policy := source.policy()).known:
        yield f"Policy: {policy.origin}. If yours sets idsPerPod or nodes.label, give it with --policy."
