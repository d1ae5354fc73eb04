"""What keeps `apply` from starting. In each case nothing is changed, not even the workloads that come first."""

import os
import pty
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.migrate.harness import Site
from tests.support import objects
from tests.support.api import ApiError
from tests.support.control_plane import ControlPlane
from tests.support.kubelet import running
from tests.support.objects import HIGH_UID, template_patch
from tests.support.processes import USERNS_GUARD, environment
from tests.support.waiting import wait_for

POLICY = "apiVersion: userns-guard.io/v1\nkind: Policy\nmode: enforce\n"


@pytest.fixture
def pair(site):
    site.deploy("a")
    site.deploy("b")
    site.settle()
    return site


def refused(site, status, text, *args, **options):
    result = site.apply(*args, **options)
    assert result.status == status, result.output
    assert text in result.output
    assert site.is_untouched()


def test_a_plan_for_another_cluster(pair):
    plan = pair.save_plan()
    uid = pair.api.get("Namespace", "kube-system")["metadata"]["uid"]
    plan.write_text(plan.read_text().replace(uid, "elsewhere"))
    refused(pair, 2, "this plan is for another cluster (elsewhere)", plan)


@pytest.mark.parametrize("may_get_namespace", [True, False])
def test_a_user_who_may_read_one_namespace_gets_a_plan_for_this_cluster_only(pair, may_get_namespace):
    user = pair.namespace
    core = ["pods", "namespaces"] if may_get_namespace else ["pods"]
    rules = [
        {"apiGroups": ["apps", "batch"], "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": core, "verbs": ["get", "list"]},
    ]
    pair.api.create({"kind": "Role", "metadata": {"name": user}, "rules": rules}, pair.namespace)
    binding = {"roleRef": {"kind": "Role", "name": user}, "subjects": [{"kind": "User", "name": user}]}
    pair.api.create({"kind": "RoleBinding", "metadata": {"name": user}} | binding, pair.namespace)
    kubeconfig, plan = pair.plane.user_kubeconfig(user), pair.folder / "plan.yaml"
    wait_for(lambda: pair.migrate("status", kubeconfig=kubeconfig).status == 0)

    status, output = pair.migrate("plan", "--save", plan, kubeconfig=kubeconfig)

    assert status == 0, output
    assert "2 workloads to move in 2 waves" in output
    assert "Not allowed to list" in output
    saved, uid = plan.read_text(), pair.api.get("Namespace", pair.namespace)["metadata"]["uid"]
    identity = yaml.safe_load(saved)["cluster"]
    assert identity == f"{pair.namespace}/{uid}" if may_get_namespace else identity.startswith("https://")
    plan.write_text(saved.replace(identity, f"{identity}0"))
    refused(pair, 2, "this plan is for another cluster", plan)
    plan.write_text(saved)
    assert (pair.apply(plan).status, pair.host_users("b")) == (0, False)


def test_a_workload_that_changed_or_vanished_since_the_plan(pair):
    plan = pair.save_plan()
    pair.patch("b", template_patch("Deployment", spec={"containers": [{"name": "app", "image": "app:2"}]}))
    refused(pair, 2, "/b: its pod template has changed since the plan was made", plan)
    pair.api.delete(pair.kinds.pop("b"), "b", pair.namespace)
    refused(pair, 2, "/b: it is not in the cluster any more", plan)


def test_a_workload_that_opted_out_since_the_plan(site):
    site.deploy("nightly", "CronJob")
    plan = site.save_plan()
    site.patch("nightly", template_patch("CronJob", spec={"hostUsers": True}))
    status, output = site.apply(plan)
    assert (status, site.states()) == (2, {"nightly": (True, None)})
    assert "someone has written hostUsers: true since the plan was made" in output
    assert (site.apply(site.save_plan()).status, site.host_users("nightly")) == (3, False)


def test_a_workload_that_is_not_healthy(pair):
    pair.kubelet.impose(pair.pods("b")[0], running(ready=False))
    wait_for(lambda: not pair.get("b")["status"].get("availableReplicas"))
    refused(pair, 1, "it is not healthy now: 0 of 1 pods are available")


def test_an_exception_that_was_granted_since_the_plan(pair):
    plan = pair.save_plan()
    expires = (datetime.now(UTC) + timedelta(days=9)).date()
    entry = f"[{{workloads: [b], reason: r, approvedBy: p, expires: {expires}}}]"
    pair.api.patch("Namespace", pair.namespace, {"metadata": {"annotations": {"userns-guard.io/exceptions": entry}}})
    refused(pair, 1, "an exception keeps its host users", plan)


