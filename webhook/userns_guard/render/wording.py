"""Sentences that several formats share."""

from userns_guard.audit.check import Check
from userns_guard.audit.rows import FindingRow, WorkloadRow
from userns_guard.model.text import counted


def outcome(workload: WorkloadRow) -> str:
    """What enforce mode does with it as it is written."""
    if workload.denied:
        return "refused"
    if workload.exempt:
        return "admitted (exempt)"
    if workload.warned:
        return "admitted with a warning"
    if workload.excepted:
        return "admitted (an exception keeps its host users)"
    if workload.asks or workload.verdict == "ready":
        return "admitted"
    return f"admitted (it does not ask for a user namespace, and would be {workload.verdict} if it did)"


def level(finding: FindingRow) -> str:
    return "waived" if finding.waived else finding.level


def place(finding: FindingRow) -> str:
    if finding.file:
        return f"{finding.file}:{finding.line}"
    return f"pod {finding.pod}: {finding.path}" if finding.pod else finding.path


def check_summary(result: Check) -> str:
    refused = sum(workload.denied for workload in result.workloads)
    warned = sum(workload.warned and not workload.denied for workload in result.workloads)
    asking = sum(workload.asks for workload in result.workloads)
    unreadable = f" {len(result.unreadable):,} more could not be read." if result.unreadable else ""
    return (
        f"{counted(len(result.workloads), 'workload')} in {counted(result.files_read, 'file')}, "
        f"{asking:,} with hostUsers: false. Enforce mode would refuse {refused:,} and warn of {warned:,}.{unreadable}"
    )


def basis(result: Check) -> str:
    return f"Policy: {result.policy}. As of {result.as_of}."
