"""Kinds are data: the catalog's entries, a policy's own, and what is found in objects of no known kind."""

import msgspec
import pytest
import yaml

from tests.support.judging import NOW, chosen_policy, inventory, judge, report_of, rules_of
from tests.support.objects import (
    ASKS,
    HIGH_UID,
    NFS,
    exception,
    in_phase,
    mounting,
    owned,
    pod,
    policy,
    workload,
    write,
)
from tests.support.processes import json_of
from userns_guard.catalog.kinds import catalog_kinds, kind_catalog, why_invalid
from userns_guard.exceptions.drafts import draft_exceptions
from userns_guard.model.errors import GuardError, InputError
from userns_guard.sources.offline import FileSource

WORKER = {"group": "example.org", "kind": "Worker", "podSpec": "spec.runner.podTemplate.spec"}
NFS_CLASS = {"kind": "StorageClass", "metadata": {"name": "files"}, "provisioner": "nfs.csi.k8s.io"}
DISK_CLASS = {"kind": "StorageClass", "metadata": {"name": "disks"}, "provisioner": "ebs.csi.aws.com"}


def custom(group, kind, name="app", **at_paths):
    item = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name}}
    for path, value in at_paths.items():
        *steps, last = path.split(".")
        mapping = item
        for step in steps:
            mapping = mapping.setdefault(step, {})
        mapping[last] = value
    return item


def worker(**spec):
    return custom("example.org", "Worker", **{WORKER["podSpec"]: spec})


@pytest.mark.parametrize("entry", kind_catalog().custom, ids=lambda entry: f"{entry.kind}.{entry.group}")
def test_each_custom_entry_is_valid_has_a_source_and_is_judged_at_its_path(entry):
    assert entry.source
    if entry.pod_spec:
        assert not why_invalid(entry, ())
        item = custom(entry.group, entry.kind, **{entry.pod_spec: mounting(NFS), entry.pod_labels_path: {"app": "a"}})
        assert inventory(item).manifests[0].workload.pod_meta.labels == {"app": "a"}
        assert [finding.path for finding in judge(item).findings] == [f"{entry.pod_spec}.volumes[0]"]


@pytest.mark.parametrize("policy_first", [True, False])
def test_one_entry_in_the_policy_adds_a_kind(tmp_path, policy_first):
    write(tmp_path / "m.json", worker(**mounting(NFS)))
    assert json_of("check", tmp_path)["workloads"] == []
    write(tmp_path / ("a.json" if policy_first else "z.json"), policy(kinds=[WORKER]))
    (row,) = json_of("check", tmp_path)["workloads"]
    assert (row["group"], row["kind"], row["verdict"]) == ("example.org", "Worker", "blocked")
    assert [finding["path"] for finding in row["findings"]] == ["spec.runner.podTemplate.spec.volumes[0]"]


def test_the_policy_that_comes_with_the_cluster_names_the_kinds(tmp_path):
    cluster = write(tmp_path / "cluster.json", policy(kinds=[WORKER]))
    (row,) = json_of("check", write(tmp_path / "m.json", worker(**mounting(NFS))), "--from", cluster)["workloads"]
    assert row["verdict"] == "blocked"


@pytest.mark.parametrize("kind", ["worker", "Worker."])
def test_a_miswritten_custom_kind_is_an_error(kind):
    with pytest.raises(InputError, match='did you mean "Worker"'):
        inventory(worker(**NFS) | {"kind": kind}, policy(kinds=[WORKER]))
    assert not inventory(worker(**NFS) | {"kind": "Workers"}, policy(kinds=[WORKER])).manifests


def test_a_policy_keeps_its_kinds_as_a_snapshot_writes_it():
    entry = WORKER | {"hostUsers": "", "makes": [{"group": "batch", "kind": "Job", "nameLabel": "worker"}]}
    assert msgspec.json.decode(msgspec.json.encode(chosen_policy(kinds=[entry]).policy))["kinds"] == [entry]


