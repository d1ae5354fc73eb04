"""Renders Flux's Kustomizations and HelmReleases as its controllers would."""

import hashlib
import re
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct

from userns_guard.documents.paths import dig, merged, nodes
from userns_guard.sources.repository import helm
from userns_guard.sources.repository.charts import Chart, ChartReference
from userns_guard.sources.repository.errors import MissingFileError, OutOfReachError, RenderError
from userns_guard.sources.repository.job import Job, blamed_on
from userns_guard.sources.repository.kustomize import Build
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.references import Reference, entries_of
from userns_guard.sources.repository.rendered import RenderedObject
from userns_guard.sources.repository.substitution import substitute
from userns_guard.sources.unjudged import DEPLOYERS

_PATCH_FIELDS = "patches", "patchesStrategicMerge", "patchesJson6902", "images"
_SUBSTITUTION_IS_OFF = re.compile(r"(?m)^    kustomize\.toolkit\.fluxcd\.io/substitute: disabled$")
# No verdict depends on what stands under these keys, and most secret variables stand there.
_HARMLESS_KEY = re.compile(
    r"(?i)env|envFrom|args|command|\w*annotations|hosts?|hostnames?|ingress|routes?|\w*url|\w*domain|\w*password|\w*token"
    r"|config\w*|server|resources|timezone"
)
_JUDGED_KINDS = "PersistentVolumeClaim", "PersistentVolume", "StorageClass", "Namespace"


class _FluxFields(Struct, rename="camel"):
    pass


class _SourceRef(_FluxFields):
    name: str
    kind: str = "HelmRepository"
    namespace: str = ""

    def seen_from(self, user: RenderedObject) -> Reference:
        return Reference(self.kind, self.namespace or user.namespace, self.name)


class _DataRef(_FluxFields):
    kind: str
    name: str
    optional: bool = False
    values_key: str = "values.yaml"
    target_path: str = ""
    literal: bool = False


class _PostBuild(_FluxFields):
    substitute: dict[str, str | int | float | bool] = {}
    substitute_from: list[_DataRef] = []


class _KustomizationSpec(_FluxFields):
    source_ref: _SourceRef
    path: str = "."
    target_namespace: str = ""
    components: list[str] = []
    ignore_missing_components: bool = False
    post_build: _PostBuild | None = None


class _ChartSpec(_FluxFields):
    chart: str
    source_ref: _SourceRef
    version: str | int | float = ""
    values_files: list[str] = []
    ignore_missing_values_files: bool = False


class _ReleaseSpec(_FluxFields):
    chart_ref: _SourceRef | None = None
    release_name: str = ""
    target_namespace: str = ""
    values_from: list[_DataRef] = []
    post_render_strategy: str = "nohooks"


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
    with blamed_on(deployer, "spec", "path"):
        folder = _path_in(job, deployer, spec.source_ref.seen_from(deployer), spec.path)
        if not folder.is_dir():
            raise RenderError(f"{spec.path} is a file, not a folder")
    additions = [_only(written, "namePrefix", "nameSuffix", *_PATCH_FIELDS)]
    if spec.target_namespace:
        additions.append(Snippet({"namespace": spec.target_namespace}, written.place))
    components = [
        c for c in spec.components if not spec.ignore_missing_components or job.context.tree.is_folder(folder / c)
    ]
    additions.append(Snippet({"components": components}, written.place))
    variables = _Variables(job, deployer, spec.post_build)
    objects = Build(job, job.origin).folder(folder, additions, variables.substitute)
    variables.report(objects)
    return [_with_common_metadata(item, deployer) for item in objects]


