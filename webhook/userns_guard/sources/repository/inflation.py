"""Renders an item of a kustomization's helmCharts, which Kustomize would otherwise pull by itself."""

from pathlib import Path

from msgspec.structs import replace

from userns_guard.documents.paths import dig
from userns_guard.sources.repository import helm
from userns_guard.sources.repository.capabilities import HelmCapabilities
from userns_guard.sources.repository.charts import ChartReference
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import Origin, RenderedObject


def inflate(
    job: Job, outer: Origin, folder: Path, entry: Snippet, kustomization: Snippet, given: HelmCapabilities
) -> list[RenderedObject]:
    """`given` is what Argo CD tells Kustomize of the cluster, which wins over the item's own."""
    tree, charts = job.context.tree, job.context.charts
    name, repository, version, file, merge = map(entry.text, ("name", "repo", "version", "valuesFile", "valuesMerge"))
    home = kustomization.text("helmGlobals", "chartHome") or "charts"
    held = [path for path in (f"{home}/{name}-{version}/{name}", f"{home}/{name}") if tree.is_folder(folder / path)]
    path = tree.find(folder, file) if file else None
    job.used.update(filter(None, [path]))
    chart, wanted = None, ChartReference(repository, name, version)
    if held or not repository:
        chart = charts.local(tree, tree.find(folder, held[0] if held else f"{home}/{name}"), job.used)
    # Kustomize pulls the version that is asked for, whatever other one an earlier pull has left here.
    if not chart or (repository and version and not wanted.is_met_by(chart.version)):
        chart = charts.remote(wanted)

    values, inline = helm.Values(job), entry.part("valuesInline")
    if merge == "merge":  # the file wins, and without one that is the chart's own
        values.add(inline)
    if path and not (merge == "replace" and inline.data):
        values.add_file(path)
    elif merge == "merge" and chart.content("values.yaml") is not None:
        values.add_packaged(chart, "values.yaml", entry.place(()))
    if merge != "merge":
        values.add(inline)
    for additional in entry.texts("additionalValuesFiles"):
        values.add_file(tree.find(folder, additional))

    origin = replace(
        outer,
        place=entry.place(()),
        release=entry.text("releaseName") or entry.text("nameTemplate") or "release-name",
        namespace=entry.text("namespace") or kustomization.text("namespace") or outer.namespace,
    )
    runs_hooks = not dig(entry.data, "skipHooks")
    return helm.template(job, origin, chart, values, given.or_else(entry), hooks=runs_hooks, upgrades=False)
