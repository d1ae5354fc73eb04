"""Whether an update returns to a revision that its workload has had."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from userns_guard.admission.context import ReviewContext, inject_label_at
from userns_guard.admission.review import object_in, value_at
from userns_guard.kube.resources import CONTROLLER_REVISIONS, DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from userns_guard.model import wire
from userns_guard.model.errors import GuardError
from userns_guard.model.resource import Resource
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.wire import Object
from userns_guard.model.workload import Workload

# Where a ReplicaSet, and the data of a ControllerRevision, keep the pod template
_REVISION_TEMPLATE = "spec.template"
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
    uid, wanted = wire.decode(request.old_object, Object).metadata.uid, _template_at(request.object, _REVISION_TEMPLATE)
    for resource in resources:
        path = f"data.{_REVISION_TEMPLATE}" if resource is CONTROLLER_REVISIONS else _REVISION_TEMPLATE
        for revision in context.view.list_now(resource, request.namespace, Raw, query, context.deadline):
            owner = wire.decode(revision, Object).metadata.controller
            with suppress(
                msgspec.DecodeError, GuardError, RecursionError
            ):  # an operator may keep anything in a ControllerRevision
                if owner and owner.uid == uid and _template_at(revision, path) == wanted:
                    return True
    return False


def _template_at(item: Raw, path: str) -> tuple[Any, str | None]:
    """The whole pod spec and the inject label. Some versions of Kubernetes store null for what is not set."""
    template = value_at(item, path)
    spec = wire.without_nulls(msgspec.json.decode(value_at(template, "spec")))
    return spec, inject_label_at(template, "metadata.labels")
