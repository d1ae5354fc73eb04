"""Whether an update returns to a revision that its workload has had."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from userns_guard.admission.canonical_spec import canonical_spec
from userns_guard.admission.context import ReviewContext, inject_label_at
from userns_guard.admission.review import UNREADABLE, object_in, value_at
from userns_guard.documents.paths import dig, with_value
from userns_guard.kube.resources import CONTROLLER_REVISIONS, DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from userns_guard.model import wire
from userns_guard.model.resource import Resource
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.wire import Object
from userns_guard.model.workload import KindEntry, Workload

# Where a ReplicaSet, and the data of a ControllerRevision, keep the pod template
_REVISION_TEMPLATE = "spec.template"
_ANTI_AFFINITY = "affinity", "podAntiAffinity"
_REVISIONS_OF_BUILT_IN = {
    DEPLOYMENTS.kind: (REPLICA_SETS,),
    STATEFUL_SETS.kind: (CONTROLLER_REVISIONS,),
    DAEMON_SETS.kind: (CONTROLLER_REVISIONS,),
}


def returns_to_earlier_revision(context: ReviewContext, workload: Workload) -> bool:
    """Whether the workload owns a revision with the new template. Raises ClusterError if they cannot be listed."""
    request, kind = context.request, workload.entry
    if not context.view.watched or kind.pod_spec != f"{_REVISION_TEMPLATE}.spec":
        return False
    if (kind.group, kind.kind) == (REPLICA_SETS.group, REPLICA_SETS.kind):
        return _is_still_the_same_revision(context, workload)
    # Argo Rollouts keeps the one, OpenKruise the other. A custom resource's selector may mean anything.
    resources: tuple[Resource, ...] = (REPLICA_SETS, CONTROLLER_REVISIONS)
    query = {}
    if "." not in kind.group:
        resources = _REVISIONS_OF_BUILT_IN.get(kind.kind, ())
        if resources and (selector := object_in(value_at(request.old_object, "spec.selector"), LabelSelector)):
            query = {"labelSelector": str(selector)}  # revisions carry the pods' labels
    if not resources:
        return False
    deadline = context.need_to_wait()
    uid = wire.decode(request.old_object, Object).metadata.uid
    spec, inject_label = _template_at(request.object, _REVISION_TEMPLATE)
    wanted = canonical_spec(spec)
    for resource in resources:
        path = f"data.{_REVISION_TEMPLATE}" if resource is CONTROLLER_REVISIONS else _REVISION_TEMPLATE
        for revision in context.view.list_now(resource, request.namespace, Raw, query, deadline):
            owner = wire.decode(revision, Object).metadata.controller
            if not owner or owner.uid != uid:
                continue
            # An operator may keep anything in a ControllerRevision.
            with suppress(*UNREADABLE):
                spec, label = _template_at(revision, path)
                # An undo copies the revision's template, and a revert in Git brings it back as it was written.
                if label == inject_label and wanted in (canonical_spec(spec), _as_written(spec, kind)):
                    return True
    return False


def _is_still_the_same_revision(context: ReviewContext, replica_set: Workload) -> bool:
    """Whether the update changes only the anti-affinity term that Argo Rollouts renews on the way back."""
    owner = replica_set.meta.controller
    kind = owner and context.policy.known_kinds.with_pod_spec(owner.api_version.rpartition("/")[0], owner.kind)
    if not kind:
        return False
    context.need_much_cpu()  # it reads both pod specs whole
    old, old_label = _template_at(context.request.old_object, _REVISION_TEMPLATE)
    new, new_label = _template_at(context.request.object, _REVISION_TEMPLATE)
    return old_label == new_label and _as_written(old, kind) == _as_written(new, kind)


def _template_at(item: Raw, path: str) -> tuple[Any, str | None]:
    """The whole pod spec and the inject label."""
    template = value_at(item, path)
    return msgspec.json.decode(value_at(template, "spec")), inject_label_at(template, "metadata.labels")


def _as_written(spec: Any, kind: KindEntry) -> Any:
    """A revision's canonical pod spec, less the anti-affinity term that keeps its pods away from the stable one's."""
    hash_labels = [made.hash_label for made in kind.makes if made.hash_label and "." in kind.group]

    def is_added(term: Any) -> bool:
        selector = dig(term, "podAffinityTerm", "labelSelector") or dig(term, "labelSelector")
        return dig(selector, "matchExpressions", 0, "key") in hash_labels

    if isinstance(terms_by_strength := dig(spec, *_ANTI_AFFINITY), dict):
        written = {
            strength: [term for term in terms if not is_added(term)] if isinstance(terms, list) else terms
            for strength, terms in terms_by_strength.items()
        }
        spec = with_value(spec, _ANTI_AFFINITY, written)
    return canonical_spec(spec)
