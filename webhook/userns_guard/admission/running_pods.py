"""When an update starts to ask for a user namespace, the pods that still run show which IDs their images use."""

import time
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from userns_guard.admission.context import ReviewContext
from userns_guard.admission.review import object_in, value_at
from userns_guard.admission.view import Deadline
from userns_guard.engine.resolve.ids import image_ids
from userns_guard.kube.errors import ClusterError
from userns_guard.kube.resources import DAEMON_SETS, DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.status import PodWithStatus
from userns_guard.model.workload import Workload
from userns_guard.sources.live import UNFINISHED

# Replicas are alike, so one request is enough. It takes several, as some may be of another revision.
_PODS_READ = 20
_WITH_SELECTOR = {(each.group, each.kind) for each in (DAEMON_SETS, DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)}


def with_running_ids(context: ReviewContext, workload: Workload, notes: list[str]) -> Workload:
    """If the pods cannot be listed, it adds a warning to `notes`, and the workload is judged by its spec alone."""
    if not context.view.watched:
        return context.view.workloads.with_image_ids(workload)
    try:
        found = {each for pod, item in _pods_of(context, workload) for each in image_ids(pod.spec, item.status)}
    except ClusterError as error:
        notes.append(f"the IDs that its images use were not checked, because its pods could not be listed: {error}")
        return workload
    return replace(workload, image_ids=tuple(sorted(found)))


def _pods_of(context: ReviewContext, workload: Workload) -> Iterator[tuple[Workload, PodWithStatus]]:
    # Half of the time is kept for the rest of the review.
    deadline, kinds = Deadline((time.monotonic() + context.need_to_wait().at) / 2), context.policy.known_kinds
    query = {"fieldSelector": UNFINISHED}
    if selector := _selector(context, workload):
        query |= {"labelSelector": selector, "limit": str(_PODS_READ)}
    items = context.view.list_now(PODS, workload.namespace, PodWithStatus, query, deadline)
    for item in islice(items, _PODS_READ if selector else None):
        if (pod := kinds.pod_workload(item, workload.namespace)) and (reference := pod.meta.controller):
            owner = kinds.owner(reference)
            is_revision = kinds.is_made_by(owner, workload.identity) and owner.name.rpartition("-")[0] == workload.name
            if is_revision or workload.identity in (owner, pod.top_owner):
                yield pod, item


def _selector(context: ReviewContext, workload: Workload) -> str:
    """A custom resource's selector may mean anything, so there the labels of its present template stand in."""
    stored = context.request.old_object
    if (workload.group, workload.kind) in _WITH_SELECTOR:
        return str(object_in(value_at(stored, "spec.selector"), LabelSelector) or "")
    present = context.workload(stored)
    return str(LabelSelector(present.pod_meta.labels)) if present else ""
