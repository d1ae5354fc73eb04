"""What the controller does for an injected workload, and above all what it leaves alone."""

import copy
import json
import math
from datetime import timedelta

import pytest

from tests.simulation import histories as h
from tests.simulation.api import HOME
from tests.simulation.drivers import Command, Controller, events, holds, phases
from tests.support import objects
from userns_guard.controller.reconciler import DELETIONS_A_MINUTE
from userns_guard.kube.errors import ApiError
from userns_guard.model import wire
from userns_guard.records.config_maps import RecordConfigMap

NEW_IMAGE = objects.container(image="app:2")
PRIVILEGED = objects.container(securityContext={"allowPrivilegeEscalation": True})


@pytest.fixture
def controller(cluster):
    return Controller(cluster)


def inject(cluster, controller, *apps):
    """They have run with host users, and a drain now replaces their pods."""
    cluster.settle()
    cluster.namespace(inject="true")
    controller.run(6)
    for app in apps:
        cluster.drain(app)


def verified(cluster, controller, name="web", **options):
    cluster.namespace(inject="true")
    app = cluster.deploy(name, **options)
    assert controller.run(900, lambda: phases(cluster).get(name) == "migrated", step=10)
    return app


def deletions(cluster):
    return [name for verb, plural, name in cluster.calls if (verb, plural) == ("delete", "pods")]


def test_it_holds_and_deletes_only_once_every_replica_of_the_webhook_knows(cluster, controller):
    app = cluster.deploy(moved=h.HIGH_ID)
    inject(cluster, controller, app)
    assert controller.run(60, lambda: app.runs(moved=False), step=1) < 20
    assert (app.created, holds(cluster)["web"].cause) == ([True, False], "image-id-out-of-range")
    assert (events(cluster), controller.metric("fallback_deletions_total")) == (["FallbackToHostUsers"], 1)
    assert controller.metric("fallbacks_total", cause="image-id-out-of-range") == 1


def test_the_baseline_outlasts_the_drain_that_restarts_the_controller_too(cluster, controller):
    app = cluster.deploy(kind="StatefulSet", moved=h.crash_loop())
    inject(cluster, controller)
    cluster.drain(app)
    cluster.tick(30)
    assert Controller(cluster).run(150, lambda: app.runs(moved=False))


@pytest.mark.parametrize("stale", ["namespaces", "pods", "holds"])
def test_it_does_nothing_on_a_stale_view(cluster, controller, stale):
    app = cluster.deploy(moved=h.HIGH_ID)
    inject(cluster, controller, app)
    reflector = next(each for each in cluster.reflectors if each.name == stale)
    reflector.stale_at = 0
    controller.run(120)
    assert (holds(cluster), deletions(cluster)) == ({}, [])
    reflector.stale_at = math.inf
    assert controller.run(30, lambda: app.runs(moved=False))


def test_a_late_event_of_the_watch_does_not_undo_a_record_that_was_just_written(cluster, controller):
    inject(cluster, controller, cluster.deploy(moved=h.HIGH_ID))
    assert controller.run(60, lambda: holds(cluster), step=1)
    older = copy.deepcopy(cluster.find("configmaps", "userns-guard-holds-shop", HOME))
    newer = older["metadata"] | {"resourceVersion": str(10**9)}
    controller.view.take_record(newer["name"], wire.convert(older | {"metadata": newer}, RecordConfigMap))
    cluster.drop("configmaps", newer["name"], HOME)
    assert "shop" in controller.view.cluster.holds


def test_it_leaves_alone_what_asks_by_itself_and_what_is_in_audit_mode(cluster, controller):
    audited = cluster.deploy("audited", moved=h.HIGH_ID)
    cluster.deploy("asks", moved=h.HIGH_ID, template={"spec": objects.ASKS})
    inject(cluster, controller, audited)
    cluster.tick()
    cluster.namespace(inject="true", mode="audit")
    controller.run(900, step=10)
    assert (holds(cluster), deletions(cluster), audited.in_user_namespace) == ({}, [], [True])


# What leaves no hold behind


