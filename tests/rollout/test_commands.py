"""`apply`, `verify`, `rollback` and `retry`, with their default limits, in virtual time."""

import itertools
from datetime import timedelta

import pytest

from tests.simulation import histories as h
from tests.simulation.api import Killed
from tests.simulation.drivers import Checks, Command, Controller, holds
from tests.support import objects
from userns_guard.model.errors import GuardError

BUDGET = 429, "Cannot evict pod as it would violate the pod's disruption budget."
DRAIN_CLEANER = 500, 'admission webhook "strimzi-drain-cleaner.strimzi.io" denied the request: The pod will be rolled'


def seconds(cluster, work):
    began = cluster.now
    return work(), (cluster.now - began).total_seconds()


def settled(cluster, **options):
    app = cluster.deploy(**options)
    cluster.settle(200)
    return app


def injected(cluster, **options):
    cluster.namespace(inject="true")
    return settled(cluster, **options)


def calls(cluster, verb):
    return [name for each, plural, name in cluster.calls if (each, plural) == (verb, "pods")]


@pytest.mark.parametrize(
    ("kind", "start_before", "allowed"),
    [("StatefulSet", 5, 90), ("StatefulSet", 50, 150), ("StatefulSet", 190, 570), ("Deployment", 5, 600)],
)
def test_how_long_a_pod_may_take_to_get_ready(cluster, kind, start_before, allowed):
    app = settled(cluster, kind=kind, moved=h.NEVER_READY, unmoved=h.healthy(start_before))
    command = Command(cluster)
    outcome, taken = seconds(cluster, lambda: command.apply(app))
    assert (outcome.result, "is not ready" in outcome.detail) == ("rolled-back", True)
    assert allowed <= taken - (start_before if kind == "StatefulSet" else 0) <= allowed + 20


def test_a_pod_that_flapped_long_ago_does_not_lengthen_that(cluster):
    app = cluster.deploy(
        kind="StatefulSet", moved=h.NEVER_READY, unmoved=[*h.healthy(), (900, h.UNREADY), (910, h.READY)]
    )
    cluster.settle(1000)
    Command(cluster).apply(app)
    assert app.down_seconds <= 110


@pytest.mark.parametrize(
    "probe",
    [{"startupProbe": {"failureThreshold": 15}}, {"readinessProbe": {"initialDelaySeconds": 115}}],
    ids=["startup", "readiness"],
)
def test_where_a_flap_has_hidden_its_start_time_its_probes_tell_how_long_it_may_take(cluster, probe):
    flapped, template = [*h.healthy(120), (900, h.UNREADY), (910, h.READY)], {"spec": objects.container(**probe)}
    app = cluster.deploy(kind="StatefulSet", moved=h.healthy(120), unmoved=flapped, template=template)
    cluster.settle(1000)
    assert Command(cluster).apply(app).result == "migrated"


def slow_to_roll_out(cluster):
    return settled(cluster, kind="StatefulSet", replicas=12, moved=h.healthy(60), unmoved=h.healthy(60))


def test_a_rollout_and_a_rollback_that_get_on_may_outlast_the_timeout(cluster):
    app = slow_to_roll_out(cluster)
    assert (Command(cluster).apply(app).result, app.runs(moved=True)) == ("migrated", True)
    assert (Command(cluster).rollback(app).result, app.runs(moved=False)) == ("rolled-back", True)


def test_one_that_would_outlast_the_window_is_rolled_back_and_not_held(cluster):
    app = slow_to_roll_out(cluster)
    outcome = Command(cluster).apply(app, until=cluster.now + timedelta(minutes=25))
    assert (outcome.result, "the window ends" in outcome.detail, holds(cluster)) == ("rolled-back", True, {})


def test_an_old_pod_whose_node_is_lost_stops_the_rollout_and_leaves_no_hold(cluster):
    app = settled(cluster, kind="StatefulSet", replicas=3, moved=h.healthy(20))
    cluster.at(10, lambda: cluster.impose(app, [(0, h.State("lost")), (700, h.READY)], name="web-0"))
    assert (Command(cluster).apply(app).result, holds(cluster)) == ("rolled-back", {})


