"""Renders Flux's Kustomizations and HelmReleases as its controllers would."""

import hashlib
import re
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from userns_guard.documents.paths import Steps, dig, mapping, merged, scalar_text, with_value
from userns_guard.model.wire import Wire
from userns_guard.sources.repository import helm
from userns_guard.sources.repository.charts import Chart, ChartReference
from userns_guard.sources.repository.errors import MissingFileError, OutOfReachError, RenderError
from userns_guard.sources.repository.job import Job, blamed_on
from userns_guard.sources.repository.kustomize import Build
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.references import ANY_KEY, Reference
from userns_guard.sources.repository.rendered import RenderedObject
from userns_guard.sources.repository.source_ignore import SourceIgnore
from userns_guard.sources.repository.supplied import deciding_fields
from userns_guard.sources.repository.variables import Variables

_PATCH_FIELDS = "patches", "patchesStrategicMerge", "patchesJson6902", "images"


class _SourceRef(Wire):
    name: str
    kind: str = "HelmRepository"
    namespace: str = ""

    def seen_from(self, user: RenderedObject) -> Reference:
        return Reference(self.kind, self.namespace or user.namespace, self.name)


class _DataRef(Wire):
    kind: str
    name: str
    optional: bool = False
    values_key: str = "values.yaml"
    target_path: str = ""
    literal: bool = False

    def seen_from(self, user: RenderedObject) -> Reference:
        return Reference(self.kind, user.namespace, self.name)


class _PostBuild(Wire):
    substitute: dict[str, str | int | float | bool] = {}
    substitute_from: list[_DataRef] = []
    substitute_strategy: str = ""


class _KustomizationSpec(Wire):
    source_ref: _SourceRef
    path: str = "."
    target_namespace: str = ""
    components: list[str] = []
    ignore_missing_components: bool = False
    post_build: _PostBuild = msgspec.field(default_factory=_PostBuild)


class _ChartSpec(Wire):
    chart: str
    source_ref: _SourceRef
    version: str | int | float = ""
    values_file: str = ""
    values_files: list[str] = []
    ignore_missing_values_files: bool = False


class _ReleaseSpec(Wire):
    chart_ref: _SourceRef | None = None
    release_name: str = ""
    target_namespace: str = ""
    values_from: list[_DataRef] = []
    post_render_strategy: str = ""


def references_of(deployer: RenderedObject) -> list[Reference]:
    """What it needs another render to have made. A GitRepository need not be defined at all."""
    spec = deployer.snippet.part("spec")
    sources = [spec.part("sourceRef"), spec.part("chartRef"), spec.part("chart", "spec", "sourceRef")]
    parts = [part.data for part in (*sources, *spec.items("valuesFrom"), *spec.items("postBuild", "substituteFrom"))]
    return [
        Reference(str(part.get("kind")), str(part.get("namespace") or deployer.namespace), str(part.get("name")))
        for part in parts
        if isinstance(part, dict) and part.get("kind") != "GitRepository"
    ]


def render_kustomization(job: Job, deployer: RenderedObject) -> list[RenderedObject]:
    spec, written = deployer.spec(_KustomizationSpec), deployer.snippet.part("spec")
    _note_cluster(job, deployer)
    tree, source = job.context.tree, spec.source_ref.seen_from(deployer)
    with blamed_on(deployer, "spec", "path"):
        folder = _path_in(job, deployer, source, spec.path)
        if not folder.is_dir():
            raise RenderError(f"{spec.path} is a file, not a folder")
        if why := tree.why_empty(folder):
            raise OutOfReachError(why)
    additions = [written.only("namePrefix", "nameSuffix", *_PATCH_FIELDS)]
    if spec.target_namespace:
        additions.append(Snippet({"namespace": spec.target_namespace}, written.place))
    components = [c for c in spec.components if not spec.ignore_missing_components or tree.is_folder(folder / c)]
    additions.append(Snippet({"components": components}, written.place))
    post_build = spec.post_build
    variables = Variables(
        job,
        deployer,
        [each.seen_from(deployer) for each in post_build.substitute_from],
        {name: scalar_text(value) for name, value in post_build.substitute.items()},
        always=post_build.substitute_strategy == "Always",
    )
    ignore = SourceIgnore(tree, job.context.references.find(source, deployer))
    objects = Build(job, job.origin).folder(folder, additions, variables.substitute, ignore.hides)
    variables.report_unset()
    variables.report_overridable()
    return [_with_common_metadata(item, deployer) for item in objects]


