"""One table of what becomes of a pod in a user namespace gives the same outcome, whoever moves the workload."""

import pytest

from tests.simulation import histories as h
from tests.simulation.drivers import Command, Controller, holds, phases

LABEL = {"labels": {"userns-guard.io/inject": "true"}}
MLOCK = "warning: -k invalid, mlockall() failed: Cannot allocate memory"
DENIED = "open /etc/shadow: permission denied"

# The history in a user namespace, the one with host users, and the cause for which it fails
TABLE = {
    "healthy": (h.healthy(), None, ""),
    "slow as before": (h.healthy(150), h.healthy(60), ""),
    "restarts as before": (h.restarting(), h.restarting(), ""),
    "restarts far more than before": (h.restarting(), h.healthy(restarts=1), "crashed"),
    "restarts with its node": (h.restarting(reason="Unknown")[:3], None, ""),
    "flaps once": (h.flapping(1), None, ""),
    "logs what it logged before": (h.healthy(log=DENIED), h.healthy(log=DENIED), ""),
    "two unknown errors": ([*h.sandbox_errors("odd", 2), (20, h.READY)], None, ""),
    "a network fault of five minutes": (
        [*h.sandbox_errors(h.NO_ADDRESS, 25), (300, h.UNREADY), (305, h.READY)],
        None,
        "",
    ),
    "a known error": (h.HIGH_ID, None, "image-id-out-of-range"),
    "three unknown errors": (h.sandbox_errors("odd"), None, "sandbox-failed"),
    "steering leaves it Pending": (h.UNSCHEDULABLE, None, "held-by-steering"),
    "never ready": (h.NEVER_READY, None, "not-ready"),
    "ready, and then not": ([*h.healthy(), (30, h.UNREADY)], None, "not-ready"),
    "keeps flapping": (h.flapping(4), None, "not-ready"),
    "is ready at once, and keeps flapping": ([(0, h.READY), *h.flapping(4)[2:]], None, "not-ready"),
    "a crash loop": (h.crash_loop(), None, "crashed"),
    "ready, and restarts": (h.restarting(), None, "crashed"),
    "is killed for its memory": (h.restarting(reason="OOMKilled"), None, "crashed"),
    "logs a new permission error": (h.healthy(log=MLOCK), h.healthy(log=DENIED), "permission-errors"),
}
WORDS = {"crashed": "restarted", "not-ready": "ready", "permission-errors": "(mlock: 1)"}


def by_apply(cluster, app):
    outcome = Command(cluster).apply(app)
    assert outcome.result in ("migrated", "rolled-back"), outcome
    return outcome.detail


def by_verify(cluster, app):
    cluster.at(5, lambda: cluster.change(app, spec={"hostUsers": False}))
    outcome = Command(cluster).verify(app)
    assert outcome.result in ("migrated", "failed"), outcome
    assert not [call for call in cluster.calls if call[0] not in ("get", "list", "log")]
    return outcome.detail


def by_retry(cluster, app):
    cluster.namespace(inject="true")
    outcome = Command(cluster).retry(app)
    assert outcome.result in ("retried", "rolled-back"), outcome
    return outcome.detail if outcome.result == "rolled-back" else ""


def by_controller(cluster, controller):
    assert controller.run(2000, lambda: phases(cluster).get("web") in ("migrated", "rolled-back"))
    controller.run(200)
    return f"{hold.cause}: {hold.message}" if (hold := holds(cluster).get("web")) else ""


def by_fallback(cluster, app):
    (controller := Controller(cluster)).run(3)
    cluster.change(app, metadata=LABEL)
    return by_controller(cluster, controller)


def by_autopilot(cluster, app):
    cluster.namespace(inject="auto")
    return by_controller(cluster, Controller(cluster, autopilot=True))


@pytest.mark.parametrize("mover", [by_apply, by_verify, by_retry, by_fallback, by_autopilot])
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(("moved", "unmoved", "cause"), TABLE.values(), ids=TABLE)
def test_the_outcome(make_cluster, mover, kind, moved, unmoved, cause):
    cluster = make_cluster(autopilot={"soakSeconds": 120, "window": "00:00-24:00"})
    app = cluster.deploy("web", kind, moved, unmoved)
    cluster.settle(300)

    detail = mover(cluster, app)

    if not cause or (mover, cause) == (by_fallback, "permission-errors"):  # falling back reads no logs
        assert (detail, app.runs(moved=True)) == ("", True)
        return
    assert WORDS.get(cause, cause) in detail
    # Nothing is rolled back by `verify`, and falling back deletes no pod that is ready.
    if mover is not by_verify and not (mover is by_fallback and app.in_user_namespace == [True] and app.ready):
        assert (app.runs(moved=False), set(holds(cluster))) == (True, {"web"})
        assert app.down_seconds <= 150
    if kind == "Deployment" and not any(state.kind == "ready" for _, state in moved):
        assert app.fewest_ready == 1
