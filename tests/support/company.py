"""A company's cluster of 120 workloads, part of the way through its rollout, as a snapshot holds it.

Two nodes of the pool `general` have an old kernel, and most workloads may land on them.
"""

from datetime import timedelta

import msgspec

from tests.support import objects
from tests.support.judging import NOW, inventory
from tests.support.objects import ASKS, container, exception, labelled, mounting, mounting_claim, owned, running
from userns_guard.model.hold import Hold

LONG_LINK = "https://tickets.example.org/browse/SEC-4711?focusedComment=" + "0123456789abcdef" * 12
_TEAMS = ("blog", "crm", "hr", "support", "wiki")
PRIVILEGED = {"securityContext": {"privileged": True}}


def on(pool):
    return {"nodeSelector": {"pool": pool}}


def within(namespace, item):
    return item | {"metadata": item["metadata"] | {"namespace": namespace}}


def company(now=NOW):
    """Exceptions expire relative to `now`."""
    workloads = {
        "shop": [*_shop()],
        "payments": [*_payments()],
        "search": [*_search()],
        "databases": [*_databases()],
        "media": [*_media()],
        "ml": [*_ml()],
        "ci": [*_ci()],
        "monitoring": [*_monitoring()],
        "legacy": [*_legacy()],
        "kube-system": [*_system()],
        **{team: [*_apps("api web worker sync"), *_apps("cleanup", "CronJob")] for team in _TEAMS},
    }
    namespaced = [within(name, item) for name, items in workloads.items() for item in items]
    return [_header(namespaced), _policy(now), *_nodes(), *_classes(), *_namespaces(now), *namespaced]


def _header(items):
    held = next(item for item in items if item["metadata"]["name"] == "fraud-check")
    message = "Its image holds a file that belongs to user 1000650000."
    hold = Hold.of([inventory(held).manifests[0].workload], "image-id-out-of-range", message, "2027-01-08T09:30:00Z")
    holds = {"payments": {"version": 1, "holds": [msgspec.to_builtins(hold)]}}
    return {"apiVersion": "userns-guard.io/v1", "kind": "Snapshot", "ledger": {"version": 1}, "holds": holds}


def _day(now, days):
    return (now + timedelta(days)).date()


def _policy(now):
    agents = exception("node-*", "*-agent", expires=_day(now, 200), reason="Node agents read the host's processes")
    return objects.policy(exceptions=[agents | {"namespace": "monitoring", "controls": ["Read-only mounts"]}])


def _nodes():
    for number in range(1, 7):
        make = objects.old_node if number > 4 else objects.node
        yield make(f"general-{number}", {"pool": "general", "kubernetes.io/hostname": f"general-{number}"})
    for pool, count in (("apps", 3), ("db", 3), ("gpu", 2)):
        yield from (objects.node(f"{pool}-{number}", {"pool": pool}) for number in range(1, count + 1))


def _classes():
    yield objects.storage_class("gp3", "ebs.csi.aws.com", {"storageclass.kubernetes.io/is-default-class": "true"})
    yield objects.storage_class("nfs", "nfs.csi.k8s.io")
    yield objects.storage_class("local-path", "rancher.io/local-path")


def _namespaces(now):
    archive = exception("archive-*", expires=_day(now, 21), reason=f"The archive stays on the NAS; see {LONG_LINK}")
    billing = exception("billing", expires=_day(now, -12), reason="The vendor's image", approvedBy="security")
    yield objects.namespace("shop", mode="enforce")
    yield objects.namespace("payments", mode="enforce", inject="true")
    yield objects.namespace("media", [archive])
    yield objects.namespace("legacy", [billing], require="true")


def _with_pod(item, node, **added):
    """A workload and one running pod. `added` is what admission put in the pod's spec."""
    name, template = item["metadata"]["name"], item["spec"]["template"]
    pod = objects.pod(f"{name}-0", template["metadata"]["labels"], **template["spec"] | added)
    if item["kind"] == "Deployment":
        pod["metadata"]["labels"] = pod["metadata"]["labels"] | {"pod-template-hash": "5d8f7c9b6"}
        return item, running(owned(pod, "ReplicaSet", f"{name}-5d8f7c9b6"), node)
    return item, running(owned(pod, item["kind"], name), node)