def render_release(job: Job, deployer: RenderedObject) -> list[RenderedObject]:
    spec, written, origin = deployer.spec(_ReleaseSpec), deployer.snippet.part("spec"), job.origin
    _note_cluster(job, deployer)
    origin.namespace = spec.target_namespace or deployer.namespace
    origin.release = _shortened(spec.release_name or "-".join(filter(None, (spec.target_namespace, deployer.name))))
    values = helm.Values(job)
    with blamed_on(deployer, "spec", "chartRef" if spec.chart_ref else "chart"):
        chart = _chart(job, deployer, spec.chart_ref, values)
    _add_values(job, deployer, spec, values)
    runs_hooks = not all(dig(written.data, action, "disableHooks") for action in ("install", "upgrade"))
    tests = bool(dig(written.data, "test", "enable"))
    objects = helm.template(job, origin, chart, values, hooks=runs_hooks, tests=tests)
    strategy = spec.post_render_strategy
    spares_hooks = strategy == "nohooks" if strategy else job.context.has_older_flux
    for renderer in written.items("postRenderers"):
        hooks = [item for item in objects if spares_hooks and _is_hook(item)]
        others = [item for item in objects if item not in hooks]
        objects = Build(job, origin).patched(others, renderer.part("kustomize").only(*_PATCH_FIELDS)) + hooks
    _list_unknown_switches(job, deployer, values.data, objects)
    return [_with_common_metadata(item, deployer) for item in objects]


def _list_unknown_switches(job: Job, release: RenderedObject, values: Any, objects: list[RenderedObject]) -> None:
    """Most of a chart's `config` is the application's own, but a chart may decide by it. Another render tells."""
    if job.origin.incomplete or job.context.trial or not (switches := list(job.supplied.switches_in(values))):
        return
    others = job.with_values(job.origin, {steps: True for steps, _ in switches})
    before, after = ([field for item in each for field in deciding_fields(item.data)] for each in (objects, others))
    if others and after != before:
        steps, what = switches[0]
        job.lacks(release.place(("spec", "values", *steps)), f"HelmRelease {release.name} needs {what}")


def _add_values(job: Job, release: RenderedObject, spec: _ReleaseSpec, values: helm.Values) -> None:
    """valuesFrom applies in order, and the inline values come last."""
    written, written_inline = release.snippet.part("spec"), []
    inline = written.part("values")
    so_far: dict[str, Any] = {}
    for source, entry in zip(spec.values_from, written.items("valuesFrom"), strict=True):
        held = _held(job, release, source, entry)
        if not source.target_path:
            for layer in held.embedded(exact=source.kind != "Secret") if held else ():
                values.add(layer)
                so_far = merged(so_far, layer.data or {})
                if found := next(job.supplied.needed_by(layer.data), None):
                    job.lacks(layer.place(found[0]), f"HelmRelease {release.name} needs {found[1]}")
        elif held or not source.optional:  # most are passwords, and many charts fail without one
            value = _target_value(held.data, source) if held else "unknown"
            values.set(source.target_path, value, entry)
            steps = helm.value_path(source.target_path, entry)
            if _lands_in(inline.data, so_far, steps):
                written_inline.append((source.target_path, value, entry))
            so_far = with_value(merged(so_far, mapping(inline.data)), steps, value)
    values.add(inline)
    for path, value, entry in written_inline:
        values.set(path, value, entry)


def _lands_in(inline: Any, so_far: Any, steps: Steps) -> bool:
    """Flux shares with its result each inline list, and each mapping that is new. A targetPath there wins over it."""
    for step in steps[:-1]:
        inline, so_far = dig(inline, step), dig(so_far, step)
        if isinstance(inline, list) or (isinstance(inline, dict) and not isinstance(so_far, dict)):
            return True
    return False


def _path_in(job: Job, user: RenderedObject, reference: Reference, path: str, depth: int = 0) -> Path:
    """A path in a source, where that source is this repository."""
    tree, source = job.context.tree, job.context.references.find(reference, user)
    if source:
        job.supplied |= source.supplied
    if reference.kind == "GitRepository":
        # A copy without .git has no remotes, and `flux bootstrap` gives this name to the repository that it writes to.
        if source and (tree.remotes or reference.name != "flux-system"):
            tree.require_remote(str(dig(source.data, "spec", "url")))
        if source:
            job.uses(source)
        return tree.find_from_top(path)
    if source and source.kind == "ArtifactGenerator" and depth < 5:
        return _path_in(job, source, *_copied_from(source, reference.name, path), depth + 1)
    raise OutOfReachError(f"its source is {reference}, which is not this repository")


def _copied_from(generator: RenderedObject, artifact: str, path: str) -> tuple[Reference, str]:
    """The source and path that an ArtifactGenerator copies to a path of an artifact."""
    spec, wanted = generator.snippet.part("spec"), PurePosixPath(path.lstrip("/"))
    sources = {
        str(dig(source.data, "alias")): generator.spec(_SourceRef, "spec", "sources", index)
        for index, source in enumerate(spec.items("sources"))
    }
    copies = [
        copy for made in spec.items("artifacts") if dig(made.data, "name") == artifact for copy in made.items("copy")
    ]
    for copy in reversed(copies):
        origin = re.fullmatch(r"@([^/]+)/((?:[^*]+/)?)(\*\*)?", str(dig(copy.data, "from")))
        if origin and origin[1] in sources:
            to = PurePosixPath(str(dig(copy.data, "to")).removeprefix("@artifact").lstrip("/"))
            to /= "" if origin[3] else PurePosixPath(origin[2]).name
            if wanted.is_relative_to(to):
                return sources[origin[1]].seen_from(generator), str(origin[2] / wanted.relative_to(to))
    raise OutOfReachError(f"the ArtifactGenerator {generator.name} does not copy one whole folder to {path}")