@pytest.mark.parametrize("error", [h.NO_ADDRESS, "an error that no catalog has"])
def test_a_network_fault_of_44_seconds(cluster, controller, error):
    apps = [cluster.deploy(f"web-{number}") for number in range(5)]
    inject(cluster, controller)
    ends = cluster.now.timestamp() + 44

    def history(pod):
        left = int(ends - cluster.now.timestamp())
        return [*h.sandbox_errors(error, math.ceil(left / 12)), (max(left, 0) + 1, h.READY)]

    for app in apps:
        app.moved = app.unmoved = history
        cluster.drain(app)
    controller.run(300)
    assert (holds(cluster), all(app.ready for app in apps)) == ({}, True)
    assert bool(deletions(cluster)) == (error != h.NO_ADDRESS)


def test_drains_and_scaling(cluster, controller):
    app = cluster.deploy(replicas=3)
    inject(cluster, controller, app)
    for replicas in (5, 2, 3):
        controller.run(30)
        cluster.drain(app, 1)
        cluster.scale(app, replicas)
    controller.run(700, step=10)
    assert (holds(cluster), phases(cluster), deletions(cluster)) == ({}, {"web": "migrated"}, [])


@pytest.mark.parametrize("change", [NEW_IMAGE, objects.container(args=["--new"])], ids=["image", "arguments"])
def test_a_bad_release_only_raises_the_alert(cluster, controller, change):
    app = cluster.deploy()
    inject(cluster, controller)
    app.moved = h.crash_loop()
    cluster.change(app, spec=change)
    controller.run(900, step=10)
    assert (holds(cluster), deletions(cluster)) == ({}, [])
    assert controller.metric("injected_pods_failing", reason="crash-loop") == 1


@pytest.mark.parametrize(("history", "reason"), [(h.crash_loop(), "crash-loop"), (h.NEVER_READY, "not-ready")])
def test_a_first_install_that_waits_for_its_database_keeps_its_isolation(cluster, controller, history, reason):
    cluster.namespace(inject="true")
    app = cluster.deploy(moved=history)
    controller.run(200)
    assert (holds(cluster), controller.metric("injected_pods_failing", reason=reason)) == ({}, 1)
    cluster.impose(app, [(0, h.State("ready", 6))])
    controller.run(700, step=10)
    assert (phases(cluster), controller.metric("injected_pods_failing", reason=reason)) == ({"web": "migrated"}, 0)


def test_an_outage_of_a_database_that_meets_a_verified_workload(cluster, controller):
    app = cluster.deploy()
    inject(cluster, controller, app)
    assert controller.run(900, lambda: phases(cluster) == {"web": "migrated"}, step=10)
    app.moved = h.crash_loop()
    cluster.drain(app)
    controller.run(900, step=10)
    assert (holds(cluster), app.in_user_namespace) == ({}, [True])


@pytest.mark.parametrize("history", [h.crash_loop(), h.NEVER_READY, h.restarting()], ids=["crash", "hang", "restart"])
def test_an_outage_that_outlasts_the_fallback_lifts_the_hold_and_is_not_tried_again_for_an_hour(
    cluster, controller, history
):
    app = cluster.deploy(moved=h.crash_loop())
    inject(cluster, controller, app)
    app.unmoved = history
    controller.run(300)
    assert (holds(cluster), app.created, events(cluster)) == ({}, [True, False], ["FallbackToHostUsers", "HoldLifted"])
    cluster.drain(app)
    app.unmoved = h.healthy()
    controller.run(3000, step=30)
    assert app.created == [True, False, True]
    assert controller.run(900, lambda: app.runs(moved=False), step=10)


@pytest.mark.parametrize("mishap", ["failed write", "death", "clock ahead"])
def test_no_mishap_while_a_hold_is_tried_or_lifted_leaves_it_behind(cluster, controller, mishap):
    inject(cluster, controller, app := cluster.deploy(moved=h.crash_loop()))
    app.unmoved, patches = h.crash_loop(), []

    def before_write(verb, plural, name):
        if name.startswith("userns-guard-holds") and verb != "create" and not patches:
            patches.append(name)
            if mishap == "failed write":
                raise ApiError(500, "etcd is slow")
            cluster.writes_until_death = 1

    if mishap == "clock ahead":
        controller.reconciler.clock = lambda: cluster.now + timedelta(seconds=30)
    else:
        cluster.before_write = before_write
    controller.run(400)
    assert ("FallbackToHostUsers" in events(cluster), holds(cluster)) == (True, {})


