"""Whether an update returns to a revision that its workload has had."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from userns_guard.admission.canonical_spec import canonical_spec
from userns_guard.admission.context import ReviewContext, inject_label_at
from userns_guard.admission.review import object_in, value_at
from userns_guard.documents.paths import dig, with_value
from userns_guard.kube.resources import CONTROLLER_REVISIONS, DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from userns_guard.model import wire
from userns_guard.model.errors import GuardError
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
    # Argo Rollouts keeps the one, OpenKruise the other. A custom resource's selector may mean anything.
    resources: tuple[Resource, ...] = (REPLICA_SETS, CONTROLLER_REVISIONS)
    query = {}
    if "." not in kind.group:
        resources = _REVISIONS_OF_BUILT_IN.get(kind.kind, ())
        if resources and (selector := object_in(value_at(request.old_object, "spec.selector"), LabelSelector)):
            query = {"labelSelector": str(selector)}  # revisions carry the pods' labels
    uid = wire.decode(request.old_object, Object).metadata.uid
    spec, inject_label = _template_at(request.object, _REVISION_TEMPLATE)
    wanted = canonical_spec(spec)
    for resource in resources:
        path = f"data.{_REVISION_TEMPLATE}" if resource is CONTROLLER_REVISIONS else _REVISION_TEMPLATE
        for revision in context.view.list_now(resource, request.namespace, Raw, query, context.deadline):
            owner = wire.decode(revision, Object).metadata.controller
            if not owner or owner.uid != uid:
                continue
            # An operator may keep anything in a ControllerRevision.
            with suppress(msgspec.DecodeError, GuardError, RecursionError):
                spec, label = _template_at(revision, path)
                if label == inject_label and wanted in map(canonical_spec, _ways_to_ask_for(spec, kind)):
                    return True
    return False


def _template_at(item: Raw, path: str) -> tuple[Any, str | None]:
    """The whole pod spec and the inject label."""
    template = value_at(item, path)
    return msgspec.json.decode(value_at(template, "spec")), inject_label_at(template, "metadata.labels")


def _ways_to_ask_for(spec: Any, kind: KindEntry) -> Iterator[Any]:
    """A revision's pod spec as an undo copies it, and then as it was written.

    Argo Rollouts can add an anti-affinity term, which keeps a revision's pods away from those of the stable one.
    """
    yield spec
    hash_labels = [made.hash_label for made in kind.makes if made.hash_label and "." in kind.group]
    if not hash_labels or not isinstance(terms_by_strength := dig(spec, *_ANTI_AFFINITY), dict):
        return

    def is_added(term: Any) -> bool:
        selector = dig(term, "podAffinityTerm", "labelSelector") or dig(term, "labelSelector")
        return dig(selector, "matchExpressions", 0, "key") in hash_labels

    written = {
        strength: [term for term in terms if not is_added(term)] if isinstance(terms, list) else terms
        for strength, terms in terms_by_strength.items()
    }
    yield with_value(spec, _ANTI_AFFINITY, written)
