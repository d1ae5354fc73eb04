"""The autopilot, in virtual time: order, limits, pauses and faults."""

import pytest
from msgspec.structs import replace

from tests.simulation import estate
from tests.simulation import histories as h
from tests.simulation.api import HOME
from tests.simulation.drivers import Command, Controller, autopilot_state, events, holds, phases
from tests.support import objects
from userns_guard.kube.errors import ApiError
from userns_guard.records.config_maps import AUTOPILOT_RECORD, RecordStore

LABELLED = {"metadata": {"labels": {"userns-guard.io/inject": "true"}}}
SETTINGS = {"soakSeconds": 30}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(autopilot=SETTINGS)


def piloted(cluster, *namespaces, **options):
    cluster.settle()
    for name in namespaces or ["shop"]:
        cluster.namespace(name, inject="auto")
    return Controller(cluster, autopilot=True, **options)


def started(cluster):
    return [f"{turn.namespace}/{turn.workload.rpartition('/')[2]}" for turn in autopilot_state(cluster).turns]


def moving(cluster):
    return sum(not turn.result for turn in autopilot_state(cluster).turns)


def set_pauses(cluster, paused):
    RecordStore(cluster, HOME).change(AUTOPILOT_RECORD, "", lambda state: replace(state, paused=paused))


def restarts(cluster, name="web"):
    return cluster.calls.count(("patch", "deployments", name))


def test_an_estate_ends_verified_or_held_through_ten_deaths_of_the_controller(make_cluster):
    result = estate.move(make_cluster(), workloads=40, namespaces=4, deaths=10)
    assert result[:4] == (38, 2, [], [])


def test_nothing_is_injected_before_its_turn_and_what_is_verified_stays_so_through_a_new_image(cluster):
    first, second = cluster.deploy("a"), cluster.deploy("b")
    controller = piloted(cluster)
    controller.run(20)
    cluster.drain(second)
    assert controller.run(200, lambda: phases(cluster) == {"a": "migrated", "b": "migrated"})
    assert (first.created, second.created, first.down_seconds) == ([True], [False, True], 0)
    cluster.change(first, spec=objects.container(image="app:2"))
    controller.run(100)
    assert (first.created, restarts(cluster, "a")) == ([True, True], 1)
    assert events(cluster, "a") == ["MigrationStarted", "MigrationVerified"]


def test_a_workload_that_comes_a_day_later_is_moved_too(cluster):
    (controller := piloted(cluster)).run(86400, step=86400)
    app = cluster.deploy()
    assert controller.run(200, lambda: phases(cluster) == {"web": "migrated"})
    assert app.created == [False, True]


def test_one_goes_first_each_success_adds_one_and_a_failure_halves_that(make_cluster):
    cluster = make_cluster(autopilot=SETTINGS | {"maxConcurrent": 4})
    for number in range(20):
        cluster.deploy(f"web-{number:02}", moved=h.restarting(25) if number == 14 else None)
    controller, widths, most = piloted(cluster), [], 0
    for _ in range(200):
        controller.run(3)
        widths.append(autopilot_state(cluster).width)
        most = max(most, moving(cluster))
    widths = [width for width, before in zip(widths, [0, *widths], strict=False) if width != before]
    assert (widths[:3], min(widths[3:]) < 4, most) == ([1, 2, 4], True, 4)
    assert started(cluster) == sorted(started(cluster))


def test_development_goes_before_production_and_stateless_before_stateful(cluster):
    for name in ("a-prod", "z-dev"):
        cluster.namespace(name)
        cluster.deploy("db", "StatefulSet", replicas=2, namespace=name)
        cluster.deploy("web", namespace=name)
    piloted(cluster, "a-prod", "z-dev").run(400)
    assert (started(cluster)[:2], started(cluster)[-1]) == (["z-dev/web", "z-dev/db"], "a-prod/db")