def test_an_entry_says_where_labels_and_claim_templates_are(tmp_path):
    entry = WORKER | {"podLabels": "spec.podLabels", "claimTemplates": "spec.disks"}
    item = worker(**mounting() | ASKS)
    disk = {"metadata": {"name": "data"}, "spec": {"storageClassName": "files"}}
    item["spec"] |= {"podLabels": {"tier": "old"}, "disks": [disk], "runners": 3}
    waiver = exception(namespace="default", selector={"matchLabels": {"tier": "old"}}, waive=["volume-no-idmap"])
    (row,) = report_of(tmp_path, item, NFS_CLASS, policy(kinds=[entry], exceptions=[waiver])).workloads
    assert [(f.rule, f.path, f.waived) for f in row.findings] == [("volume-no-idmap", "spec.disks[0]", True)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"group": "apps"}, "not the API group of a custom resource"),
        ({"podSpec": ""}, "podSpec must be given"),
        ({"podSpec": "spec.pods[0]"}, "podSpec"),
        ({"podspec": "spec"}, 'did you mean "podSpec"'),
        ({"replicas": "spec.runner"}, "cannot hold another of the paths"),
        ({"podSpec": "spec", "replicas": "spec.volumes"}, '"volumes" already has a meaning'),
        ({"replicas": WORKER["podSpec"]}, "the same path"),
        ({"claimName": "{other}"}, "claimName"),
        ({"makes": [{"group": "batch", "kind": "Job"}]}, "needs either hashLabel"),
        ({"makes": [{"group": "batch", "kind": "Job", "namePattern": "("}]}, "not a regular expression"),
        ({"makes": [{"group": "batch", "kind": "Job", "namePattern": ".+"}]}, "exactly one group"),
    ],
)
def test_a_wrong_entry_is_an_error(change, cause):
    with pytest.raises(InputError, match=cause):
        chosen_policy(kinds=[WORKER | change])


def test_prometheus_is_judged_with_the_volumes_that_its_operator_mounts():
    def prometheus(storage_class, **spec):
        storage = {"volumeClaimTemplate": {"spec": {"storageClassName": storage_class}}}
        return custom("monitoring.coreos.com", "Prometheus", "k8s", spec={"storage": storage, **ASKS, **spec})

    (finding,) = judge(prometheus("files"), NFS_CLASS).refusals
    assert (finding.rule, finding.path) == ("volume-no-idmap", "spec.storage.volumeClaimTemplate")
    existing = {"kind": "PersistentVolumeClaim", "metadata": {"name": "prometheus-k8s-db-prometheus-k8s-0"}}
    existing["spec"] = {"storageClassName": "disks"}
    assert rules_of(judge(prometheus("files"), NFS_CLASS, DISK_CLASS, existing)) == []
    mounted = prometheus("disks", volumes=mounting(NFS)["volumes"], volumeMounts=[{"name": "data"}])
    assert [finding.path for finding in judge(mounted, DISK_CLASS).refusals] == ["spec.volumes[0]"]


def test_every_pod_spec_that_asks_is_judged_in_an_unknown_kind(tmp_path):
    roles = [{"pod": mounting(NFS) | ASKS}, {"pod": mounting(NFS)}, {"pod": mounting() | ASKS | HIGH_UID}]
    (row,) = report_of(tmp_path, custom("example.org", "Grid", **{"spec.roles": roles})).workloads
    assert [(f.rule, f.path, f.refuses, bool(f.line)) for f in row.findings] == [
        ("volume-no-idmap", "spec.roles[0].pod.volumes[0]", True, True),
        ("id-out-of-range", "spec.roles[2].pod.securityContext.runAsUser", True, True),
    ]