@pytest.mark.parametrize(("flaps", "result"), [(1, "unverified"), (30, "rolled-back")])
def test_flaps_count_while_the_rollout_is_held_up_and_are_no_progress(cluster, flaps, result):
    history = [(250 * n + gap, state) for n in range(1, flaps + 1) for gap, state in ((0, h.UNREADY), (5, h.READY))]
    app = settled(cluster, kind="StatefulSet", replicas=2, moved=h.healthy() + history)
    cluster.namespace(inject="true")
    cluster.refuse_eviction = lambda pod: BUDGET if pod["metadata"]["name"] == "web-0" else None
    outcome, taken = seconds(cluster, lambda: Command(cluster).retry(app))
    assert (outcome.result, taken < 900) == (result, True)


def test_a_pod_that_is_replaced_again_and_again_is_no_progress(cluster):
    app = settled(cluster, kind="StatefulSet", replicas=2)
    cluster.namespace(inject="true")
    cluster.refuse_eviction = lambda pod: BUDGET if pod["metadata"]["name"] == "web-0" else None
    for delay in range(250, 5000, 250):
        cluster.at(delay, lambda: cluster.drop("pods", "web-1", "shop"))
    outcome, taken = seconds(cluster, lambda: Command(cluster).retry(app))
    assert (outcome.result, taken < 1300) == ("unverified", True)


def test_a_flap_and_then_a_pod_that_is_slow_to_start_are_one_flap(cluster):
    app = settled(cluster, moved=h.healthy(60), unmoved=h.healthy(60))
    cluster.at(90, lambda: (cluster.impose(app, [(0, h.UNREADY), (6, h.READY)]), cluster.scale(app, 2)))
    assert Command(cluster).apply(app).result == "migrated"


def test_a_rollout_that_never_made_a_pod_leaves_no_hold(cluster, monkeypatch):
    app = settled(cluster, kind="StatefulSet")
    sync, resumes = cluster._sync, cluster.stamp(610)
    monkeypatch.setattr(cluster, "_sync", lambda app: cluster.stamp() > resumes and sync(app))
    cluster.at(620, lambda: sync(app))
    assert (Command(cluster).apply(app).result, holds(cluster)) == ("rolled-back", {})


def test_a_run_whose_job_is_not_seen_is_waited_for_only_until_the_timeout(cluster):
    app = cluster.deploy(kind="CronJob", moved=h.NEVER_READY)
    assert Command(cluster).apply(app).result == "unverified"
    cluster.start_run(app)
    cluster.drop("jobs", cluster.all("jobs")[0]["metadata"]["name"], "shop")
    outcome, taken = seconds(cluster, lambda: Command(cluster).apply(app))
    assert (outcome.result, taken <= 610) == ("unverified", True)


@pytest.mark.parametrize("way_on", ["--retry", "migrate retry"])
def test_apply_does_not_undo_a_persons_rollback_unasked(cluster, way_on):
    Command(cluster).apply(app := settled(cluster))
    Command(cluster).rollback(app)
    outcome = Command(cluster).apply(app)
    assert (outcome.result, "--retry" in outcome.detail, app.runs(moved=False)) == ("refused", True, True)
    if way_on == "migrate retry":
        Command(cluster).retry(app, restart=False)
    assert Command(cluster).apply(app, retry=way_on == "--retry").result == "migrated"


def test_a_rollback_sees_at_once_that_the_workload_has_been_deleted(cluster):
    app = injected(cluster)
    cluster.at(4, lambda: cluster.remove(app))
    outcome, taken = seconds(cluster, lambda: Command(cluster).rollback(app))
    assert (outcome.detail, taken < 20) == ("It was deleted while it was being watched.", True)


def test_a_rollback_whose_restart_is_undone_says_so_at_once_and_can_be_run_again(cluster):
    app = injected(cluster, replicas=2, unmoved=h.healthy(60))
    cluster.at(30, lambda: cluster.change(app, metadata={"annotations": {"userns-guard.io/restarted-at": None}}))
    outcome, taken = seconds(cluster, lambda: Command(cluster).rollback(app))
    assert (outcome.result, "taken the restart back" in outcome.detail, taken < 40) == ("failed", True, True)
    assert (Command(cluster).rollback(app).result, app.runs(moved=False)) == ("rolled-back", True)


