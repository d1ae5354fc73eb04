"""The smallest objects that a real API server accepts. Keyword arguments go into the pod spec."""

import itertools
import json

TEMPLATE_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob")
ASKS = {"hostUsers": False}
INJECT_LABEL = "userns-guard.io/inject"
HIGH_UID = {"securityContext": {"runAsUser": 65536}}
NFS = {"nfs": {"server": "nas", "path": "/data"}}
OLD_KERNEL = {"kernelVersion": "5.15.0"}
REPLICA_SET_CONTROLLER = "system:serviceaccount:kube-system:replicaset-controller"
OPERATOR = "system:serviceaccount:databases:operator"

API_VERSIONS = {
    kind: api_version
    for api_version, kinds in {
        "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration "
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
        "apiextensions.k8s.io/v1": "CustomResourceDefinition",
        "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
        "autoscaling/v2": "HorizontalPodAutoscaler",
        "batch/v1": "CronJob Job",
        "networking.k8s.io/v1": "NetworkPolicy",
        "node.k8s.io/v1": "RuntimeClass",
        "policy/v1": "PodDisruptionBudget",
        "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
        "scheduling.k8s.io/v1": "PriorityClass",
        "storage.k8s.io/v1": "CSIDriver StorageClass",
    }.items()
    for kind in kinds.split()
}
_serial = itertools.count(1)


def typed(item):
    return {"apiVersion": API_VERSIONS.get(item["kind"], "v1")} | item


def write(path, *items):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [*map(typed, items)]}, indent=1))
    return path


def pod(name=None, labels=None, **spec):
    metadata = {"name": name or f"pod-{next(_serial)}", "labels": labels or {}}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app"}], **spec}}


def workload(kind="Deployment", name=None, **pod_spec):
    name = name or f"app-{next(_serial)}"
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(**pod_spec)["spec"]}
    if kind in ("Job", "CronJob"):
        template["spec"]["restartPolicy"] = "Never"
        spec = {"template": template}
        spec = spec if kind == "Job" else {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
    else:
        spec = {
            "selector": labels if kind == "ReplicationController" else {"matchLabels": labels},
            "template": template,
        }
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def labelled(item, value="true"):
    """Gives a pod, or a workload's pods, the inject label."""
    spec = item["spec"].get("jobTemplate", item)["spec"]
    metadata = spec.get("template", item)["metadata"]
    if value is not None:
        metadata["labels"] = metadata["labels"] | {INJECT_LABEL: value}
    return item


def template_patch(kind, **template):
    """A merge patch of a workload's pod template."""
    spec = {"template": template}
    return {"spec": {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec}


def node(name, labels=None, **info):
    """A compatible node, unless `info` says otherwise."""
    node_info = {
        "operatingSystem": "linux",
        "osImage": "Ubuntu 24.04",
        "kernelVersion": "6.8.0",
        "containerRuntimeVersion": "containerd://2.1.4",
        "kubeletVersion": "v1.34.3",
    }
    status = {"nodeInfo": node_info | info, "runtimeHandlers": [{"name": "", "features": {"userNamespaces": True}}]}
    return {"kind": "Node", "metadata": {"name": name, "labels": labels or {}}, "status": status}


def namespace_labels(**settings):
    return {f"userns-guard.io/{key}": value for key, value in settings.items()}


def grant(api, user, role, namespace=None):
    """Binds a ClusterRole to a user, in one namespace or in all."""
    binding = {
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": f"grant-{next(_serial)}"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": user}],
    }
    api.create(binding, namespace)


def operators_pod(owner="db", controller=True, **spec):
    item = pod(f"{owner}-1", **spec)
    reference = {
        "apiVersion": "example.org/v1",
        "kind": "Database",
        "name": owner,
        "uid": "1",
        "controller": controller,
    }
    item["metadata"]["ownerReferences"] = [reference]
    return item


def asking(**spec):
    return pod("app", **ASKS | spec)


def container(**fields):
    return {"containers": [{"name": "app", "image": "app", **fields}]}