def _apps(names, kind="Deployment", node="general-1", **spec):
    for name in names.split():
        item = objects.workload(kind, name, **spec)
        yield from [item] if kind == "CronJob" else _with_pod(item, node)


def _storing(names, storage_class, kind="Deployment", **spec):
    for name in names.split():
        yield objects.claim(f"{name}-data", **({"storageClassName": storage_class} if storage_class else {}))
        yield from _apps(name, kind, **mounting_claim(f"{name}-data"), **spec)


def _shop():
    yield from _apps("storefront cart checkout catalog", node="apps-1", **ASKS, **on("apps"))
    yield from _apps("reviews wishlist coupons shipping inventory pricing recommendations gateway sessions emails")
    yield from _apps("sitemap abandoned-carts price-import", "CronJob")
    yield from _storing("product-images", "nfs")


def _payments():
    for name in ("ledger", "refunds", "invoices"):
        item, pod = _with_pod(objects.workload(name=name, **on("apps")), "apps-2", **ASKS)
        pod["metadata"]["annotations"] = {"userns-guard.io/injected": "true"}
        yield from (item, pod)
    yield from _apps("payouts webhooks fraud-check", node="apps-2", **on("apps"))
    yield from _apps("settlement reconciliation", "CronJob", **on("apps"))


def _search():
    sysctl = {"initContainers": [{"name": "sysctl", "image": "busybox", **PRIVILEGED}]}
    yield from _storing("opensearch-hot opensearch-warm", None, "StatefulSet", **sysctl)
    yield from _apps("indexer query-api suggest dashboards")
    yield from _with_pod(labelled(objects.workload(name="crawler", **on("apps"))), "apps-3")


def _databases():
    for name in ("orders", "accounts", "analytics"):
        yield objects.claim(f"{name}-1", storageClassName="gp3")
        pod = objects.pod(f"{name}-1", **mounting_claim(f"{name}-1"), **on("db"))
        yield running(owned(pod, "Cluster", name, "postgresql.cnpg.io/v1"), "db-1")
    yield from _storing("redis-cache redis-queue rabbitmq kafka zookeeper", "local-path", "StatefulSet")
    yield from _apps("pgbouncer cnpg-operator backup-manager")


def _media():
    yield from _storing("archive-2023 archive-2024 archive-2025 archive-index uploads thumbnails transcoder", "nfs")
    yield from _apps("cdn-origin player-api subtitles playlists")


def _ml():
    gpu = container(resources={"limits": {"nvidia.com/gpu": "1"}})
    yield from _apps("embeddings ranker speech-to-text", node="gpu-1", **gpu, **on("gpu"))
    yield from _storing("notebooks", "nfs")
    yield from _apps("feature-store mlflow")
    yield from _apps("nightly-training", "CronJob", **gpu, **on("gpu"))


def _ci():
    yield from _apps("runner-large runner-small", **container(image="docker:27-dind", **PRIVILEGED))
    yield from _storing("registry-cache", "local-path")
    yield from _apps("argocd-server argocd-repo-server renovate")


def _monitoring():
    logs = mounting({"hostPath": {"path": "/var/log"}})
    yield from _apps("node-exporter node-problem-detector", "DaemonSet", hostPID=True, hostNetwork=True)
    yield from _apps("security-agent", "DaemonSet", hostPID=True, **container(**PRIVILEGED))
    yield from _apps("fluent-bit", "DaemonSet", **logs)
    yield from _apps("otel-collector", "DaemonSet")
    yield from _storing("prometheus loki tempo", None, "StatefulSet")
    yield from _apps("grafana alertmanager kube-state-metrics blackbox-exporter")


def _legacy():
    yield from _apps("billing crm-connector", securityContext={"runAsUser": 1000650000})
    yield from _apps("ftp-gateway sip-proxy", hostNetwork=True)
    yield from _apps("reports-v1", node="general-5", nodeSelector={"kubernetes.io/hostname": "general-5"})
    yield from _apps("intranet soap-bridge fax-gateway")


def _system():
    yield from _apps("kube-proxy cilium ebs-csi-node", "DaemonSet", hostNetwork=True, **container(**PRIVILEGED))
    yield from _apps("coredns metrics-server ebs-csi-controller cluster-autoscaler")