def test_replicas_that_recover_from_one_blip_seconds_apart_have_flapped_once(cluster):
    app = settled(cluster, kind="StatefulSet", replicas=3)

    def blip():
        for number in range(3):
            cluster.impose(app, [(1, h.UNREADY), (10 + 4 * number, h.READY)], name=f"web-{number}")

    cluster.at(60, blip)
    assert Command(cluster).apply(app).result == "migrated"


def test_a_workload_is_not_verified_before_its_soak_time_has_passed(cluster):
    app = settled(cluster, moved=h.restarting(first=110))
    assert Command(cluster).apply(app).result == "rolled-back"


@pytest.mark.parametrize(("allowed", "result"), [(2, "rolled-back"), (3, "migrated")])
def test_max_restarts(cluster, allowed, result):
    assert Command(cluster, max_restarts=allowed).apply(settled(cluster, moved=h.restarting()[:5])).result == result


def test_restarts_from_before_it_was_watched_do_not_count(cluster):
    app = settled(cluster, replicas=0, moved=h.restarting())
    assert Command(cluster).apply(app) == ("unverified", "it is scaled to zero")
    cluster.scale(app, 1)
    cluster.settle(300)
    assert Command(cluster).apply(app).result == "migrated"


def test_an_old_restart_with_host_users_does_not_excuse_new_ones(cluster):
    app = cluster.deploy(moved=h.restarting(), unmoved=[*h.healthy(), (5000, h.State("ready", 1))])
    for _ in range(30):
        cluster.tick(5000)
    assert Command(cluster).apply(app).result == "rolled-back"


@pytest.mark.parametrize(
    ("after_the_change", "result"),
    [
        (["passed"], "migrated"),
        (["passed", "failed"] * 3 + ["passed"], "migrated"),
        (["passed"] * 5 + ["failed"], "rolled-back"),
        (["failed", "no-answer", "failed", "passed"], "rolled-back"),
        (["no-answer"] * 60 + ["passed"], "migrated"),
        (["passed", "no-answer"], "unverified"),
    ],
)
def test_the_users_checks_run_all_through_the_soak_time_and_fail_twice_running(cluster, after_the_change, result):
    outcomes = itertools.chain(["passed"] * 2, after_the_change, itertools.repeat(after_the_change[-1]))
    assert Command(cluster, Checks(lambda: next(outcomes))).apply(settled(cluster)).result == result


def test_the_checks_run_once_more_when_the_soak_time_is_over(cluster):
    app = settled(cluster)
    ends = cluster.stamp(16)
    checks = Checks(lambda: "failed" if cluster.stamp() >= ends else "passed")
    assert Command(cluster, checks, soak=10).apply(app).result == "rolled-back"


@pytest.mark.parametrize("outcome", ["failed", "no-answer"])
def test_a_check_that_does_not_pass_before_the_change_prevents_it(cluster, outcome):
    app = settled(cluster)
    assert (Command(cluster, Checks(lambda: outcome)).apply(app).result, app.created) == ("refused", [])


def test_the_end_of_the_log_is_shown_before_the_pod_goes_and_is_never_stored(cluster):
    command, app = Command(cluster), cluster.deploy(moved=h.crash_loop())
    cluster.settle()
    command.apply(app)
    assert "  | chown: data: Invalid argument" in command.said
    assert "Invalid argument" not in str([cluster.stored(app), cluster.all("configmaps")])
    before, after = command.run.comparisons["shop", "Deployment", "web"]
    assert (before.start_seconds, before.restarts, after.start_seconds, after.restarts) == (5, 0, None, 1)


def test_an_error_that_is_logged_late_in_the_soak_time_counts(cluster):
    app = settled(cluster, moved=[*h.healthy(), (124, h.State("ready", log="EPERM"))])
    assert "EPERM: 1" in Command(cluster).apply(app).detail


def test_verify_does_not_pass_permission_errors_that_it_has_nothing_to_compare_with(cluster):
    app = settled(cluster, moved=h.healthy(log="Permission denied"), template={"spec": objects.ASKS})
    outcome = Command(cluster).verify(app)
    assert (outcome.result, "EACCES: 1" in outcome.detail) == ("unverified", True)


def test_scaling_and_drains_in_the_soak_time_are_no_signal(cluster):
    app = settled(cluster, replicas=2)
    cluster.at(60, lambda: cluster.drain(app, 1))
    cluster.at(100, lambda: cluster.scale(app, 4))
    assert Command(cluster).apply(app).result == "migrated"