def _chart(job: Job, release: RenderedObject, chart_ref: _SourceRef | None, values: helm.Values) -> Chart:
    if chart_ref is None:
        return _chart_of(job, release, release.spec(_ChartSpec, "spec", "chart", "spec"), values)
    reference = chart_ref.seen_from(release)
    if reference.kind == "ExternalArtifact":
        return job.context.charts.local(job.context.tree, _path_in(job, release, reference, "."), job.used)
    if not (source := job.context.references.find(reference, release)):
        raise RenderError(f"the repository does not hold {reference}, which names the chart")
    if source.kind not in ("HelmChart", "OCIRepository"):
        raise RenderError(f"{reference} is not a source of charts")
    job.uses(source)
    if reference.kind == "HelmChart":
        return _chart_of(job, source, source.spec(_ChartSpec), values)
    spec = source.data.get("spec")
    repository, _, name = str(dig(spec, "url")).rstrip("/").rpartition("/")
    # A digest wins, but --charts knows only versions.
    pins = ("semver", "tag", "digest") if job.context.charts.is_offline else ("digest", "semver", "tag")
    pin = next((key for key in pins if dig(spec, "ref", key) not in (None, "", "latest")), None)
    if pin is None:
        raise OutOfReachError(f'{reference} means the tag "latest", and Helm pulls only by version or digest')
    tag_filter = str(dig(spec, "ref", "semverFilter") or "") if pin == "semver" else ""
    insecure = dig(spec, "insecure") is True
    return job.context.charts.remote(ChartReference(repository, name, str(dig(spec, "ref", pin)), insecure, tag_filter))


def _chart_of(job: Job, user: RenderedObject, spec: _ChartSpec, values: helm.Values) -> Chart:
    charts, reference = job.context.charts, spec.source_ref.seen_from(user)
    if reference.kind == "HelmRepository":
        source = job.context.references.find(reference, user)
        if not (source or charts.is_offline):
            raise RenderError(f"the repository does not hold {reference}; give the chart {spec.chart} with --charts")
        if source:
            job.uses(source)
        url, insecure = (dig(source.data, "spec", key) if source else "" for key in ("url", "insecure"))
        chart = charts.remote(ChartReference(str(url), spec.chart, str(spec.version), insecure is True))
    else:
        try:
            chart = charts.local(job.context.tree, _path_in(job, user, reference, spec.chart), job.used)
        except OutOfReachError:
            source = job.context.references.find(reference, user)
            pins = (dig(source and source.data, "spec", "ref", key) for key in ("commit", "name", "semver", "tag"))
            if not (given := charts.in_other_repository(spec.chart, str(next(filter(None, pins), "")))):
                raise
            chart = given
    for name in filter(None, (spec.values_file, *spec.values_files)):
        try:
            if chart.folder:
                values.add_file(_path_in(job, user, reference, name))
            else:
                values.add_packaged(chart, name, user.place())
            values.replace_defaults = True
        except MissingFileError:
            if not spec.ignore_missing_values_files:
                raise
    return chart


def _held(job: Job, release: RenderedObject, source: _DataRef, written: Snippet) -> Snippet | None:
    """The text that an item of valuesFrom names, if the repository holds it in the clear."""
    reference = source.seen_from(release)
    entries = job.context.references.entries(reference, release)
    entry = entries and (entries.get(source.values_key) or entries.get(ANY_KEY))
    if entry and not entry.why_unknown:
        job.supplied |= entry.supplied
        return entry.text
    if entry:
        job.lacks(written.place(()), f"{reference} {entry.why_unknown}, so it is judged without those values")
    elif not source.optional:
        missing = reference if entries is None else f"{source.values_key} in {reference}"
        job.lacks(written.place(()), f"the repository does not hold {missing}, so it is judged without those values")
    return None


def _target_value(text: str, source: _DataRef) -> Any:
    quoted = re.fullmatch(r"""(?s)(["'])(.*)\1""", text)
    return text if source.literal else quoted[2] if quoted else helm.typed(text)


def _note_cluster(job: Job, deployer: RenderedObject) -> None:
    for kind in ("secretRef", "configMapRef"):
        if name := dig(deployer.data, "spec", "kubeConfig", kind, "name"):
            job.origin.cluster = f"{deployer.namespace}/{name}"


def _with_common_metadata(item: RenderedObject, deployer: RenderedObject) -> RenderedObject:
    if isinstance(common := dig(deployer.data, "spec", "commonMetadata"), dict):
        item.data = merged(item.data, {"metadata": common})
    return item


def _is_hook(item: RenderedObject) -> bool:
    return dig(item.data, "metadata", "annotations", "helm.sh/hook") is not None


def _shortened(release: str) -> str:
    return release if len(release) <= 53 else f"{release[:40]}-{hashlib.sha256(release.encode()).hexdigest()[:12]}"