def test_why_each_workload_waits(cluster):
    cluster.put("persistentvolumes", objects.volume("pv", csi={"driver": "ebs.csi.aws.com", "fsType": "ext4"}))
    claim = objects.claim("data", volumeName="pv")
    cluster.put("persistentvolumeclaims", claim | {"metadata": {"name": "data", "namespace": "shop"}})
    budget = {"spec": {"selector": {"matchLabels": {"app": "budget"}}}, "status": {"disruptionsAllowed": 0}}
    cluster.put("poddisruptionbudgets", budget | {"metadata": {"name": "none", "namespace": "shop"}})
    waits = {
        "unscanned": {"template": {"spec": objects.mounting_claim()}},
        "not-injectable": {"template": {"spec": {"hostNetwork": True}}},
        "unhealthy": {"unmoved": h.NEVER_READY},
        "idle": {"replicas": 0},
        "window": {"kind": "StatefulSet"},
        "needs-label": {"kind": "Cluster", "replicas": 2},
    }
    apps = [cluster.deploy(name, **changes) for name, changes in waits.items()]
    apps += [
        cluster.deploy("budget"),
        cluster.deploy("coredns", template={"spec": objects.container(image="coredns/coredns:1")}),
    ]
    (controller := piloted(cluster)).run(600, step=10)
    assert controller.waiting() == {name: name for name in waits} | {
        "budget": "disruption-budget",
        "coredns": "needs-label",
    }
    assert [app.created for app in apps] == [[]] * len(apps)
    assert (controller.metric("autopilot_waiting", reason="needs-label"), events(cluster, "window")) == (
        2,
        ["MigrationWaiting"],
    )


def test_what_would_have_no_ready_pod_waits_for_the_window(make_cluster):
    cluster = make_cluster(autopilot=SETTINGS | {"window": "23:30-00:30"})
    app = cluster.deploy(kind="StatefulSet")
    controller = piloted(cluster)
    assert controller.run(86400, lambda: started(cluster), step=300)
    assert "23:30" <= f"{cluster.now:%H:%M}" <= "23:40"
    assert controller.run(100, lambda: app.runs(moved=True))


def test_an_operators_pods_are_moved_once_they_have_the_label(cluster):
    app = cluster.deploy(kind="Cluster", replicas=2, template=LABELLED)
    cluster.webhook_is_up = False
    controller, cluster.webhook_is_up = piloted(cluster), True
    assert controller.run(200, lambda: phases(cluster) == {"web": "migrated"})
    assert (app.runs(moved=True), app.fewest_ready) == (True, 1)


def test_it_starts_nothing_without_allow_rollback(make_cluster):
    app = (cluster := make_cluster(allowRollback=False)).deploy()
    (controller := piloted(cluster)).run(100)
    assert (app.created, controller.waiting()) == ([], {"web": "rollback-forbidden"})


@pytest.mark.parametrize(("history", "phase"), [(h.SUCCEEDS, "migrated"), (h.FAILS, "rolled-back")])
def test_a_cron_job_is_not_started_and_holds_no_slot(cluster, history, phase):
    app = cluster.deploy("a", "CronJob", history)
    cluster.namespace("z-prod")
    cluster.deploy("web", namespace="z-prod")
    (controller := piloted(cluster, "shop", "z-prod")).run(100)
    assert (app.created, phases(cluster), started(cluster)) == ([], {"a": "unverified"}, ["z-prod/web"])
    for _ in range(2):
        cluster.start_run(app)
        controller.run(30)
    assert (phases(cluster), app.created) == ({"a": phase}, [True, phase == "migrated"])


def test_a_run_that_cannot_start_does_not_block_the_next_ones(cluster):
    app = cluster.deploy(kind="CronJob", moved=h.HIGH_ID)
    (controller := piloted(cluster)).run(30)
    cluster.start_run(app)
    controller.run(30)
    assert (app.pods, set(holds(cluster))) == ({}, {"web"})


@pytest.mark.parametrize(("reads_logs", "phase"), [(True, "rolled-back"), (False, "migrated")])
def test_logs_are_read_unless_that_is_turned_off_and_no_line_is_kept(cluster, reads_logs, phase):
    cluster.deploy(moved=h.healthy(log="hunter2: Operation not permitted"))
    piloted(cluster, reads_logs=reads_logs).run(200)
    assert (phases(cluster), any(call[0] == "log" for call in cluster.calls)) == ({"web": phase}, reads_logs)
    assert "hunter2" not in str([cluster.all("configmaps"), cluster.all("events")])


def test_an_error_that_had_only_left_the_old_log_lifts_the_hold(cluster):
    app = cluster.deploy(moved=h.healthy(log="EPERM"))
    controller, app.unmoved = piloted(cluster), h.healthy(log="EPERM")
    controller.run(200)
    assert (holds(cluster), "HoldLifted" in events(cluster), app.down_seconds) == ({}, True, 0)


# Turns that end early


