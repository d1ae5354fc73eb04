"""Where each kind of object lives in the API."""

from typing import NamedTuple
from urllib.parse import quote

from userns_guard.model.cluster import Part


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

CONTROLLER_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
JOBS = Resource("batch/v1", "Job", "jobs")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
REPLICATION_CONTROLLERS = Resource("v1", "ReplicationController", "replicationcontrollers")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")

# The built-in kinds that hold a pod template
CONTROLLERS = (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, CRON_JOBS, JOBS, REPLICA_SETS, REPLICATION_CONTROLLERS)

_SHORT_NAMES = {
    PODS: "po",
    DEPLOYMENTS: "deploy",
    STATEFUL_SETS: "sts",
    DAEMON_SETS: "ds",
    REPLICA_SETS: "rs",
    REPLICATION_CONTROLLERS: "rc",
    JOBS: "job",
    CRON_JOBS: "cj",
}
WORKLOAD_KINDS = tuple(resource.kind for resource in _SHORT_NAMES)


def workload_kind(spelling: str) -> str | None:
    """From any name that kubectl takes for it, such as deploy or deployments.apps."""
    word = spelling.lower().partition(".")[0]
    return next((r.kind for r, short in _SHORT_NAMES.items() if word in (r.kind.lower(), r.plural, short)), None)