def test_a_pull_error_is_rolled_back_at_the_timeout_and_leaves_no_hold(cluster):
    app = settled(cluster, kind="StatefulSet", moved=h.PULL_ERROR)
    outcome, taken = seconds(cluster, lambda: Command(cluster).apply(app))
    assert (outcome.result, taken >= 600, holds(cluster)) == ("rolled-back", True, {})


@pytest.mark.parametrize(("history", "result"), [(h.SUCCEEDS, "migrated"), (h.FAILS, "rolled-back")])
def test_it_waits_for_the_next_run_of_a_cron_job_that_runs_often(cluster, history, result):
    app = cluster.deploy(kind="CronJob", moved=history)
    cluster.start_run(app)
    cluster.settle(20)
    cluster.at(40, lambda: cluster.start_run(app))
    assert Command(cluster).apply(app).result == result


@pytest.mark.parametrize(("allowed", "moved"), [(0, ""), (1, "b"), (2, "bd")])
def test_max_failures(cluster, allowed, moved):
    apps = [cluster.deploy(name, moved=h.HIGH_ID if name in "ac" else None) for name in "abcd"]
    cluster.settle()
    outcomes = Command(cluster).apply(*apps, max_failures=allowed)
    assert "".join(name for name, outcome in outcomes.items() if outcome.result == "migrated") == moved
    assert [app.name for app in apps if app.runs(moved=True)] == list(moved)


def test_a_second_attempt_that_fails_alike_is_rolled_back_and_held_until_one_retry(cluster):
    app = settled(cluster, moved=h.crash_loop())
    assert [Command(cluster).apply(app, retry=True).result for _ in range(2)] == ["rolled-back"] * 2
    assert (app.runs(moved=False), holds(cluster)["web"].message[-1]) == (True, ".")
    Command(cluster).retry(app, restart=False)
    Controller(cluster).run(30)
    assert holds(cluster) == {}


def test_moving_costs_the_same_few_calls_however_long_it_takes(make_cluster):
    def counted(soak):
        app = settled(cluster := make_cluster(), replicas=3)
        assert Command(cluster, soak=soak).apply(app).result == "migrated"
        return [call for call in cluster.calls if call[0] != "log"]

    assert counted(0) == counted(1200)


def test_a_rollback_takes_over_from_a_run_at_once(cluster):
    app, taken_over = settled(cluster), []

    def meanwhile():
        if app.runs(moved=True) and not taken_over:
            taken_over.append(Command(cluster).rollback(app).result)

    outcome = Command(cluster, meanwhile=meanwhile).apply(app)
    assert (taken_over, outcome.result, "lost its lock" in outcome.detail) == (["rolled-back"], "failed", True)
    assert (app.runs(moved=False), holds(cluster)["web"].ends_with) == (True, "retry")


def test_a_run_whose_lease_is_deleted_stops_at_its_next_renewal(cluster):
    app, command = settled(cluster), Command(cluster, soak=1200)

    def renew():
        with pytest.raises(GuardError):
            command.run.locks.renew(next(iter(command.run.moves)))

    cluster.at(30, lambda: (cluster.objects["leases"].clear(), renew()))
    outcome, taken = seconds(cluster, lambda: command.apply(app))
    assert ("lost its lock" in outcome.detail, taken < 40) == (True, True)


def test_a_damaged_record_holds_up_no_other_workload_that_a_rollback_names(cluster):
    damaged, other = cluster.deploy("a"), settled(cluster, name="b")
    Command(cluster).apply([damaged, other])
    cluster.edit("deployments", "a", "shop", {"metadata": {"annotations": {"userns-guard.io/migration": "{"}}})
    outcomes = Command(cluster).rollback(damaged, other)
    assert (outcomes["a"].result, outcomes["b"].result, other.runs(moved=False)) == ("failed", "rolled-back", True)


def test_a_rollback_that_was_cut_short_is_still_a_persons(cluster):
    Command(cluster).apply(app := settled(cluster))
    cluster.writes_until_death = 1
    with pytest.raises(Killed):
        Command(cluster).rollback(app)
    assert (Command(cluster).rollback(app).result, holds(cluster)["web"].ends_with) == ("rolled-back", "retry")


# Replacing the pods of an injected workload


