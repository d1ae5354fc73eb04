"""Where each kind of object lives in the API."""

from typing import NamedTuple
from urllib.parse import quote

from userns_guard.catalog.kinds import kind_catalog
from userns_guard.model.cluster import Part

FIELD_MANAGER = "userns-guard"


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if namespace and self.namespaced:
            parts += ["namespaces", quote(namespace, safe="")]
        return "/".join(part for part in (*parts, self.plural, quote(name, safe="")) if part)


def resource_of(part: Part) -> Resource:
    return Resource(part.api_version, part.kind, part.plural, part.namespaced)


CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
EVENTS = Resource("v1", "Event", "events")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
PODS = Resource("v1", "Pod", "pods")
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
INGRESS_CLASSES = Resource("networking.k8s.io/v1", "IngressClass", "ingressclasses", namespaced=False)
WEBHOOK_CONFIGURATIONS = tuple(
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)

CONTROLLER_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
# The built-in kinds that hold a pod template
CONTROLLERS = tuple(
    Resource(f"{entry.group}/v1".lstrip("/"), entry.kind, entry.resource)
    for entry in kind_catalog().built_in
    if entry.kind != PODS.kind
)
_BY_PLURAL = {resource.plural: resource for resource in CONTROLLERS}
CRON_JOBS = _BY_PLURAL["cronjobs"]
DAEMON_SETS = _BY_PLURAL["daemonsets"]
DEPLOYMENTS = _BY_PLURAL["deployments"]
JOBS = _BY_PLURAL["jobs"]
REPLICA_SETS = _BY_PLURAL["replicasets"]
STATEFUL_SETS = _BY_PLURAL["statefulsets"]
