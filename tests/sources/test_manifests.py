"""What is taken from a repository, what is passed over, and what is never passed over in silence."""

import json

import pytest

from tests.support.objects import asking, claim, mounting_claim, storage_class, typed
from tests.support.processes import userns_guard
from userns_guard.model.errors import InputError
from userns_guard.sources.files import find_files
from userns_guard.sources.manifests import read_manifests

POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers: [{name: a}]\n"
TEMPLATE = "{spec: {containers: [{name: a}]}}"


def read(folder, text, *, named=False):
    (folder / "a.yaml").write_text(text)
    return read_manifests(find_files([str(folder / "a.yaml" if named else folder)]))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (f"kind: PodList\napiVersion: v1\nitems: [{TEMPLATE}]", "Pod"),
        ("kind: List\napiVersion: v1\nitems:\n- " + POD.replace("\n", "\n  "), "Pod"),
        (
            f"apiVersion: keda.sh/v1alpha1\nkind: ScaledJob\nspec: {{jobTargetRef: {{template: {TEMPLATE}}}}}",
            "ScaledJob",
        ),
        (f"apiVersion: apps.kruise.io/v1beta1\nkind: StatefulSet\nspec: {{template: {TEMPLATE}}}", "StatefulSet"),
        (POD + "  volumes:\n  securityContext:\n", "Pod"),
        (POD + "  hostname: a\n  hostAliases: []\n  resources: {}\n  volumes: [{name: a, gitRepo: {}}]\n", "Pod"),
    ],
)
def test_a_workload_is_found(tmp_path, text, kind):
    assert [manifest.workload.kind for manifest in read(tmp_path, text).manifests] == [kind]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# only a comment\n", "no Kubernetes object"),
        ("- {op: remove, path: /spec}\n", "no Kubernetes object"),
        ("kind: Deployment\nreplicaCount: 2\n", "no Kubernetes object"),
        ("{{- if .Values.enabled }}\n" + POD, "a template that is not rendered"),
        (POD + "  hostUsers: ${HOST_USERS}\n", "a template that is not rendered"),
        ("not: [yaml\n", "cannot be read"),
        ("apiVersion: argoproj.io/v1alpha1\nkind: Rollout\nspec: {workloadRef: {}}", "no pod template, as in a patch"),
        (
            f"apiVersion: example.org/v1\nkind: DaemonSet\nspec: {{template: {TEMPLATE}}}",
            "DaemonSet of example.org/v1 is not a kind that we know",
        ),
    ],
)
def test_what_is_passed_over_is_counted_with_its_reason(tmp_path, text, reason):
    found = read(tmp_path, text)
    assert (found.skipped_files + found.skipped_workloads, found.manifests, found.unreadable) == ({reason: 1}, [], [])


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (POD + '  hostUsers: "false"\n', 6, "spec.hostUsers: expected bool, got str"),
        (POD + "  hostusers: false\n", 6, 'unknown field "hostusers"; did you mean "hostUsers"?'),
        (POD + "  hostPid: true\n", 6, 'did you mean "hostPID"?'),
        (POD + "  securityContext: {hostUsers: false}\n", 6, "it belongs at spec.hostUsers"),
        (POD + "  securityContext: {runAsUser: 1.5}\n", 6, "expected int, got float"),
        (POD + " broken: [\n", 6, "not valid YAML"),
        (POD + "  hostname: $(NAME)\n broken: [\n", 7, "not valid YAML"),
        (POD.replace("apiVersion", "apiversion"), 1, "this Pod has no apiVersion"),
        (POD.replace("kind: Pod", "kind: pod"), 2, 'did you mean "Pod"?'),
        (f"apiVersion: v1\nkind: Deployment\nspec: {{template: {TEMPLATE}}}", 1, "apps/v1"),
        *[
            (f"apiVersion: apps/v1\nkind: {kind}\nspec: {{template: {TEMPLATE}}}", 2, 'did you mean "Deployment"?')
            for kind in ("Deploymnet", "Deployment.", "deployment", "Deployments", "Deploy")
        ],
        ("apiVersion: batch/v1\nkind: CronJbo", 2, 'there is no kind "CronJbo" in batch/v1; did you mean "CronJob"?'),
        ("apiVersion: v1\nkind: PersistantVolumClaim", 2, 'did you mean "PersistentVolumeClaim"?'),
        ("apiVersion: storage.k8s.io/v1\nkind: Storageclass", 2, 'did you mean "StorageClass"?'),
        ("apiVersion: v1\nkind: StorageClass", 1, "it is in storage.k8s.io/v1"),
        ("apiVersion: aps/v1\nkind: Deployment", 1, "it is in apps/v1"),
        (f"apiVersion: apps/v1\nkind: Deployment\nspec:\n  tempalte: {TEMPLATE}", 4, 'did you mean "template"?'),
        (POD + "  hostUsres: false\n", 6, 'did you mean "hostUsers"?'),
        (POD + "  volumes:\n  - {name: a, hostpath: {path: /proc}}\n", 7, 'did you mean "hostPath"?'),
    ],
)
def test_a_workload_that_cannot_be_read_is_never_clean(tmp_path, text, line, cause):
    (error,) = read(tmp_path, text).unreadable
    assert error.line == line
    assert cause in error.cause
    with pytest.raises(InputError):
        read(tmp_path, text, named=True)


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        *[("v1", kind) for kind in ("Service", "Config", "Role", "Route", "PodTemplate", "PodList", "List")],
        ("apps/v1", "ControllerRevision"),
        ("storage.k8s.io/v1", "CSINode"),
        ("longhorn.io/v1beta2", "Node"),
        ("batch.volcano.sh/v1alpha1", "Job"),
        ("kyverno.io/v1", "Policy"),
    ],
)
def test_another_real_kind_is_no_misspelling(tmp_path, version, kind):
    found = read(tmp_path, f"apiVersion: {version}\nkind: {kind}\n", named=True)
    assert (found.files_read, found.manifests, found.policies) == (1, [], [])


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("apiVersion: userns-guard.io/v1\nkind: policy", '2: kind: "policy" is not allowed; did you mean "Policy"'),
        ("apiVersion: usernsguard.io/v1\nkind: Policy", '1: apiVersion: .* did you mean "userns-guard.io/v1"'),
        ("apiVersion: userns-guard.io/v1\nkind: Policy\nmode: enforce\nmode: audit", '4: "mode" is given twice'),
    ],
)
def test_a_policy_among_manifests_is_read_as_strictly_as_a_policy_file(tmp_path, text, error):
    with pytest.raises(InputError, match=error):
        read(tmp_path, text, named=True).policy()


def test_links_are_followed_once_and_other_files_are_left(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "README.md").write_text(POD)
    found = read(tmp_path, POD)
    assert (len(found.manifests), found.skipped_files) == (1, {"not YAML or JSON": 1})


def test_of_claims_with_one_name_a_workload_gets_the_nearest(tmp_path):
    for folder, driver in (("disk", "ebs.csi.aws.com"), ("share", "nfs.csi.k8s.io")):
        (tmp_path / folder).mkdir()
        for item in (asking(**mounting_claim()), claim(storageClassName=folder), storage_class(folder, driver)):
            (tmp_path / folder / f"{item['kind']}.json").write_text(json.dumps(typed(item)))
    workloads = json.loads(userns_guard("check", ".", "-o", "json", cwd=tmp_path).stdout)["workloads"]
    assert {each["file"]: each["verdict"] for each in workloads} == {
        "disk/Pod.json": "ready",
        "share/Pod.json": "blocked",
    }