@pytest.mark.parametrize("worked_before", [True, False])
def test_a_release_before_the_hold_is_confirmed_ends_it_only_if_nothing_speaks_for_it(
    cluster, controller, worked_before
):
    history = h.crash_loop() if worked_before else h.sandbox_errors("an error that no catalog has")
    cluster.namespace(inject=str(not worked_before).lower())
    app = cluster.deploy(moved=history)
    if worked_before:
        inject(cluster, controller, app)
    assert controller.run(60, lambda: holds(cluster), step=1)
    app.moved = app.unmoved = h.NEVER_READY
    cluster.change(app, spec=NEW_IMAGE)
    controller.run(120)
    assert bool(holds(cluster)) == worked_before


def test_a_rolling_update_is_no_flapping_however_soon_each_pod_is_seen(cluster, controller, monkeypatch):
    app = cluster.deploy(replicas=3)
    inject(cluster, controller)
    sync = cluster._sync
    monkeypatch.setattr(cluster, "_sync", lambda app: (controller.one_round(), sync(app)))
    cluster.change(app, metadata={"annotations": {"kubectl.kubernetes.io/restartedAt": cluster.stamp()}})
    assert controller.run(700, lambda: phases(cluster) == {"web": "migrated"})
    assert events(cluster) == []


def test_what_has_always_restarted_often_may_go_on_doing_so(cluster, controller):
    often = h.healthy() + [(100 * n, h.State("ready", n, "Error")) for n in range(1, 20)]
    cluster.namespace(inject="true")
    cluster.webhook_is_up = False
    app = cluster.deploy(moved=often, unmoved=often)
    controller.run(900, step=10)
    cluster.webhook_is_up = True
    cluster.drain(app)
    assert controller.run(700, lambda: phases(cluster) == {"web": "migrated"}, step=10)


def test_a_persons_rollback_after_a_lifted_hold_still_replaces_the_pods_that_fail(cluster, controller):
    app = cluster.deploy(kind="StatefulSet", replicas=2, moved=h.crash_loop())
    inject(cluster, controller)
    app.unmoved = h.crash_loop()
    cluster.drain(app, 1)
    assert controller.run(200, lambda: "HoldLifted" in events(cluster))
    controller.run(12)
    app.moved = app.unmoved = h.healthy()
    cluster.drain(app)
    controller.run(60)
    cluster.refuse_eviction = lambda pod: (429, "a budget forbids it")
    assert Command(cluster, meanwhile=controller.one_round, timeout=60).rollback(app).result == "failed"
    cluster.impose(app, h.crash_loop())
    assert controller.run(60, lambda: app.runs(moved=False))


def test_an_image_that_takes_two_minutes_to_pull(cluster, controller):
    inject(
        cluster, controller, app := cluster.deploy(moved=[(1, h.State("creating")), (120, h.UNREADY), (130, h.READY)])
    )
    controller.run(300, step=5)
    assert (holds(cluster), app.created, app.runs(moved=True)) == ({}, [True], True)


def test_what_used_to_start_within_30_seconds_is_down_for_less_than_two_and_a_half_minutes(cluster, controller):
    slow = [(1, h.State("creating")), (28, h.UNREADY)]
    app = cluster.deploy(kind="StatefulSet", moved=slow, unmoved=[*slow, (30, h.READY)])
    inject(cluster, controller, app)
    assert controller.run(300, lambda: app.runs(moved=False), step=1) < 140


def test_a_node_that_is_lost_during_the_soak_time(cluster, controller):
    inject(cluster, controller, app := cluster.deploy(replicas=3))
    controller.run(60)
    cluster.impose(app, [(0, h.State("lost"))], 1)
    controller.run(290, step=5)
    assert (holds(cluster), deletions(cluster), len(app.ready)) == ({}, [], 2)