def test_under_a_full_quota_the_restart_is_taken_back_with_no_hold_and_no_failure(cluster):
    app = cluster.deploy()
    template, controller = cluster.template_of(app), piloted(cluster)
    cluster.quota_is_full.add("shop")
    controller.run(100)
    assert cluster.template_of(app) == template
    assert (app.created, holds(cluster), autopilot_state(cluster).turns[0].result) == ([], {}, "withdrawn")
    assert (controller.waiting(), events(cluster)) == ({"web": "postponed"}, ["MigrationStarted", "MigrationPostponed"])
    cluster.quota_is_full.clear()
    assert controller.run(600, lambda: phases(cluster) == {"web": "migrated"})


@pytest.mark.parametrize(
    "act",
    [
        lambda cluster, app: cluster.remove(app),
        lambda cluster, app: cluster.scale(app, 0),
        lambda cluster, app: cluster.edit("deployments", "a", "shop", {"spec": {"paused": True}}),
        lambda cluster, app: cluster.change(app, spec=objects.container(image="app:2")),
        lambda cluster, app: cluster.change(app, metadata={"annotations": {"userns-guard.io/restarted-at": None}}),
    ],
    ids=["deleted", "scaled to zero", "paused", "redeployed", "undone"],
)
def test_what_others_do_during_its_turn_holds_nothing_up(cluster, act):
    first, second = cluster.deploy("a", moved=h.NEVER_READY), cluster.deploy("b")
    (controller := piloted(cluster)).run(30)
    first.moved = h.healthy()
    act(cluster, first)
    assert controller.run(45, lambda: second.runs(moved=True))
    controller.run(200)
    assert (holds(cluster), {turn.result for turn in autopilot_state(cluster).turns}) == ({}, {"withdrawn", "verified"})


def test_a_bad_release_during_its_turn_is_no_failure_and_the_migration_starts_again(cluster):
    app = cluster.deploy()
    (controller := piloted(cluster)).run(24)
    app.moved = app.unmoved = h.crash_loop()
    cluster.change(app, spec=objects.container(image="app:2"))
    controller.run(300)
    assert (holds(cluster), "FallbackToHostUsers" in events(cluster), app.down_seconds) == ({}, False, 0)
    app.moved = app.unmoved = h.healthy()
    cluster.change(app, spec=objects.container(image="app:3"))
    assert controller.run(400, lambda: phases(cluster) == {"web": "migrated"} and app.runs(moved=True))


@pytest.mark.parametrize("kind", ["Deployment", "CronJob"])
def test_a_bad_release_that_runs_injected_is_not_blamed_on_the_user_namespace(make_cluster, kind):
    app = (cluster := make_cluster()).deploy(kind=kind)
    (controller := piloted(cluster)).run(100)
    app.moved = app.unmoved = h.FAILS if kind == "CronJob" else h.restarting(60)
    cluster.change(app, spec=objects.container(image="app:2"))
    controller.run(30)
    if kind == "CronJob":
        cluster.start_run(app)
    controller.run(400, step=5)
    app.moved = app.unmoved = h.SUCCEEDS if kind == "CronJob" else h.healthy()
    cluster.change(app, spec=objects.container(image="app:3"))
    controller.run(300, step=5)
    assert holds(cluster) == {}


def test_scaled_down_to_one_pod_outside_the_window_it_is_not_taken_down(cluster):
    app = cluster.deploy(kind="StatefulSet", replicas=2, moved=h.healthy(40))
    (controller := piloted(cluster)).run(60, lambda: app.created, step=1)
    cluster.scale(app, 1)
    cluster.drop("pods", "web-1", "shop")
    controller.run(200)
    assert (app.down_seconds, holds(cluster)) == (0, {})


def test_a_drain_just_as_its_turn_begins_does_not_cost_it_the_baseline(cluster):
    app = cluster.deploy(moved=h.healthy(log="EPERM"))
    (controller := piloted(cluster)).run(60, lambda: started(cluster), step=1)
    cluster.drain(app)
    controller.run(300)
    assert (holds(cluster)["web"].cause, app.runs(moved=False)) == ("permission-errors", True)


def test_a_tenant_that_opts_out_during_its_turn_makes_no_other_back_off(cluster):
    app = cluster.deploy(moved=h.healthy(60))
    (controller := piloted(cluster)).run(60, lambda: app.created, step=1)
    cluster.change(app, metadata={"labels": {"userns-guard.io/inject": "false"}})
    controller.run(30)
    assert (autopilot_state(cluster).back_off_until, moving(cluster)) == (None, 0)


