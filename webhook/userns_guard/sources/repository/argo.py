"""Renders an Argo CD Application's sources as its repository server would."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from userns_guard.documents.paths import Steps, dig, merged, with_value
from userns_guard.model import keys
from userns_guard.model.errors import InputError
from userns_guard.model.wire import Wire
from userns_guard.sources.repository import helm
from userns_guard.sources.repository.capabilities import HelmCapabilities
from userns_guard.sources.repository.charts import Chart, ChartReference
from userns_guard.sources.repository.errors import MissingFileError, OutOfReachError, RenderError
from userns_guard.sources.repository.job import Job, blamed_on
from userns_guard.sources.repository.kustomize import Build, kustomization_in
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import Origin, RenderedObject, objects_in
from userns_guard.sources.repository.tree import WILDCARD, alternatives, fixed_folder
from userns_guard.sources.unjudged import KUSTOMIZATION_NAMES

LOCAL_SERVER, LOCAL_CLUSTER = "https://kubernetes.default.svc", "in-cluster"

_KUSTOMIZE_OPTIONS = "namePrefix", "nameSuffix", "namespace", "commonAnnotations", "patches"
_SKIP_MARKER = b"+argocd:skip-file-rendering"
# Argo CD drops a tool's block that has nothing but these.
_WEAK_OPTIONS = {"labelWithoutSelector", "labelIncludeTemplates", "forceCommonLabels", "forceCommonAnnotations"}


class _Parameter(Wire):
    name: str
    value: str | int | float | bool = ""
    force_string: bool = False
    path: str = ""


class _HelmOptions(Wire):
    release_name: str = ""
    namespace: str = ""
    value_files: list[str] = []
    ignore_missing_value_files: bool = False
    values: str = ""
    parameters: list[_Parameter] = []
    file_parameters: list[_Parameter] = []
    kube_version: str = ""
    api_versions: list[str] = []


class _DirectoryOptions(Wire):
    recurse: bool = False
    include: str = ""
    exclude: str = ""
    disable_extension_filter: bool = False


class _Source(Wire):
    repo_url: str = field(name="repoURL")
    path: str = ""
    chart: str = ""
    ref: str = ""
    target_revision: str | int | float = ""
    helm: _HelmOptions = field(default_factory=_HelmOptions)
    directory: _DirectoryOptions = field(default_factory=_DirectoryOptions)
    plugin: dict[str, Any] | None = None


class _Destination(Wire):
    namespace: str = ""
    server: str = ""
    name: str = ""


def render_application(job: Job, application: RenderedObject) -> list[RenderedObject]:
    destination = application.spec(_Destination, "spec", "destination")
    job.origin.namespace = destination.namespace or job.origin.namespace
    if (cluster := destination.server or destination.name) not in (LOCAL_SERVER, LOCAL_CLUSTER, ""):
        job.origin.cluster = cluster
    several: list[Steps] = [("spec", "sources", i) for i in range(len(application.snippet.items("spec", "sources")))]
    if dig(application.data, "spec", "sourceHydrator"):  # what it syncs is made from this
        several = [("spec", "sourceHydrator", "drySource")]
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
    return [*_managed_namespace(job, application), *objects.values()]


def _managed_namespace(job: Job, application: RenderedObject) -> list[RenderedObject]:
    """The Namespace that Argo CD labels, where that sets its mode or an exception."""
    policy = application.snippet.part("spec", "syncPolicy")
    metadata = policy.part("managedNamespaceMetadata").data
    is_made = "CreateNamespace=true" in policy.texts("syncOptions")
    if not (is_made and isinstance(metadata, dict) and keys.PREFIX in str(metadata)):
        return []
    data = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata | {"name": job.origin.namespace}}
    return [RenderedObject(data, job.origin)]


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
            repository = url if "://" in url else f"oci://{url}"
            return self._release(charts.remote(ChartReference(repository, source.chart, version)))
        if url.startswith("oci://"):
            repository, _, name = url.rpartition("/")
            return self._release(charts.remote(ChartReference(repository, name, version)))
        is_other = bool(version) and not tree.is_remote(url) and source.plugin is None
        if is_other and (chart := charts.in_other_repository(source.path, version)):
            return self._release(chart)
        tree.require_remote(url)
        folder = tree.find_from_top(source.path)
        if not folder.is_dir():
            raise RenderError(f"{source.path} is a file, not a folder")
        self._read_overrides(folder)
        tool = self._tool(folder)
        # What the other tools would make of the folder is not deployed, so their files are no roots.
        self.job.used |= {folder / name for name in ("Chart.yaml", *KUSTOMIZATION_NAMES)}
        if tool == "helm":
            return self._release(charts.local(tree, folder, self.job.used))
        if tool == "kustomize":
            build = Build(self.job, self.origin, HelmCapabilities().or_else(self.written.part("kustomize")))
            return build.folder(folder, [self._kustomize_options(folder)])
        return list(self._directory(folder, folder))

    def _tool(self, folder: Path) -> str:
        """The one whose block has a setting. Otherwise a kustomization wins over a chart."""
        tree, plugin = self.job.context.tree, self.source.plugin
        if plugin is not None:
            name = str(plugin.get("name") or "")
            if name in self.job.context.options.kustomize_plugins and kustomization_in(tree, folder):
                return "kustomize"
            self.job.used.add(folder)
            way_out = f"; if it only runs Kustomize, give --kustomize-plugin {name}" if name else ""
            raise OutOfReachError(f"it is rendered by a config management plugin, and plugins are never run{way_out}")
        tools = [tool for tool in ("helm", "kustomize", "directory") if _has_a_setting(self.written.part(tool).data)]
        if len(tools) > 1:
            raise RenderError(f"it has both {tools[0]} and {tools[1]} settings, and Argo CD allows only one")
        if tools == ["kustomize"] and not kustomization_in(tree, folder):
            raise RenderError(f"it has kustomize settings, but {self.source.path} holds no kustomization.yaml")
        if tools:
            return tools[0]
        if kustomization_in(tree, folder):
            return "kustomize"
        return "helm" if tree.is_file(folder / "Chart.yaml") else "directory"

    def _read_overrides(self, folder: Path) -> None:
        """Argo CD Image Updater, among others, keeps options in files beside the manifests."""
        tree = self.job.context.tree
        for name in (".argocd-source.yaml", f".argocd-source-{self.application.name}.yaml"):
            for document in tree.documents(tree.find(folder, name)) if tree.is_file(folder / name) else ():
                self.job.used.add(folder / name)
                options = Snippet.of(document).only("helm", "kustomize", "directory", "plugin")
                source = merged(self.written.data, options.data)
                data = with_value(self.application.data, self.origin.source, source)
                self.application = replace(self.application, data=data)
                self.source = self.application.spec(_Source, *self.origin.source)

    def _release(self, chart: Chart) -> list[RenderedObject]:
        options, written, values = self.source.helm, self.written.part("helm"), helm.Values(self.job)
        self.origin.release = options.release_name or self.application.name
        self.origin.namespace = options.namespace or self.origin.namespace
        named = [self._expanded(name) for name in options.value_files]
        seen = {str(PurePosixPath(name)) for name in named}  # a file that is named has its own place in the order
        for index, name in enumerate(named):
            with blamed_on(self.application, *self.origin.source, "helm", "valueFiles", index):
                self._add_files(chart, name, values, seen)
        if written.part("valuesObject").data is not None:
            values.add(written.part("valuesObject"))
        elif options.values:
            values.add(*written.part("values").embedded())
        for parameter, entry in zip(options.parameters, written.items("parameters"), strict=True):
            text = self._expanded(str(parameter.value))
            values.set(parameter.name, text if parameter.force_string else helm.typed(text), entry)
        for parameter, entry in zip(options.file_parameters, written.items("fileParameters"), strict=True):
            self.job.used.add(path := self._file(chart, self._expanded(parameter.path)))
            values.set(parameter.name, self.job.context.tree.text(path), entry)
        capabilities = HelmCapabilities(options.kube_version, options.api_versions)
        return helm.template(self.job, self.origin, chart, values, capabilities, upgrades=False)

    def _add_files(self, chart: Chart, pattern: str, values: helm.Values, seen: set[str]) -> None:
        in_repository = bool(chart.folder) or pattern.startswith("$") or "://" in pattern
        try:
            if re.match(r"secrets(?:\+[\w-]+)?://", pattern):
                raise OutOfReachError("it is encrypted for helm-secrets, and plugins are never run")
            names = [pattern]
            if WILDCARD.search(pattern) and "://" not in pattern:
                matching = self._matching if in_repository else _packaged
                names = list(dict.fromkeys(name for each in alternatives(pattern) for name in matching(chart, each)))
                if not names:
                    raise MissingFileError(f"no file matches {pattern}")
                seen.update(names := [name for name in names if name not in seen])
            for name in names:
                if in_repository:
                    values.add_file(self._file(chart, name))
                else:
                    values.add_packaged(chart, name, self.origin.place)
        except OutOfReachError as error:
            self.job.lacks(self.written.place(("helm", "valueFiles")), f"it is judged without {pattern}: {error.cause}")
        except MissingFileError:
            if not self.source.helm.ignore_missing_value_files:
                raise

    def _matching(self, chart: Chart, pattern: str) -> list[str]:
        """The names of the files, written as the pattern is."""
        tree, start = self.job.context.tree, fixed_folder(pattern)
        folder = self._file(chart, start or ".")
        found = (path for path in tree.glob(folder, pattern.removeprefix(start)) if tree.is_file(path))
        return [str(PurePosixPath(start, path.relative_to(folder).as_posix())) for path in found]

    def _file(self, chart: Chart, name: str) -> Path:
        tree = self.job.context.tree
        if name.startswith("$"):
            ref, _, path = name[1:].partition("/")
            if not (source := next((source for source in self.siblings if source.ref == ref), None)):
                raise RenderError(f'no source has "ref: {ref}"')
            tree.require_remote(source.repo_url)
            return tree.find_from_top(path)
        return tree.find_from_top(name) if name.startswith("/") else tree.find(chart.folder or tree.top, name)

    def _expanded(self, text: str) -> str:
        """As in a shell, with Argo CD's build environment. A leading $name/ is another source, and stays."""
        source = self.source
        known = {
            "NAME": self.application.name,
            "NAMESPACE": self.job.origin.namespace,
            "PROJECT_NAME": self.application.snippet.text("spec", "project"),
            "SOURCE_REPO_URL": source.repo_url,
            "SOURCE_PATH": source.path,
            "SOURCE_TARGET_REVISION": str(source.target_revision),
            **dict.fromkeys(("REVISION", "REVISION_SHORT", "REVISION_SHORT_8"), "unknown"),
        }

        def value_of(match: re.Match[str]) -> str:
            name = match[0].strip("${}")
            if match.start() == 0 and text[match.end() :].startswith(("/", "-")) and not name.startswith("ARGOCD_"):
                return match[0]
            if name.startswith("ARGOCD_APP_"):
                return known.get(name.removeprefix("ARGOCD_APP_"), "")
            return "" if name else "$"

        return re.sub(r"\$\$|\$\{\w+\}|\$\w+", value_of, text)

    def _kustomize_options(self, folder: Path) -> Snippet:
        written = self.written.part("kustomize")
        options = written.only(*_KUSTOMIZE_OPTIONS).data
        optional, is_folder = dig(written.data, "ignoreMissingComponents"), self.job.context.tree.is_folder
        options["components"] = [
            name for name in written.texts("components") if not optional or is_folder(folder / name)
        ]
        if dig(written.data, "commonAnnotationsEnvsubst") and "commonAnnotations" in options:
            options["commonAnnotations"] = self._expanded_values(options["commonAnnotations"])
        if labels := dig(written.data, "commonLabels"):
            entry = {
                "pairs": self._expanded_values(labels),
                "includeSelectors": not dig(written.data, "labelWithoutSelector"),
                "includeTemplates": bool(dig(written.data, "labelIncludeTemplates")),
            }
            options["labels"] = [entry]
        options["images"] = [_image(self._expanded(image)) for image in written.texts("images")]
        options["replicas"] = [
            {"name": dig(item.data, "name"), "count": helm.typed(str(dig(item.data, "count")))}
            for item in written.items("replicas")
        ]
        return Snippet(options, written.place)

    def _expanded_values(self, pairs: Any) -> Any:
        return {key: self._expanded(str(value)) for key, value in pairs.items()} if isinstance(pairs, dict) else pairs

    def _directory(self, top: Path, folder: Path) -> Iterator[RenderedObject]:
        tree, options = self.job.context.tree, self.source.directory
        if why := tree.why_empty(folder):
            self.job.report(OutOfReachError(why))
        for entry in tree.entries(folder):
            name = entry.relative_to(top).as_posix()
            if entry.is_dir():
                yield from self._directory(top, entry) if options.recurse and not entry.is_symlink() else ()
            elif entry.suffix not in (".yaml", ".yml", ".json", ".jsonnet") and not options.disable_extension_filter:
                continue
            elif _matches(name, options.exclude) or not _matches(name, options.include or "*"):
                self.job.used.add(entry)  # left out on purpose, so it is no root either
            elif entry.suffix == ".jsonnet":
                self.job.report(OutOfReachError(f"{tree.name(entry)} is Jsonnet, which is never run"))
            else:
                try:
                    self.job.used |= {entry, path := tree.find(folder, f"./{entry.name}")}
                    documents = [] if _SKIP_MARKER in tree.content(path) else tree.documents(path)
                    yield from (RenderedObject(item.data, self.origin, item) for item in objects_in(documents))
                except (RenderError, InputError) as error:
                    self.job.report(error)


