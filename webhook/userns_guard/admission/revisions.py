"""Finds out whether an update returns a workload to one of its earlier revisions, as `kubectl rollout undo` does."""

from typing import Any

import msgspec
from msgspec import Raw

from userns_guard.admission.context import ReviewContext
from userns_guard.kube.resources import CONTROLLER_REVISIONS, REPLICA_SETS, Resource
from userns_guard.model import wire
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.wire import Object, Wire

_BUILT_IN = {
    "Deployment": (REPLICA_SETS,),
    "StatefulSet": (CONTROLLER_REVISIONS,),
    "DaemonSet": (CONTROLLER_REVISIONS,),
}


class _RawTemplate(Wire):
    spec: Raw = Raw(b"null")


class _TemplatedSpec(Wire):
    selector: Raw = Raw(b"{}")
    template: _RawTemplate = _RawTemplate()


class _Templated(Object):
    """A workload or a ReplicaSet, with its pod spec left undecoded."""

    spec: _TemplatedSpec = _TemplatedSpec()

    @property
    def pod_spec(self) -> Any:
        """Whole, with the fields that no rule reads. Some versions of Kubernetes store null for what is not set."""
        return wire.without_nulls(msgspec.json.decode(self.spec.template.spec))


class _Revision(_Templated):
    data: Raw = Raw(b"null")  # where a ControllerRevision keeps the template

    def has_pod_spec(self, wanted: Any) -> bool:
        try:
            return bool((msgspec.json.decode(self.data, type=_Templated | None) or self).pod_spec == wanted)
        except msgspec.ValidationError:  # an operator may keep anything there
            return False


def returns_to_earlier_revision(context: ReviewContext) -> bool:
    """Whether the workload owns a revision with the new pod spec. Raises ClusterError if they cannot be listed."""
    request, view = context.request, context.view
    resources = _revision_resources(request.kind.group, request.kind.kind)
    if not resources or not view.watched:
        return False
    stored, wanted = wire.decode(request.old_object, _Templated), wire.decode(request.object, _Templated).pod_spec
    if wanted is None:
        return False
    # Revisions carry the pods' labels. A custom resource's selector may mean anything, so it narrows nothing.
    selector = wire.decode(stored.spec.selector, LabelSelector) if request.kind.group == "apps" else LabelSelector()
    query = {"labelSelector": str(selector)}
    for resource in resources:
        for revision in view.list_now(resource, request.namespace, _Revision, query, context.deadline):
            owner = revision.metadata.controller
            if owner and owner.uid == stored.metadata.uid and revision.has_pod_spec(wanted):
                return True
    return False


def _revision_resources(group: str, kind: str) -> tuple[Resource, ...]:
    if group in ("", "apps", "batch"):
        return _BUILT_IN.get(kind, ())
    return REPLICA_SETS, CONTROLLER_REVISIONS  # Argo Rollouts keeps the one, OpenKruise the other
