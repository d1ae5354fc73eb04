"""Renders an Argo CD Application's sources as its repository server would."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from userns_guard.documents.paths import Steps, dig, merged, with_value
from userns_guard.model.errors import InputError
from userns_guard.sources.repository import helm
from userns_guard.sources.repository.charts import Chart, ChartReference
from userns_guard.sources.repository.errors import MissingFileError, OutOfReachError, RenderError
from userns_guard.sources.repository.job import Job, blamed_on
from userns_guard.sources.repository.kustomize import Build, kustomization_in
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import Origin, RenderedObject, objects_in

_THIS_CLUSTER = "https://kubernetes.default.svc", "in-cluster", ""
_KUSTOMIZE_OPTIONS = "namePrefix", "nameSuffix", "namespace", "commonAnnotations", "patches", "components"


class _Options(Struct, rename="camel"):
    pass


class _Parameter(_Options):
    name: str
    value: str | int | float | bool = ""
    force_string: bool = False
    path: str = ""


class _HelmOptions(_Options):
    release_name: str = ""
    namespace: str = ""
    value_files: list[str] = []
    ignore_missing_value_files: bool = False
    values: str = ""
    parameters: list[_Parameter] = []
    file_parameters: list[_Parameter] = []
    kube_version: str = ""
    api_versions: list[str] = []


class _DirectoryOptions(_Options):
    recurse: bool = False
    include: str = ""
    exclude: str = ""


class _Source(_Options):
    repo_url: str = field(name="repoURL")
    path: str = ""
    chart: str = ""
    ref: str = ""
    target_revision: str | int | float = ""
    helm: _HelmOptions = field(default_factory=_HelmOptions)
    directory: _DirectoryOptions | None = None
    plugin: dict[str, Any] | None = None


class _Destination(_Options):
    namespace: str = ""
    server: str = ""
    name: str = ""


def render_application(job: Job, application: RenderedObject) -> list[RenderedObject]:
    destination = application.spec(_Destination, "spec", "destination")
    job.origin.namespace = destination.namespace or job.origin.namespace
    if (cluster := destination.server or destination.name) not in _THIS_CLUSTER:
        job.origin.cluster = cluster
    several: list[Steps] = [("spec", "sources", i) for i in range(len(application.snippet.items("spec", "sources")))]
    sources = {steps: application.spec(_Source, *steps) for steps in several or [("spec", "source")]}
    objects: dict[Any, RenderedObject] = {}
    for steps, source in sources.items():
        if source.ref and not (source.path or source.chart):
            continue
        origin = replace(job.origin, source=steps, patches=[])
        try:
            with blamed_on(application, *steps):
                made = _SourceRender(job, application, origin, source, list(sources.values())).objects()
        except (RenderError, InputError) as error:
            if len(sources) == 1:
                raise
            job.report(error)
        else:
            job.origins.append(origin)
            objects |= {item.identity if item.name else id(item): item for item in made}  # the last source wins
    return list(objects.values())


class _SourceRender(Struct):
    job: Job
    application: RenderedObject
    origin: Origin
    source: _Source
    siblings: list[_Source]

    @property
    def written(self) -> Snippet:
        return self.application.snippet.part(*self.origin.source)

    def objects(self) -> list[RenderedObject]:
        source, charts, tree = self.source, self.job.context.charts, self.job.context.tree
        url, version = source.repo_url.rstrip("/"), str(source.target_revision)
        if source.chart:
            return self._release(
                charts.remote(ChartReference(url if "://" in url else f"oci://{url}", source.chart, version))
            )
        if url.startswith("oci://"):
            repository, _, name = url.rpartition("/")
            return self._release(charts.remote(ChartReference(repository, name, version)))
        folder = path_in(self.job, url, source.path)
        if not folder.is_dir():
            raise RenderError(f"{source.path} is a file, not a folder")
        if source.plugin is not None:
            self.job.used.add(folder)
            raise OutOfReachError("it is rendered by a config management plugin, and plugins are never run")
        self._read_overrides(folder)
        if source.directory is None and tree.is_file(folder / "Chart.yaml") and not self.written.part("kustomize").data:
            return self._release(charts.local(tree, folder, self.job.used))
        if source.directory is None and kustomization_in(tree, folder):
            return Build(self.job, self.origin).folder(folder, [self._kustomize_options()])
        return list(self._directory(folder, folder, source.directory or _DirectoryOptions()))

    def _read_overrides(self, folder: Path) -> None:
        """Argo CD Image Updater, among others, keeps options in files beside the manifests."""
        tree = self.job.context.tree
        for name in (".argocd-source.yaml", f".argocd-source-{self.application.name}.yaml"):
            for document in tree.documents(tree.find(folder, name)) if tree.is_file(folder / name) else ():
                self.job.used.add(folder / name)
                options = {key: value for key in ("helm", "kustomize") if (value := dig(document.data, key))}
                source = merged(self.written.data, options)
                data = with_value(self.application.data, self.origin.source, source)
                self.application = replace(self.application, data=data)
                self.source = self.application.spec(_Source, *self.origin.source)

    def _release(self, chart: Chart) -> list[RenderedObject]:
        options, written, values = self.source.helm, self.written.part("helm"), helm.Values(self.job)
        self.origin.release = options.release_name or self.application.name
        self.origin.namespace = options.namespace or self.origin.namespace
        for index, name in enumerate(options.value_files):
            with blamed_on(self.application, *self.origin.source, "helm", "valueFiles", index):
                self._add_file(chart, self._expanded(name), values)
        if written.part("valuesObject").data:
            values.add(written.part("valuesObject"))
        elif options.values:
            values.add(*written.part("values").embedded())
        for parameter, entry in zip(options.parameters, written.items("parameters"), strict=True):
            text = self._expanded(str(parameter.value))
            values.set(parameter.name, text if parameter.force_string else helm.typed(text), entry)
        for parameter, entry in zip(options.file_parameters, written.items("fileParameters"), strict=True):
            self.job.used.add(path := self._file(chart, parameter.path))
            values.set(parameter.name, self.job.context.tree.text(path), entry)
        capabilities = helm.HelmCapabilities(options.kube_version, options.api_versions)
        return helm.template(self.job, self.origin, chart, values, capabilities)

    def _add_file(self, chart: Chart, name: str, values: helm.Values) -> None:
        try:
            if chart.folder or name.startswith("$") or "://" in name:
                values.add_file(self._file(chart, name))
            else:
                values.add_packaged(chart, name, self.origin.place)
        except OutOfReachError as error:
            self.job.lacks(self.written.place(("helm", "valueFiles")), f"it is judged without {name}: {error.cause}")
        except MissingFileError:
            if not self.source.helm.ignore_missing_value_files:
                raise

    def _file(self, chart: Chart, name: str) -> Path:
        tree = self.job.context.tree
        if name.startswith("$"):
            ref, _, path = name[1:].partition("/")
            if not (source := next((source for source in self.siblings if source.ref == ref), None)):
                raise RenderError(f'no source has "ref: {ref}"')
            return path_in(self.job, source.repo_url, path)
        return tree.find_from_top(name) if name.startswith("/") else tree.find(chart.folder or tree.top, name)

    def _expanded(self, text: str) -> str:
        known = {"NAME": self.application.name, "NAMESPACE": self.origin.namespace}
        return re.sub(r"\$\{?ARGOCD_APP_(NAMESPACE|NAME)\b\}?", lambda match: known[match[1]], text)

    def _kustomize_options(self) -> Snippet:
        written = self.written.part("kustomize")
        options = {key: value for key in _KUSTOMIZE_OPTIONS if (value := dig(written.data, key))}
        if labels := dig(written.data, "commonLabels"):
            selectors, templates = (dig(written.data, key) for key in ("labelWithoutSelector", "labelIncludeTemplates"))
            options["labels"] = [
                {"pairs": labels, "includeSelectors": not selectors, "includeTemplates": bool(templates)}
            ]
        options["images"] = [_image(str(item.data)) for item in written.items("images")]
        options["replicas"] = [
            {"name": dig(item.data, "name"), "count": helm.typed(str(dig(item.data, "count")))}
            for item in written.items("replicas")
        ]
        return Snippet(options, written.place)

    def _directory(self, top: Path, folder: Path, options: _DirectoryOptions) -> Iterator[RenderedObject]:
        tree = self.job.context.tree
        for entry in tree.entries(folder):
            name = entry.relative_to(top).as_posix()
            if entry.is_dir():
                yield from self._directory(top, entry, options) if options.recurse and not entry.is_symlink() else ()
            elif entry.suffix not in (".yaml", ".yml", ".json", ".jsonnet"):
                continue
            elif _matches(name, options.exclude) or not _matches(name, options.include or "*"):
                self.job.used.add(entry)  # left out on purpose, so it is no root either
            elif entry.suffix == ".jsonnet":
                self.job.report(OutOfReachError(f"{tree.name(entry)} is Jsonnet, which is never run"))
            else:
                try:
                    self.job.used |= {entry, path := tree.find(folder, f"./{entry.name}")}
                    found = [item for document in tree.documents(path) for item in objects_in(document)]
                    yield from (RenderedObject(item.data, self.origin, item) for item in found)
                except (RenderError, InputError) as error:
                    self.job.report(error)


def path_in(job: Job, url: str, path: str) -> Path:
    """A path in a Git repository, where that is this one."""
    if not job.context.tree.is_remote(url):
        raise OutOfReachError(f"its source is {url}, which is not a Git remote of this repository; check that one too")
    return job.context.tree.find_from_top(path)


def _matches(name: str, pattern: str) -> bool:
    choices = re.fullmatch(r"([^{]*)\{([^}]*)\}(.*)", pattern)
    patterns = [choices[1] + choice + choices[3] for choice in choices[2].split(",")] if choices else [pattern]
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _image(override: str) -> dict[str, str]:
    """From [old=]new[:tag][@digest], as `kustomize edit set image` takes it."""
    old, _, new = override.rpartition("=")
    new, _, digest = new.partition("@")
    name, tag = new.rsplit(":", 1) if ":" in new.rpartition("/")[2] else (new, "")
    image = {"name": old or name, "newName": name, "newTag": tag, "digest": digest}
    return {key: value for key, value in image.items() if value}