def split_values_path(name: str) -> tuple[bool, str]:
    """Whether a values file is named from the top, by a slash or a source's $ref, and its path from where it starts."""
    top = re.match(r"(?:\$[\w-]+)?/+", name)
    return (True, name[top.end() :]) if top else (False, name)


def _has_a_setting(block: Any) -> bool:
    return isinstance(block, dict) and any(
        value is not None if key == "valuesObject" else _has_a_setting(value) if key == "jsonnet" else value
        for key, value in block.items()
        if key not in _WEAK_OPTIONS
    )


def _packaged(chart: Chart, pattern: str) -> list[str]:
    parts = PurePosixPath(pattern).parts
    paths = (path for path, _ in chart.files() if "**" in parts or len(path.parts) == len(parts))
    return sorted(str(path) for path in paths if fnmatchcase(str(path), "/".join(parts).replace("**/", "*")))


def _matches(name: str, pattern: str) -> bool:
    return any(fnmatchcase(name, each) for each in alternatives(pattern))


def _image(override: str) -> dict[str, str]:
    """From [old=]new[:tag][@digest], as `kustomize edit set image` takes it."""
    old, _, new = override.rpartition("=")
    new, _, digest = new.partition("@")
    name, tag = new.rsplit(":", 1) if ":" in new.rpartition("/")[2] else (new, "")
    image = {"name": old or name, "newName": name, "newTag": tag, "digest": digest}
    return {key: value for key, value in image.items() if value}
