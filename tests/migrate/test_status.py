"""What `migrate status`, `report` and the metrics say while the real controller works on a simulated cluster."""

import json

import pytest
from msgspec.structs import replace

from tests.simulation import histories as h
from tests.simulation.api import HOME
from tests.simulation.cluster import SimulatedCluster
from tests.simulation.drivers import Command, Controller, autopilot_state, phases
from tests.support import objects
from userns_guard.controller.audit import Audit
from userns_guard.documents.output import to_json
from userns_guard.exceptions.drafts import draft_exceptions
from userns_guard.kube.errors import ClusterError
from userns_guard.migrate.status import status_of
from userns_guard.migrate.status_text import changes_text, status_text
from userns_guard.model.errors import InputError
from userns_guard.records.config_maps import AUTOPILOT_RECORD, RecordStore
from userns_guard.report.formats import csv, html, markdown, text
from userns_guard.report.report import build_report
from userns_guard.rollout.forecast import forecast_of
from userns_guard.serving.ops import new_registry
from userns_guard.sources.live import LiveSource
from userns_guard.sources.offline import FileSource

ASKS = {"spec": {"hostUsers": False}}


def make_cluster(policy=None, **labels):
    (cluster := SimulatedCluster(**policy or {})).namespace(**labels)
    webhook = {"name": "pods.userns-guard.io", "clientConfig": {"service": {"namespace": HOME}}}
    cluster.put("validatingwebhookconfigurations", {"metadata": {"name": "userns-guard"}, "webhooks": [webhook]})
    return cluster


def status(cluster):
    return status_of(Command(cluster).run.watches, cluster.now)


def source_of(cluster):
    return LiveSource(cluster, "", cluster.chosen_policy, in_server=True)


def report(cluster):
    state = (source := source_of(cluster)).read()
    return build_report(state, None, cluster.now, forecast=forecast_of(source, state, cluster.now))


def shown(cluster):
    """Each workload's phase, on which both commands must agree."""
    forecast = status(cluster).autopilot
    assert forecast == report(cluster).autopilot
    return {row.name: row for row in forecast.workloads}


def failing(cluster):
    """Whether it fails, on which status, every format of the report and the metrics must agree."""
    found, made, registry = status(cluster), report(cluster), new_registry()
    Audit(registry).run(source_of(cluster), cluster.now, gate_off=False)
    answers = [
        found.is_failing,
        [row.state for row in (*found.workloads, *found.observed)] == ["failing"],
        made.workloads[0].state == "failing",
        *("failing in a user namespace" in each.report(made) for each in (text, markdown, html)),
        '"failing"' in csv.report(made),
        registry.get_sample_value("userns_guard_workloads_progress", {"progress": "failing"}) == 1,
    ]
    assert len(set(answers)) == 1, answers
    return answers[0]


@pytest.mark.parametrize("method", ["apply", "manifest", "injection"])
@pytest.mark.parametrize(
    ("history", "after", "recovers"),
    [(h.crash_loop(), 30, False), (h.restarting()[2:], 40, True), (h.NEVER_READY, 650, False)],
    ids=["crash loop", "ready between its crashes", "never ready"],
)
def test_a_workload_that_breaks_later_is_failing(method, history, after, recovers):
    cluster = make_cluster(inject=str(method == "injection").lower())
    app = cluster.deploy(**{"template": ASKS} if method == "manifest" else {})
    cluster.settle()
    if method == "apply":
        assert Command(cluster, soak=0).apply(app).result == "migrated"
    assert (app.runs(moved=True), failing(cluster)) == (True, False)
    cluster.impose(app, history)
    cluster.settle(after)
    assert failing(cluster)
    cluster.settle(700)
    assert failing(cluster) != recovers


def test_a_crash_with_host_users_is_not_failing_in_a_user_namespace():
    cluster = make_cluster()
    cluster.deploy(unmoved=h.crash_loop())
    cluster.settle()
    assert not failing(cluster)


def run(cluster, app, history):
    app.moved = app.unmoved = history
    cluster.start_run(app)
    cluster.settle(20)


