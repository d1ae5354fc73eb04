"""What `migrate edit` says: on a terminal, and as the text of a pull request."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from click import style

from userns_guard.documents.output import Table, escape_markdown, markdown_table
from userns_guard.migrate.edit.workloads import Edited
from userns_guard.migrate.plan_file import PlanEntry
from userns_guard.model.errors import InputError
from userns_guard.model.text import counted, listed, printable, shell_words
from userns_guard.sources.unjudged import Unjudged

_RESULTS = {
    "edited": ("edited", "green"),
    "there-already": ("there already", None),
    "not-edited": ("not edited", "red"),
    "not-found": ("not found", "red"),
}
_SCAN = "Scan these PVCs for files whose owners a user namespace cannot map"
_PROOF = "Rendered again, the edited workloads differ by that setting, and nothing else that was rendered differs."
_LINES_SHOWN = 20  # of each result
_ALIKE_SHOWN = 3  # workloads that were left for one cause
_CAUSES_SHOWN = 5


class EditSummary(NamedTuple):
    plan: str
    waves: range
    namespace: str  # if only one was edited
    name: str  # of the wave, if it is one
    results: Mapping[PlanEntry, Edited]
    files: int
    written: bool
    other_releases: Sequence[str]  # the wave's workloads that a values file has no say in
    unjudged: Sequence[Unjudged]
    unreadable: Sequence[InputError]

    @property
    def numbers(self) -> str:
        return f"{self.waves[0]}-{self.waves[-1]}" if len(self.waves) > 1 else str(self.waves[0])

    @property
    def title(self) -> str:
        return f"Wave{'s' * (len(self.waves) > 1)} {self.numbers}: {self.name}".rstrip(": ")

    @property
    def counts(self) -> str:
        counts = Counter[str](each.result for each in self.results.values())
        parts = [f"{counts[result]:,} {word}" for result, (word, _) in _RESULTS.items() if result in counts]
        return f"{counted(len(self.results), 'workload')}: {', '.join(parts)}" if parts else "No workload"

    @property
    def verify(self) -> str:
        scope = ("-n", self.namespace) if self.namespace else ()
        return f"userns-guard migrate verify {shell_words(self.plan, '--wave', self.numbers, *scope)}"

    @property
    def scans(self) -> list[str]:
        """The commands that look for file owners which a user namespace cannot map, where nobody has yet."""
        claims = defaultdict[str, list[str]](list)
        for entry in (entry for entry, each in self.results.items() if each.result == "edited"):
            claims[entry.namespace] += entry.scan
        words = ((*sorted(set(names)), "-n", namespace) for namespace, names in claims.items() if names)
        return [f"userns-guard probe claim {shell_words(*each)}" for each in words]

    @property
    def proof(self) -> str:
        return _PROOF + " No changed file is read by what could not be rendered." * bool(
            self.unjudged or self.unreadable
        )


def as_text(summary: EditSummary, *, whole: bool) -> str:
    lines = [style(printable(summary.title), bold=True), f"{summary.counts}."]
    for result, (word, colour) in _RESULTS.items():
        rows = list(_rows(summary, result, whole=whole))
        for names, said in rows if whole else rows[:_LINES_SHOWN]:
            lines.append(f"  {printable(names)}: {style(word, colour)}" + (printable(f": {said}") if said else ""))
        if not whole and len(rows) > _LINES_SHOWN:
            lines.append(f"  ... and {len(rows) - _LINES_SHOWN:,} more {word}; --all lists them")
    if summary.other_releases:
        lines.append(printable(f"  In this wave, but not in this release: {listed(summary.other_releases, limit=10)}"))
    return "\n".join([*lines, "", *map(printable, (*_next_steps(summary), *_not_rendered(summary, whole=whole))), ""])


def as_markdown(summary: EditSummary, *, whole: bool) -> str:
    title = f"Move to user namespaces: {summary.title[0].lower()}{summary.title[1:]}"
    lines = [f"# {escape_markdown(title)}", "", f"{summary.counts}.", ""]
    edited = [(str(entry.target), *each[1:]) for entry, each in summary.results.items() if each.result == "edited"]
    lines += markdown_table(Table("Edited", ("Workload", "How", "File"), edited))
    left = [row for result in ("not-edited", "not-found") for row in _rows(summary, result, whole=whole)]
    left += [(name, "it is in another release") for name in summary.other_releases]
    lines += markdown_table(Table("Not in this change", ("Workload", "Why"), left))
    if summary.files:
        lines += "## What was checked", "", summary.proof, ""
        if summary.scans:
            lines += "## Before merging", "", f"{_SCAN}:", "", *(f"    {command}" for command in summary.scans), ""
        lines += "## As you merge", "", "The pods are replaced. Start this first, so that it can compare them:", ""
        undo = "If it fails, revert this change. In a namespace that injects, write `hostUsers: true` instead."
        lines += f"    {summary.verify}", "", undo, ""
    if whole:
        rows = [(f"{entry.file}:{entry.line}", entry.title, entry.reason) for entry in summary.unjudged]
        lines += markdown_table(Table("Not rendered", ("Place", "Object", "Why"), rows))
    return "\n".join(lines)


def _rows(summary: EditSummary, result: str, *, whole: bool) -> Iterator[tuple[str, str]]:
    """Many workloads with one cause share a row."""
    alike = defaultdict(list)
    for entry, (outcome, detail, file) in summary.results.items():
        if outcome == result:
            alike[f"{detail}, in {file}" if file else detail].append(str(entry.target))
    for said, names in sorted(alike.items(), key=lambda pair: -len(pair[1]) * (result != "edited")):
        if whole or result == "edited" or len(names) <= _ALIKE_SHOWN:
            yield from ((name, said) for name in names)
        else:
            yield listed(names, limit=_ALIKE_SHOWN), said


def _next_steps(summary: EditSummary) -> Iterator[str]:
    if summary.files:
        yield summary.proof
        if summary.scans:
            yield from (f"{_SCAN}, before you deploy it:", *(f"  {command}" for command in summary.scans))
        changed = f"Changed {counted(summary.files, 'file')}. Start `{summary.verify}`, and then deploy the change."
        yield changed if summary.written else "No file was changed (--diff)."
    else:
        yield "No file was changed."
    if any(each.is_left for each in summary.results.values()):
        yield f"Edit what is left by hand, or take it out of {summary.plan}. --wave N writes another wave."


def _not_rendered(summary: EditSummary, *, whole: bool) -> Iterator[str]:
    """It matters only where it may hide a workload that was not found."""
    causes = defaultdict(list)
    for entry in sorted(summary.unjudged, key=lambda entry: not entry.failed):
        causes[entry.reason].append(str(entry))
    for error in summary.unreadable:
        causes[error.cause].append(str(error))
    if not (total := sum(map(len, causes.values()))):
        return
    heading = f"{counted(total, 'part')} of the repository could not be rendered in full"
    if whole:
        yield from ("", f"{heading}:", *(f"  {line}" for lines in causes.values() for line in lines))
    elif any(each.result == "not-found" for each in summary.results.values()):
        yield from ("", f"{heading}, and may hold what was not found:")
        for first, *more in sorted(causes.values(), key=len, reverse=True)[:_CAUSES_SHOWN]:
            yield f"  {first}" + (f" (and {len(more):,} more with this cause)" if more else "")
        if len(causes) > _CAUSES_SHOWN:
            yield f"  ... and {counted(len(causes) - _CAUSES_SHOWN, 'more cause')}; --all lists them"
    else:
        yield f"{heading}; --all lists them."
