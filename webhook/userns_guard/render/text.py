"""For people at a terminal. Whoever prints it strips the colours where they are not wanted."""

from collections.abc import Iterator

from click import style

from userns_guard.audit.check import Check
from userns_guard.audit.rows import FindingRow
from userns_guard.model.text import printable
from userns_guard.render import wording

_COLOURS = {"blocker": "red", "risk": "yellow"}


def check(result: Check) -> str:
    lines = []
    for workload in result.workloads:
        if workload.findings:
            colour = "red" if workload.denied else "yellow" if workload.warned else None
            lines.append(f"{style(printable(workload.title), bold=True)}: {style(wording.outcome(workload), colour)}")
            for finding in workload.findings:
                lines += _finding(finding)
            lines.append("")
    lines += map(printable, (*result.notes, wording.basis(result)))
    failed = result.unreadable or any(map(result.fails, result.workloads))
    colour = "red" if failed else "green" if result.workloads else "yellow"
    return "\n".join([*lines, style(wording.check_summary(result), colour, bold=True), ""])


def _finding(finding: FindingRow) -> Iterator[str]:
    level = style(wording.level(finding), _COLOURS.get(finding.level) if finding.applies else None)
    yield f"  {printable(wording.place(finding))}: {level} {finding.rule}: {printable(finding.message)}"
    if finding.applies:
        yield f"    {printable(finding.fix)}"
