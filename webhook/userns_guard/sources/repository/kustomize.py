"""Builds a kustomization from a scratch copy of the files that it names.

Kustomize follows URLs and links by itself. So it never sees the repository: only files that were found inside it, and
kustomizations written anew, in which every path leads to one of those.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from userns_guard.documents.paths import Steps, dig, merged, nodes
from userns_guard.documents.reader import Document
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.capabilities import HelmCapabilities
from userns_guard.sources.repository.errors import MissingFileError, Place, RemoteFileError, RenderError
from userns_guard.sources.repository.inflation import inflate
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.kustomize_run import built_objects, run_kustomize
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.references import ANY_KEY, NOT_HELD
from userns_guard.sources.repository.rendered import (
    Origin,
    RenderedObject,
    group_kind,
    name_of,
    objects_in,
    split_documents,
)
from userns_guard.sources.repository.supplied import NOTHING, Supplied
from userns_guard.sources.repository.tree import Tree
from userns_guard.sources.unjudged import KUSTOMIZATION_NAMES

_MAX_NESTING = 50
# A variable, or a word that is a boolean to kubectl and text to Kustomize
_NEEDS_A_BUILD = re.compile(rb"(?im)\$[{$]|(?<![^\s\[{,])(?:y|n|yes|no|on|off)[ \r]*(?:[:,\]}#]|$)")
_FLUX_GROUPS = "helm.toolkit.fluxcd.io", "source.toolkit.fluxcd.io"
_RESOURCE_FIELDS = "resources", "bases", "components"
_PLUGIN_FIELDS = "generators", "transformers", "validators"
# Where a kustomization, or the configuration of a built-in plugin, names a file. Kustomize ignores the case of keys.
_GENERATOR_FILE = re.compile(r"(?:(?:configmap|secret)generator/\d+/)?(?:(?:files|envs)/\d+|env)")
_FILE_FIELD = re.compile(
    r"(?:crds|configurations|patchesstrategicmerge|paths)/\d+|(?:openapi/|(?:patches|patchesjson6902|replacements)/\d+/)?path"
    rf"|{_GENERATOR_FILE.pattern}|patches/\d+|targetfilepath"
)
_PATH_FIELD = re.compile(
    rf"{_FILE_FIELD.pattern}|(?:{'|'.join(_RESOURCE_FIELDS + _PLUGIN_FIELDS)})/\d+"
    r"|helmcharts/\d+/.*valuesfiles?(?:/\d+)?"
)
_MAKES_A_SECRET = re.compile(rb"(?i)kind\W+Secret\b|secretGenerator")
_COPIED = Supplied(unknown=frozenset([(NOT_HELD, "a file that the repository does not hold")]))

Substitute = Callable[[str], tuple[str, Supplied]]


def kustomization_in(tree: Tree, folder: Path) -> Path | None:
    return next((folder / name for name in KUSTOMIZATION_NAMES if tree.is_file(folder / name)), None)


def read_kustomization(tree: Tree, file: Path) -> Snippet:
    documents = tree.documents(tree.find(file.parent, file.name))
    if not documents or not isinstance(documents[0].data, dict):
        raise InputError(tree.name(file), 1, "a kustomization must be a mapping, with resources")
    return Snippet.of(documents[0])


def named_paths(kustomization: Snippet) -> Iterator[str]:
    """Every path that it names, as written."""
    for steps, value in nodes(kustomization.data):
        if isinstance(value, str) and _PATH_FIELD.fullmatch(field := _field(steps)):
            yield _split_key(field, value)[1]


class Build:
    """One run of Kustomize. A folder is added to it, or objects to patch, and then it is run."""

    def __init__(self, job: Job, origin: Origin, capabilities: HelmCapabilities | None = None) -> None:
        self._capabilities = capabilities or HelmCapabilities()
        self._is_ignored: Callable[[Path], bool] = lambda _: False
        self._outer: tuple[Path, ...] = ()  # the folders of configurations that this build is part of
        self._is_partial = False  # a resource was left out
        self._copies_values = False  # from one object into another
        self._job, self._origin, self._tree = job, origin, job.context.tree
        self._files: dict[Path, bytes] = {}  # by their real paths
        self._written: dict[Path, list[Document]] = {}
        self._made: dict[Path, RenderedObject] = {}  # by a chart, and put in a file of their own
        self._problems: list[RenderError | InputError] = []

    def folder(
        self,
        folder: Path,
        additions: Sequence[Snippet] = (),
        substitute: Substitute | None = None,
        is_ignored: Callable[[Path], bool] | None = None,
    ) -> list[RenderedObject]:
        """Builds a folder, with what Flux or Argo CD adds to its kustomization. Without one, it gets one as in Flux."""
        self._origin.overlay, self._is_ignored = folder, is_ignored or self._is_ignored
        kustomization = self._kustomization(folder, (), additions)
        if self._problems:
            for problem in self._problems[1:]:
                self._job.report(problem)
            raise self._problems[0]
        listed = self._only_listed(folder, kustomization)
        return self._run(folder, kustomization, substitute) if listed is None else listed

    def patched(self, objects: Sequence[RenderedObject], changes: Snippet) -> list[RenderedObject]:
        """Applies a post-renderer's patches and images to what a chart made."""
        folder = self._tree.top
        kustomization = self._copied(folder, changes) | {"resources": self._add_made(folder, objects)}
        if self._problems:
            raise self._problems[0]
        return self._run(folder, kustomization, None)

    def _kustomization(
        self, folder: Path, above: tuple[Path, ...], additions: Sequence[Snippet] = ()
    ) -> dict[str, Any]:
        """Copies what the folder's kustomization names, and returns it with the paths of the copies."""
        above = (*above, folder)
        if file := kustomization_in(self._tree, folder):
            self._job.used |= {file, self._tree.find(folder, file.name)}
            own = read_kustomization(self._tree, file)
        else:
            own = Snippet({"resources": list(self._scan(folder, folder))}, lambda _: self._origin.place)
        result: dict[str, Any] = {}
        for part in (own, *additions):
            for key, value in self._copied(folder, part, above).items():
                if isinstance(value, list | dict) and type(value) is type(result.get(key)):
                    value = result[key] + value if isinstance(value, list) else result[key] | value
                result[key] = value
        return result

    def _scan(self, top: Path, folder: Path) -> Iterator[str]:
        for entry in self._tree.entries(folder):
            file = kustomization_in(self._tree, entry) if entry.is_dir() else entry
            if file is None or (entry.is_dir() and self._is_ignored(file)):
                yield from () if entry.is_symlink() else self._scan(top, entry)
            elif self._is_ignored(entry):
                self._job.used.add(entry)  # left out on purpose, so it is no root either
            elif entry.is_dir() or (entry.suffix in (".yaml", ".yml") and self._may_hold_objects(entry)):
                yield f"./{entry.relative_to(top).as_posix()}"

    def _may_hold_objects(self, file: Path) -> bool:
        """Other YAML cannot change a pod, although Flux fails on it."""
        try:
            return bool(objects_in(self._tree.documents(self._tree.find(file.parent, f"./{file.name}"))))
        except (RenderError, InputError):
            return True  # and that is reported when it is copied

    def _copied(self, folder: Path, part: Snippet, above: tuple[Path, ...] = ()) -> dict[str, Any]:
        result: dict[str, Any] = {}
        # Resources come first, as their patches apply before this kustomization's own.
        for key in sorted(part.data, key=lambda key: key.lower() not in _RESOURCE_FIELDS):
            field = key.casefold()
            if field in _RESOURCE_FIELDS:
                copies = self._each(part.items(key), lambda item: self._resource(folder, item, above), field)
            elif field == "validators":  # they cannot change an object
                continue
            elif field in _PLUGIN_FIELDS:
                copies = self._each(part.items(key), lambda item: self._plugins(folder, item), field)
            elif field == "helmcharts":
                copies = self._each(part.items(key), lambda item: self._chart(folder, item, part), field)
                field = "resources"
            else:
                self._copies_values |= field in ("replacements", "vars")
                if field != "helmglobals" and part.data[key] is not None:
                    result[key] = self._with_files(folder, part.part(key), (key,))
                continue
            result[field] = result.get(field, []) + copies
        return result

    def _each(self, items: Iterable[Snippet], copy: Callable[[Snippet], list[str]], field: str) -> list[str]:
        """Missing objects are left out, and the rest is built. Without a component, the rest would be wrong."""
        copies = []
        for item in items:
            try:
                copies += copy(item)
            except (RenderError, InputError) as error:
                problem = error.at(item.place(())) if isinstance(error, RenderError) else error
                if field in ("components", "transformers"):
                    self._problems.append(problem)
                else:
                    self._origin.incomplete = self._is_partial = True
                    self._job.report(problem)
        return copies

    def _resource(self, folder: Path, entry: Snippet, above: tuple[Path, ...]) -> list[str]:
        path = self._tree.find(folder, str(entry.data))
        if self._tree.is_file(path):
            self._job.used.add(path)
            self._written[path] = objects_in(self._tree.documents(path))
            self._job.manifests += self._written[path]
            self._files[path] = self._tree.text(path).encode()
        else:
            self._require_kustomization(path, str(entry.data), above)
            if path / KUSTOMIZATION_NAMES[0] not in self._files:
                self._files[path / KUSTOMIZATION_NAMES[0]] = _encoded(self._kustomization(path, above))
        return [_relative(path, folder)]

    def _require_kustomization(self, folder: Path, name: str, above: tuple[Path, ...]) -> None:
        if folder in above or len(above) > _MAX_NESTING:
            raise RenderError(f"{name} includes this kustomization again, which is a cycle")
        if not kustomization_in(self._tree, folder):
            raise RenderError(f"{name} holds no kustomization.yaml")

    def _plugins(self, folder: Path, entry: Snippet) -> list[str]:
        """Only Kustomize's own generators and transformers are run."""
        if "\n" in str(entry.data):
            configurations = entry.embedded()
        elif self._tree.is_file(path := self._tree.find(folder, str(entry.data))):
            self._job.used.add(path)
            configurations = [Snippet.of(document) for document in self._tree.documents(path)]
        else:
            configurations = [item.snippet for item in self._built_configurations(path, str(entry.data))]
        copies = []
        for configuration in configurations:
            kind, annotations = str(dig(configuration.data, "kind")), dig(configuration.data, "metadata", "annotations")
            built_in = configuration.text("apiVersion") == "builtin" and kind.endswith(("Transformer", "Generator"))
            if not built_in or "Helm" in kind or "function" in str(annotations):
                raise RenderError(f"{kind} is a Kustomize plugin, and plugins are never run")
            self._copies_values |= kind.startswith("Replacement")
            copy = self._with_files(folder, configuration, ())
            self._files[file := folder / f".plugin-{len(self._files)}.yaml"] = msgspec.json.encode(copy)
            copies.append(_relative(file, folder))
        return copies

    def _built_configurations(self, folder: Path, name: str) -> list[RenderedObject]:
        """A folder of them is a kustomization of its own, whose objects are the configurations."""
        self._require_kustomization(folder, name, self._outer)
        build = Build(self._job, msgspec.structs.replace(self._origin, patches=[]))
        build._outer = (*self._outer, folder)
        objects = build.folder(folder)
        if build._is_partial or any(b"config.kubernetes.io/local-config" in text for text in build._files.values()):
            raise RenderError(f"not all of the configurations in {name} can be built")
        return objects

    def _with_files(self, folder: Path, part: Snippet, steps: Steps) -> Any:
        """The same value, with the files that it names copied."""
        if isinstance(part.data, list):
            return [self._with_files(folder, item, (*steps, index)) for index, item in enumerate(part.items())]
        field = _field(steps)
        try:
            if isinstance(part.data, dict):
                self._note(folder, part, field)
                return {key: self._with_files(folder, part.part(key), (*steps, key)) for key in part.data}
            if not (part.data and isinstance(part.data, str) and _FILE_FIELD.fullmatch(field)):
                return part.data
            if field.startswith(("patchesstrategicmerge/", "paths/", "patches/")) and not field.endswith("path"):
                if "\n" in part.data or part.data.startswith("{"):
                    self._origin.patches += part.embedded()
                    return f"\n{part.data}"  # which cannot be a URL
                self._note(folder, Snippet({"path": part.data}, part.place), "patches/0")
            key, entry = _split_key(field, part.data)
            return key + _relative(self._copy(folder, entry, field, part), folder)
        except RenderError as error:
            self._problems.append(error.at(part.place(())))
        except InputError as error:
            self._problems.append(error)
        return None

    def _copy(self, folder: Path, entry: str, field: str, written: Snippet) -> Path:
        """A generator does without a file that cannot be had. Whatever then reads that key says so."""
        try:
            path = self._tree.find(folder, entry)
        except (RemoteFileError, MissingFileError) as error:
            if isinstance(error, RemoteFileError) and re.fullmatch(r"(?:configurations|crds)/\d+", field):
                self._job.lacks(written.place(()), f"it is judged without one file: {error.cause}")
                return self._stand_in(folder, "{}")
            if not _GENERATOR_FILE.fullmatch(field):
                raise
            if isinstance(error, MissingFileError):
                self._job.report(error.at(written.place(())))
            return self._stand_in(folder, NOT_HELD if "files/" in field else f"{ANY_KEY}={NOT_HELD}")
        if not self._tree.is_file(path):
            raise RenderError(f"{entry} is a folder, not a file")
        self._job.used.add(path)
        self._files[path] = self._tree.text(path).encode() if field.startswith("patch") else self._tree.content(path)
        return path

    def _stand_in(self, folder: Path, text: str) -> Path:
        self._files[path := folder / f".not-held-{len(self._files)}"] = text.encode()
        return path

    def _note(self, folder: Path, part: Snippet, field: str) -> None:
        """Remembers patches and generators, so that a finding can point at them."""
        if re.fullmatch(r"patches(?:json6902)?/\d+|", field):
            if isinstance(dig(part.data, "patch"), str):
                self._origin.patches += part.part("patch").embedded(part.data.get("target"))
            elif isinstance(entry := dig(part.data, "path"), str) and entry:
                self._job.used.add(path := self._tree.find(folder, entry))
                self._origin.patches += [Snippet.of(d, part.data.get("target")) for d in self._tree.documents(path)]
        elif generator := re.fullmatch(r"(configmap|secret)generator/\d+", field):
            for file in part.texts("files"):
                key, entry = _split_key("files/0", file)
                # A text value's first line is the one after its key's.
                start = Place(self._tree.name(Path(os.path.normpath(folder / entry))), 0)
                made = {"data": {key[:-1]: "${"}}
                target = {"kind": "Secret" if generator[1] == "secret" else "ConfigMap"}
                self._origin.patches.append(Snippet(made, lambda _, start=start: start, target))  # type: ignore[misc]

    def _chart(self, folder: Path, entry: Snippet, kustomization: Snippet) -> list[str]:
        objects = inflate(self._job, self._origin, folder, entry, kustomization, self._capabilities)
        return self._add_made(folder, objects)

    def _add_made(self, folder: Path, objects: Iterable[RenderedObject]) -> list[str]:
        entries = []
        for item in objects:
            path = folder / f".rendered-{len(self._files)}.json"
            self._files[path], self._made[path] = msgspec.json.encode(item.data), item
            entries.append(_relative(path, folder))
        return entries

    def _only_listed(self, folder: Path, kustomization: dict[str, Any]) -> list[RenderedObject] | None:
        """Most Flux apps are a HelmRelease and its source, given a namespace. Kustomize would take as long as Helm."""
        options = {key: value for key, value in kustomization.items() if value and key not in ("apiVersion", "kind")}
        namespace, files = options.pop("namespace", ""), options.pop("resources", [])
        written = [item for file in files for item in self._written.get(Path(os.path.normpath(folder / file)), [])]
        if (
            options
            or not isinstance(namespace, str)
            or self._files.keys() != self._written.keys()
            or any(_NEEDS_A_BUILD.search(content) for content in self._files.values())
            or any(group_kind(item.data)[0] not in _FLUX_GROUPS or not name_of(item.data) for item in written)
            or len({(item.data["kind"], name_of(item.data)) for item in written}) < len(written)
        ):
            return None
        moved = {"metadata": {"namespace": namespace}} if namespace else {}
        return [RenderedObject(merged(item.data, moved), self._origin, item) for item in written]

    def _run(self, folder: Path, kustomization: dict[str, Any], substitute: Substitute | None) -> list[RenderedObject]:
        if not any(kustomization.get(key) for key in kustomization if re.search(r"resources|bases|comp|enerator", key)):
            return []
        traced = kustomization | {"buildMetadata": ["originAnnotations"]}
        self._files[folder / KUSTOMIZATION_NAMES[0]] = _encoded(traced)
        files = {path.relative_to(self._tree.top): content for path, content in self._files.items()}
        context, start = self._job.context, folder.relative_to(self._tree.top)
        common = _COPIED if self._copies_values else NOTHING
        if self._copies_values and any(map(_MAKES_A_SECRET.search, files.values())):
            self._job.supplied |= Supplied(frozenset([""]))  # which of its values went where is not known
        output = run_kustomize(context, files, start, is_partial=self._is_partial)
        objects = []
        for text in split_documents(output):
            text, supplied = substitute(text) if substitute else (text, NOTHING)
            try:
                built = context.programs.once(("built", text), partial(built_objects, text))
            except RenderError:
                self._job.supplied |= supplied
                raise
            for data, path in built:
                file = Path(os.path.normpath(folder / path))
                if made := self._made.get(file):
                    item = RenderedObject(data, made.origin, template=made.template)
                else:
                    item = RenderedObject(data, self._origin, _source_of(data, self._written.get(file, [])))
                item.supplied = supplied | common
                objects.append(item)
        return objects


def _source_of(data: dict[str, Any], candidates: list[Document]) -> Document | None:
    """Of a file's objects, the one that became this, perhaps with a prefix, a suffix or another namespace."""

    def nearness(document: Document) -> tuple[int, bool]:
        name, namespace = name_of(document.data), dig(document.data, "metadata", "namespace")
        return len(name) if name in name_of(data) else -1, namespace == dig(data, "metadata", "namespace")

    return max((item for item in candidates if item.data["kind"] == data["kind"]), key=nearness, default=None)


def _field(steps: Steps) -> str:
    return "/".join(map(str, steps)).casefold()


def _split_key(field: str, entry: str) -> tuple[str, str]:
    """A generator's file is [key=]path, and the key must outlive a change of the path."""
    if not re.search(r"(?:^|/)files/\d+$", field):
        return "", entry
    key, _, path = entry.rpartition("=")
    return f"{key or Path(path).name}=", path


def _relative(path: Path, folder: Path) -> str:
    """With ./ before it, Kustomize never takes it for a Git URL."""
    return f"./{Path(os.path.relpath(path, folder)).as_posix()}"


def _encoded(kustomization: dict[str, Any]) -> bytes:
    return msgspec.json.encode({"resources": []} | kustomization)
