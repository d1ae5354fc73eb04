"""What `probe` found, for people at a terminal."""

from collections import Counter
from collections.abc import Iterator

from click import style

from userns_guard.model.text import printable
from userns_guard.probe.result import Result, Results

_COLOURS = {"passed": "green", "failed": "red", "inconclusive": "yellow"}


def results_text(results: Results) -> str:
    lines = []
    for result in results.probes:
        title = style(printable(f"{result.kind} {result.name}"), bold=True)
        lines.append(f"{title}: {style(result.result, _COLOURS[result.result])}: {printable(result.detail)}")
        lines += (f"  {printable(line)}" for line in _details(result))
    if len(results.probes) > 1:
        tally = Counter[str](result.result for result in results.probes)
        lines += ["", style(", ".join(f"{tally[outcome]:,} {outcome}" for outcome in _COLOURS) + ".", bold=True)]
    return "\n".join([*lines, ""])


def _details(result: Result) -> Iterator[str]:
    for file in result.files:
        yield f"  {file.user}:{file.group}  {file.path}"
    if more := result.files_outside - len(result.files):
        yield f"  and {more:,} more"
    if result.fix:
        yield result.fix
    yield from (f"  {command}" for command in result.commands)
    yield from result.notes
    if result.recorded:
        yield f"Recorded on the {result.kind}."
    elif result.record_error:
        yield f"Not recorded: {result.record_error}"
