"""What both sides are given, shaped and sized as a real API server sends it. Each object is made from a number."""

import uuid

POOLS = 20
NAMESPACES = 50
CREATED = "2026-01-01T00:00:00Z"
OLD_POOL = "pool-0"
_NFS_EVERY = 10


def uid(number: int, kind: int = 0) -> str:
    return str(uuid.UUID(int=(kind << 64) + number * 2654435761, version=4))


def namespace_of(number: int) -> str:
    return f"team-{number % NAMESPACES}"


def _meta(name: str, number: int, **more: object) -> dict:
    return {"name": name, "uid": uid(number), "resourceVersion": "1", "creationTimestamp": CREATED, **more}


def namespace(number: int) -> dict:
    name = namespace_of(number)
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": _meta(name, number, labels={"team": name})}


def node(number: int, heartbeat: str = CREATED) -> dict:
    """One pool is old, and the controller has labelled it so."""
    name, pool = f"node-{number}", f"pool-{number % POOLS}"
    old = pool == OLD_POOL
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": f"m7i.{number % 4 + 1}xlarge",
        "topology.kubernetes.io/region": "region-1",
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
        "topology.ebs.csi.aws.com/zone": f"zone-{number % 3}",
        "k8s.io/cloud-provider-aws": uid(1).replace("-", ""),
        "pool": pool,
        "userns-guard.io/status": "incompatible" if old else "compatible",
    }
    info = {
        "machineID": uid(number, 1),
        "bootID": uid(number, 2),
        "operatingSystem": "linux",
        "osImage": "Ubuntu 22.04.5 LTS" if old else "Ubuntu 24.04.5 LTS",
        "kernelVersion": "5.15.0-130-generic" if old else f"6.8.0-{1000 + number % POOLS}-aws",
        "containerRuntimeVersion": "containerd://2.1.5",
        "kubeletVersion": "v1.34.3",
    }
    conditions = [
        {"type": kind, "status": "False", "lastHeartbeatTime": heartbeat, "lastTransitionTime": CREATED, "reason": kind}
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    images = [
        {"names": [f"registry.example.org/team/image-{n}@sha256:{n:064}", f"registry.example.org/team/image-{n}:1"]}
        for n in range(40)
    ]
    handlers = [{"name": handler, "features": {"userNamespaces": True}} for handler in ("", "runc")]
    taints = [{"key": "dedicated", "value": pool, "effect": "NoSchedule"}] if number % POOLS >= 10 else []
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _meta(name, number, labels=labels),
        "spec": {"providerID": f"aws:///zone/i-{number:017x}", "taints": taints},
        "status": {"nodeInfo": info, "conditions": conditions, "images": images, "runtimeHandlers": handlers},
    }


def is_nfs(number: int) -> bool:
    return number // NAMESPACES % _NFS_EVERY == 0


def claim(number: int) -> dict:
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "10Gi"}},
        "storageClassName": "share" if is_nfs(number) else "disk",
        "volumeName": f"pvc-{uid(number)}",
    }
    annotations = {"pv.kubernetes.io/bind-completed": "yes", "pv.kubernetes.io/bound-by-controller": "yes"}
    metadata = _meta(f"data-{number}", number, namespace=namespace_of(number), annotations=annotations)
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def volume(number: int) -> dict:
    name = f"pvc-{uid(number)}"
    attributes = {
        "storage.kubernetes.io/csiProvisionerIdentity": "1767225600000-8081",
        "csi.storage.k8s.io/pv/name": name,
    }
    zone = {"key": "topology.ebs.csi.aws.com/zone", "operator": "In", "values": [f"zone-{number % 3}"]}
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "10Gi"}}
    if is_nfs(number):
        spec |= {"storageClassName": "share", "nfs": {"server": "nas.example.org", "path": f"/exports/{name}"}}
    else:
        spec |= {
            "storageClassName": "disk",
            "csi": {
                "driver": "ebs.csi.aws.com",
                "fsType": "ext4",
                "volumeHandle": f"vol-{number:017x}",
                "volumeAttributes": attributes,
            },
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}},
        }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": _meta(name, number), "spec": spec}


def storage_class(number: int) -> dict:
    name, provisioner = [("disk", "ebs.csi.aws.com"), ("share", "nfs.csi.k8s.io")][number]
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": _meta(name, number),
        "provisioner": provisioner,
    }


def exceptions(count: int = 100) -> list[dict]:
    common = {"reason": "Its IDs are fixed", "approvedBy": "platform-team", "expires": "2999-01-01"}
    return [
        {"namespace": namespace_of(number), "workloads": [f"legacy-{number}"], "waive": ["id-out-of-range"], **common}
        for number in range(count)
    ]


