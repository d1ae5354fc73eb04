"""`migrate apply`: checks the whole plan without writing, then changes and watches one wave after another."""

from collections.abc import Collection
from concurrent.futures import Future
from datetime import datetime, timedelta
from functools import partial
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.migrate.lock import LockedError
from userns_guard.migrate.ownership import Ownership
from userns_guard.migrate.plan_file import Plan, PlanEntry
from userns_guard.migrate.preflight import Preflight, why_outdated
from userns_guard.migrate.run import AT_ONCE, GONE, Run
from userns_guard.migrate.trials import Trials
from userns_guard.model.errors import GuardError
from userns_guard.model.stored import UnreadableRecordError
from userns_guard.model.text import format_duration, listed
from userns_guard.rollout.actions import Outcome
from userns_guard.rollout.annotation import UNFINISHED, record_in, state_of
from userns_guard.rollout.checks import CHECK_SECONDS
from userns_guard.rollout.driver import Move
from userns_guard.rollout.field import record_before_change
from userns_guard.workloads.controllers import Controller
from userns_guard.workloads.names import Target

_ASKS_ALREADY = Outcome("left", "it has hostUsers: false already")


class ApplyOptions(Struct, frozen=True):
    skip: Collection[Target] = ()
    retry: bool = False
    in_place: bool = False
    max_failures: int = 0
    until: datetime | None = None