def test_a_hold_that_has_been_confirmed_is_not_lifted_by_a_later_outage(cluster, controller):
    app = cluster.deploy(moved=h.crash_loop())
    inject(cluster, controller, app)
    controller.run(200)
    cluster.impose(app, h.crash_loop())
    controller.run(200)
    assert set(holds(cluster)) == {"web"}


# Errors in starting


def test_a_known_error_holds_even_a_verified_workload(cluster, controller):
    app = verified(cluster, controller)
    app.moved = h.HIGH_ID
    cluster.drain(app)
    assert controller.run(30, lambda: app.runs(moved=False))


def test_a_ready_replica_on_another_node_points_at_the_node(cluster, controller):
    app = verified(cluster, controller, replicas=2, kind="StatefulSet")
    app.moved = h.HIGH_ID
    cluster.drop("pods", "web-1", "shop")
    controller.run(60)
    assert (holds(cluster), events(cluster)) == ({}, ["FallbackSkipped"])
    assert controller.metric("injected_pods_failing", reason="node") == 1
    cluster.drop("pods", "web-0", "shop")
    assert controller.run(60, lambda: app.runs(moved=False))


def test_it_deletes_no_pod_that_is_ready(cluster, controller):
    app = cluster.deploy(replicas=2)
    inject(cluster, controller, app)
    controller.run(30)
    cluster.impose(app, h.crash_loop(), 1)
    controller.run(300)
    assert (sorted(app.in_user_namespace), len(app.ready)) == ([False, True], 2)
    cluster.impose(app, h.NEVER_READY, 1)
    assert controller.run(30, lambda: app.runs(moved=False))


def test_without_allow_rollback_nothing_is_deleted(make_cluster):
    controller = Controller(cluster := make_cluster(allowRollback=False))
    inject(cluster, controller, cluster.deploy(moved=h.HIGH_ID))
    controller.run(120)
    assert (set(holds(cluster)), deletions(cluster)) == ({"web"}, [])
    assert controller.metric("injected_pods_failing", reason="rollback-forbidden") == 1


def test_a_hold_that_cannot_be_written_deletes_no_pod(cluster, controller):
    inject(cluster, controller, cluster.deploy(moved=h.HIGH_ID))
    cluster.put("configmaps", {"metadata": {"name": "userns-guard-holds-shop", "namespace": HOME}})
    controller.run(120)
    assert ("damaged" in controller.errors[0], deletions(cluster)) == (True, [])
    assert controller.metric("injected_pods_failing", reason="error") == 1


def test_it_falls_back_although_its_own_record_is_damaged(cluster, controller):
    metadata = {
        "name": "userns-guard-migrations-shop",
        "namespace": HOME,
        "labels": {"userns-guard.io/migrations": "true"},
    }
    cluster.put("configmaps", {"metadata": metadata, "data": {"migrations.json": '{"version": 2}'}})
    inject(cluster, controller, app := cluster.deploy(moved=h.crash_loop()))
    assert controller.run(60, lambda: app.runs(moved=False))
    assert cluster.find("configmaps", metadata["name"], HOME)["data"] == {"migrations.json": '{"version": 2}'}


def test_it_stops_at_a_pod_that_comes_back_injected_also_after_a_restart(cluster, controller, monkeypatch):
    monkeypatch.setattr("tests.simulation.cluster.WEBHOOK_LAG", 10**6)
    inject(cluster, controller, app := cluster.deploy(moved=h.HIGH_ID))
    controller.run(60)
    controller.restart()
    controller.run(60)
    assert (app.created, controller.metric("injected_pods_failing", reason="came-back")) == ([True, True], 1)
    assert "FallbackStopped" in events(cluster)


