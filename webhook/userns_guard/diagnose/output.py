"""What `diagnose` found, for people at a terminal."""

from collections.abc import Iterator

from click import style

from userns_guard.diagnose.survey import Problem, Survey
from userns_guard.model.text import counted, listed, printable


def problems_text(survey: Survey) -> str:
    ours = [problem for problem in survey.problems if problem.diagnosis.user_namespace]
    others = [problem for problem in survey.problems if not problem.diagnosis.user_namespace]
    lines = [line for problem in ours for line in _problem(problem)]
    if others:
        lines += [style("Failing, with no sign that a user namespace is why:", bold=True), ""]
        lines += [line for problem in others for line in _problem(problem)]
    found = f"{counted(len(ours), 'problem')} with a user namespace, and {counted(len(others), 'other')}."
    summary = f"Looked at {counted(survey.pods_examined, 'pod')}. {found if survey.problems else 'Nothing is stuck.'}"
    colour = "red" if ours else "yellow" if others else "green"
    return "\n".join([*lines, *map(printable, survey.notes), style(summary, colour, bold=True), ""])


def _problem(problem: Problem) -> Iterator[str]:
    found = problem.diagnosis
    title = style(printable(f"{problem.kind} {problem.namespace}/{problem.name}"), bold=True)
    yield f"{title}: {style(found.cause, 'red' if found.user_namespace else 'yellow')}: {printable(found.message)}"
    pods = listed([f"{pod.name} on {pod.node}" if pod.node else pod.name for pod in problem.pods])
    for label, value in (("pods", pods), ("field", found.path), ("seen", found.evidence), ("fix", found.fix)):
        if value:
            yield f"  {label + ':':6} {printable(value)}"
    yield ""