def test_a_tenant_that_keeps_deleting_its_new_pod_cannot_keep_the_only_turn(cluster):
    cluster.namespace("z-prod")
    slow, other = cluster.deploy(moved=h.NEVER_READY), cluster.deploy(namespace="z-prod")
    controller = piloted(cluster, "shop", "z-prod")
    for _ in range(4):
        controller.run(480, step=20)
        for name in [name for name, pod in slow.pods.items() if pod not in slow.ready]:
            cluster.drop("pods", name, "shop")
    assert other.runs(moved=True)


def test_if_the_new_pod_fails_with_host_users_too_the_old_ones_are_kept(cluster):
    app = cluster.deploy(replicas=2, moved=h.crash_loop())
    controller, app.unmoved = piloted(cluster), h.crash_loop()
    before = set(app.pods)
    controller.run(3000, step=10)
    assert (set(app.pods), holds(cluster), app.created) == (before, {}, [True, False])


def test_a_replacement_that_was_not_injected_backs_off_everywhere(cluster):
    apps = [cluster.deploy(name) for name in "abc"]
    controller, cluster.webhook_is_up = piloted(cluster), False
    controller.run(60)
    assert (started(cluster), controller.metric("autopilot_backing_off"), holds(cluster)) == (["shop/a"], 1, {})
    controller.run(900, step=5)
    assert len(started(cluster)) <= 5
    cluster.webhook_is_up = True
    assert controller.run(2000, lambda: all(app.runs(moved=True) for app in apps), step=5)


def test_a_verified_workload_that_an_outage_left_on_host_users_is_moved_again(cluster):
    app = cluster.deploy()
    (controller := piloted(cluster)).run(100)
    cluster.webhook_is_up = False
    cluster.drain(app)
    controller.run(6)
    cluster.webhook_is_up = True
    assert controller.run(200, lambda: app.runs(moved=True))


@pytest.mark.parametrize("past", [h.State("ready", 1, "OOMKilled"), h.State("ready", log="EPERM")], ids=["OOM", "log"])
def test_what_its_verified_pods_have_met_does_not_count_in_that_turn(cluster, past):
    app = cluster.deploy(kind="StatefulSet", replicas=3)
    (controller := piloted(cluster)).run(200)
    cluster.impose(app, [(0, past)], name="web-1")
    controller.run(120)
    cluster.webhook_is_up = False
    cluster.drop("pods", "web-0", "shop")
    controller.run(6)
    cluster.webhook_is_up = True
    controller.run(300)
    assert (app.runs(moved=True), holds(cluster)) == (True, {})


def test_a_rollback_that_outlasts_the_timeout_replaces_every_pod(make_cluster):
    app = (cluster := make_cluster()).deploy("web", "StatefulSet", h.healthy(60), h.healthy(60), replicas=14)
    assert (controller := piloted(cluster)).run(3000, lambda: app.runs(moved=True), step=10)
    cluster.impose(app, [(30, h.State("ready", log="chown: data: Operation not permitted"))])
    assert controller.run(1500, lambda: app.runs(moved=False), step=10)


@pytest.mark.parametrize(("history", "phase"), [(h.SUCCEEDS, "migrated"), (h.FAILS, "rolled-back")])
def test_a_job_that_is_deleted_as_soon_as_it_ends_still_counts(cluster, history, phase):
    app = cluster.deploy(kind="CronJob", moved=history)
    (controller := piloted(cluster)).run(30)
    cluster.start_run(app)
    (job,) = cluster.all("jobs")
    cluster.at(10, lambda: (cluster.drop("jobs", job["metadata"]["name"], "shop"), cluster.drain(app)))
    controller.run(30)
    assert phases(cluster) == {"web": phase}


@pytest.mark.parametrize(
    ("kind", "history", "tries"),
    [
        ("Deployment", h.crash_loop(), 2),
        ("Deployment", h.HIGH_ID, 1),
        ("Deployment", h.restarting(25), 1),
        ("StatefulSet", h.crash_loop(), 1),
    ],
)
def test_a_doubtful_failure_is_tried_once_more_where_that_costs_no_downtime(make_cluster, kind, history, tries):
    app = (cluster := make_cluster(autopilot=SETTINGS | {"window": "00:00-24:00"})).deploy(kind=kind, moved=history)
    (controller := piloted(cluster)).run(300)
    for _ in range(3):
        controller.run(3600, step=3600)
        controller.run(300)
    assert (app.created.count(True), set(holds(cluster)), app.runs(moved=False)) == (tries, {"web"}, True)