def mounting(source=None, **mount):
    """Pod spec fields for one mounted volume, "data". Without a source, a claim template has to provide it."""
    mounts = [{"name": "data", "mountPath": "/data", **mount}]
    return container(volumeMounts=mounts) | {"volumes": [] if source is None else [{"name": "data", **source}]}


def mounting_claim(name="data"):
    return mounting({"persistentVolumeClaim": {"claimName": name}})


def claim(name="data", modes=("ReadWriteOnce",), **spec):
    spec = {"accessModes": list(modes), "resources": {"requests": {"storage": "1Gi"}}, **spec}
    return {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def volume(name="pv", modes=("ReadWriteOnce",), annotations=None, **spec):
    spec = {"accessModes": list(modes), "capacity": {"storage": "1Gi"}, **spec}
    return {"kind": "PersistentVolume", "metadata": {"name": name, "annotations": annotations or {}}, "spec": spec}


def storage_class(name, provisioner, annotations=None, **fields):
    metadata = {"name": name, "annotations": annotations or {}}
    return {"kind": "StorageClass", "metadata": metadata, "provisioner": provisioner, **fields}


def namespace(name="default", exceptions=None, labels=None, annotations=None, **settings):
    annotations = dict(annotations or {})
    if exceptions is not None:
        annotations["userns-guard.io/exceptions"] = (
            exceptions if isinstance(exceptions, str) else json.dumps(exceptions)
        )
    labels = namespace_labels(**settings) | (labels or {})
    return {"kind": "Namespace", "metadata": {"name": name, "labels": labels, "annotations": annotations}}


def exception(*workloads, expires="2027-06-30", **fields):
    entry = {"reason": "Needs NFS", "approvedBy": "platform-team", "expires": str(expires)}
    return ({"workloads": list(workloads)} if workloads else {}) | entry | fields


def old_node(name, labels=None):
    return node(name, labels, kernelVersion="5.15.0-130-generic")


def affinity(*terms):
    """Pod spec fields. A term is a list of (key, operator, *values), or is given whole."""

    def whole(term):
        expressions = [
            {"key": key, "operator": op} | ({"values": values} if values else {}) for key, op, *values in term
        ]
        return {"matchExpressions": expressions}

    required = {"nodeSelectorTerms": [term if isinstance(term, dict) else whole(term) for term in terms]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


def review(item, old=None, user="alice", namespace="default", **request):
    group, _, version = typed(item)["apiVersion"].rpartition("/")
    request = {
        "uid": "5b1e-7",
        "kind": {"group": group, "version": version, "kind": item["kind"]},
        "namespace": namespace,
        "operation": "UPDATE" if old else "CREATE",
        "userInfo": {"username": user},
        "object": typed(item),
        "oldObject": old and typed(old),
        **request,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def policy(**keys):
    return {"apiVersion": "userns-guard.io/v1", "kind": "Policy", **keys}


def owned(item, kind, name, api_version="apps/v1", **metadata):
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": True}
    return item | {"metadata": item["metadata"] | {"ownerReferences": [reference]} | metadata}


def running(pod, node_name=None, started="2027-01-10T10:00:00Z", ready=True, users=None):
    """The pod with the status of one that runs. `users` has (uid, gid, *groups) by a container's name."""

    def status_of(container, state):
        status = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        if ids := (users or {}).get(container["name"]):
            status["user"] = {"linux": {"uid": ids[0], "gid": ids[1], "supplementalGroups": list(ids[1:])}}
        return status | {"ready": ready, "state": state}

    spec, runs, ended = pod["spec"], {"running": {"startedAt": started}}, {"terminated": {"exitCode": 0}}
    status = {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [status_of(each, runs) for each in spec["containers"]],
        "initContainerStatuses": [
            status_of(each, runs if "restartPolicy" in each else ended) for each in spec.get("initContainers", ())
        ],
    }
    return pod | {"spec": spec | ({"nodeName": node_name} if node_name else {}), "status": status}


def in_phase(pod, phase="Running"):
    return pod | {"status": {"phase": phase}}
