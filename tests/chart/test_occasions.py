"""What ran before is not refused: real kubectl and controllers, against the chart's own entries and permissions."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api import ApiError
from tests.support.installation import Installation
from tests.support.objects import (
    ASKS,
    HIGH_UID,
    INJECT_LABEL,
    OPERATOR,
    namespace_labels,
    node,
    operators_pod,
    pod,
    template_patch,
    workload,
)
from tests.support.waiting import wait_for

KINDS = ["Deployment", "StatefulSet", "DaemonSet"]
REQUIRE = {"mode": "enforce", "require": "true"}
YESTERDAY, NEXT_MONTH = -1, 30


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    controllers = "deployment,replicaset,statefulset,daemonset,job"
    with Installation(tmp_path_factory.mktemp("occasions"), controller_manager=controllers) as installation:
        installation.api.create(node("new"))
        installation.values["webhook"] |= {"replicas": 1}
        installation.install()
        installation.start()
        yield installation
        assert not [request for request in installation.denied_by_rbac() if "controllerrevisions" not in request[2]]


class Team:
    """A namespace that starts in audit mode."""

    def __init__(self, release):
        self.api, self._plane = release.api, release.plane
        self.name = release.plane.namespace()
        self.operator = release.api.as_user(OPERATOR, ["system:masters"])

    def kubectl(self, *args):
        return self._plane.kubectl("-n", self.name, *args, check=False)

    def deploy(self, kind, *specs):
        """Rolls out each pod spec in turn, as a revision of the workload "app"."""
        revisions = "ReplicaSet" if kind == "Deployment" else "ControllerRevision"
        self.api.create(workload(kind, "app", **specs[0]), self.name)
        for count, spec in enumerate(specs, 1):
            self.api.patch(kind, "app", template_patch(kind, spec=spec), self.name)
            wait_for(lambda count=count: len(self.api.list(revisions, self.name)) == count, what="a revision")

    def enforce(self, settings, days=None, **fields):
        """Labels the namespace, with an exception that ends in `days`. Returns once the webhook knows."""
        metadata = {"labels": namespace_labels(**settings)}
        if days is not None:
            expires = str((datetime.now(UTC) + timedelta(days=days)).date())
            entry = {"reason": "Needs NFS", "approvedBy": "platform-team", "expires": expires, **fields}
            metadata["annotations"] = {"userns-guard.io/exceptions": json.dumps([entry])}
        self.api.patch("Namespace", self.name, {"metadata": metadata})
        wait_for(lambda: "id-out-of-range" in self.refusal(pod("other", **ASKS | HIGH_UID)), what="enforce mode")

    def refusal(self, item, client=None):
        try:
            (client or self.api).create(item, self.name, dry_run=True)
        except ApiError as error:
            return error.message
        return ""

    def undo(self, kind):
        return self.kubectl("rollout", "undo", f"{kind}/app")

    def set_image(self, kind, image):
        return self.kubectl("set", "image", f"{kind}/app", f"app={image}")

    def image(self, kind):
        return self.api.get(kind, "app", self.name)["spec"]["template"]["spec"]["containers"][0]["image"]

    def assert_only_the_undo_passes(self, kind, rule):
        assert f"denied the request: {rule}" in self.set_image(kind, "third").stderr
        undone = self.undo(kind)
        assert (undone.returncode, self.image(kind)) == (0, "good"), undone.stderr
        assert f"Warning: {rule}" in undone.stderr or "Warning: exception-expired" in undone.stderr


@pytest.fixture
def team(release):
    return Team(release)


def running(image, **spec):
    return {"containers": [{"name": "app", "image": image}], **spec}


@contextmanager
def webhook_down(release):
    release.stop_webhooks()
    try:
        yield
    finally:
        release.start_webhooks()


@pytest.mark.parametrize("kind", KINDS)
def test_undo_passes_after_an_exception_has_expired(team, kind):
    team.deploy(kind, running("good"), running("bad"))
    team.enforce(REQUIRE, YESTERDAY, workloads=["app"])
    team.assert_only_the_undo_passes(kind, "userns-required")


@pytest.mark.parametrize("kind", KINDS)
def test_undo_passes_for_a_workload_that_is_older_than_require(team, kind):
    team.deploy(kind, running("good"), running("bad"))
    team.enforce(REQUIRE)
    team.assert_only_the_undo_passes(kind, "userns-required")


def test_undo_passes_after_an_old_node_has_joined_a_daemon_set(team):
    team.deploy("DaemonSet", running("good", **ASKS), running("bad", **ASKS))
    team.enforce({"mode": "enforce"})
    team.api.create(node("old", kernelVersion="5.15.0"))
    try:
        wait_for(lambda: team.refusal(workload("DaemonSet", **ASKS)), what="the old node to count")
        team.assert_only_the_undo_passes("DaemonSet", "node-incompatible")
    finally:
        team.api.delete("Node", "old")


def test_undo_is_refused_if_it_brings_back_what_cannot_start(team):
    team.deploy("Deployment", running("good", **ASKS | HIGH_UID), running("bad", hostUsers=None))
    team.enforce(REQUIRE)
    assert "denied the request: id-out-of-range" in team.undo("Deployment").stderr


def test_a_new_inject_label_on_the_same_pod_spec_is_no_earlier_revision(team):
    team.deploy("Deployment", running("good"))
    team.enforce(REQUIRE | {"inject": "true"})
    opt_out = template_patch("Deployment", metadata={"labels": {INJECT_LABEL: "false"}})
    with pytest.raises(ApiError, match="denied the request: userns-required"):
        team.api.patch("Deployment", "app", opt_out, team.name)


def test_another_workloads_revision_is_no_way_in(team):
    team.deploy("Deployment", running("good"), running("bad"))
    team.api.delete("Deployment", "app", team.name)  # no garbage collector runs, so its ReplicaSets stay
    team.api.create(workload("Deployment", "app", **running("bad")), team.name)
    team.enforce(REQUIRE)
    assert "denied the request: userns-required" in team.set_image("Deployment", "good").stderr


def test_revisions_are_listed_only_before_a_refusal_and_a_failure_warns(release, team):
    def listings():
        return [e for e in release.requests() if f"{team.name}/controllerrevisions" in e["requestURI"]]

    team.deploy("StatefulSet", running("good"))
    team.enforce(REQUIRE, NEXT_MONTH, workloads=["app"])
    assert (team.set_image("StatefulSet", "bad").returncode, listings()) == (0, [])

    team.enforce(REQUIRE, YESTERDAY, workloads=["app"])
    rules = release.api.get("ClusterRole", "userns-guard-webhook")["rules"]
    fewer = [rule for rule in rules if "controllerrevisions" not in rule["resources"]]
    release.api.patch("ClusterRole", "userns-guard-webhook", {"rules": fewer})
    try:
        change = "StatefulSet", "app", template_patch("StatefulSet", spec=running("third")), team.name
        wait_for(lambda: "could not be listed" in str(team.api.patch(*change, dry_run=True).warnings))
        assert listings()
    finally:
        release.api.patch("ClusterRole", "userns-guard-webhook", {"rules": rules})


@pytest.mark.parametrize("require", ["false", "true"])
def test_undoing_host_users_under_inject_warns_with_the_way_out(team, require):
    team.deploy("Deployment", running("good"), running("good", **ASKS))
    team.enforce({"mode": "enforce", "inject": "true", "require": require})
    warning = team.undo("Deployment").stderr
    assert "will still run in a user namespace" in warning
    assert "set hostUsers: true" in warning
    team.api.patch("Deployment", "app", template_patch("Deployment", spec={"hostUsers": True}), team.name)
    wait_for(lambda: any(item["spec"].get("hostUsers") for item in team.api.list("Pod", team.name)))


@pytest.mark.parametrize(
    ("spec", "fields"), [({}, {}), (ASKS | HIGH_UID, {"waive": ["id-out-of-range"]})], ids=["host users", "waiver"]
)
def test_a_cron_jobs_exception_covers_a_job_made_from_it_and_that_jobs_pods(team, spec, fields):
    for name in ("backup", "other"):
        team.api.create(workload("CronJob", name, **spec or {"hostUsers": None}), team.name)
    team.enforce(REQUIRE | {"inject": "true"}, NEXT_MONTH, workloads=["backup"], **fields)

    def host_users_of_a_run(cron_job):
        created = team.kubectl("create", "job", f"run-{cron_job}", f"--from=cronjob/{cron_job}")
        if created.returncode:
            return "refused"
        (made,) = wait_for(lambda: team.api.list("Pod", team.name, labelSelector=f"job-name=run-{cron_job}"))
        return made["spec"].get("hostUsers")

    assert host_users_of_a_run("backup") == spec.get("hostUsers")
    assert host_users_of_a_run("other") == ("refused" if spec else False)


def test_an_operators_pod_outlives_its_exception_and_the_webhook(release, team):
    team.enforce(REQUIRE, YESTERDAY, workloads=["db"])
    assert team.operator.create(operators_pod("db"), team.name).warnings[0].startswith("exception-expired")
    assert "userns-required" in team.refusal(operators_pod("new"), team.operator)
    assert "userns-required" in team.refusal(operators_pod("db"))
    with webhook_down(release):
        assert team.refusal(operators_pod("new"), team.operator) == ""
        assert "failed calling webhook" in team.refusal(pod(), team.operator)


def test_allow_rollback_false_ends_each_allowance(release, team):
    team.deploy("Deployment", running("good"), running("bad"))
    team.enforce(REQUIRE, YESTERDAY, workloads=["db"])
    release.upgrade({"policy": {"allowRollback": False}})
    wait_for(lambda: "userns-required" in team.refusal(operators_pod("db"), team.operator))
    assert "denied the request: userns-required" in team.undo("Deployment").stderr
    release.stop_webhooks()
    wait_for(lambda: "failed calling webhook" in team.refusal(operators_pod("db"), team.operator))
