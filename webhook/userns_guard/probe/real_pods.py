"""Finds the pods that a workload really runs: its template, with what admission adds to it, or else its live pods."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from userns_guard.catalog.kinds import Kinds, qualified_kind
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ForbiddenError
from userns_guard.kube.resources import CONTROLLERS, PODS
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.resource import Resource
from userns_guard.model.wire import Json, Object
from userns_guard.model.workload import Owner
from userns_guard.policy.policy import Policy
from userns_guard.probe.pods import CONTAINER_LISTS, containers_of
from userns_guard.workloads.deployed import DeployedWorkload
from userns_guard.workloads.names import WorkloadKey, resolve

_SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
_RESOURCES = {(resource.group, resource.kind): resource for resource in (*CONTROLLERS, PODS)}


class RealPod(NamedTuple):
    namespace: str
    workload: Owner
    spec: Json
    annotations: Json
    node: str = ""  # where one like it runs now

    @property
    def name(self) -> str:
        kind = qualified_kind(self.workload.group, self.workload.kind)
        return f"{self.namespace}/{kind.lower()}/{self.workload.name}"


def real_pod(client: Client, namespace: str, workload: Owner, template: Json, pod_names: Sequence[str]) -> RealPod:
    """`pod_names` are live pods that may come from the template. The first that does shows the injected sidecars."""
    spec, node = dict(template["spec"]), ""
    live = (client.get(PODS, name, namespace, shape=Json) for name in pod_names)
    if pod := next(
        (pod["spec"] for pod in live if pod and _images(spec).items() <= _images(pod["spec"]).items()), None
    ):
        node = pod.get("nodeName", "")
        for field in (*CONTAINER_LISTS, "volumes", "imagePullSecrets"):
            spec[field] = _merged(spec.get(field, []), pod.get(field, []))
    with suppress(ForbiddenError):  # a live pod has its service account's pull secrets already
        account = (
            client.get(_SERVICE_ACCOUNTS, spec.get("serviceAccountName") or "default", namespace, shape=Json) or {}
        )
        spec["imagePullSecrets"] = _merged(spec.get("imagePullSecrets", []), account.get("imagePullSecrets", []))
        spec.setdefault("automountServiceAccountToken", account.get("automountServiceAccountToken", True))
    return RealPod(namespace, workload, spec, template.get("metadata", {}).get("annotations", {}), node)


def pods_of_workload(client: Client, policy: Policy, deployed: DeployedWorkload) -> Iterator[RealPod]:
    """One for each template, and one for each distinct pod that has no template. Probes' pods are left out."""
    owner = deployed.identity
    for item in deployed.templates:
        yield from _read(client, policy, deployed.namespace, item.workload.identity, _pod_names(deployed), owner)
    for item in deployed.pods:
        if not item.has_template:
            pod = Owner(PODS.kind, item.workload.pod_meta.name, PODS.group)
            yield from _read(client, policy, deployed.namespace, pod, (), owner)


def named_pods(
    client: Client, policy: Policy, namespace: str, reference: str, deployed: Sequence[DeployedWorkload]
) -> list[RealPod]:
    """Resolves KIND/NAME: what a person deployed, or a pod or built-in controller below that."""
    kinds, among = policy.known_kinds, f"the workloads of namespace {namespace}"
    tops = {item.workload.identity: each for each in deployed for item in each.templates}
    tops |= {each.identity: each for each in deployed}
    known = [WorkloadKey(namespace, owner) for owner in (*tops, *_single_object(client, kinds, namespace, reference))]
    wanted = resolve(reference, known, kinds, namespace, among).owner
    top = tops.get(wanted)
    found = list(pods_of_workload(client, policy, top)) if top and top.identity == wanted else []
    if found := found or list(_read(client, policy, namespace, wanted, _pod_names(top) if top else (), wanted)):
        return found
    raise GuardError(f"{reference} has no pod to probe")


def _single_object(client: Client, kinds: Kinds, namespace: str, reference: str) -> list[Owner]:
    """A workload's pods, revisions and runs are not kept by name, so the API server is asked."""
    try:
        wanted = kinds.parse_reference(reference)
    except GuardError:  # a kind that no catalog has is still known by its pods
        return []
    resource = _RESOURCES.get((wanted.group, wanted.kind))
    return [wanted] if resource and client.get(resource, wanted.name, namespace, shape=Object) else []


def _read(
    client: Client, policy: Policy, namespace: str, source: Owner, pod_names: Sequence[str], workload: Owner
) -> Iterator[RealPod]:
    resource = _RESOURCES.get((source.group, source.kind))
    found = resource and client.get(resource, source.name, namespace, shape=Json)
    if not found or keys.PROBE in found["metadata"].get("labels", {}):
        return
    if resource is PODS:
        node = found["spec"].pop("nodeName", "")  # the scheduler's choice, and so only a preference
        yield real_pod(client, namespace, workload, found, ())._replace(node=node)
        return
    for key in policy.known_kinds[source.group, source.kind].pod_spec.split(".")[:-1]:
        found = found[key]
    yield real_pod(client, namespace, workload, found, pod_names)


def _pod_names(deployed: DeployedWorkload) -> list[str]:
    return [item.workload.pod_meta.name for item in deployed.pods if item.has_template]


def _images(spec: Json) -> dict[str, str]:
    return {each["name"]: each.get("image", "") for each in containers_of(spec)}


def _merged(own: list[Json], others: list[Json]) -> list[Json]:
    names = {item.get("name") for item in own}
    return [*own, *(item for item in others if item.get("name") not in names)]
