"""The text output of the `migrate` commands that change workloads."""

from collections import Counter
from collections.abc import Mapping, Sequence

from click import style

from userns_guard.documents.output import Table, text_table
from userns_guard.documents.terminal import paragraphs
from userns_guard.migrate.apply import Application
from userns_guard.migrate.run import Comparison, Run
from userns_guard.model.migration import Baseline
from userns_guard.model.text import counted, format_duration, listed, printable, shell_words
from userns_guard.rollout.actions import Outcome
from userns_guard.rollout.annotation import UNFINISHED
from userns_guard.workloads.names import Target

_RESULTS = {
    "migrated": ("migrated", "green"),
    "unverified": ("changed but unverified", "yellow"),
    "rolled-back": ("rolled back", "red"),
    "retried": ("retried", "green"),
    "failed": ("failed", "red"),
    "refused": ("refused", "red"),
    "not-started": ("not started", None),
    "left": ("left alone", None),
}
_NAMES_SHOWN = 10


def after_apply(work: Application, plan: str) -> str:
    """Says what to run for the workloads that a tool manages, whether they were left alone or changed in place."""
    lines, results = [], work.outcomes
    changed = {target for target, outcome in results.items() if outcome.result in ("migrated", "unverified")}
    edit = f"`userns-guard migrate edit {shell_words(plan or 'PLAN')} REPO`"
    edit += "" if plan else ", after `migrate plan --save PLAN`"
    if left := [target for target in work.managed if results[target].result == "left"]:
        start = "" if work.waves else "Nothing was moved. "
        lines.append(f"{start}Helm, Flux, Argo CD or an operator manages {counted(len(left), 'workload')}.")
        lines.append(f"Write the change to their repository with {edit}.")
    if in_place := [str(target) for target in work.managed if target in changed]:
        lines.append(f"Changed only in the cluster: {listed(in_place, limit=_NAMES_SHOWN)}.")
        lines.append(f"Keep the change with {edit}.")
        lines.append(
            "Until then `helm rollback` leaves hostUsers as it is; `userns-guard migrate rollback` removes it."
        )
    return "\n" + paragraphs([*map(printable, lines)]) if lines else ""


def pending_waves(work: Application) -> str:
    run, options, checks = work.run, work.options, work.checks
    lines, limits = [printable(f"On {run.client.server}, hostUsers: false will be set in this order:")], run.limits
    for title, entries in work.waves:
        lines.append(style(printable(title), bold=True))
        for entry in entries:
            state = work.states[entry.target]
            lines.append(f"  {entry.target}" + (f" (an earlier run left it {state})" if state in UNFINISHED else ""))
            lines += [printable(f"    its check runs: {checks[entry.target].command}")] * bool(entry.check)
    timeout, soak = format_duration(limits.timeout), format_duration(limits.soak)
    lines.append(f"Each wave may go {timeout} without progress. Once it has rolled out, it is watched for {soak}.")
    allowed = f"the run goes on through {counted(options.max_failures, 'failure')}"
    lines.append(f"What fails is rolled back, and {allowed if options.max_failures else 'stops the run'}.")
    if options.until:
        lines.append(f"The window ends at {options.until:%Y-%m-%d %H:%M %Z}.")
    return paragraphs(lines)


def pending_rollbacks(targets: Sequence[Target], run: Run) -> str:
    heading = printable(f"On {run.client.server}, these will go back to the host's users, one at a time:")
    return paragraphs([heading, *(printable(f"  {target}") for target in targets)])


def pending_retries(targets: Sequence[Target], run: Run) -> str:
    heading = printable(f"On {run.client.server}, the pods of these will be replaced, one workload at a time:")
    return paragraphs([heading, *(printable(f"  {target}") for target in targets)])


def outcomes(results: Mapping[Target, Outcome]) -> str:
    lines, waiting = [], dict[str, list[str]]()
    for target, outcome in sorted(results.items(), key=lambda item: (item[1].is_failure, item[0])):
        word, colour = _RESULTS[outcome.result]
        if outcome.result == "not-started":
            waiting.setdefault(outcome.detail, []).append(str(target))
        else:
            lines.append(
                f"{printable(str(target))}: {style(word, colour)}"
                + (f": {printable(outcome.detail)}" if outcome.detail else "")
            )
    lines += [
        printable(f"Not started, as {why}: {listed(names, limit=_NAMES_SHOWN)}") for why, names in waiting.items()
    ]
    counts = Counter[str](outcome.result for outcome in results.values())
    totals = ", ".join(f"{counts[result]:,} {word}" for result, (word, _) in _RESULTS.items() if result in counts)
    return "\n" + paragraphs([*lines, style(f"{totals}." if totals else "Nothing to do.", bold=True)])


def before_and_after(comparisons: Mapping[Target, Comparison]) -> str:
    def start(measured: Baseline | None) -> str:
        return "-" if measured is None or measured.start_seconds is None else format_duration(measured.start_seconds)

    rows = [
        (str(target), start(before), start(after), str(before.restarts if before else "-"), str(after.restarts))
        for target, (before, after) in sorted(comparisons.items())
        if start(before) != "-" or start(after) != "-" or after.restarts
    ]
    if not rows:
        return ""
    columns = ("workload", "start before", "start after", "restarts before", "restarts after")
    return "".join(f"\n{line}" for line in text_table(Table("With host users, and in a user namespace", columns, rows)))