@pytest.mark.parametrize(
    ("item", "skipped"),
    [
        (custom("kyverno.io", "ClusterPolicy", **{"spec.pattern.spec": mounting(NFS) | ASKS}), 0),
        (custom("mutations.gatekeeper.sh", "Assign", spec=mounting(NFS) | ASKS), 0),
        (custom("example.org", "Grid", **{"status.last": mounting(NFS) | ASKS}), 0),
        (custom("postgresql.cnpg.io", "Cluster", spec={"instances": 3}), 0),
        (custom("example.org", "Grid", spec=ASKS | {"containers": {"app": {"image": "app"}}}), 1),
        (custom("helm.toolkit.fluxcd.io", "HelmRelease", **{"spec.values": ASKS}), 1),
        (custom("kafka.strimzi.io", "KafkaNodePool", **{"spec.template.pod": ASKS}), 1),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else None,
)
def test_what_is_no_pod_spec_is_never_an_error(item, skipped):
    found = inventory(item)
    assert (found.manifests, found.unreadable, found.skipped_workloads.total()) == ([], [], skipped)


def test_kinds_of_one_name_in_two_groups_are_two_workloads(tmp_path):
    kruise = workload("StatefulSet", "db", **mounting(NFS)) | {"apiVersion": "apps.kruise.io/v1beta1"}
    its_pod = in_phase(owned(pod("db-0", **mounting(NFS)), "StatefulSet", "db", kruise["apiVersion"]))
    rows = report_of(tmp_path, kruise, its_pod, workload("StatefulSet", "db")).workloads
    assert [(row.group, row.title, row.verdict, row.pods) for row in rows] == [
        ("apps", "StatefulSet default/db", "ready", 0),
        ("apps.kruise.io", "StatefulSet.apps.kruise.io default/db", "blocked", 1),
    ]


@pytest.mark.parametrize(
    ("owner", "name", "labels", "title"),
    [
        (
            "actions.github.com/EphemeralRunner",
            "ci-7bq2x-runner-{}",
            {"actions.github.com/scale-set-name": "ci"},
            "AutoscalingRunnerSet default/ci",
        ),
        ("batch/Job", "queue-{}", {"scaledjob.keda.sh/name": "queue"}, "ScaledJob default/queue"),
        ("batch/Job", "build-{}", {}, "Job default/build"),
        ("argoproj.io/Workflow", "etl-{}", {}, "Workflow default/etl"),
        ("argoproj.io/Workflow", "etl-179000000{number}", {}, "CronWorkflow default/etl"),
        (
            "tekton.dev/TaskRun",
            "run-{}-test",
            {"tekton.dev/pipeline": "release", "tekton.dev/task": "test"},
            "Pipeline default/release",
        ),
        (
            "apps/ReplicaSet",
            "hello-0000{number}-deployment-5d8",
            {"pod-template-hash": "5d8", "serving.knative.dev/service": "hello"},
            "Service default/hello",
        ),
    ],
)
def test_runs_count_under_what_lasts_and_a_drafted_exception_covers_the_next(tmp_path, owner, name, labels, title):
    group, kind = owner.split("/")
    *present, later = (
        owned(pod(f"pod-{number}", labels, **mounting(NFS)), kind, name.format(suffix, number=number), f"{group}/v1")
        for number, suffix in enumerate(("x7k2p", "q9w2z", "b4n8m"))
    )
    (row,) = report_of(tmp_path, *present).workloads
    assert (row.title, row.pods, len(row.findings)) == (title, 2, 1)
    (draft,) = yaml.safe_load(draft_exceptions(FileSource([str(tmp_path)]).read(), NOW))
    assert len(draft["workloads"]) == 1
    assert judge(later, exceptions=[exception(*draft["workloads"], namespace="default")]).excepted


@pytest.mark.parametrize(
    ("owner", "labels", "excepted"),
    [
        (("EphemeralRunner", "ci-x7k2p", "actions.github.com/v1"), {"actions.github.com/scale-set-name": "ci"}, True),
        (("ReplicaSet", "ci-5d8"), {"pod-template-hash": "5d8"}, False),
    ],
)
def test_a_glob_matches_a_runs_own_name_but_not_a_revisions(owner, labels, excepted):
    item = owned(pod("p", labels), *owner)
    assert judge(item, exceptions=[exception("ci-*", namespace="default")]).excepted is excepted


@pytest.mark.parametrize(
    ("spelling", "kind", "group"),
    [
        ("po", "Pod", ""),
        ("Deployment", "Deployment", "apps"),
        ("deployments.v1.apps", "Deployment", "apps"),
        ("sts", "StatefulSet", "apps"),
        ("statefulset.apps", "StatefulSet", "apps"),
        ("statefulsets.apps.kruise.io", "StatefulSet", "apps.kruise.io"),
        ("sts.v1beta1.apps.kruise.io", "StatefulSet", "apps.kruise.io"),
        ("prometheuses", "Prometheus", "monitoring.coreos.com"),
    ],
)
def test_kind_and_name_are_read_as_kubectl_reads_them(spelling, kind, group):
    assert catalog_kinds().parse_reference(f"{spelling}/web") == (kind, "web", group)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("deploymnet/web", 'did you mean "deployment"'),
        ("deploy.example.org/web", "not a kind"),
        ("deploy/", "KIND/NAME"),
    ],
)
def test_a_wrong_kind_or_name_is_an_error(text, cause):
    with pytest.raises(GuardError, match=cause):
        catalog_kinds().parse_reference(text)