@pytest.mark.parametrize("method", ["field", "injection"])
def test_a_cron_job_fails_while_its_last_run_in_a_user_namespace_did(method):
    cluster = make_cluster()
    app = cluster.deploy("backup", "CronJob")
    run(cluster, app, h.FAILS)
    cluster.change(app, **ASKS) if method == "field" else cluster.namespace(inject="true")
    assert not failing(cluster)  # that run had host users
    run(cluster, app, h.FAILS)
    assert failing(cluster)
    assert "its last run, Job backup-" in status_text(status(cluster))
    run(cluster, app, h.SUCCEEDS)
    assert not failing(cluster)
    run(cluster, app, h.FAILS)
    cluster.change(app, spec={"hostUsers": None}) if method == "field" else cluster.namespace()
    assert not failing(cluster)  # the next one will have host users


def test_the_controllers_record_tells_of_an_injected_run_whose_pods_are_gone():
    cluster = make_cluster(inject="true")
    app, controller = cluster.deploy("backup", "CronJob"), Controller(cluster)
    cluster.start_run(app)
    assert controller.run(200, until=lambda: phases(cluster) == {"backup": "migrated"}) is not None
    run(cluster, app, h.FAILS)
    cluster.drain(app)
    assert failing(cluster)


def test_a_workload_that_injection_missed_is_listed():
    cluster = make_cluster(inject="true")
    cluster.webhook_is_up = False
    cluster.deploy(replicas=2)
    cluster.settle()
    (row,) = status(cluster).observed
    assert (row.state, row.detail) == ("waiting", "it should be injected, and has 2 pods with host users")


def test_the_forecast_comes_true():
    cluster = make_cluster({"autopilot": {"soakSeconds": 60, "maxConcurrent": 1}}, inject="auto")
    for name, replicas in (("big", 3), ("small", 1), ("broken", 2)):
        cluster.deploy(name, replicas=replicas, moved=h.crash_loop() if name == "broken" else None)
    cluster.deploy("db", "StatefulSet")
    cluster.deploy("agent", template={"spec": {"hostPID": True}})
    cluster.deploy("done", template=ASKS)
    cluster.settle()

    rows, first = shown(cluster), status(cluster)
    order = [name for name, row in rows.items() if row.position]
    assert order == ["small", "broken", "big"]
    reasons = {name: row.reason for name, row in rows.items()}
    assert reasons == dict.fromkeys(order, "turn") | {"agent": "not-injectable", "db": "window"}
    assert "No controller runs the autopilot" in status_text(first)
    made = report(cluster)
    assert all("No controller runs the autopilot" in each.report(made) for each in (text, markdown, html))
    assert {row.name: row.user_namespace for row in made.workloads if row.withheld} == {"agent": "withheld"}
    (shop,) = (row for row in json.loads(to_json(made))["namespaces"] if row["name"] == "shop")
    assert shop["inject"] is shop["auto"] is True

    controller, seen, changes, before = Controller(cluster, autopilot=True), {name: [] for name in rows}, "", first
    for _ in range(30):
        controller.run(12)
        now = status(cluster)
        changes, before = changes + changes_text(before, now, cluster.now), now
        for row in now.autopilot.workloads:
            seen[row.name] += [row.phase] * (seen[row.name][-1:] != [row.phase])
    assert [turn.workload.rpartition("/")[2] for turn in autopilot_state(cluster).turns] == order
    assert (seen["big"], seen["broken"][-1]) == (["waiting", "moving", "soaking", "verified"], "held")
    assert controller.waiting() == {name: row.reason for name, row in shown(cluster).items() if row.reason} | {
        "broken": "held"
    }
    assert (now.autopilot.running, now.autopilot.totals) == (True, {"held": 1, "waiting": 2, "verified": 2})
    assert (changes.count("shop/big: soaking until 20"), changes.count("shop/db")) == (1, 0)

    drafts = draft_exceptions(source_of(cluster).read(), cluster.now)
    assert "Deployment shop/broken has been held on host users since" in drafts
    assert "migrate retry deployment/broken -n shop" in drafts

    cluster.impose(cluster.apps["shop", "big"], h.crash_loop())
    controller.run(30)
    assert (shown(cluster)["big"].phase, status(cluster).is_failing) == ("failing", True)
    cluster.settle(120)
    assert status(cluster).autopilot.running is False