def test_it_limits_its_deletions(cluster, controller):
    app = cluster.deploy(moved=h.HIGH_ID, replicas=DELETIONS_A_MINUTE // 2 + 2)
    inject(cluster, controller, app)
    controller.run(45)
    assert len(deletions(cluster)) == DELETIONS_A_MINUTE // 2
    assert controller.metric("injected_pods_failing", reason="rate-limited") == 2
    assert controller.run(60, lambda: app.runs(moved=False))


# Jobs


def test_a_cron_jobs_next_run_has_host_users_after_one_has_failed(cluster, controller):
    app = cluster.deploy(kind="CronJob", moved=h.FAILS)
    cluster.start_run(app)
    inject(cluster, controller)
    for _ in range(3):
        cluster.start_run(app)
        controller.run(60)
    assert (app.created, holds(cluster)["web"].cause, deletions(cluster)) == ([True, False, False], "job-failed", [])


def test_a_run_with_tries_left_is_saved_after_its_third_failed_pod(cluster, controller):
    app = cluster.deploy(kind="CronJob", moved=h.IS_RETRIED)
    cluster.start_run(app)
    inject(cluster, controller)
    cluster.start_run(app)
    controller.run(300)
    assert (app.created, holds(cluster)["web"].cause) == ([True, True, True, False], "job-failed")


def test_a_run_whose_pods_its_deadline_took_away_has_still_failed(cluster, controller):
    app = cluster.deploy(kind="CronJob", moved=h.NEVER_READY)
    cluster.start_run(app)
    inject(cluster, controller)
    cluster.start_run(app)
    controller.run(30)
    (pod,) = (pod["metadata"] for pod in app.pods.values() if pod["status"]["phase"] == "Running")
    cluster.drop("pods", pod["name"], "shop")
    failed = {"status": {"conditions": [{"type": "Failed", "status": "True", "reason": "DeadlineExceeded"}]}}
    cluster.edit("jobs", pod["ownerReferences"][0]["name"], "shop", failed)
    controller.run(120)
    assert holds(cluster)["web"].cause == "job-failed"


def test_a_cron_job_that_fails_with_host_users_too_is_not_held(cluster, controller):
    app = cluster.deploy(kind="CronJob", moved=h.FAILS)
    cluster.start_run(app)
    inject(cluster, controller)
    app.unmoved = h.FAILS
    for _ in range(4):
        cluster.start_run(app)
        controller.run(60)
    assert (app.created, holds(cluster)) == ([True, False, True, True], {})
    assert controller.metric("injected_pods_failing", reason="job-failed") == 1


def test_one_good_run_verifies_a_cron_job(cluster, controller):
    app = cluster.deploy(kind="CronJob")
    inject(cluster, controller)
    cluster.start_run(app)
    controller.run(30)
    assert phases(cluster) == {"web": "migrated"}
    app.moved = h.FAILS
    cluster.start_run(app)
    controller.run(30)
    assert (holds(cluster), controller.metric("injected_pods_failing", reason="job-failed")) == ({}, 1)


def test_the_hold_of_a_one_off_job_goes_with_it_and_its_pod_is_never_deleted(cluster, controller):
    cluster.namespace(inject="true")
    app = cluster.deploy("import", "Job", moved=h.HIGH_ID)
    controller.run(60)
    assert (set(holds(cluster)), deletions(cluster), phases(cluster)) == ({"import"}, [], {})
    assert controller.metric("injected_pods_failing", reason="not-replaced") == 1
    Command(cluster).retry(app, restart=False)
    controller.run(60)
    assert holds(cluster) == {}  # the pod that failed before says nothing of the new attempt
    cluster.remove(app)
    controller.run(300)
    assert cluster.all("configmaps") == []


# When a hold ends

DATA = {"volumes": [{"name": "data", "emptyDir": {}}]}


@pytest.mark.parametrize(
    ("history", "change", "lasts"),
    [
        (h.HIGH_ID, NEW_IMAGE, False),
        (h.HIGH_ID, objects.container(args=["--new"]), True),
        (h.crash_loop(), NEW_IMAGE, True),
        (h.NEVER_READY, NEW_IMAGE, True),
        (h.crash_loop(), PRIVILEGED, False),
        (h.crash_loop(), DATA, False),
    ],
)
def test_a_hold_ends_when_its_cause_may_have(cluster, controller, history, change, lasts):
    inject(cluster, controller, app := cluster.deploy(moved=history))
    controller.run(300)
    app.moved = h.healthy()
    cluster.change(app, spec=change)
    controller.restart()
    controller.run(60)
    assert (bool(holds(cluster)), app.runs(moved=not lasts)) == (lasts, True)


def test_a_persons_hold_ends_only_with_retry(cluster, controller):
    app = verified(cluster, controller)
    assert Command(cluster, meanwhile=controller.one_round).rollback(app).result == "rolled-back"
    for change in (NEW_IMAGE, PRIVILEGED, DATA):
        cluster.change(app, spec=change)
        controller.run(60)
    assert (app.runs(moved=False), set(holds(cluster))) == (True, {"web"})
    assert Command(cluster, meanwhile=controller.one_round).retry().result == "retried"
    assert (app.runs(moved=True), holds(cluster)) == (True, {})


def test_the_hold_of_a_deleted_workload_goes_and_so_does_its_record(cluster, controller):
    inject(cluster, controller, app := cluster.deploy(moved=h.HIGH_ID))
    controller.run(60)
    cluster.remove(app)
    controller.run(30)
    assert cluster.all("configmaps") == []


def test_an_alert_names_a_hold_after_30_days(cluster, controller):
    inject(cluster, controller, cluster.deploy(moved=h.HIGH_ID))
    labels = {"workload_namespace": "shop", "kind": "Deployment", "name": "web"}
    controller.run(60)
    controller.run(29 * 86400, step=29 * 86400)
    assert controller.metric("holds_overdue", **labels) is None
    controller.run(2 * 86400, step=86400)
    assert controller.metric("holds_overdue", **labels) == 1


# Holds that are placed before a failure


def rolled_back(cluster, name, **fields):
    record = {"version": 1, "state": "rolled-back", "time": cluster.stamp(), "templateHash": "", "hostUsers": "unset"}
    app = cluster.deploy(name)
    cluster.edit(
        "deployments",
        name,
        "shop",
        {"metadata": {"annotations": {"userns-guard.io/migration": json.dumps(record | fields)}}},
    )
    return app


def test_what_migrate_rolled_back_is_held_once_and_never_for_good_as_a_tenant_can_write_that_record(
    cluster, controller
):
    cluster.namespace(mode="audit")
    retried, changed = rolled_back(cluster, "retried"), rolled_back(cluster, "changed")
    rolled_back(cluster, "changed-before", fingerprint=["0123456789"])
    controller.run(6)
    assert {name: hold.ends_with for name, hold in holds(cluster).items()} == dict.fromkeys(
        ("retried", "changed"), "access"
    )
    Command(cluster).retry(retried, restart=False)
    cluster.change(changed, spec=PRIVILEGED)
    controller.run(300)
    controller.restart()
    controller.run(30)
    assert (holds(cluster), events(cluster)) == ({}, [])


def test_a_tenants_claim_of_a_rollback_does_not_hold_what_is_verified(cluster, controller):
    verified(cluster, controller)
    claim = json.dumps({"version": 1, "state": "rolled-back", "time": "x", "templateHash": "", "hostUsers": "unset"})
    cluster.edit("deployments", "web", "shop", {"metadata": {"annotations": {"userns-guard.io/migration": claim}}})
    controller.run(30)
    assert holds(cluster) == {}


def test_what_runs_with_a_high_id_from_its_image_is_held_and_a_retry_is_not_undone(cluster, controller):
    cluster.namespace(mode="audit")
    users = {"ordinary": 1000, "in-the-image": 100000, "in-the-spec": 100000}
    apps = {
        name: cluster.deploy(name, template={"spec": objects.HIGH_UID if name == "in-the-spec" else {}})
        for name in users
    }
    cluster.settle()
    for name, app in apps.items():
        (pod,) = app.pods.values()
        status = pod["status"]["containerStatuses"][0] | {"user": {"linux": {"uid": users[name], "gid": 0}}}
        cluster.edit("pods", pod["metadata"]["name"], "shop", {"status": {"containerStatuses": [status]}})
    controller.run(6)
    assert {name: hold.cause for name, hold in holds(cluster).items()} == {"in-the-image": "runs-with-high-id"}
    Command(cluster).retry(apps["in-the-image"], restart=False)
    controller.restart()
    controller.run(30)
    assert holds(cluster) == {}
