"""`migrate apply`: checks the whole plan without writing, then changes and watches one wave after another."""

import time
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec import Struct

from userns_guard.migrate.checks import CHECK_SECONDS
from userns_guard.migrate.limits import format_duration
from userns_guard.migrate.monitor import RolloutMonitor
from userns_guard.migrate.ownership import without_our_claim
from userns_guard.migrate.plan_file import Plan, PlanEntry, Wave
from userns_guard.migrate.pods import jobs_of
from userns_guard.migrate.preflight import why_needs_retry, why_not_change, why_outdated
from userns_guard.migrate.rehearsal import Rehearsals
from userns_guard.migrate.rollback import Rollback
from userns_guard.migrate.run import GONE, Migration, Outcome, injects
from userns_guard.migrate.workload import UNFINISHED, LiveWorkload, MigrationRecord, Target, fetch
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.text import listed
from userns_guard.sources.source import ClusterState

_ASKS_ALREADY = Outcome("left", "it has hostUsers: false already")
_UNDONE = "someone else took hostUsers: false out again. If a GitOps tool did, use `migrate edit`."


class PendingWork(Struct):
    """What is left to do of a plan, as the cluster is now."""

    waves: list[Wave] = []
    untouched: dict[Target, Outcome] = {}  # the workloads that this run will not change, and why
    states: dict[Target, str] = {}
    managed: list[Target] = []  # by a GitOps tool or an operator, and yet to be moved


def prepare(run: Migration, plan: Plan, skip: Collection[Target], *, retry: bool, in_place: bool) -> PendingWork:
    """Checks every workload, and writes nothing. Raises GuardError if the plan does not fit the cluster."""
    work, outdated, state = PendingWork(), [], run.read(plan.entries)
    for target, entry in plan.entries.items():
        if target in skip:
            work.untouched[target] = Outcome("left", "you asked to skip it")
            continue
        if entry.group:
            work.managed.append(target)
            work.untouched[target] = Outcome("left", "an operator manages it; use `migrate edit`")
            continue
        live = fetch(run.client, target)
        if live is None:
            outdated.append(f"{target}: {GONE}")
            continue
        try:
            work.states[target] = live.state
        except UnreadableRecordError as error:
            raise GuardError(f"{target}: {error}") from None
        if live.state in UNFINISHED:
            continue
        if live.ownership.managed_by and not live.asks:
            work.managed.append(target)
        if not live.asks and (why := why_outdated(entry, live)):
            outdated.append(f"{target}: {why}")
        elif outcome := _why_untouched(run, entry, live, state, retry=retry, in_place=in_place):
            work.untouched[target] = outcome
    if outdated:
        raise GuardError(
            f"the plan is out of date, so nothing was changed. {listed(outdated, limit=10)}. "
            "Make a new plan, or leave these out with --skip"
        )
    work.waves = _waves_to_run(plan, work)
    return work


def _why_untouched(
    run: Migration, entry: PlanEntry, live: LiveWorkload, state: ClusterState, *, retry: bool, in_place: bool
) -> Outcome | None:
    if live.asks:
        return Outcome("migrated", "by an earlier run") if live.state == "migrated" else _ASKS_ALREADY
    if (tool := live.ownership.managed_by) and not in_place:
        return Outcome("left", f"{tool} manages it; use `migrate edit`, or --in-place")
    refusal = ("" if retry else why_needs_retry(run.client, live)) or why_not_change(run, entry, live, state)
    return Outcome("refused", refusal) if refusal else None


def _waves_to_run(plan: Plan, work: PendingWork) -> list[Wave]:
    """A refusal or an unfinished rollback stops everything but what an earlier run left half done."""
    states, untouched = work.states, work.untouched
    waves = [(wave.name, [each for each in wave.workloads if each.target not in untouched]) for wave in plan.waves]
    waves = [(name, entries) for name, entries in waves if entries]
    pending = [each for _, entries in waves for each in entries]
    interrupted = [each for each in pending if states[each.target] in ("changed", "rolling-back")]

    failed = [target for target, outcome in untouched.items() if outcome.stops_run]
    failed += [each.target for each in interrupted if states[each.target] == "rolling-back"]
    if failed:
        stopped = Outcome("not-started", f"the run stopped at {failed[0]}")
        untouched |= {each.target: stopped for each in pending if each not in interrupted}
        waves = [("resume", interrupted)]
    elif any(each not in waves[0][1] for each in interrupted):  # none may go unwatched while others move
        waves = [("resume", interrupted), *((name, [e for e in old if e not in interrupted]) for name, old in waves)]
    elif waves and not interrupted and "migrated" not in states.values():
        name, entries = waves[0]
        # The canary was skipped or belongs to a GitOps tool, so the next workload takes its place.
        if len(entries) > 1 and all(each.target in untouched for each in plan.waves[0].workloads):
            waves = [("canary", entries[:1]), (name, entries[1:]), *waves[1:]]
    return [Wave(name=name, workloads=tuple(entries)) for name, entries in waves if entries]


def apply_waves(run: Migration, work: PendingWork, rehearsals: Rehearsals) -> dict[Target, Outcome]:
    outcomes, stopped = dict(work.untouched), ""
    for number, wave in enumerate(work.waves, 1):
        if stopped:
            outcomes |= {entry.target: Outcome("not-started", stopped) for entry in wave.workloads}
            continue
        run.say(f"Wave {number} of {len(work.waves)}: {wave.name}".rstrip(": "))
        results = run.poll_until_done(_RunningWave(run, wave.workloads, rehearsals).polls)
        outcomes |= results
        for target, outcome in results.items():
            if outcome.stops_run and not stopped:
                stopped = outcome.detail if outcome.result == "not-started" else f"the run stopped at {target}"
    return outcomes