def test_it_says_what_stops_whole_namespaces_and_how_to_go_on():
    cluster = make_cluster(mode="audit", inject="auto")
    cluster.deploy(template={"metadata": {"labels": {"userns-guard.io/inject": "true"}}})
    cluster.settle()
    stops = {"paused": {"shop": "of a test", "other": "of another"}, "renewed": cluster.now}
    stops["back_off_until"] = cluster.now.replace(year=2100)
    RecordStore(cluster, HOME).change(AUTOPILOT_RECORD, "", lambda state: replace(state, **stops))
    assert shown(cluster)["web"].position == 1
    audit, paused, backs_off = status(cluster).autopilot.obstacles()
    assert audit.startswith("Nothing moves in shop before enforce mode")
    assert paused.endswith("shop, as of a test. `userns-guard migrate resume -n shop` starts it again.")
    assert backs_off.startswith("The autopilot backs off until 2100-")


def test_it_says_that_the_mutating_webhook_is_gone():
    cluster = make_cluster(inject="auto")
    cluster.deploy()
    cluster.settle()
    (controller := Controller(cluster, autopilot=True)).run(60, lambda: phases(cluster).get("web") == "changed")
    cluster.webhook_is_registered = False
    controller.run(15)
    (obstacle,) = status(cluster).autopilot.obstacles()
    assert obstacle.startswith("The MutatingWebhookConfiguration is missing")
    assert shown(cluster)["web"].detail.endswith("the MutatingWebhookConfiguration is missing")


@pytest.mark.parametrize(
    ("host_users", "advice"), [(False, "remove hostUsers: false where it is set"), (None, "delete the pod")]
)
@pytest.mark.parametrize("was_rolled_back", [True, False])
def test_it_names_no_rollback_that_would_do_nothing(was_rolled_back, host_users, advice):
    cluster = make_cluster()
    app = cluster.deploy(kind="StatefulSet", moved=h.HIGH_ID)
    cluster.settle()
    if was_rolled_back:
        Command(cluster).apply(app)
    for value in (False, host_users):
        cluster.change(app, spec={"hostUsers": value})
        cluster.settle(20)
    found = status(cluster)
    row = next(row for row in (*found.workloads, *found.observed) if row.failure)
    assert advice in row.next


def test_a_disruption_budget_and_an_operator_keep_a_workload_waiting():
    cluster = make_cluster(inject="auto")
    cluster.deploy(replicas=2)
    cluster.deploy("pg", "Cluster", replicas=2)
    budget = {"spec": {"selector": {"matchLabels": {"app": "web"}}}, "status": {"disruptionsAllowed": 0}}
    cluster.put("poddisruptionbudgets", budget | {"metadata": {"name": "web", "namespace": "shop"}})
    cluster.settle()
    assert {name: row.reason for name, row in shown(cluster).items()} == {
        "pg": "needs-label",
        "web": "disruption-budget",
    }


def test_without_the_label_nothing_is_said_of_the_autopilot():
    cluster = make_cluster(inject="true")
    cluster.put(
        "deployments", objects.workload("Deployment", "web") | {"metadata": {"name": "web", "namespace": "shop"}}
    )
    assert (status(cluster).autopilot, "autopilot" in text.report(report(cluster)).lower()) == (None, False)


def test_a_forecast_stops_at_its_deadline():
    cluster = make_cluster(inject="auto")
    cluster.deploy()
    with pytest.raises(ClusterError, match="time ran out"):
        forecast_of(source := source_of(cluster), source.read(), cluster.now, deadline=0)


@pytest.mark.parametrize("strategy", [{"rollingUpdate": {"maxUnavailable": "many"}}, "Recreate"])
def test_a_mistake_in_a_file_is_named_with_its_place(tmp_path, strategy):
    item = objects.workload("Deployment", "web")
    item["spec"]["strategy"] = strategy
    source = FileSource([str(objects.write(tmp_path / "apps.json", objects.namespace(inject="auto"), item))])
    with pytest.raises(InputError, match=r"apps\.json.*strategy"):
        forecast_of(source, source.read(), make_cluster().now)


def test_a_workload_that_keeps_host_users_is_not_said_to_move():
    cluster = make_cluster(inject="auto")
    cluster.deploy(template={"spec": {"hostUsers": True}})
    cluster.settle()
    row = shown(cluster)["web"]
    assert (row.reason, row.position, "hostUsers: true" in row.detail) == ("not-injectable", None, True)


def test_no_phase_is_made_up_where_the_records_cannot_be_read():
    cluster = make_cluster(inject="auto")
    cluster.deploy()
    state = (source := source_of(cluster)).read()
    state.cluster.holds_unlisted = True
    forecast = forecast_of(source, state, cluster.now)
    assert (forecast.workloads, forecast.headline) == ((), "Autopilot: how far it has got is not known.")
