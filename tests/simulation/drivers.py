"""The real commands and the real controller, on a simulated cluster and its clock."""

import contextlib
from concurrent.futures import Executor, Future

from tests.simulation.api import HOME, Killed
from userns_guard.controller.autopilot import Autopilot
from userns_guard.controller.metrics import MigrationMetrics
from userns_guard.controller.reconciler import Reconciler
from userns_guard.kube.resources import EVENTS
from userns_guard.migrate import retry, rollback
from userns_guard.migrate.apply import Application, ApplyOptions
from userns_guard.migrate.plan_file import Plan, PlanEntry, Wave
from userns_guard.migrate.preflight import Preflight
from userns_guard.migrate.run import Run, verify
from userns_guard.migrate.trials import Trials
from userns_guard.migrate.watches import Watches
from userns_guard.model.cluster import PARTS
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import NO_HOLDS
from userns_guard.model.migration import NO_MIGRATIONS
from userns_guard.probe.pods import ProbeOptions
from userns_guard.records.config_maps import RecordStore, read_records
from userns_guard.rollout.checks import UserCheckResult
from userns_guard.rollout.situation import Limits
from userns_guard.serving.ops import new_registry
from userns_guard.sources.watched import WatchedCluster
from userns_guard.sources.watched_workloads import WatchedWorkloads
from userns_guard.workloads.controllers import PATCHABLE
from userns_guard.workloads.index import INDEXED_CONTROLLERS

STEP = 3  # seconds
_LONGEST_COMMAND = 4 * 3600 // STEP


class AtOnce(Executor):
    def submit(self, work, *args):
        future = Future()
        try:
            future.set_result(work(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class Checks:
    """Stands for the user's checks. `outcome()` gives passed, failed or no-answer."""

    command = "check"

    def __init__(self, outcome=None):
        self.outcome, self.runs = outcome, 0

    def __len__(self):
        return self.outcome is not None

    def run(self, target):
        self.runs += 1
        outcome = self.outcome() if self.outcome else "passed"
        return UserCheckResult(outcome, "" if outcome == "passed" else f"the check gave {outcome}")


class _VirtualWatches(Watches):
    def __init__(self, cluster, meanwhile):
        super().__init__(cluster, cluster.chosen_policy, "", judges=True)
        cluster.watch(self._reflectors)
        self._meanwhile, self._waited = meanwhile, 0

    def catch_up(self):
        self.source.forget()

    def wait(self, seconds):
        self._waited += 1
        assert self._waited < _LONGEST_COMMAND, "the command never ends"
        self.client.tick(STEP)
        self._meanwhile()


class Command:
    """One run of `migrate`, with its default limits."""

    def __init__(self, cluster, checks=None, meanwhile=lambda: None, **limits):
        self.cluster, self.said, self.checks = cluster, [], checks or Checks()
        watches = _VirtualWatches(cluster, meanwhile)
        self.run = Run(watches, Limits(**{"soak": 120} | limits), self.said.append, AtOnce(), lambda: cluster.now)

    def apply(self, *waves, **options):
        """Each wave is an app or a list of them. Returns the outcomes by name, or the only one."""
        plan = _plan(waves)
        trials = Trials(self.cluster, ProbeOptions(""), AtOnce(), self.said.append, scans=False, probes=False)
        preflight = Preflight(self.run, self.run.watches.source.read(), dict.fromkeys(plan.entries, self.checks))
        (work := Application(self.run, plan, preflight, trials, ApplyOptions(**options))).carry_out()
        return _by_name(work.outcomes)

    def verify(self, app):
        plan = _plan([app])
        return _by_name(verify(self.run, plan, dict.fromkeys(plan.entries, self.checks)))

    def rollback(self, *apps):
        return _by_name(rollback.roll_back(self.run, rollback.workloads_to_roll_back(self.run, _names(apps))))

    def retry(self, *apps, restart=True):
        return _by_name(
            retry.retry(self.run, retry.workloads_to_retry(self.run, _names(apps)), self.checks, restart=restart)
        )


class Controller:
    def __init__(self, cluster, autopilot=False, identity="one", reads_logs=True):
        self.cluster, self._options, self.errors = cluster, (autopilot, identity, reads_logs), []
        self._reflectors = []
        self.restart()

    def restart(self):
        cluster, (autopilot, identity, reads_logs) = self.cluster, self._options
        policy, clock = lambda: cluster.chosen_policy.policy, lambda: cluster.now
        self.view, self.registry = WatchedCluster(cluster, PARTS, HOME), new_registry()
        also = (EVENTS, *(INDEXED_CONTROLLERS if autopilot else PATCHABLE.values()))
        self.workloads = WatchedWorkloads(cluster, policy().known_kinds, also)
        store, metrics = RecordStore(cluster, HOME, self.view.take_record), MigrationMetrics(self.registry)
        self.reconciler = Reconciler(self.view, self.workloads, store, policy, metrics, AtOnce(), clock)
        cluster.reflectors = [each for each in cluster.reflectors if each not in self._reflectors]
        self._reflectors = [*self.view.reflectors, *self.workloads.reflectors.values()]
        if autopilot:
            options = {"reads_logs": reads_logs, "has_webhook": lambda: cluster.webhook_is_registered}
            driver = self.reconciler
            pilot = driver.autopilot = Autopilot(
                driver, driver.migrations, driver.queue, driver.announcer, identity, **options
            )
            self._reflectors.append(pilot.reflector)
        cluster.watch(self._reflectors)

    def one_round(self):
        try:
            self.reconciler.run_round()
        except GuardError as error:
            self.errors.append(str(error))
        except Killed:
            self.restart()

    def run(self, seconds, until=lambda: False, step=STEP):
        """Returns the seconds after which `until` held, or None."""
        for passed in range(0, seconds, step):
            if until():
                return passed
            self.cluster.tick(step)
            self.one_round()
        return None

    def metric(self, name, /, **labels):
        return self.registry.get_sample_value(f"userns_guard_{name}", labels)

    def waiting(self):
        return {key.owner.name: why and why.reason for key, why in self.reconciler.autopilot.waiting.items()}


def holds(cluster, namespace="shop"):
    return {hold.name: hold for hold in _records(cluster).holds.get(namespace, NO_HOLDS).active}


def phases(cluster, namespace="shop"):
    found = _records(cluster).migrations.get(namespace, NO_MIGRATIONS).workloads
    return {key.rpartition("/")[2]: record.state for key, record in found.items()}


def autopilot_state(cluster):
    return _records(cluster).autopilot_state


def events(cluster, name=None):
    ours = [each for each in cluster.all("events") if "source" in each]
    return [each["reason"] for each in ours if name in (None, each["involvedObject"]["name"])]


@contextlib.contextmanager
def _uncounted(cluster):
    count = len(cluster.calls)
    yield
    del cluster.calls[count:]


def _records(cluster):
    with _uncounted(cluster):
        return read_records(cluster, HOME)


def _plan(waves):
    def entry(app):
        return PlanEntry(app.namespace, app.kind, app.name, "postgresql.cnpg.io" * (app.kind == "Cluster"))

    lists = (wave if isinstance(wave, list) else [wave] for wave in waves)
    return Plan("userns-guard.io/v1", "MigrationPlan", "", tuple(Wave(workloads=tuple(map(entry, w))) for w in lists))


def _names(apps):
    return [f"{app.namespace}/{app.kind}/{app.name}" for app in apps]


def _by_name(outcomes):
    found = {target.name: outcome for target, outcome in outcomes.items()}
    return next(iter(found.values())) if len(found) == 1 else found
