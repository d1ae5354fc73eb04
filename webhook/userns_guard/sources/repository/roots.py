"""Finds what may be a root: the manifests, kustomizations and charts that no kustomization or chart uses.

Whether Flux or Argo CD uses one shows only in rendering, as their objects may themselves come from a chart or a patch.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from userns_guard.documents.paths import dig
from userns_guard.documents.reader import Document
from userns_guard.model.errors import GuardError
from userns_guard.sources.files import MANIFEST_ENDINGS
from userns_guard.sources.repository.errors import RenderError
from userns_guard.sources.repository.kustomize import named_paths, read_kustomization
from userns_guard.sources.repository.references import is_cluster_secret
from userns_guard.sources.repository.rendered import group_kind, objects_in
from userns_guard.sources.repository.source_ignore import patterns
from userns_guard.sources.repository.tree import Tree
from userns_guard.sources.unjudged import DEPLOYERS, HELM_RELEASE, KUSTOMIZATION_NAMES

_PARTS_OF_A_CHART = (
    "Chart.yaml",
    "values.yaml",
    "values.schema.json",
    "templates",
    "charts",
    "crds",
    "ci",
    "files",
    "tests",
    "unittests",
)


class RootKind(IntEnum):
    """In the order in which they are rendered: the earlier are the likelier to use the later."""

    MANIFEST = 1
    DEPLOYING_KUSTOMIZATION = 2
    KUSTOMIZATION = 3
    CHART = 4


class Root(NamedTuple):
    kind: RootKind
    file: Path  # the manifest, the kustomization's own file, or Chart.yaml


class Contents:
    def __init__(self, tree: Tree, within: Sequence[Path], excluded: Sequence[str]) -> None:
        self._tree, self._excluded = tree, patterns(pattern.removeprefix("./") for pattern in excluded)
        self.files: list[Path] = []  # all but those of charts
        self.problems: list[tuple[Path, RenderError]] = []
        self._charts: list[Path] = []
        for start in [path for path in within if path.is_relative_to(tree.folder)] if within else [tree.folder]:
            if tree.is_file(start):
                self.files.append(start)
            else:
                self._walk(start)
        self._names = {file: set(self._named_by(file)) for file in self.files if file.name in KUSTOMIZATION_NAMES}
        self._named: set[Path] = set().union(*self._names.values())
        self.roots = sorted([*self._manifests(), *self._kustomizations(), *self._deployable_charts()])

    def _objects(self, file: Path) -> list[Document]:
        """Nothing where it cannot be read, which whoever uses it reports."""
        with suppress(GuardError):
            if file.suffix.lower() in MANIFEST_ENDINGS and file.name not in KUSTOMIZATION_NAMES:
                return objects_in(self._tree.documents(file))
        return []

    @cached_property
    def api_versions(self) -> tuple[str, ...]:
        """The custom ones that the manifests use, and that the cluster therefore serves."""
        used = {(item.data["apiVersion"], item.data["kind"]) for file in self.files for item in self._objects(file)}
        return tuple(sorted({name for api, kind in used if "." in api for name in (api, f"{api}/{kind}")}))[:1000]

    @cached_property
    def flux_version(self) -> tuple[int, ...]:
        """Its major and minor version, if the repository installs Flux and names only one."""
        found = set()
        for data in (item.data for file in self.files for item in self._objects(file)):
            labels, spec = dig(data, "metadata", "labels"), data.get("spec")
            if data["kind"] == "Deployment" and dig(labels, "app.kubernetes.io/part-of") == "flux":
                found.add(str(dig(labels, "app.kubernetes.io/version")))
            elif data["kind"] == "OCIRepository" and str(dig(spec, "url")).endswith("/flux-manifests"):
                found.add(str(dig(spec, "ref", "tag")))
            elif data["kind"] in ("FluxInstance", "HelmRelease"):
                found.add(str(dig(dig(spec, "values", "instance") or spec, "distribution", "version")))
        versions = {(2, int(match[1])) for text in found if (match := re.match(r"v?2\.(\d{1,3})\b", text))}
        return versions.pop() if len(versions) == 1 else ()

    def _is_excluded(self, path: Path) -> bool:
        """A pattern may start at the folder, or where the user's own paths do."""
        names = path.relative_to(self._tree.folder).as_posix(), Path(self._tree.name(path)).as_posix()
        return any(self._excluded.match_file(name + "/" * path.is_dir()) for name in names)

    def _walk(self, folder: Path) -> None:
        """A link within the repository is passed over, as what it leads to is found where it is."""
        try:
            entries = self._tree.entries(folder)
        except RenderError as error:
            self.problems.append((folder, error))
            return
        if folder / "Chart.yaml" in entries:
            self._charts.append(folder / "Chart.yaml")
            entries = [entry for entry in entries if entry.name not in _PARTS_OF_A_CHART]
        for entry in entries:
            if self._excluded and self._is_excluded(entry):
                continue
            if entry.is_symlink():
                self._follow(entry)
            elif entry.is_dir():
                self._walk(entry)
            elif self._tree.is_file(entry):
                self.files.append(entry)

    def _follow(self, link: Path) -> None:
        if not (link.suffix.lower() in MANIFEST_ENDINGS or self._tree.is_folder(link)):
            return
        try:
            real = self._tree.find(link.parent, f"./{link.name}")
        except RenderError as error:
            self.problems.append((link, error))
            return
        if self._tree.is_file(real) and link.name in KUSTOMIZATION_NAMES:
            self.files.append(link)
        elif self._tree.is_file(real) and not real.is_relative_to(self._tree.folder):
            self.files.append(real)

    def _named_by(self, file: Path) -> Iterator[Path]:
        with suppress(GuardError):
            for entry in named_paths(read_kustomization(self._tree, file)):
                with suppress(GuardError, OSError):
                    path = self._tree.find(file.parent, entry)
                    yield from (path / name for name in KUSTOMIZATION_NAMES) if path.is_dir() else [path]

    def _reached_from(self, file: Path) -> set[Path]:
        reached: set[Path] = set()
        pending = [file]
        while pending:
            pending += (new := self._names.get(pending.pop(), set()) - reached)
            reached |= new
        return reached

    def _manifests(self) -> Iterator[Root]:
        for file in dict.fromkeys(self.files):
            if file not in self._named and self._objects(file):
                yield Root(RootKind.MANIFEST, file)

    def _kustomizations(self) -> Iterator[Root]:
        reach = {file: self._reached_from(file) for file in self._names}
        tops = [file for file in reach if file not in self._named]
        covered: set[Path] = set().union(*(reach[file] for file in tops))
        for file in reach:  # one of each cycle, so that it is reported
            if file in reach[file] and file not in covered:
                tops.append(file)
                covered |= reach[file]
        for file in tops:
            if self._tree.value_in(file, "kind") != "Component":
                objects = [item.data for used in reach[file] for item in self._objects(used)]
                kinds = set(map(group_kind, objects))
                deploys = kinds & set(DEPLOYERS) - {HELM_RELEASE} or any(map(is_cluster_secret, objects))
                yield Root(RootKind.DEPLOYING_KUSTOMIZATION if deploys else RootKind.KUSTOMIZATION, file)

    def _deployable_charts(self) -> Iterator[Root]:
        return (Root(RootKind.CHART, file) for file in self._charts if self._tree.value_in(file, "type") != "library")
