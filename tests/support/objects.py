"""The smallest objects that a real API server accepts. Keyword arguments go into the pod spec."""

import itertools

TEMPLATE_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob")
ASKS = {"hostUsers": False}
HIGH_UID = {"securityContext": {"runAsUser": 65536}}

_serial = itertools.count(1)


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


OPERATOR = "system:serviceaccount:databases:operator"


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
