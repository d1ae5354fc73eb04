"""Sentences that several formats share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from userns_guard.model.text import counted, listed

if TYPE_CHECKING:  # `check` starts sooner without the report's modules
    from userns_guard.report.check import CheckResult
    from userns_guard.report.fixes import Fix
    from userns_guard.report.namespaces import NamespaceRow, WorkloadCounts
    from userns_guard.report.report import Report
    from userns_guard.report.rows import FindingRow, WorkloadRow
    from userns_guard.report.workloads import OwnerRow

_ANSWERS = ("unsafe", "unknown", "safe")
LACKS_STEERING = "relies on steering, which audit mode does not do"


def outcome(workload: WorkloadRow) -> str:
    """What enforce mode does with it as it is written."""
    if workload.denied:
        return "refused"
    if workload.exempt:
        return "admitted (exempt)"
    if workload.reported:
        return "admitted with a warning"
    if workload.excepted:
        return "admitted (an exception keeps its host users)"
    if workload.injected:
        return "admitted (its pods are given a user namespace)"
    if workload.awaits_turn:
        return "admitted (the autopilot gives its pods a user namespace, in its turn)"
    if workload.asks or workload.verdict == "ready":
        return "admitted"
    return f"admitted (it does not ask for a user namespace, and would be {workload.verdict} if it did)"


def level(finding: FindingRow) -> str:
    return "waived" if finding.waived else finding.level


def location(finding: FindingRow) -> str:
    if finding.file and finding.line:
        return f"{finding.file}:{finding.line}"
    return f"pod {finding.pod}: {finding.path}" if finding.pod else finding.path


def sentence(workload: WorkloadRow, finding: FindingRow) -> str:
    return f"{workload.title_and_origin}: {finding.message} {finding.fix}"


def check_summary(result: CheckResult) -> str:
    refused = sum(workload.denied for workload in result.workloads)
    warned = sum(bool(workload.reported) and not workload.denied for workload in result.workloads)
    asking = sum(workload.asks for workload in result.workloads)
    rest = f" {len(result.unreadable):,} more could not be read." if result.unreadable else ""
    rest += f" Not judged: {len(result.unjudged):,}." if result.unjudged else ""
    return (
        f"{counted(len(result.workloads), 'workload')} in {counted(result.files_read, 'file')}, "
        f"{asking:,} with hostUsers: false. Enforce mode would refuse {refused:,} and warn of {warned:,}.{rest}"
    )


def policy_and_date(result: CheckResult | Report) -> str:
    return f"Policy: {result.policy}. As of {result.as_of}."


def headline(counts: WorkloadCounts) -> str:
    stuck = "".join(f", {n:,} {state}" for state, n in (("held", counts.held), ("failing", counts.failing)) if n)
    return (
        f"{counted(counts.workloads, 'workload')}: {counts.in_user_namespace:,} in a user namespace, "
        f"{counts.ready:,} ready, {counts.uncertain:,} uncertain, {counts.blocked:,} blocked{stuck}.{_excepted(counts)}"
    )


def size(counts: WorkloadCounts) -> str:
    return f"{counted(counts.workloads, 'workload')}.{_excepted(counts)}"


def _excepted(counts: WorkloadCounts) -> str:
    return f" An exception keeps host users for {counts.excepted:,}." if counts.excepted else ""


def running(counts: WorkloadCounts) -> str:
    asking = f"Asking for a user namespace: {counted(counts.asking, 'workload')}."
    failing = counts.failing_pods_in_user_namespace
    failures = f" Failing in one: {counted(failing, 'pod')}." if failing else ""
    if not counts.running_pods:
        return f"{asking} No running pod is known.{failures}"
    running = counted(counts.running_pods, "running pod")
    return f"{asking} In one: {counts.running_pods_in_user_namespace:,} of {running}.{failures}"


def progress(workload: OwnerRow) -> str:
    """What keeps a workload from being ready in a user namespace, or "" if nothing is under way."""
    hold, labelled = workload.hold, "labelled, and " * (workload.inject_label == "true")
    held = f"held on host users ({hold.cause}): {hold.message.rstrip('.')}" if hold else ""
    pods = f"{counted(number, 'pod')} " if (number := workload.failing_in_user_namespace) else ""
    failing = f"{pods}failing in a user namespace ({workload.failure})"
    missed = "should be injected, but runs with host users; " * workload.lacks_injection
    if workload.isolation == "not-isolated":
        failing = f"not isolated: {workload.failure}"
    return {
        "failing": f"{failing}; {held}" if held else failing,
        "held": held,
        "withheld": "" if workload.excepted else f"not injected, because {workload.withheld}",
        "awaiting-restart": f"{missed}{labelled}waiting for a restart to get a user namespace",
        "awaiting-enforce": "labelled, and waiting for enforce mode" if labelled else "",
    }.get(workload.user_namespace, "")


def gain(fixes: Sequence[Fix], number: int) -> str:
    """What the fix with this number frees, and which other fixes that figure assumes."""
    fix = fixes[number - 1]
    alone = f"frees {fix.frees_alone:,} alone"
    # One that frees nothing yet is shown with the first that completes it.
    last = next((n for n in range(number, len(fixes) + 1) if fixes[n - 1].frees), number)
    if last == 1:
        return alone
    together = f"1 {'and' if last == 2 else 'to'} {last} together free {fixes[last - 1].frees_so_far:,}"
    return f"{alone}; {together}" if fix.frees_alone else together


def enforce_summary(report: Report) -> str:
    found = Counter[str](row.enforce for row in report.namespaces)
    parts = [f"{answer} in {counted(found[answer], 'namespace')}" for answer in _ANSWERS if found[answer]]
    return f"Enforce mode is {', '.join(parts)}." if parts else ""


def mode(namespace: NamespaceRow, report: Report) -> str:
    return "not installed" if namespace.mode == "enforce" and report.not_installed else namespace.mode


def effect(namespace: NamespaceRow, doubts_shown: int = 3) -> str:
    """What enforce mode does in a namespace."""
    if namespace.enforce == "exempt":
        return "Nothing is refused or changed here."
    refused = len({(refusal.kind, refusal.name) for refusal in namespace.refusals})
    stopped = sum(refusal.occasion == "replacement" for refusal in namespace.refusals)
    if refused:
        clauses = [
            f"Refuses {counted(refused, 'workload')}" + (f", and replacement pods of {stopped:,}" * bool(stopped))
        ]
    elif namespace.doubts:
        clauses = []
    elif namespace.counts.asking or namespace.require or namespace.injected or namespace.auto:
        clauses = ["Refuses nothing"]
    else:
        clauses = ["Refuses nothing, as no workload asks yet"]
    if namespace.doubts:
        clauses.append(f"Not known: {listed(namespace.doubts, limit=doubts_shown)}")
    if namespace.injected:
        clauses.append(f"Gives a user namespace to new pods of {counted(namespace.injected, 'workload')}")
    if namespace.auto:
        clauses.append("Lets the autopilot move its workloads")
    if namespace.steered:
        clauses.append(f"Keeps new pods of {counted(namespace.steered, 'workload')} off incompatible nodes")
    return " ".join(f"{sentence}." for sentence in clauses)


def _coverage(report: Report) -> str:
    ledger = report.ledger
    if not (ledger.since and ledger.until):
        why = "there is no audit ledger" if ledger.readable else "the audit ledger could not be read"
        return f"Not observed: pods that come and go, as {why}."
    return (
        f"The audit ledger covers {utc_minute(ledger.since)} to {utc_minute(ledger.until)} UTC. "
        "Not observed: pods that do not ask, where no user namespace is required."
    )


def utc_minute(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M}"


def caveats(report: Report) -> list[str]:
    mistakes = (f"On namespace {row.name}, {mistake}" for row in report.namespaces for mistake in row.mistakes)
    return [*report.notes, *mistakes, _coverage(report), f"From {report.source}. {policy_and_date(report)}"]


def state_and_remarks(workload: OwnerRow) -> str:
    """A workload's state, and what else there is to say about it beside its findings."""
    return "; ".join([workload.state.replace("in-user-namespace", "in a user namespace"), *remarks(workload)])


def remarks(workload: OwnerRow) -> list[str]:
    under_way = progress(workload)
    possible = (
        (workload.state in ("failing", "held") and workload.verdict != "ready", f"also {workload.verdict}"),
        (under_way, under_way),
        (workload.hold, f"`{workload.hold.retry}` ends the hold" if workload.hold else ""),
        (workload.autopilot not in ("", workload.state), f"{workload.autopilot} with the autopilot"),
        (workload.host_root, "root on its node"),
        (workload.denied, "enforce refuses its next change"),
        (workload.replacements_refused_by, "enforce refuses its replacement pods"),
        (workload.excepted, "an exception keeps its host users"),
        (workload.exempt, "exempt"),
        (workload.goes_by != workload.name, f'exceptions match it as "{workload.goes_by}"'),
        (workload.lacks_steering, LACKS_STEERING),
    )
    return [words for holds, words in possible if holds]
