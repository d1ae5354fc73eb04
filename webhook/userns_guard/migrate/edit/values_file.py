"""A values file and its chart, rendered as `helm upgrade --values` would."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from userns_guard.migrate.edit.readers import Readers
from userns_guard.migrate.plan_file import Plan, PlanEntry
from userns_guard.model.errors import GuardError, InputError
from userns_guard.model.text import listed
from userns_guard.sources.repository import helm
from userns_guard.sources.repository.charts import Chart, ChartReference
from userns_guard.sources.repository.errors import Place, RenderError
from userns_guard.sources.repository.job import Job, Rendering
from userns_guard.sources.repository.rendered import Origin, RenderedObject
from userns_guard.sources.repository.repository import Repository
from userns_guard.sources.repository.tree import Tree, checkout_of, real_path

_Release = tuple[str, str]  # its namespace and name


class ValuesFile:
    """The file of one release of the plan. `repository` is that of its folder, of which nothing else is rendered."""

    def __init__(self, repository: Repository, file: Path, plan: Plan, chart: str, version: str, release: str) -> None:
        self._repository, self.tree = repository, repository.tree
        self.file = _without_links(file)
        entries = list(plan.entries.values())
        self._chart = _find_chart(repository, chart, version or _version_in(entries, chart, release))
        entries = [entry for entry in entries if not release or entry.release in ("", release)]
        of_chart = [entry for entry in entries if entry.chart == self._chart.name]
        self._release: _Release = "", ""
        self._release, self._made = self._choose(of_chart or [e for e in entries if e.release] or entries, release)
        runs = {entry.chart_version for entry in of_chart if self.is_for(entry)} - {""}
        if not version and runs and _label_of(self._chart.version) not in map(_label_of, runs):
            cause = f"the release runs {self._chart.name} {listed(sorted(runs))}, but --chart is {self._chart.version}"
            raise GuardError(f"{cause}; give that version, or --chart-version {self._chart.version} to upgrade as well")

    def is_for(self, entry: PlanEntry) -> bool:
        """Whether the workload belongs to the chosen release. The others have values files of their own."""
        if entry.release:
            return entry.release == self._release[1] and (
                entry.namespace == self._release[0] or entry.target in self._made
            )
        return entry.target in self._made

    def readers(self) -> Readers:
        """The user says whose file it is, so only what the checkout plainly deploys counts against that."""
        tree, folder = self.tree, self.file.parent
        files = self._repository.contents.files if os.path.lexists(tree.top / ".git") else tree.entries(folder)
        readers = Readers(tree, folder, files)
        readers.add_written(files, *self._release)
        return readers

    def render(
        self,
        edits: Mapping[Path, str] | None = None,
        *,
        earlier: Rendering | None = None,
        again: Collection[Job] = (),
        attempt: int = 0,
        validate: bool = False,
    ) -> Rendering:
        """As `Repository.render`, but that its one job is never taken over."""
        name, edits = self.tree.name(self.file), dict(edits or {})
        context = self._repository.context(edits, attempt=attempt, validate=validate)
        namespace, release = self._release
        job = Job(context, Origin(name, Place(name, 1), namespace, release=release), "release", release, self._work)
        try:
            job.objects = self._work(job)
        except RenderError as error:
            job.report(error)
        return Rendering(job.objects, job.unjudged, jobs=[job], edits=edits)

    def _work(self, job: Job) -> list[RenderedObject]:
        (values := helm.Values(job)).add_file(self.file)
        return helm.template(job, job.origin, self._chart, values)

    def _choose(self, entries: list[PlanEntry], name: str) -> tuple[_Release, set[object]]:
        """The one release that the file can be for, and what that makes. An older plan does not name releases."""
        made: dict[_Release, set[object]] = {}
        found, failure = dict[_Release, None](), ""
        for entry in entries:
            words = entry.name.split("-")
            guesses = ["-".join(words[:end]) for end in range(1, len(words) + 1)]
            for release in [name or entry.release] if name or entry.release else guesses:
                if not entry.release and any(entry.target in made[each] for each in found):
                    break
                self._release = entry.namespace, release
                if self._release not in made:
                    rendering = self.render()
                    made[self._release] = {(item.namespace, item.kind, item.name) for item in rendering.objects}
                    failure = next((each.reason for each in rendering.unjudged), failure)
                if entry.target in made[self._release]:
                    found[self._release] = None
        if not found:
            cause = failure or f"with the chart {self._chart.name} it makes no workload of the plan; check --release"
            raise InputError(self.tree.name(self.file), None, cause)
        # A release that does not fit may have more values than this file. Only names that the file fixes rule it out.
        first = next(iter(found))
        rivals = {(each.namespace, each.release) for each in entries if each.chart and each.release}
        rivals = {each for each in rivals if each in made and not made[each] & made[first]} | found.keys()
        if len(rivals) > 1:
            names = listed(sorted(f"{namespace}/{release}" for namespace, release in rivals), limit=5)
            raise GuardError(f"several releases in the plan fit {self._chart.name} ({names}); give -n or --release")
        return first, made[first]


def _without_links(file: Path) -> Path:
    """What a link leads to is likely to be shared, and may be in another repository."""
    real, written = real_path(file), file.absolute()
    checkout = checkout_of(written.parent)
    if file.is_symlink() or (checkout and ".." not in written.parts and not real.is_relative_to(checkout.resolve())):
        raise InputError(str(file), None, f"it is a link to {real}; to edit that file, give its own path")
    return real


def _version_in(entries: list[PlanEntry], chart: str, release: str) -> str:
    """The version that the plan's releases of a remote chart run, if they agree."""
    name = chart.rstrip("/").rpartition("/")[2]
    versions = {entry.chart_version for entry in entries if entry.chart == name and release in ("", entry.release)}
    return versions.pop().replace("_", "+") if len(versions) == 1 and not os.path.lexists(chart) else ""


def _label_of(version: str) -> str:
    """A version as the label helm.sh/chart has it."""
    return version.removeprefix("v").replace("+", "_")


def _find_chart(repository: Repository, chart: str, version: str) -> Chart:
    """A folder, an archive, oci://HOST/PATH/NAME, https://HOST/PATH/NAME, REPO/NAME, or a name in --charts."""
    if (path := real_path(chart)).exists():
        found = repository.charts.local(Tree(Path(chart) if path.is_dir() else path.parent), path, set())
        if version and _label_of(version) != _label_of(found.version):
            raise GuardError(f"--chart {chart} is version {found.version}, not {version}")
        return Chart(found.name, found.version, found.path)
    address, _, name = chart.rstrip("/").rpartition("/")
    if not (repository.charts.is_offline or (address and not chart.startswith((".", "/")))):
        raise GuardError(f"--chart {chart} does not exist; give a folder, a .tgz file, REPO/NAME or an oci:// address")
    return repository.charts.remote(ChartReference(address if "://" in address else f"@{address}", name, version))
