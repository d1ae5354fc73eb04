"""The order of waves, and what a recovery needs."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.objects import container, node, workload, write
from tests.support.processes import userns_guard
from userns_guard.catalog.kinds import catalog_kinds, layout_of
from userns_guard.rollout.order import Candidate, ClusterServices, in_order, in_waves, needed_for_recovery


def many(count, group="stateless", namespaces=1, **more):
    return [Candidate(f"{group}-{n}", f"team-{n % namespaces}", f"{n:04}", group, **more) for n in range(count)]


def sizes(candidates):
    return [(name, len(keys)) for name, keys in in_waves(candidates)]


def test_each_stage_starts_with_a_canary_and_then_triples():
    production = [Candidate(number, "prod", f"web-{number}") for number in range(5)]
    assert [size for _, size in sizes([*production, *many(50)])] == [1, 3, 9, 27, 10, 1, 3, 1]


def test_stateful_workloads_share_a_wave_only_across_namespaces():
    assert sizes(many(3, "stateful")) == [("stateful", 1)] * 3
    assert [size for _, size in sizes(many(12, "stateful", namespaces=6))] == [1, 3, 6, 2]


def test_in_a_large_stage_each_group_has_its_first_workload_beside_the_fourth_wave():
    assert sizes([*many(60), *many(4, "stateful", namespaces=4), *many(2, "uncertain")])[2:] == [
        ("stateless", 9),
        ("stateless, stateful", 28),
        ("stateless, stateful", 23),
        ("uncertain", 1),
        ("uncertain", 1),
    ]


def test_300_workloads_of_mixed_kinds_with_uneven_storage_still_take_ten_waves():
    mixed = [*many(200), *many(30, "unverifiable"), *many(10, "daemon set"), *many(60, "stateful", namespaces=12)]
    assert len(sizes(mixed)) == 10


def test_what_a_recovery_needs_goes_last_even_if_its_namespace_is_named_first():
    roles = ["GitOps", "storage", "DNS", "ingress", "secrets", "admission webhooks"]
    needed = [Candidate(role, "dev", "x", recovery=role) for role in roles]
    order = in_order([*needed, Candidate("db", "prod", "db", "stateful")], first=["dev"])
    assert order == ["db", "admission webhooks", "ingress", "secrets", "storage", "DNS", "GitOps"]


candidates = st.builds(
    Candidate,
    key=st.uuids(),
    namespace=st.sampled_from(["dev", "a", "b", "c", "prod"]),
    name=st.just("x"),
    group=st.sampled_from(["verified", "stateless", "stateless", "unverifiable", "stateful", "stateful", "uncertain"]),
    recovery=st.sampled_from(["", "", "", "DNS"]),
    release=st.sampled_from([None, None, None, "one", "two"]),
)


@given(st.lists(candidates, max_size=40))
def test_any_order_keeps_its_promises(given_candidates):
    by_key = {each.key: each for each in given_candidates}
    waves = [[by_key[key] for key in keys] for _, keys in in_waves(given_candidates)]
    assert sorted(each.key for wave in waves for each in wave) == sorted(by_key)
    assert all(waves)
    if verified := {key for key, each in by_key.items() if each.group == "verified"}:
        assert {each.key for each in waves.pop(0)} == verified
    for release in ("one", "two"):
        assert sum(any(each.release == release for each in wave) for wave in waves) <= 1
    needed = [any(each.recovery for each in wave) for wave in waves]
    assert needed == sorted(needed)
    for wave in waves:
        stateful = {(each.namespace, each.release or each.key) for each in wave if each.group == "stateful"}
        assert len(stateful) == len(dict(stateful))
        if any(each.recovery or each.group == "uncertain" for each in wave):
            assert len({each.release or each.key for each in wave}) == 1


def installed(name, image, labels):
    item = workload(name=name, containers=[{"name": "app", "image": image}])
    item["spec"]["template"]["metadata"]["labels"] = labels
    entry = catalog_kinds()["apps", "Deployment"]
    return catalog_kinds().workload(entry, msgspec.convert(item, layout_of(entry).shape), "anywhere")


@pytest.mark.parametrize(
    ("name", "image", "labels", "role"),
    [
        ("cd", "registry.example.com:5000/argoproj/argocd:v3@sha256:0a", {}, "GitOps"),
        ("cd-argocd-redis", "redis:8", {}, "GitOps"),
        ("cache", "redis:8", {"app.kubernetes.io/part-of": "argocd"}, "GitOps"),
        ("notification-controller", "ghcr.io/fluxcd/notification-controller:v1", {}, "GitOps"),
        ("notification-controller", "mirror/a", {"app.kubernetes.io/part-of": "flux"}, "GitOps"),
        ("resolver", "rancher/mirrored-coredns-coredns:1.12", {}, "DNS"),
        ("disks", "registry.k8s.io/sig-storage/csi-provisioner:v5", {}, "storage"),
        ("eso", "ghcr.io/external-secrets/external-secrets:v2", {}, "secrets"),
        ("edge", "registry.k8s.io/ingress-nginx/controller:v1", {}, "ingress"),
        ("public", "envoyproxy/envoy", {"gateway.networking.k8s.io/gateway-name": "public"}, "ingress"),
        ("policies", "reg.kyverno.io/kyverno/kyverno:v1", {}, "admission webhooks"),
        ("agent", "rancher/fleet-agent:v0.12", {}, "GitOps"),
        ("calico-kube-controllers", "mirror/calico", {}, "nodes and their network"),
        ("api", "mirror.example.org/kong:3.9", {}, "ingress"),
        ("api", "rancher/mirrored-library-kong:3.9", {}, "ingress"),
        ("api", "kong/kong-gateway:3.9", {}, "ingress"),
        ("api", "corp/custom", {"app.kubernetes.io/name": "kong"}, "ingress"),
        ("kong-proxy", "corp/custom", {}, "ingress"),
        ("ingress", "corp/custom", {}, "ingress"),
        ("public-ingress", "corp/custom", {}, "ingress"),
        ("shop-ingress-controller", "corp/custom", {}, "ingress"),
        ("shop-ingress", "envoyproxy/envoy:v1", {}, "ingress"),
        ("istio-ingress", "auto", {}, "ingress"),
        ("skipper-ingress", "corp/custom", {}, "ingress"),
        ("ingress-appgw-deployment", "corp/custom", {}, "ingress"),
        ("emissary-ingress", "corp/custom", {}, "ingress"),
        ("ebs-csi-controller", "corp/custom", {}, "storage"),
        ("csi-rbdplugin-provisioner", "corp/custom", {}, "storage"),
        ("gatekeeper-audit", "corp/custom", {}, "admission webhooks"),
        ("event-ingress", "public.ecr.aws/shop/event-ingress:1", {"app": "event-ingress"}, ""),
        ("hong-kong-store", "nginx", {}, ""),
        ("store", "shop/hong-kong", {}, ""),
        ("csi-survey", "node:22", {}, ""),
        ("contour-maps", "maps", {}, ""),
        ("ticket-gatekeeper", "tickets", {}, ""),
        ("whoami", "traefik/whoami", {}, ""),
        ("influxdb", "influxdb:2", {}, ""),
        ("notification-controller", "shop/notification-controller", {}, ""),
        ("workflow-controller", "quay.io/argoproj/workflow-controller:v4", {}, ""),
        ("web", "web", {"argocd.argoproj.io/instance": "argocd", "kustomize.toolkit.fluxcd.io/name": "flux"}, ""),
    ],
)
def test_products_are_recognised_by_image_label_or_name_in_any_namespace(name, image, labels, role):
    assert needed_for_recovery(installed(name, image, labels)) == role


def test_a_name_suggests_a_webhook_only_where_the_webhooks_cannot_be_read():
    payments = installed("stripe-webhook", "app", {})
    assert (needed_for_recovery(payments), needed_for_recovery(payments, ClusterServices(()))) == (
        "admission webhooks",
        "",
    )


def test_a_common_word_in_a_name_moves_a_workload_last_only_with_another_sign(tmp_path):
    in_a_mesh = [{"name": "app", "image": "app"}, {"name": "linkerd-proxy", "image": "linkerd/proxy"}]
    beside_its_like = workload(name="disk-csi")
    beside_its_like["metadata"]["namespace"] = "storage"
    items = [
        workload(name="event-ingress", containers=in_a_mesh),
        workload(name="csi-survey"),
        workload(name="shop-ingress", **container(ports=[{"containerPort": 443, "hostPort": 443}])),
        workload(name="team-ingress", containers=[{"name": "istio-proxy", "image": "auto"}]),
        workload("DaemonSet", "disk-csi-node"),
        beside_its_like,
    ]
    cluster = write(tmp_path / "cluster.json", node("a"), *items)
    plan = json.loads(userns_guard("migrate", "plan", "--from", cluster, "-o", "json", check=True).stdout)
    assert {row["name"]: wave["name"] for wave in plan["waves"] for row in wave["workloads"]} == {
        "csi-survey": "canary",
        "event-ingress": "stateless",
        "shop-ingress": "ingress",
        "team-ingress": "ingress",
        "disk-csi": "storage",
        "disk-csi-node": "storage",
    }