class _RunningWave:
    """Once one workload fails no other is started, but those that have started are watched to the end."""

    def __init__(self, run: Migration, entries: Sequence[PlanEntry], rehearsals: Rehearsals) -> None:
        self._run, self._rehearsals = run, rehearsals
        self._stopped = ""
        self._deadline = time.monotonic() + run.limits.timeout
        self._started: dict[Target, _StartedChange] = {}
        # Checks run one at a time, so one workload's rollback may have to wait for the checks of all the others.
        self._seconds_needed = run.limits.worst_case + CHECK_SECONDS * len(run.checks) * len(entries)
        self.polls = {entry.target: partial(self._poll, entry) for entry in entries}

    def _poll(self, entry: PlanEntry) -> Outcome | None:
        if self._rehearsals.is_running(entry.target) and not self._stopped:
            return None
        change = self._started.get(entry.target)
        outcome = change.poll() if change else self._start(entry)
        if outcome and outcome.stops_run:
            self._stop_at(entry.target)
        return outcome

    def _stop_at(self, target: Target) -> None:
        self._stopped = self._stopped or f"the run stopped at {target}"

    def _start(self, entry: PlanEntry) -> Outcome | None:
        run, target = self._run, entry.target
        state, live = run.read([target]), fetch(run.client, target)
        if live and live.record and live.state in UNFINISHED:
            # Watching it again may end in a rollback, which must fit the window too.
            if live.state == "unverified" and (reason := self._why_too_late()):
                return Outcome("not-started", reason)
            run.say(f"{target}: resuming from {live.state}")
            self._started[target] = _StartedChange(run, live, live.record, state, self._stop_at)
            return None
        if live and live.asks:
            return _ASKS_ALREADY
        if reason := self._stopped or self._why_too_late():
            return Outcome("not-started", reason)
        if live is None:
            return Outcome("refused", GONE)
        if (refusal := why_outdated(entry, live) or self._rehearsals.why_fails(live, state.policy)) is None:
            return None
        if refusal := refusal or why_not_change(run, entry, live, state):
            return Outcome("refused", refusal)

        earlier_jobs = (job.metadata.name for job in jobs_of(run.client, live) if job.has_change)
        record = live.new_record(tuple(earlier_jobs))
        # The checks took a while. They need repeating only if more than the status has changed since.
        latest = fetch(run.client, target)
        if latest is None or _without_status(latest) != _without_status(live):
            return Outcome("refused", "it keeps changing") if time.monotonic() > self._deadline else None
        if reason := self._why_too_late():
            return Outcome("not-started", reason)
        run.write(latest, record, {"hostUsers": False})
        run.say(f"{target}: hostUsers: false is set")
        self._started[target] = _StartedChange(run, latest, record, state, self._stop_at)
        return None

    def _why_too_late(self) -> str:
        until = self._run.limits.until
        if until is None or datetime.now(UTC) + timedelta(seconds=self._seconds_needed) <= until:
            return ""
        needed = format_duration(self._seconds_needed)
        return f"the window ends too soon for a rollout, its soak and a rollback ({needed} at worst)"


class _StartedChange:
    """Watches a workload that has been changed, records the result, and rolls it back if it fails."""

    def __init__(
        self,
        run: Migration,
        live: LiveWorkload,
        record: MigrationRecord,
        state: ClusterState,
        on_failure: Callable[[Target], None],
    ) -> None:
        self._run, self._record, self._on_failure = run, record, on_failure
        self._target, self._uid = live.target, live.meta.uid
        self._monitor = RolloutMonitor(run, state)
        self._injects = injects(state, live.target.namespace)  # read now, so that a rollback need not wait for it
        self._rollback = self._fail(record.detail) if record.state == "rolling-back" else None

    def poll(self) -> Outcome | None:
        live = fetch(self._run.client, self._target)
        if live is None or live.meta.uid != self._uid:
            return Outcome("failed", "It was deleted while it was being watched.")
        if live.ownership.managed_by and (managers := without_our_claim(live.raw)):
            self._run.lock.renew()
            changes = {"resourceVersion": live.meta.resource_version, "managedFields": managers}
            self._run.client.patch(live.resource, live.target.name, live.target.namespace, {"metadata": changes})
            return None
        if self._rollback:
            return self._rollback.poll(live)
        outcome = self._monitor.poll(live) if live.asks else Outcome("failed", _UNDONE)
        if outcome and outcome.result == "failed":
            self._run.say(f"{self._target}: FAILED: {outcome.detail}")
            self._rollback = self._fail(outcome.detail)
            return self._rollback.poll(live)
        if outcome:
            new = self._record.with_state("migrated" if outcome.result == "migrated" else "unverified", outcome.detail)
            if live.record is None or (live.record.state, live.record.detail) != (new.state, new.detail):
                self._run.write(live, new)
        return outcome

    def _fail(self, failure: str) -> Rollback:
        self._on_failure(self._target)
        return Rollback(self._run, self._record, failure, self._injects)


def _without_status(live: LiveWorkload) -> object:
    return live.meta.uid, live.raw["spec"], live.meta.annotations.get(keys.MIGRATION)
