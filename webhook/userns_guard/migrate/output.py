"""The text output of the `migrate` commands."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from click import style

from userns_guard.migrate.apply import PendingWork
from userns_guard.migrate.eligibility import Category
from userns_guard.migrate.limits import format_duration
from userns_guard.migrate.plan import PlannedRow, PlanReport, RemainingRow
from userns_guard.migrate.run import Migration, Outcome
from userns_guard.migrate.status import MigrationStatus, ObservedRow
from userns_guard.migrate.workload import UNFINISHED, Target
from userns_guard.model.text import counted, listed, printable

# The heading over what is left to do, and the short reason in the list of what remains
_CATEGORIES: dict[Category, tuple[str, str]] = {
    "nodes": ("Waiting for nodes", "until the nodes are fixed"),
    "storage": ("Waiting for proof of their storage", "until their storage is proven"),
    "ci-runner": ("Privileged CI runners: the biggest gain, and in need of a functional test", "until they are tested"),
    "uncertain": ("Uncertain: these move only when named", "until you name them"),
    "by-hand": ("Not changed by migrate", "until they are changed by hand"),
    "needs-exception": (
        "In need of an exception (userns-guard exceptions suggest)",
        "blocked, with no exception and no end date",
    ),
    "exempt": ("", "for as long as the policy exempts their namespace"),
}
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
_OBSERVED_COLOURS = {"injected": "green", "migrated": "green", "failing": "red", "held": "red"}
_NAMES_SHOWN = 10


def plan(report: PlanReport) -> str:
    waves = [
        line
        for wave in report.waves
        for line in (_heading(f"Wave {wave.number}: {wave.name}"), *map(_planned, wave.workloads))
    ]
    moving = sum(len(wave.workloads) for wave in report.waves)
    summary = f"{counted(moving, 'workload')} to move in {counted(len(report.waves), 'wave')}"
    asking = f"; {report.asking_already:,} with hostUsers: false already" if report.asking_already else ""
    basis = [printable(line) for line in (*report.notes, f"Policy: {report.policy}. {summary}{asking}.")]
    if any(row.managed_by or row.group for wave in report.waves for row in wave.workloads):
        basis.append("`apply` leaves what a tool or an operator manages. Write that to Git with `migrate edit`.")
    return _paragraphs(
        list(_nodes(report)), waves, *_by_category(report.remaining), basis, list(_risk(report.remaining))
    )


def remaining_risk(report: PlanReport) -> str:
    """Summarises a plan that was made after a run."""
    waiting = [str(row.target) for wave in report.waves for row in wave.workloads]
    left = [f"Still to move or to verify: {listed(waiting, limit=_NAMES_SHOWN)}"] if waiting else []
    return "\n" + _paragraphs([*map(printable, report.notes), *left, *_risk(report.remaining)])


def after_apply(work: PendingWork, results: Mapping[Target, Outcome], plan: str) -> str:
    """Says what to run for the workloads that a tool manages, whether they were left alone or changed in place."""
    lines = []
    changed = {target for target, outcome in results.items() if outcome.result in ("migrated", "unverified")}
    edit = f"`userns-guard migrate edit {plan or 'PLAN'} REPO`" + ("" if plan else ", after `migrate plan --save PLAN`")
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
    return "\n" + _paragraphs([*map(printable, lines)]) if lines else ""


def pending_waves(work: PendingWork, run: Migration) -> str:
    lines, limits = [printable(f"On {run.client.server}, hostUsers: false will be set in this order:")], run.limits
    for number, wave in enumerate(work.waves, 1):
        lines.append(_heading(f"Wave {number}: {wave.name}".rstrip(": ")))
        for entry in wave.workloads:
            state = work.states[entry.target]
            lines.append(f"  {entry.target}" + (f" (an earlier run left it {state})" if state in UNFINISHED else ""))
    timeout, soak = format_duration(limits.timeout), format_duration(limits.soak)
    lines.append(f"Each wave has {timeout} to roll out, and is then watched for {soak}.")
    lines.append("What fails is rolled back, and stops the run.")
    if limits.until:
        lines.append(f"The window ends at {limits.until:%Y-%m-%d %H:%M %Z}.")
    return _paragraphs(lines)


def pending_rollbacks(targets: Sequence[Target], run: Migration) -> str:
    heading = printable(f"On {run.client.server}, these will go back to the host's users, one at a time:")
    return _paragraphs([heading, *(printable(f"  {target}") for target in targets)])


def pending_retries(targets: Sequence[Target], run: Migration) -> str:
    heading = printable(f"On {run.client.server}, the pods of these will be replaced, one at a time:")
    return _paragraphs([heading, *(printable(f"  {target}") for target in targets)])


def outcomes(results: Mapping[Target, Outcome]) -> str:
    lines, waiting = [], dict[str, list[str]]()
    for target, outcome in sorted(results.items(), key=lambda item: (item[1].stops_run, item[0])):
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
    return "\n" + _paragraphs([*lines, style(f"{totals}." if totals else "Nothing to do.", bold=True)])


def status(found: MigrationStatus) -> str:
    lines = [printable(f"A run is in progress: {found.running}.")] if found.running else []
    for row in found.workloads:
        word, colour = _RESULTS.get(row.state, (row.state, "yellow"))
        since = f" since {row.since}" if row.since else ""
        lines.append(f"{row.target}: {style(word, colour)}{printable(since)}")
        details = (row.detail and f"Why: {row.detail}", row.rollout and f"Now: {row.rollout}", row.next)
        lines += [f"  {printable(detail)}" for detail in details if detail]
    observed = [line for row in found.observed for line in _observed(row)]
    return _paragraphs(
        lines if found.workloads else [*lines, "migrate has changed no workload here."],
        observed and [_heading("Labelled, injected, held or owned by an operator"), *observed],
        [*map(printable, found.notes)],
    )


def _observed(row: ObservedRow) -> Iterator[str]:
    state = style(row.state, _OBSERVED_COLOURS.get(row.state, "yellow")) + printable(
        row.since and f" since {row.since}"
    )
    pods = f"{row.in_user_namespace:,} of {counted(row.pods, 'pod')} in a user namespace" if row.pods else "no pods"
    yield f"{printable(str(row.target))}: {state} ({pods})"
    why = f"{row.cause}: {row.detail}" if row.state == "held" else row.detail
    yield from (f"  {printable(line)}" for line in (why and f"Why: {why}", row.next) if line)


def _nodes(report: PlanReport) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for node in report.nodes:
        alike.setdefault(f"{node.status}: {', '.join(node.reasons)}", []).append(node.name)
    if alike:
        yield _heading("Nodes to fix first (userns-guard probe node tests an unproven one)")
    for state, names in sorted(alike.items()):
        yield printable(f"  {listed(names, limit=_NAMES_SHOWN)}: {state}")


def _planned(row: PlannedRow) -> str:
    named = {"release": row.release, "chart": row.chart, "overlay": row.overlay}
    owners = ", ".join(f"{word} {name}" for word, name in named.items() if name)
    notes = [*filter(None, [owners]), *row.notes]
    if row.accept:
        notes.append(f"included despite {', '.join(row.accept)}")
    if row.managed_by:
        notes.append(f"managed by {row.managed_by}")
    return printable(f"  {row.target}" + (f" ({'; '.join(notes)})" if notes else ""))


def _by_category(remaining: Sequence[RemainingRow]) -> Iterator[list[str]]:
    for category, (heading, _) in _CATEGORIES.items():
        alike: dict[tuple[str, str], list[RemainingRow]] = {}
        for row in remaining:
            if row.category == category and heading:
                alike.setdefault((row.why, row.remedy), []).append(row)
        lines = [_heading(heading)]
        for (why, remedy), rows in alike.items():
            lines += [printable(f"  {row.target}") for row in rows]
            lines += [printable(f"    {text}") for text in (why, remedy) if text]
        yield lines if alike else []


def _risk(remaining: Sequence[RemainingRow]) -> Iterator[str]:
    if not remaining:
        yield _heading("Remaining risk: no workload outside the waves shares the host's users.")
        return
    exceptions = [row for row in remaining if row.category == "excepted"]
    total = f"{counted(len(remaining), 'workload')} on the host's users, with {counted(len(exceptions), 'exception')}"
    yield _heading(f"Remaining risk: {total}")
    for row in exceptions:
        yield printable(f"  {row.target}: until {row.until}, approved by {row.approved_by}: {row.why}")
    for category, (_, until) in _CATEGORIES.items():
        if names := [str(row.target) for row in remaining if row.category == category]:
            yield printable(f"  {listed(names, limit=_NAMES_SHOWN)}: {until}")


def _heading(text: str) -> str:
    return style(printable(text), bold=True)


def _paragraphs(*paragraphs: Sequence[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"
