"""What `diagnose` prints for a person."""

from collections.abc import Iterator
from typing import get_args

from click import style

from userns_guard.catalog.kinds import qualified_kind
from userns_guard.diagnose.diagnosis import ErrorKind
from userns_guard.diagnose.problems import DiagnoseResult, StuckWorkload
from userns_guard.model.text import counted, listed, printable


def problems_text(result: DiagnoseResult) -> str:
    ours, unknown, others = ([p for p in result.problems if p.diagnosis.error_kind == k] for k in get_args(ErrorKind))
    lines = [line for problem in ours for line in _lines(problem)]
    for heading, problems in (
        ("Failing in a user namespace with an error that is not recognised, so that may be why:", unknown),
        ("Failing, with no sign that a user namespace is why:", others),
    ):
        if problems:
            lines += [style(heading, bold=True), "", *(line for problem in problems for line in _lines(problem))]
    found = f"{counted(len(ours), 'problem')} with a user namespace, "
    found += f"{len(unknown):,} not recognised, " if unknown else ""
    found += f"and {counted(len(others), 'other')}."
    if not result.problems:
        found = "No pod in a user namespace is stuck." if result.failing_with_host_users else "Nothing is stuck."
    summary = f"Looked at {counted(result.pods_examined, 'pod')}. {found}"
    if result.failing_with_host_users:
        summary += f" Left out: {counted(result.failing_with_host_users, 'failing pod')} with host users."
    colour = "red" if ours else "yellow" if result.problems else "green"
    return "\n".join([*lines, *map(printable, result.notes), style(summary, colour, bold=True), ""])


def _lines(problem: StuckWorkload) -> Iterator[str]:
    found = problem.diagnosis
    title = style(
        printable(f"{qualified_kind(problem.group, problem.kind)} {problem.namespace}/{problem.name}"), bold=True
    )
    yield f"{title}: {style(found.cause, 'red' if found.user_namespace else 'yellow')}: {printable(found.message)}"
    pods = listed([f"{pod.name} on {pod.node}" if pod.node else pod.name for pod in problem.pods])
    for label, value in (("pods", pods), ("field", found.path), ("seen", found.evidence), ("fix", found.fix)):
        if value:
            yield f"  {label + ':':6} {printable(value)}"
    for finding in found.findings:
        yield f"  check: {printable(str(finding))}"
    yield ""