def test_a_blocked_workload_that_was_written_into_the_plan(site):
    site.deploy("high", spec={"replicas": 0}, **HIGH_UID)
    plan = site.save_plan()
    step = f"{{namespace: {site.namespace}, kind: Deployment, name: high, accept: [id-out-of-range]}}"
    plan.write_text(plan.read_text().replace("waves: []", f"waves: [{{workloads: [{step}]}}]"))
    refused(site, 1, "id-out-of-range", plan)


def test_a_policy_that_would_refuse_the_rollback(pair, tmp_path):
    pair.require()
    (tmp_path / "policy.yaml").write_text(POLICY + "allowRollback: false\n")
    refused(pair, 1, "the policy would refuse its rollback", "--policy", tmp_path / "policy.yaml")


def test_another_admission_policy_that_would_refuse_the_rollback(pair):
    name = pair.namespace
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}
    expression = "object.spec.template.spec.?hostUsers.orValue(true) == false"
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]}
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": here}
    pair.api.create({"kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": policy})
    pair.api.create({"kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name}, "spec": binding})

    def is_in_force():
        try:
            pair.api.patch("Deployment", "a", {"spec": {"replicas": 2}}, name, dry_run=True)
        except ApiError:
            return True

    wait_for(is_in_force)
    refused(pair, 1, "the API server may refuse its rollback")


def test_a_user_who_could_not_free_a_stateful_set(site):
    site.deploy("db", "StatefulSet")
    site.settle()
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "patch"]}]
    rules += [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}]
    site.api.create({"kind": "ClusterRole", "metadata": {"name": site.namespace}, "rules": rules})
    objects.grant(site.api, "patcher", site.namespace)
    kubeconfig = site.plane.user_kubeconfig("patcher")
    wait_for(lambda: site.migrate("status", kubeconfig=kubeconfig).status == 0)
    refused(site, 1, "you may not delete pods", kubeconfig=kubeconfig)


def test_a_rollback_says_which_kinds_its_user_may_not_list(site):
    site.deploy("web")
    site.deploy("db", "StatefulSet")
    site.settle()
    assert site.apply("--no-rehearse").status == 0
    groups = ("", "batch", "coordination.k8s.io")
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]
    rules.append({"apiGroups": ["apps"], "resources": ["deployments", "daemonsets"], "verbs": ["*"]})
    site.api.create({"kind": "ClusterRole", "metadata": {"name": site.namespace}, "rules": rules})
    objects.grant(site.api, site.namespace, site.namespace)
    kubeconfig = site.plane.user_kubeconfig(site.namespace)

    named, every = (site.migrate("rollback", each, "-y", kubeconfig=kubeconfig) for each in ("statefulset/db", "--all"))

    assert (named.status, every.status, site.host_users("web"), site.host_users("db")) == (2, 1, None, False)
    assert all("not allowed to list statefulsets" in each.output for each in (named, every))


def test_a_window_that_is_too_short_for_a_rollback_too(pair):
    until = (datetime.now(UTC) + timedelta(minutes=25)).isoformat()
    refused(pair, 1, "the window ends too soon", "--timeout", "10m", "--soak", "10m", "--until", until)
    assert pair.apply("--timeout", "10m", "--until", until).status == 0


def test_no_terminal_and_no_yes(pair):
    status, output = pair.migrate("apply")
    assert (status, pair.is_untouched()) == (2, True)
    assert "Wave 1: canary" in output
    assert "give --yes" in output


@pytest.mark.parametrize(("answer", "status"), [(b"n\n", 2), (b"y\n", 3)])
def test_on_a_terminal_it_asks(site, answer, status):
    site.deploy("idle", "CronJob")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    line = [USERNS_GUARD, "migrate", "apply", "-n", site.namespace]
    env = environment({"KUBECONFIG": site.plane.kubeconfig})
    result = subprocess.run(line, stdin=terminal, env=env, capture_output=True, text=True, timeout=60, check=False)
    os.close(keyboard)
    os.close(terminal)
    assert "Go ahead?" in result.stderr
    assert (result.returncode, site.is_untouched()) == (status, status == 2)


@pytest.mark.soak
def test_an_api_server_that_drops_the_field(tmp_path):
    with ControlPlane(tmp_path, flags=["--feature-gates=UserNamespacesSupport=false"]) as plane:
        site = Site(plane, None, plane.namespace(), tmp_path)
        site.deploy("nightly", "CronJob")
        refused(site, 1, "turn on its feature gate UserNamespacesSupport")
