"""A values file and its chart, rendered as `helm upgrade --values` would."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from userns_guard.migrate.plan_file import PlanEntry
from userns_guard.model.errors import GuardError, InputError
from userns_guard.sources.repository import helm
from userns_guard.sources.repository.charts import Chart, ChartReference
from userns_guard.sources.repository.errors import Place, RenderError
from userns_guard.sources.repository.job import Job, RenderContext
from userns_guard.sources.repository.references import References
from userns_guard.sources.repository.rendered import Origin, Rendering
from userns_guard.sources.repository.repository import Repository
from userns_guard.sources.repository.tree import Tree


class ValuesFile:
    """`repository` lends its programs and charts. Nothing else in its folder is read."""

    def __init__(self, repository: Repository, file: Path, chart: str, version: str) -> None:
        self._repository, self.tree = repository, repository.tree
        self.file = Path(os.path.realpath(file))
        self._chart = _find_chart(repository, chart, version)
        self._releases: list[tuple[str, str]] = []

    def choose_release(self, entries: Iterable[PlanEntry], name: str = "") -> None:
        """Finds the release of this chart that makes workloads of the plan. An older plan does not name it."""
        entries = [entry for entry in entries if entry.chart in ("", self._chart.name) or name] or list(entries)
        found: dict[tuple[str, str], set[object]] = {}
        rendering = Rendering()
        for entry in entries:
            parts = entry.name.split("-")
            guesses = ["-".join(parts[:end]) for end in range(1, len(parts) + 1)]
            for release in [name or entry.release] if name or entry.release else guesses:
                if any(entry.target in made for made in found.values()):
                    break
                self._releases = [(entry.namespace, release)]
                rendering = self.render()
                if entry.target in (made := {(o.namespace, o.kind, o.name) for o in rendering.objects}):
                    found[entry.namespace, release] = set(made)
        if not found:
            failure = next((entry.reason for entry in rendering.unjudged), "")
            cause = failure or f"with the chart {self._chart.name} it makes no workload of the plan; check --release"
            raise InputError(self.tree.name(self.file), None, cause)
        if len({release for _, release in found}) > 1:
            names = ", ".join(sorted(release for _, release in found))
            raise GuardError(f"the plan has several releases of {self._chart.name} ({names}); choose with --release")
        self._releases = list(found)

    def render(
        self,
        edits: Mapping[Path, str] | None = None,
        *,
        only: Iterable[Origin] | None = None,
        attempt: int = 0,
        validate: bool = False,
    ) -> Rendering:
        programs, charts, name = self._repository.programs, self._repository.charts, self.tree.name(self.file)
        tree, rendering = self.tree.edited(edits or {}), Rendering()
        context = RenderContext(tree, programs, charts, References(), (), validate, attempt)
        for namespace, release in self._releases:
            origin = Origin(name, Place(name, 1), namespace, release=release)
            job = Job(context, origin, "release", release)
            try:
                (values := helm.Values(job)).add_file(self.file)
                rendering.objects += helm.template(job, origin, self._chart, values)
            except RenderError as error:
                job.report(error)
            rendering.unjudged += job.unjudged
        return rendering


def _find_chart(repository: Repository, chart: str, version: str) -> Chart:
    """A folder, an archive, oci://HOST/PATH/NAME, https://HOST/PATH/NAME, REPO/NAME, or a name in --charts."""
    if (path := Path(os.path.realpath(chart))).exists():
        found = repository.charts.local(Tree(Path(chart) if path.is_dir() else path.parent), path, set())
        return Chart(found.name, found.version, found.path)
    address, _, name = chart.rstrip("/").rpartition("/")
    if not (repository.charts.is_offline or (address and not chart.startswith((".", "/")))):
        raise GuardError(f"--chart {chart} does not exist; give a folder, a .tgz file, REPO/NAME or an oci:// address")
    return repository.charts.remote(ChartReference(address if "://" in address else f"@{address}", name, version))
