"""Whatever is run after whatever else, and whatever happens meanwhile, every command ends, and a rollback works."""

import contextlib

from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from tests.simulation import histories as h
from tests.simulation.api import Killed
from tests.simulation.drivers import Command, Controller, holds
from userns_guard.model.errors import GuardError

HISTORIES = [h.healthy(), h.HIGH_ID, h.crash_loop(), h.NEVER_READY, h.sandbox_errors("odd"), h.healthy(log="EPERM")]
COMMANDS = {
    "apply": lambda command, app: command.apply(app, retry=True),
    "verify": lambda command, app: command.verify(app),
    "rollback": lambda command, app: command.rollback(app),
    "retry": lambda command, app: command.retry(app),
}
MISHAPS = {
    "none": lambda cluster, app: None,
    "drain": lambda cluster, app: cluster.drain(app, 1),
    "release": lambda cluster, app: cluster.change(app, metadata={"annotations": {"release": cluster.stamp()}}),
    "revert": lambda cluster, app: cluster.change(app, spec={"hostUsers": None}),
    "inject": lambda cluster, app: cluster.namespace(inject="true"),
    "death": lambda cluster, app: setattr(cluster, "writes_until_death", 1),
}
acts = st.tuples(st.sampled_from(list(COMMANDS)), st.sampled_from(list(MISHAPS)), st.sampled_from([1, 10, 30]))


@settings(max_examples=40, phases=[Phase.explicit, Phase.generate])
@example(history=h.crash_loop(), kind="StatefulSet", replicas=2, has_controller=True, story=[("apply", "none", 1)] * 2)
@given(
    history=st.sampled_from(HISTORIES),
    kind=st.sampled_from(["Deployment", "StatefulSet"]),
    replicas=st.integers(1, 3),
    has_controller=st.booleans(),
    story=st.lists(acts, min_size=2, max_size=4),
)
def test_a_story(make_cluster, history, kind, replicas, has_controller, story):
    app = (cluster := make_cluster()).deploy("web", kind, history, replicas=replicas)
    cluster.settle()
    meanwhile = Controller(cluster).one_round if has_controller else lambda: None
    for name, mishap, delay in story:
        cluster.at(delay, lambda mishap=mishap: MISHAPS[mishap](cluster, app))
        with contextlib.suppress(Killed, GuardError):
            COMMANDS[name](Command(cluster, meanwhile=meanwhile, soak=20, timeout=120), app)
        cluster.objects.get("leases", {}).clear()  # it would expire
    cluster.namespace(inject="true")
    cluster.settle(40)
    cluster.writes_until_death = float("inf")

    for _ in range(2):  # the first may only finish the rollback of a field
        with contextlib.suppress(GuardError):
            Command(cluster, meanwhile=meanwhile).rollback(app)
    cluster.drain(app)
    cluster.settle()
    assert app.runs(moved=False), (holds(cluster), app.in_user_namespace)
