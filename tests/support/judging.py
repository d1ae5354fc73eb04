"""Judges plain dicts in this process, on a day that never changes, and builds the storage and nodes around them."""

import base64
import json
import time
from datetime import UTC, datetime

import jsonpatch

from tests.support import objects
from userns_guard.admission.recorder import Metrics, ReviewRecorder
from userns_guard.admission.reviewer import Reviewer
from userns_guard.admission.view import ClusterView, Deadline
from userns_guard.engine.decide import decide
from userns_guard.model.decision import Occasion
from userns_guard.serving.live import LivePolicy
from userns_guard.serving.ops import new_registry
from userns_guard.sources.manifests import read_manifests
from userns_guard.sources.policies import policy_from_text

NOW = datetime(2027, 1, 4, 9, tzinfo=UTC)
REPLICA_SET_CONTROLLER = "system:serviceaccount:kube-system:replicaset-controller"
NFS = {"nfs": {"server": "nas", "path": "/data"}}

_GROUPS = {
    "apps/v1": ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    "batch/v1": ("Job", "CronJob"),
    "storage.k8s.io/v1": ("StorageClass",),
    "node.k8s.io/v1": ("RuntimeClass",),
}


class Text:
    """A file that is only in memory."""

    source, named, may_hold_manifests = "test.yaml", True, True

    def __init__(self, content):
        self.text = lambda: content


def typed(item):
    return {"apiVersion": next((v for v, kinds in _GROUPS.items() if item["kind"] in kinds), "v1")} | item


def inventory(*items):
    return read_manifests([Text(json.dumps([typed(item) for item in items]))])


def policy(**settings):
    return policy_from_text(json.dumps({"apiVersion": "userns-guard.io/v1", "kind": "Policy"} | settings), "policy")


def judge(workload, *around, occasion=Occasion.CHANGE, now=NOW, stale=(), gate_off=False, **settings):
    found = inventory(workload, *around)
    found.cluster.stale, found.cluster.gate_off = frozenset(stale), gate_off
    return decide(found.manifests[0].workload, found.cluster, policy(**settings).policy, occasion, now)


def rules_of(decision):
    return sorted({finding.rule for finding in decision.findings if not finding.waived})


def asking(**spec):
    return objects.pod("app", **objects.ASKS | spec)


def container(**fields):
    return {"containers": [{"name": "app", "image": "app", **fields}]}


def mounting(source, **mount):
    """Pod spec fields."""
    mounts = [{"name": "data", "mountPath": "/data", **mount}]
    return container(volumeMounts=mounts) | {"volumes": [{"name": "data", **source}]}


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
    labels = objects.namespace_labels(**settings) | (labels or {})
    return {"kind": "Namespace", "metadata": {"name": name, "labels": labels, "annotations": annotations}}


def exception(expires="2027-06-30", **fields):
    return {"reason": "Needs NFS", "approvedBy": "platform-team", "expires": str(expires), **fields}


def old_node(name, labels=None):
    return objects.node(name, labels, kernelVersion="5.15.0-130-generic")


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


class Admission:
    """The webhook without its HTTP. It goes by the real date."""

    def __init__(self, *around, **settings):
        self.registry = new_registry()
        live_policy = LivePolicy(None, policy(**settings), self.registry)
        self.reviewer = Reviewer(
            ClusterView(inventory(*around).cluster), live_policy, ReviewRecorder(Metrics(self.registry), None)
        )

    def answer(self, body, endpoint="validate"):
        reply = self.reviewer.reply(endpoint, json.dumps(body).encode(), time.monotonic(), Deadline(float("inf")))
        return json.loads(reply)["response"]

    def validate(self, item, old=None, **request):
        return self.answer(review(item, old, **request))

    def mutate(self, item, **request):
        """The pod as it is afterwards."""
        return patched(item, self.answer(review(item, **request), "mutate"))


def patched(item, response):
    return jsonpatch.apply_patch(item, json.loads(base64.b64decode(response.get("patch", "W10="))))