def container(name: str) -> dict:
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10, "failureThreshold": 3}
    return {
        "name": name,
        "image": f"registry.example.org/team/{name}:1.42.0",
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(8)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}, {"name": "tmp", "mountPath": "/tmp"}],
        "readinessProbe": probe,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def pod_spec(number: int) -> tuple[str, dict]:
    """A workload's name and pod spec. A tenth are refused, for four reasons; a few are waived; many mount a claim."""
    name, spec = (
        f"app-{number}",
        {
            "hostUsers": False,
            "securityContext": {"runAsNonRoot": True, "runAsUser": 1000 + number % 500, "fsGroup": 2000},
            "containers": [container("app"), container("proxy")],
            "volumes": [{"name": "config", "configMap": {"name": "config"}}, {"name": "tmp", "emptyDir": {}}],
        },
    )
    if number % 2:
        spec["nodeSelector"] = {"pool": f"pool-{1 + number % 9}"}
    fault, claim_number = number // 10 % 4 if number % 10 == 0 else None, None
    if fault == 0:
        spec["securityContext"]["runAsUser"] = 100_000
    elif fault == 1:
        claim_number = number % NAMESPACES
    elif fault == 2:
        spec["nodeSelector"] = {"pool": OLD_POOL}
    elif fault == 3:
        spec["containers"][1]["securityContext"]["runAsGroup"] = 70_000
        spec["hostPID"] = number % 80 == 30
    elif number % 50 == 1:
        name, spec["securityContext"]["runAsUser"] = f"legacy-{number % 100}", 100_000
    elif number % 3 == 0:
        claim_number = NAMESPACES * (1 + number % 9) + number % NAMESPACES
        spec.pop("nodeSelector", None)
    if claim_number is not None:
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": f"data-{claim_number}"}})
        spec["containers"][0]["volumeMounts"].append({"name": "data", "mountPath": "/data"})
    return name, spec


def deployment(number: int, kind: str = "Deployment") -> dict:
    name, spec = pod_spec(number)
    labels = {"app": name}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace_of(number), "labels": labels},
        "spec": {
            "replicas": 10,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }


def owner(kind: str, name: str, number: int) -> list[dict]:
    return [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid(number), "controller": True}]


def replica_set(number: int) -> dict:
    item = deployment(number, "ReplicaSet")
    name = item["metadata"]["name"]
    item["metadata"] |= {"name": f"{name}-6d4cf56db6", "ownerReferences": owner("Deployment", name, number)}
    item["metadata"]["labels"]["pod-template-hash"] = "6d4cf56db6"
    return item


def pod(number: int, suffix: str) -> dict:
    """As it is after defaulting, and after the service account's volume was added."""
    name, spec = pod_spec(number)
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]
    managed = {"f:spec": _managed(spec)}
    spec["volumes"].append({"name": f"kube-api-access-{suffix}", "projected": {"defaultMode": 420, "sources": sources}})
    for each in spec["containers"]:
        token = {
            "name": f"kube-api-access-{suffix}",
            "readOnly": True,
            "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
        }
        each["volumeMounts"].append(token)
        each |= {
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
            "imagePullPolicy": "IfNotPresent",
        }
    spec |= {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "dnsPolicy": "ClusterFirst"}
    spec |= {"serviceAccountName": "default", "schedulerName": "default-scheduler", "enableServiceLinks": True}
    spec["tolerations"] = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    manager = {"manager": "kube-controller-manager", "operation": "Update", "apiVersion": "v1", "time": CREATED}
    metadata = {
        "name": f"{name}-6d4cf56db6-{suffix}",
        "generateName": f"{name}-6d4cf56db6-",
        "namespace": namespace_of(number),
        "labels": {"app": name, "app.kubernetes.io/part-of": "shop", "pod-template-hash": "6d4cf56db6"},
        "annotations": {"checksum/config": f"{number:064}", "prometheus.io/scrape": "true"},
        "ownerReferences": owner("ReplicaSet", f"{name}-6d4cf56db6", number),
        "managedFields": [manager | {"fieldsType": "FieldsV1", "fieldsV1": managed}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}


def _managed(value: object) -> dict:
    if isinstance(value, dict):
        return {".": {}} | {f"f:{key}": _managed(item) for key, item in value.items()}
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return {f'k:{{"name":"{item["name"]}"}}': _managed(item) for item in value}
    return {}


def review(item: dict, request_uid: str) -> dict:
    kind, resource = {"group": "", "version": "v1", "kind": "Pod"}, {"group": "", "version": "v1", "resource": "pods"}
    request = {
        "uid": request_uid,
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": item["metadata"]["name"],
        "namespace": item["metadata"]["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": "system:serviceaccount:ci:deployer", "groups": ["system:authenticated"]},
        "object": item,
        "oldObject": None,
        "dryRun": False,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
    }
    return {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
