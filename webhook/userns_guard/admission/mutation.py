"""/mutate: steering and injection, for new pods in enforce mode. Templates are left alone, so GitOps sees no drift."""

from copy import deepcopy
from typing import Any, TypedDict

from msgspec.structs import replace

from userns_guard.admission.context import ReviewContext
from userns_guard.admission.json_patch import difference
from userns_guard.admission.review import Answer, Request, workload_in
from userns_guard.engine import mutation
from userns_guard.engine.mutation import drops_only_steering, without_steering
from userns_guard.engine.occasion import occasion_of_creation
from userns_guard.model import wire
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy


class _Meta(TypedDict, total=False):
    annotations: Any
    managedFields: Any


class _Spec(TypedDict, total=False):
    hostUsers: Any
    affinity: Any


class _Editable(TypedDict, total=False):
    """The parts of a pod that we may change, with the fields that we do not know, and who wrote them."""

    metadata: _Meta
    spec: _Spec


def mutate_pod(context: ReviewContext) -> Answer:
    request, policy, recorder, now = context.request, context.policy, context.recorder, context.now
    if request.kind.kind != "Pod" or request.sub_resource or (pod := context.workload(request.object)) is None:
        return Answer()
    if request.operation != "CREATE":
        return _keep_steering(request, pod, policy)
    before: mutation.Json = dict(wire.decode(request.object, _Editable))
    again = pod.asks and mutation.was_just_injected(pod.meta, before, now)
    before.get("metadata", {}).pop("managedFields", None)
    after = deepcopy(before)
    if again:
        pod = replace(pod, spec=replace(without_steering(pod, policy.nodes.label), host_users=None))
        mutation.withdraw(after, pod.spec.affinity.node_affinity.required)

    occasion = occasion_of_creation(request.user_info.username, pod.meta, policy)
    with context.around(pod) as (pod, cluster):
        decision = context.decide(pod, cluster, occasion)
    # The namespace may have been labelled audit since we last heard of it.
    if decision.mode == "audit" or decision.exempt or NAMESPACES.plural in cluster.stale:
        return Answer(mode=decision.mode)

    if decision.inject and again:
        after, action = deepcopy(before), "steered"
        mutation.steer(after, decision.steering)
    elif decision.inject:
        action = "injected"
        mutation.inject(after, pod.meta, decision.steering, now)
    else:
        action = "withdrawn" if again else "steered"
        mutation.steer(after, decision.steering)
    if decision.withheld:
        recorder.withheld(request, pod, decision.withheld, now)
    if patch := list(difference(before, after)):
        recorder.metrics.mutations(action).inc()
    return Answer(mode=decision.mode, patch=patch)


def _keep_steering(request: Request, pod: Workload, policy: Policy) -> Answer:
    """A pod's node affinity is immutable, so applying its manifest again would fail unless we repeat the steering."""
    stored = workload_in(request, request.old_object, policy.known_kinds)
    if stored is None or not drops_only_steering(stored, pod, policy.nodes.label):
        return Answer()
    before: mutation.Json = dict(wire.decode(request.object, _Editable))
    after = deepcopy(before)
    mutation.set_node_affinity(after, stored.spec.affinity.node_affinity.required)
    return Answer(patch=list(difference(before, after)))