def test_retry_gives_a_held_workload_another_turn(cluster):
    app = cluster.deploy(moved=h.HIGH_ID)
    (controller := piloted(cluster)).run(100)
    app.moved = h.healthy()
    assert "its turn with the autopilot has not come" in Command(cluster).retry(app).detail
    assert controller.run(200, lambda: phases(cluster) == {"web": "migrated"})


def test_a_person_can_roll_back_during_its_turn(cluster):
    app = cluster.deploy(replicas=2)
    (controller := piloted(cluster)).run(24)
    assert Command(cluster, meanwhile=controller.one_round).rollback(app).result == "rolled-back"
    controller.run(7200, step=600)
    assert (app.runs(moved=False), restarts(cluster), app.fewest_ready) == (True, 2, 2)


# Stopping


def test_three_failures_in_a_row_pause_their_namespace_and_no_other(cluster):
    cluster.namespace("other")
    broken = [cluster.deploy(f"bad-{number}", moved=h.HIGH_ID) for number in range(6)]
    others = [cluster.deploy(f"web-{number}", namespace="other") for number in range(6)]
    (controller := piloted(cluster, "shop", "other")).run(900, step=5)
    assert (len(holds(cluster)), all(app.runs(moved=True) for app in others)) == (3, True)
    assert controller.metric("autopilot_paused", workload_namespace="shop") == 1
    for app in broken:
        app.moved = h.healthy()
    set_pauses(cluster, {})
    controller.run(400)
    assert sum(app.runs(moved=True) for app in broken) == 3


def test_failures_in_a_row_in_three_namespaces_pause_all(cluster):
    for name in "abcdef":
        cluster.namespace(name)
        cluster.deploy(moved=h.HIGH_ID, namespace=name)
    piloted(cluster, *"abcdef").run(600)
    assert (len(started(cluster)), set(autopilot_state(cluster).paused)) == (3, {"*"})


def test_failures_count_in_the_order_started_although_they_end_sooner(make_cluster):
    cluster = make_cluster(autopilot={"soakSeconds": 120})
    for number in range(22):
        cluster.deploy(f"web-{number:02}", moved=h.HIGH_ID if number in (15, 17, 19) else None)
    piloted(cluster).run(1300, step=5)
    assert (len(holds(cluster)), autopilot_state(cluster).paused, len(started(cluster))) == (3, {}, 22)


def test_a_namespace_cannot_use_up_the_turns(make_cluster):
    cluster = make_cluster(autopilot=SETTINGS | {"maxConcurrent": 2})
    cluster.namespace("z-prod")
    for number in range(10):
        cluster.deploy(f"web-{number}")
    app = cluster.deploy(namespace="z-prod")
    assert piloted(cluster, "shop", "z-prod").run(100, lambda: app.runs(moved=True))


def test_a_pause_stops_the_next_pod_but_never_a_rollback(cluster):
    app = cluster.deploy(kind="StatefulSet", replicas=3, moved=h.restarting(first=100))
    controller = piloted(cluster)
    controller.run(60, lambda: app.created)
    set_pauses(cluster, {"*": "by hand"})
    controller.run(90)
    assert app.created == [True]
    assert controller.run(90, lambda: app.runs(moved=False))


def test_a_pause_just_after_a_turn_has_begun_restarts_nothing(cluster):
    app = cluster.deploy()
    (controller := piloted(cluster)).run(60, lambda: phases(cluster).get("web") == "changed")
    set_pauses(cluster, {"shop": "by hand"})
    controller.run(200)
    assert (app.created, phases(cluster)) == ([], {"web": "waiting"})


@pytest.mark.parametrize("labels", [{}, {"inject": "auto", "mode": "audit"}], ids=["no label", "audit mode"])
def test_taking_the_label_away_restarts_nothing(cluster, labels):
    done, halfway = cluster.deploy("a"), cluster.deploy("b", "StatefulSet", replicas=3)
    (controller := piloted(cluster)).run(200, lambda: halfway.created)
    cluster.namespace(**labels)
    controller.run(900, step=10)
    assert (done.created, halfway.created, moving(cluster)) == ([True], [True], 0)


# Faults


def test_a_restart_is_not_repeated_when_the_controller_dies_before_it_has_noted_that(cluster):
    app = cluster.deploy(moved=h.healthy(60))
    (controller := piloted(cluster)).run(60, lambda: restarts(cluster), step=1)
    controller.restart()
    controller.run(200)
    assert (restarts(cluster), app.created, phases(cluster)) == (1, [True], {"web": "migrated"})