class Application:
    """Making one checks every workload, and writes nothing. It raises GuardError if the plan does not fit the cluster.

    Once too many have failed no other workload is started, but those that have started are watched to the end.
    """

    def __init__(self, run: Run, plan: Plan, preflight: Preflight, trials: Trials, options: ApplyOptions) -> None:
        self.run, self.checks, self.options, run.max_failures = run, preflight.checks, options, options.max_failures
        self._entries, self._preflight, self._trials = plan.entries, preflight, trials
        self.states: dict[Target, str] = {}
        self.managed: list[Target] = []  # by a GitOps tool or an operator, and yet to be moved
        self.outcomes: dict[Target, Outcome] = {}  # at first, of the workloads that this run will not change
        self.met_a_lock, self._seconds_needed = False, 0.0
        self._preparing: dict[Target, Future[Move | Outcome]] = {}
        self._check_all()
        self.waves = [(title, entries) for title, entries in self._waves_to_run(plan) if entries]

    def carry_out(self) -> None:
        for number, (title, entries) in enumerate(self.waves, 1):
            if number > 1 and self.run.stopped:
                self.outcomes |= {entry.target: Outcome("not-started", self.run.stopped) for entry in entries}
                continue
            self.run.tell(f"{title} ({number} of {len(self.waves)} in this run)")
            if number > 1:
                self._preflight.read_again()
            # A slow rollout, a failure late in the soak time, and a slow rollback that waits for the others' checks
            rounds = ceil(sum(len(self.checks[entry.target]) for entry in entries) / AT_ONCE)
            self._seconds_needed = 2 * self.run.limits.timeout + self.run.limits.soak + CHECK_SECONDS * rounds
            last_start = self.options.until and self.options.until - timedelta(seconds=self._seconds_needed)
            self.run.limits = replace(self.run.limits, last_start=last_start)
            begins = {entry.target: partial(self._prepared, entry) for entry in entries}
            self.outcomes |= self.run.until_done(begins, lambda m: self._why_not_now(self._entries[m.key.target], m))

    def _check_all(self) -> None:
        outdated, to_check = [], {}
        for target, entry in self._entries.items():
            if target in self.options.skip:
                self.outcomes[target] = Outcome("left", "you asked to skip it")
            elif entry.group:
                self.managed.append(target)
                self.outcomes[target] = Outcome("left", "an operator manages it; use `migrate edit`")
            elif (own := self.run.index.get(entry.key).own) is None:
                outdated.append(f"{target}: {GONE}")
            elif (state := self._note_state(target, own)) in UNFINISHED:
                continue
            elif own.workload.asks:
                self.outcomes[target] = (
                    Outcome("migrated", "by an earlier run") if state == "migrated" else _ASKS_ALREADY
                )
            elif why := why_outdated(entry, own):
                outdated.append(f"{target}: {why}")
            else:
                to_check[target] = own
        if outdated:
            raise GuardError(
                f"the plan is out of date, so nothing was changed. {listed(outdated, limit=10)}. "
                "Make a new plan, or leave these out with --skip"
            )
        self.managed += [target for target, own in to_check.items() if Ownership.of_controller(own).managed_by]
        outcomes = self.run.pool.map(self._why_untouched, to_check, to_check.values())
        self.outcomes |= {target: outcome for target, outcome in zip(to_check, outcomes, strict=True) if outcome}

    def _note_state(self, target: Target, own: Controller) -> str:
        try:
            return self.states.setdefault(target, state_of(own))
        except UnreadableRecordError as error:
            raise GuardError(f"{target}: {error}") from None

    def _why_untouched(self, target: Target, own: Controller) -> Outcome | None:
        if (tool := Ownership.of_controller(own).managed_by) and not self.options.in_place:
            return Outcome("left", f"{tool} manages it; use `migrate edit`, or --in-place")
        refusal = "" if self.options.retry else self._preflight.why_needs_retry(self._entries[target], own)
        refusal = refusal or self._preflight.why_not_change(self._entries[target])
        return Outcome("refused", refusal) if refusal else None

    def _waves_to_run(self, plan: Plan) -> list[tuple[str, list[PlanEntry]]]:
        """Too many refusals or unfinished rollbacks stop everything but what an earlier run left half done."""
        half_done = [self._entries[name] for name, state in self.states.items() if state in ("changed", "rolling-back")]
        refused = [target for target, outcome in self.outcomes.items() if outcome.is_failure]
        for target in refused + [target for target, state in self.states.items() if state == "rolling-back"]:
            self.run.note_failure(target)
        for target, entry in self._entries.items() if self.run.stopped else ():
            if entry not in half_done:
                self.outcomes.setdefault(target, Outcome("not-started", self.run.stopped))
        waves = [
            (f"Wave {number}: {wave.name}".rstrip(": "), entries)
            for number, wave in enumerate(plan.waves, 1)
            if (entries := [each for each in wave.workloads if each.target not in self.outcomes])
        ]
        if self.run.stopped or any(each not in waves[0][1] for each in half_done):  # none may go unwatched
            rest = [(title, [each for each in entries if each not in half_done]) for title, entries in waves]
            return [("What an earlier run began", half_done), *rest]
        is_first_run = waves and not half_done and "migrated" not in self.states.values()
        canary = next((wave.workloads for wave in plan.waves if wave.workloads), ())
        if is_first_run and len(waves[0][1]) > 1 and all(each.target in self.outcomes for each in canary):
            # The canary was skipped or belongs to a GitOps tool, so the next workload takes its place.
            title, entries = waves[0]
            return [("Canary", entries[:1]), (title, entries[1:]), *waves[1:]]
        return waves

    def _prepared(self, entry: PlanEntry) -> Move | Outcome | None:
        """Scans and probes take a while, so they run in threads, and the wave's other workloads stay watched."""
        if (future := self._preparing.get(entry.target)) is None:
            future = self._preparing[entry.target] = self._trials.pool.submit(self._prepare, entry)
            future.add_done_callback(lambda _: self.run.watches.wake())
        if self.run.stopped and self.states[entry.target] not in UNFINISHED and not future.done():
            future.cancel()
            return Outcome("not-started", self.run.stopped)
        return self._preparing.pop(entry.target).result() if future.done() else None

    def _prepare(self, entry: PlanEntry) -> Move | Outcome:
        run, checks = self.run, self.checks[entry.target]
        try:
            run.locks.take(entry.target)
        except LockedError as error:
            self.met_a_lock = True
            return Outcome("refused", str(error))
        live = run.index.get(entry.key)
        if record := record_in(UNFINISHED, live.own):
            # Watching it again may end in a rollback, which must fit the window too.
            if record.state == "unverified" and (reason := self._why_too_late()):
                return Outcome("not-started", reason)
            run.tell(f"{entry.target}: resuming from {record.state}")
            return run.move_of(entry.key, replace(record, began=run.clock()), checks)
        if outcome := self._why_not_now(entry):
            return outcome
        refusal = self._trials.why_fails(entry, live, self._preflight.state) or self._preflight.why_not_change(entry)
        if refusal or not (live := run.index.get(entry.key)).own:
            return Outcome("refused", refusal or GONE)
        return run.move_of(entry.key, record_before_change(live), checks)

    def _why_not_now(self, entry: PlanEntry, move: Move | None = None) -> Outcome | None:
        """Asked up to the very write, which fails if the workload has changed since."""
        own = self.run.index.get(entry.key).own
        if own and own.workload.asks:  # with our record, the response to our own write was lost
            return None if move and state_of(own) == "changed" else _ASKS_ALREADY
        if reason := self.run.stopped or self._why_too_late():
            return Outcome("not-started", reason)
        if own is None:
            return Outcome("refused", GONE)
        is_as_checked = move is None or own.has_template(move.record.template_hash)
        why = why_outdated(entry, own) or ("" if is_as_checked else "its pod template changed while it was checked")
        return Outcome("refused", why) if why else None

    def _why_too_late(self) -> str:
        if self.run.limits.last_start is None or self.run.clock() <= self.run.limits.last_start:
            return ""
        needed = format_duration(self._seconds_needed)
        why = f"the window ends too soon for a rollout, its soak and a rollback ({needed} at worst)"
        self.run.stopped = self.run.stopped or why
        return why