def render_release(job: Job, deployer: RenderedObject) -> list[RenderedObject]:
    spec, written, origin = deployer.spec(_ReleaseSpec), deployer.snippet.part("spec"), job.origin
    _note_cluster(job, deployer)
    origin.namespace = spec.target_namespace or deployer.namespace
    origin.release = _shortened(spec.release_name or "-".join(filter(None, (spec.target_namespace, deployer.name))))
    values = helm.Values(job)
    with blamed_on(deployer, "spec", "chartRef" if spec.chart_ref else "chart"):
        chart = _chart(job, deployer, spec.chart_ref, values)
    targeted = []
    for source, entry in zip(spec.values_from, written.items("valuesFrom"), strict=True):
        held = _held(job, deployer, source, entry)
        if not source.target_path:
            values.add(*(held.embedded(exact=source.kind != "Secret") if held else ()))
        elif held or not source.optional:  # most are passwords, and many charts fail without one
            targeted.append((source.target_path, _target_value(held.data, source) if held else "unknown", entry))
    values.add(written.part("values"))
    for path, value, entry in targeted:  # a targetPath wins even over the inline values
        values.set(path, value, entry)
    objects = helm.template(job, origin, chart, values)
    for renderer in written.items("postRenderers"):
        hooks = [item for item in objects if spec.post_render_strategy == "nohooks" and _is_hook(item)]
        others = [item for item in objects if item not in hooks]
        objects = Build(job, origin).patched(others, _only(renderer.part("kustomize"), *_PATCH_FIELDS)) + hooks
    return [_with_common_metadata(item, deployer) for item in objects]


class _Variables:
    """Where a variable's value is not in the repository, a stand-in shows whether a verdict could depend on it."""

    def __init__(self, job: Job, deployer: RenderedObject, post_build: _PostBuild | None) -> None:
        self._job = job
        self._values: dict[str, str] = {}
        self._why_unknown = ""
        self._stand_ins: dict[str, str] = {}
        post_build = post_build or _PostBuild()
        for source in post_build.substitute_from:
            reference = Reference(source.kind, deployer.namespace, source.name)
            if not (found := job.context.references.find(reference, deployer)):
                self._why_unknown = f"the repository does not hold {reference}"
            for name, entry in entries_of(found).items() if found else ():
                if entry.data is None:
                    self._values.pop(name, None)
                    self._why_unknown = f"{reference} is encrypted"
                else:
                    self._values[name] = entry.data.replace("\n", "")
                    job.secrets.update([self._values[name]] if source.kind == "Secret" else [])
        for name, value in post_build.substitute.items():
            self._values[name] = str(value).lower() if isinstance(value, bool) else str(value).replace("\n", "")

    def substitute(self, text: str) -> str:
        if not (self._values or self._why_unknown) or _SUBSTITUTION_IS_OFF.search(text):
            return text
        return substitute(text, self._values, self._stand_in)

    def report(self, objects: list[RenderedObject]) -> None:
        for item in objects if self._stand_ins else ():
            found = list(nodes(item.data))
            makes_pods = any(steps[-1:] == ("containers",) for steps, _ in found)
            if not (makes_pods or item.kind in _JUDGED_KINDS or item.group_kind in DEPLOYERS):
                continue
            for steps, value in found:
                names = [
                    name for stand_in, name in self._stand_ins.items() if isinstance(value, str) and stand_in in value
                ]
                if names and not any(_HARMLESS_KEY.fullmatch(str(step)) for step in steps):
                    cause = f"{item.kind} {item.name} needs ${{{max(names, key=len)}}}, but {self._why_unknown}"
                    self._job.lacks(item.place(steps), cause)
                    break

    def _stand_in(self, name: str) -> str:
        if not self._why_unknown:
            return ""
        self._stand_ins[stand_in := f"unknown-{name.lower().replace('_', '-')}"] = name
        return stand_in