def test_a_deployment_that_can_surge_is_restarted_and_never_short_of_a_pod(cluster):
    app = injected(cluster, replicas=3)
    assert Command(cluster).rollback(app).result == "rolled-back"
    assert (app.created, app.fewest_ready, calls(cluster, "evict")) == ([False] * 3, 3, [])


@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": {"type": "Recreate"}},
        {"strategy": {"rollingUpdate": {"maxSurge": 0}}},
        {"kind": "StatefulSet"},
        {"kind": "Cluster"},
    ],
    ids=["Recreate", "no surge", "StatefulSet", "an operator"],
)
def test_others_are_evicted_each_once_the_last_is_ready_again(cluster, changes):
    app = injected(cluster, replicas=3, unmoved=h.healthy(40), **changes)
    assert Command(cluster).rollback(app).result == "rolled-back"
    assert (app.runs(moved=False), app.fewest_ready, len(calls(cluster, "evict"))) == (True, 2, 3)


def test_a_replacement_that_stays_unready_costs_no_second_pod(cluster):
    app = injected(cluster, kind="StatefulSet", replicas=3, unmoved=h.NEVER_READY)
    outcome = Command(cluster).rollback(app)
    assert (outcome.result, "pod web-2 is not ready" in outcome.detail, app.fewest_ready) == ("failed", True, 2)


def test_unready_pods_go_first_whatever_the_budget(cluster):
    app = injected(cluster, kind="StatefulSet", replicas=3)
    cluster.impose(app, h.crash_loop(0), 1)
    cluster.tick()
    cluster.refuse_eviction = lambda pod: BUDGET
    outcome = Command(cluster).rollback(app)
    assert (outcome.result, "PodDisruptionBudget does not allow" in outcome.detail) == ("failed", True)
    assert (calls(cluster, "delete"), len(app.ready)) == (["web-0"], 3)
    assert len(calls(cluster, "refused")) < 30


def test_a_primary_that_may_never_be_evicted_is_left_to_its_operator(cluster):
    app = injected(cluster, kind="Cluster", replicas=3)
    cluster.refuse_eviction = lambda pod: BUDGET if pod["metadata"]["name"] == "web-2" else None
    outcome, taken = seconds(cluster, lambda: Command(cluster).rollback(app))
    assert (outcome.result, calls(cluster, "evict"), taken < 90) == ("rolled-back", ["web-1", "web-0"], True)
    assert "Left to its operator, as a PodDisruptionBudget never allows the eviction: web-2." in outcome.detail


def test_an_operator_that_takes_an_eviction_over_is_waited_for(cluster):
    app, asked = injected(cluster, kind="Cluster", replicas=3), set()

    def roll_it_later(pod):
        if (name := pod["metadata"]["name"]) not in asked:
            asked.add(name)
            cluster.at(60, lambda: cluster.drop("pods", name, "shop"))
        return DRAIN_CLEANER

    cluster.refuse_eviction = roll_it_later
    assert (Command(cluster).rollback(app).result, app.runs(moved=False), app.fewest_ready) == ("rolled-back", True, 2)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_it_stops_at_the_first_pod_that_comes_back_injected(cluster, monkeypatch, kind):
    monkeypatch.setattr("tests.simulation.cluster.WEBHOOK_LAG", 10**6)
    outcome = Command(cluster).rollback(app := injected(cluster, kind=kind, replicas=3))
    assert (outcome.result, "was injected all the same" in outcome.detail, app.created) == ("failed", True, [True])


def test_retry_does_not_take_the_next_pod_while_the_last_one_may_still_crash(cluster):
    app = settled(cluster, kind="StatefulSet", replicas=3, moved=[*h.healthy(), (12, h.State("crashed", 1))])
    cluster.namespace(inject="true")
    assert (Command(cluster).retry(app).result, app.created, app.fewest_ready) == ("rolled-back", [True, False], 2)


def test_a_persons_hold_outlasts_the_field_that_the_rollback_wrote(cluster):
    app, command = settled(cluster), Command(cluster)
    command.apply(app)
    cluster.namespace(inject="true")
    assert Command(cluster).rollback(app).result == "rolled-back"
    Controller(cluster).run(300)
    cluster.change(app, spec={"hostUsers": None})
    cluster.settle()
    assert app.runs(moved=False)