@pytest.mark.parametrize("record", ["userns-guard-migrations-shop", "userns-guard-autopilot"])
def test_a_record_that_cannot_be_written_starts_nothing(cluster, record):
    def refuse(verb, plural, name):
        if name == record:
            raise ApiError(500, "etcd is full")

    app, cluster.before_write = cluster.deploy(), refuse
    (controller := piloted(cluster)).run(200)
    assert (app.created, bool(controller.errors)) == ([], True)
    cluster.before_write = lambda *_: None
    assert controller.run(200, lambda: app.runs(moved=True))


def test_a_restart_that_is_refused_is_an_error_but_no_failing_pod(cluster):
    def refuse(verb, plural, name):
        if plural == "deployments":
            raise ApiError(403, "a policy denies it")

    app, cluster.before_write = cluster.deploy(), refuse
    (controller := piloted(cluster)).run(60)
    assert (app.created, "denies" in controller.errors[0]) == ([], True)
    assert controller.metric("injected_pods_failing", reason="error") == 0


def test_one_namespaces_unreadable_record_holds_up_no_other(cluster):
    metadata = {
        "name": "userns-guard-migrations-a",
        "namespace": HOME,
        "labels": {"userns-guard.io/migrations": "true"},
    }
    cluster.put("configmaps", {"metadata": metadata})
    cluster.namespace("a")
    unknown, app = cluster.deploy(namespace="a"), cluster.deploy()
    piloted(cluster, "a", "shop").run(100)
    assert (unknown.created, app.created, started(cluster)) == ([], [True], ["shop/web"])


def test_one_controller_drives_it_at_a_time(cluster):
    apps = [cluster.deploy(name) for name in "abc"]
    one, two = piloted(cluster), Controller(cluster, autopilot=True, identity="two")
    for _ in range(8):
        one.run(3)
        two.one_round()
    assert (autopilot_state(cluster).driver, started(cluster)) == ("one", ["shop/a"])
    two.run(200)
    assert (autopilot_state(cluster).driver, [app.created for app in apps]) == ("two", [[True]] * 3)


def test_a_second_controller_does_not_disturb_a_turn(cluster):
    app = cluster.deploy(kind="StatefulSet", replicas=3)
    cluster.settle()
    one, two = Controller(cluster, autopilot=True), Controller(cluster, autopilot=True, identity="two")
    for number in range(70):
        if number == 5:
            cluster.namespace(inject="auto")
        one.run(3)
        two.one_round()
    assert (phases(cluster), app.created, started(cluster)) == ({"web": "migrated"}, [True] * 3, ["shop/web"])


def test_a_turn_still_rolls_back_once_the_autopilots_record_is_damaged(make_cluster):
    cluster = make_cluster(autopilot={"window": "00:00-24:00"})
    app = cluster.deploy(kind="StatefulSet", moved=h.NEVER_READY)
    (controller := piloted(cluster)).run(60, lambda: app.created, step=1)
    cluster.edit("configmaps", "userns-guard-autopilot", HOME, {"data": {"autopilot.json": "{"}})
    assert controller.run(150, lambda: app.runs(moved=False))
    assert "damaged" in controller.errors[0]


def test_what_already_ran_injected_stays_so(cluster):
    cluster.namespace(inject="true")
    app = cluster.deploy()
    (controller := piloted(cluster)).run(12)
    cluster.drain(app)
    controller.run(100)
    assert (app.created, phases(cluster), started(cluster)) == ([True], {"web": "migrated"}, [])


def test_after_the_emergency_exit_it_replaces_no_pod_until_the_webhook_is_back(cluster):
    app, controller = cluster.deploy(), piloted(cluster)
    cluster.webhook_is_registered = cluster.webhook_is_up = False
    controller.run(300)
    assert app.created == []
    cluster.webhook_is_registered = cluster.webhook_is_up = True
    assert controller.run(200, lambda: phases(cluster) == {"web": "migrated"})


def test_the_pause_of_a_namespace_that_has_gone_raises_no_alert(cluster):
    controller = piloted(cluster)
    set_pauses(cluster, {"shop": "asked", "gone": "asked"})
    controller.run(10)
    assert [controller.metric("autopilot_paused", workload_namespace=name) for name in ("shop", "gone")] == [1, None]