def _path_in(job: Job, user: RenderedObject, reference: Reference, path: str, depth: int = 0) -> Path:
    """A path in a source, where that source is this repository."""
    tree, source = job.context.tree, job.context.references.find(reference, user)
    if reference.kind == "GitRepository":
        url = str(dig(source.data, "spec", "url")) if source else ""
        # A copy without .git has no remotes, and `flux bootstrap` gives this name to the repository that it writes to.
        if not source or tree.is_remote(url) or (not tree.remotes and reference.name == "flux-system"):
            return tree.find_from_top(path)
        raise OutOfReachError(f"its source is {url}, which is not a Git remote of this repository; check that one too")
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
    if reference.kind == "HelmChart":
        return _chart_of(job, source, source.spec(_ChartSpec), values)
    spec = source.data.get("spec")
    repository, _, name = str(dig(spec, "url")).rstrip("/").rpartition("/")
    pins = ("tag", "semver", "digest") if job.context.charts.is_offline else ("digest", "semver", "tag")
    version = next((str(pin) for key in pins if (pin := dig(spec, "ref", key)) and pin != "latest"), "")
    return job.context.charts.remote(ChartReference(repository, name, version, dig(spec, "insecure") is True))


def _chart_of(job: Job, user: RenderedObject, spec: _ChartSpec, values: helm.Values) -> Chart:
    charts, reference = job.context.charts, spec.source_ref.seen_from(user)
    if reference.kind == "HelmRepository":
        source = job.context.references.find(reference, user)
        if not (source or charts.is_offline):
            raise RenderError(f"the repository does not hold {reference}; give the chart {spec.chart} with --charts")
        url, insecure = (dig(source.data, "spec", key) if source else "" for key in ("url", "insecure"))
        chart = charts.remote(ChartReference(str(url), spec.chart, str(spec.version), insecure is True))
    else:
        try:
            chart = charts.local(job.context.tree, _path_in(job, user, reference, spec.chart), job.used)
        except OutOfReachError:
            if not charts.is_offline:
                raise
            chart = charts.remote(ChartReference("", PurePosixPath(spec.chart).name))
    for name in spec.values_files:
        try:
            if chart.folder:
                values.add_file(_path_in(job, user, reference, name))
            else:
                values.add_packaged(chart, name, user.place())
        except MissingFileError:
            if not spec.ignore_missing_values_files:
                raise
    return chart


def _held(job: Job, release: RenderedObject, source: _DataRef, written: Snippet) -> Snippet | None:
    """The text that an item of valuesFrom names, if the repository holds it in the clear."""
    reference = Reference(source.kind, release.namespace, source.name)
    found = job.context.references.find(reference, release)
    entry = entries_of(found).get(source.values_key) if found else None
    if entry and entry.data is not None:
        if source.kind == "Secret":
            job.secrets.update(
                [entry.data, *(line.partition(": ")[2].strip("\"' ") for line in entry.data.split("\n"))]
            )
        return entry
    if entry:
        job.lacks(written.place(()), f"{reference} is encrypted, so it is judged without those values")
    elif not source.optional:
        missing = f"{source.values_key} in {reference}" if found else reference
        job.lacks(written.place(()), f"the repository does not hold {missing}, so it is judged without those values")
    return None


def _target_value(text: str, source: _DataRef) -> Any:
    quoted = re.fullmatch(r"""(?s)(["'])(.*)\1""", text)
    return text if source.literal else quoted[2] if quoted else helm.typed(text)


def _note_cluster(job: Job, deployer: RenderedObject) -> None:
    for kind in ("secretRef", "configMapRef"):
        if name := dig(deployer.data, "spec", "kubeConfig", kind, "name"):
            job.origin.cluster = f"{deployer.namespace}/{name}"


def _only(part: Snippet, *keys: str) -> Snippet:
    return Snippet({key: value for key in keys if (value := dig(part.data, key))}, part.place)


def _with_common_metadata(item: RenderedObject, deployer: RenderedObject) -> RenderedObject:
    common: Any = dig(deployer.data, "spec", "commonMetadata")
    if isinstance(common, dict):
        item.data = merged(item.data, {"metadata": common})
    return item


def _is_hook(item: RenderedObject) -> bool:
    return dig(item.data, "metadata", "annotations", "helm.sh/hook") is not None


def _shortened(release: str) -> str:
    return release if len(release) <= 53 else f"{release[:40]}-{hashlib.sha256(release.encode()).hexdigest()[:12]}"
