"""Everything that is stuck, gathered under what a person deployed."""

from msgspec import Struct

from userns_guard.catalog.kinds import catalog_kinds
from userns_guard.diagnose.controllers import explain_controller
from userns_guard.diagnose.diagnosis import Diagnosis
from userns_guard.diagnose.pods import explain_pod
from userns_guard.diagnose.scene import Scene
from userns_guard.model.errors import GuardError
from userns_guard.model.wire import Meta, OwnerReference
from userns_guard.model.workload import Owner


class StuckPod(Struct, frozen=True):
    name: str
    node: str


class Problem(Struct):
    namespace: str
    kind: str
    name: str
    diagnosis: Diagnosis  # of the first pod
    pods: list[StuckPod] = []  # none where they cannot be created


class Survey(Struct, rename="camel", kw_only=True):
    schema: int = 1
    pods_examined: int = 0
    problems: list[Problem] = []
    notes: list[str] = []


def parse_target(text: str) -> Owner:
    """KIND/NAME as kubectl takes it. A name alone is a pod's."""
    return catalog_kinds().parse_reference(text if "/" in text else f"pod/{text}")


def survey(scene: Scene, target: Owner | None = None) -> Survey:
    """Without a target, a pod with host users that fails for reasons of its own is none of our business."""
    result, found_target = Survey(notes=scene.notes), target is None
    problems: dict[tuple[str, Owner, str, str], Problem] = {}

    def problem(namespace: str, owner: Owner, diagnosis: Diagnosis) -> Problem:
        key = (namespace, owner, diagnosis.cause, diagnosis.path)
        return problems.setdefault(key, Problem(namespace, owner.kind, owner.name, diagnosis))

    for pod in scene.pods:
        meta, workload = pod.metadata, catalog_kinds().pod_workload(pod, pod.metadata.namespace)
        owners = _owners("Pod", meta, scene)
        if workload is None or (target and target not in owners):
            continue
        found_target, result.pods_examined = True, result.pods_examined + 1
        found = explain_pod(pod, scene.events.get(("Pod", meta.namespace, meta.name), ()), scene.cluster)
        if found and (found.user_namespace or workload.asks or target):
            problem(meta.namespace, owners[-1], found).pods.append(StuckPod(meta.name, workload.spec.node_name))

    for key, controller in scene.controllers.items():
        owners = _owners(key[0], controller.metadata, scene)
        if target is None or target in owners:
            found_target, found = True, explain_controller(key[0], controller, scene.events.get(key, ()))
            if found and (found.user_namespace or target):
                problem(controller.metadata.namespace, owners[-1], found)

    if target and not found_target:
        raise GuardError(f'there is no {target.kind} "{target.name}" here; is its namespace given with -n?')
    result.problems = sorted(
        problems.values(), key=lambda p: (not p.diagnosis.user_namespace, p.namespace, p.name, p.kind)
    )
    return result


def _owners(kind: str, meta: Meta, scene: Scene) -> list[Owner]:
    """The object itself, its controller, and so on upward."""

    def find(owner: Owner) -> Meta | None:
        known = None if "." in owner.group else scene.controllers.get((owner.kind, meta.namespace, owner.name))
        return known.metadata if known else None

    kinds = catalog_kinds()
    return kinds.owners_of(kinds.owner(OwnerReference(kind=kind, name=meta.name)), meta, meta.labels, find)
