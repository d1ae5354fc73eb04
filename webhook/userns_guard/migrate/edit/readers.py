"""Who else may read a file, among all that was not rendered. Rendering cannot prove an edit of such a file.

Nothing here is exact. Where it cannot tell whether a path leads to a file, it takes it that it does.
"""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from pathlib import Path, PurePosixPath
from typing import Any

from userns_guard.catalog.deployers import deployer_of_file, deployer_of_kind
from userns_guard.documents.paths import dig, mapping, nodes
from userns_guard.documents.reader import MIB
from userns_guard.migrate.edit.scripts import PLACEHOLDER, helm_commands, other_releases, with_stars
from userns_guard.model.errors import GuardError
from userns_guard.sources.repository.argo import split_values_path
from userns_guard.sources.repository.job import Job, Rendering
from userns_guard.sources.repository.kustomize import kustomization_in, named_paths, read_kustomization
from userns_guard.sources.repository.rendered import RenderedObject, group_kind, name_of, objects_in
from userns_guard.sources.repository.tree import Tree, alternatives, is_url, real_path
from userns_guard.sources.unjudged import (
    APPLICATION,
    APPLICATION_SET,
    DEPLOYERS,
    KUSTOMIZATION_NAMES,
    mentions_deployer,
)

_MAX_CHOICES = 2000
_LARGEST_SCRIPT = MIB
_YAML = ".yaml", ".yml"
_TEMPLATES = ".j2", ".tpl", ".tmpl", ".tftpl", ".gotmpl"
_LANGUAGES = ".jsonnet", ".libsonnet", ".cue"
_PROSE = ".md", ".rst", ".txt", ".adoc", ".html"


class Readers:
    """`folder` is the one that the user gave. Flux's and Argo CD's paths may start there, or at any folder above it."""

    def __init__(self, tree: Tree, folder: Path, unused: Sequence[Path]) -> None:
        self._tree, self._unused = tree, unused
        self._bases = [up for up in (folder, *folder.parents) if up.is_relative_to(tree.top)]
        self._git_urls: dict[str, list[str]] = {}  # of Flux's GitRepositories, by name
        self._files: dict[Path, str] = {}  # each with its reader, in words
        self._patterns: dict[re.Pattern[str], str] = {}
        self._values_patterns: dict[re.Pattern[str], str] = {}  # which count for no manifest
        self._followed: set[Path] = set()
        self._partly_rendered: list[Job] = []

    def add_rendering(self, rendering: Rendering) -> None:
        for item in rendering.objects:
            if item.kind == "GitRepository":
                self._git_urls.setdefault(item.name, []).append(str(dig(item.data, "spec", "url")))
            elif deployer_of_kind(*item.group_kind):
                self._add_other_object(item)
        for job in rendering.jobs:
            if job.unjudged:
                self._partly_rendered.append(job)
                for file in sorted(file for file in job.reads if file.name in KUSTOMIZATION_NAMES):
                    self._add_unfollowed(file, _not_rendered(job))
            self._add_job(job)
        for file in self._unused:
            self._add_script(file)

    def add_written(self, files: Iterable[Path], namespace: str, release: str) -> None:
        """For when only one release is rendered. One Application, and the scripts that name it, may be that release."""
        is_found = False
        for file in files:
            name = self._tree.name(file)
            for data in self._deployers_in(file):
                if not is_found and (is_found := _deploys(data, namespace, release)):
                    continue
                self._add_deployer(data, f"{data['kind']} {name_of(data)} in {name}")
            if kustomization_in(self._tree, file.parent) == file:
                self._add_folder(file.parent, name)
            for part in other_releases(str(file), self._script_text(file), namespace, release):
                self._add_named(part, file.parent, f"another release in {name}", only_charts=True)

    def of(self, file: Path, own: Collection[object]) -> str:
        """One reader, or "". `own` are the keys of the jobs that make the workload that is to be edited."""
        is_values = not (self._objects_in(file) or file.name in KUSTOMIZATION_NAMES)
        patterns = self._patterns | self._values_patterns if is_values else self._patterns
        partly = (job for job in self._partly_rendered if file in job.reads and job.origin.key not in own)
        return (
            self._files.get(file)
            or next((who for pattern, who in patterns.items() if pattern.fullmatch(str(file))), "")
            or next(map(_not_rendered, partly), "")
            or self._other_release(file)
            or (self._links.get(file, "") if is_values else "")
        )

    def _add_job(self, job: Job) -> None:
        deployer = job.origin.deployer
        if deployer and deployer.group_kind == APPLICATION_SET and (job.unjudged or job.origin.incomplete):
            self._add_deployer(deployer.data, _not_rendered(job))
        elif deployer and job.unjudged and deployer.group_kind == APPLICATION:
            rendered = [dig(deployer.data, *origin.source) for origin in job.origins]
            for source in _sources(deployer.data):
                if source not in rendered:
                    self._add_source(source, deployer.data, _not_rendered(job))
        elif job.unjudged and not job.origins:
            if deployer:
                self._add_deployer(deployer.data, _not_rendered(job))
            elif job.kind == "Chart" or job.manifests:
                self._add_folder(real_path(job.origin.root), _not_rendered(job))
        if deployer and (maker := deployer.origin.deployer) and maker.group_kind == APPLICATION_SET:
            self._add_future_applications(maker, deployer)

    def _add_future_applications(self, application_set: RenderedObject, made: RenderedObject) -> None:
        """What the template names without a parameter is read by every Application that it will make."""
        who = f"every Application that ApplicationSet {application_set.name} makes, now or later"
        for template, source in zip(_sources(application_set.data), _sources(made.data), strict=False):
            folders = list(self._folders(str(source["path"]), is_ours=True)) if source.get("path") else []
            is_shared = "{{" not in str(template.get("path"))
            for folder in folders if is_shared else ():
                self._add_folder(folder, who)
            for name, filled in zip(_values_files(template), _values_files(source), strict=False):
                is_own = _differs_by_application(name, filled, application_set.data, made.name)
                for path in () if is_own else self._values_paths(filled, folders):
                    if is_shared or not any(map(path.is_relative_to, folders)):
                        self._add_pattern(path, who)

    def _add_deployer(self, data: Any, who: str) -> None:
        """Any repository that it names may be this one, under the address of a fork or a mirror."""
        if group_kind(data) in (APPLICATION, APPLICATION_SET):
            for source in _sources(data):
                self._add_source(source, data, who)
            for pattern in _git_patterns(data, "files"):
                self._add_from_top(pattern, who)
            return
        spec = dig(data, "spec", "chart", "spec") or dig(data, "spec")
        kind, name = (str(dig(spec, "sourceRef", key)) for key in ("kind", "name"))
        if kind == "HelmRepository" or not dig(spec, "sourceRef"):
            return
        is_ours = kind == "GitRepository" and any(map(self._may_be_ours, self._git_urls.get(name, ["{{}}"])))
        path = PLACEHOLDER.sub("*", str(dig(spec, "path") or dig(spec, "chart") or "."))
        for folder in self._folders(path, is_ours=is_ours):
            for each in (folder, *(folder / entry for entry in _texts(dig(spec, "components")))):
                self._add_folder(real_path(each), who)
        for entry in _texts(dig(spec, "valuesFiles")):
            self._add_from_top(entry, who)

    def _add_source(self, source: Any, deployer: Any, who: str) -> None:
        is_ours = any(map(self._may_be_ours, _choices(str(source.get("repoURL", "{{}}")), deployer, unknown="{{}}")))
        paths = _choices(str(source["path"]), deployer) if source.get("path") else []
        folders = [folder for path in paths for folder in self._folders(path, is_ours=is_ours)]
        for folder in folders:
            self._add_folder(folder, who, whole="plugin" in source)
            for entry in _texts(dig(source, "kustomize", "components")):
                self._add_folder(real_path(folder / entry), who)
        patched = [word for word in _words(str(dig(deployer, "spec", "templatePatch"))) if word.endswith(_YAML)]
        for name in (*_values_files(source), *patched):
            for choice in _choices(name, deployer):
                for path in self._values_paths(choice, folders):
                    self._add_pattern(path, who)

    def _add_script(self, file: Path) -> None:
        """Another deployer's file, a template of a Flux or Argo CD object, or a script that runs Helm."""
        with suppress(GuardError, OSError):
            text, name = self._script_text(file), self._tree.name(file)
            who = f"{name}, which was not rendered"
            may_be_template = file.suffix in (*_YAML, *_TEMPLATES, *_LANGUAGES)
            if deployer_of_file(str(file), text):
                self._add_named(text, file.parent, who)
                if self._tree.is_file(file.with_name("Chart.yaml")):  # as Fleet has it
                    self._add_folder(file.parent, who)
            elif may_be_template and mentions_deployer(text) and not self._has_output(file):
                # With a placeholder for its path, it is the pattern for new apps, which are committed in their turn.
                text = re.sub(rf"\bpath: .*(?:{PLACEHOLDER.pattern}).*", "", text)
                self._add_named(text, file.parent, who)
            elif helm_commands(text):
                self._add_named(with_stars(text), file.parent, f"{name}, which runs Helm", only_charts=True)

    def _script_text(self, file: Path) -> str:
        with suppress(GuardError, OSError):
            if file.suffix not in _PROSE and file.stat().st_size <= _LARGEST_SCRIPT:
                return self._tree.content(file).decode(errors="replace")
        return ""

    def _has_output(self, template: Path) -> bool:
        """Whether the checkout holds what is made from it, as apps/ks.yaml from templates/apps/ks.yaml.j2."""
        parts = template.with_suffix("").relative_to(self._tree.top).parts if template.suffix in _TEMPLATES else ()
        return any(self._objects_in(self._tree.top.joinpath(*parts[start:])) for start in range(len(parts)))

    def _add_other_object(self, item: RenderedObject) -> None:
        """Another deployer's object, such as a Fleet GitRepo. Its fields are known only by their names."""
        who = f"{item.kind} {item.name}, which was not rendered"
        for steps, value in nodes(item.data.get("spec")):
            key = next((step for step in reversed(steps) if isinstance(step, str)), "")
            if isinstance(value, str) and re.search(r"(?i)paths?$|dir$|^chart$|files?$", key):
                self._add_named(f"path: {value}", self._tree.top, who)

    def _add_named(self, text: str, beside: Path, who: str, *, only_charts: bool = False) -> None:
        """Every word that could be the path of a chart, a kustomization or a values file."""
        # A variable at the start, as in $ROOT/charts/web, may stand for the checkout itself.
        words = {each for word in _words(text) for each in (word, word.removeprefix("*/"))}
        keyed = set(re.findall(r"\b(?:path|chart)\"?\s*[:=]\s*[\"']?([\w./*-]+)", PLACEHOLDER.sub("*", text)))
        folders = []
        for word in keyed | {word for word in words if "/" in word}:
            for folder in self._folders(word, is_ours=False, beside=beside):
                is_built = word in keyed or ("*" not in word and kustomization_in(self._tree, folder))
                if self._tree.is_file(folder / "Chart.yaml") or (is_built and not only_charts):
                    folders.append(folder)
                    self._add_folder(folder, who)
        for word in (word for word in words if word.endswith(_YAML)):
            for path in self._values_paths(word, [beside, *self._bases, *folders]):
                self._values_patterns.setdefault(_matcher(path), who)
                self._values_patterns.setdefault(_matcher(real_path(path)), who)

    def _add_folder(self, folder: Path, who: str, *, whole: bool = False) -> None:
        tree = self._tree
        if (folder in self._followed and not whole) or not (tree.holds(folder) and tree.is_folder(folder)):
            return
        self._followed.add(folder)
        entries: list[str] = []
        with suppress(GuardError):
            if kustomization := kustomization_in(tree, folder):
                self._add_file(real_path(kustomization), who)
                self._add_unfollowed(kustomization, who)
                written = read_kustomization(tree, kustomization)
                home = written.text("helmGlobals", "chartHome") or "charts"
                entries += [*named_paths(written), *([home] if written.items("helmCharts") else [])]
            if is_chart := tree.is_file(folder / "Chart.yaml"):
                self._add_chart(folder, who)
            if whole or not (kustomization or is_chart):
                entries += [f"./{entry.name}" for entry in tree.entries(folder)]
        self._add_entries(folder, entries, who)

    def _add_entries(self, folder: Path, entries: Iterable[str], who: str) -> None:
        for entry in entries:
            path = real_path(folder / entry.replace("\0", ""))
            (self._add_folder if self._tree.is_folder(path) else self._add_file)(path, who)

    def _add_unfollowed(self, kustomization: Path, who: str) -> None:
        """What it names by the URL of a fork or a branch, and all that it may name if it cannot be read."""
        try:
            entries = list(named_paths(read_kustomization(self._tree, kustomization)))
        except GuardError:
            with suppress(GuardError):
                text = self._tree.content(kustomization).decode(errors="replace")
                self._add_entries(kustomization.parent, _words(text), who)
            return
        for parts in (entry.partition("?")[0].split("/") for entry in entries if is_url(entry)):
            ends = (end for end in range(2, len(parts)) if self._may_be_ours("/".join(parts[:end])))
            self._add_entries(self._tree.top, ("./" + "/".join(parts[end:]) for end in ends), who)

    def _add_chart(self, folder: Path, who: str) -> None:
        tree = self._tree
        self._add_file(real_path(folder / "values.yaml"), who)
        linked = [str(dig(each, "repository")) for each in _dependencies(tree, folder)]
        for entry in ("charts", *(url.removeprefix("file://") for url in linked if url.startswith("file://"))):
            self._add_folder(real_path(folder / entry), who)
        if mentions_deployer(text := self._chart_text(folder)):  # an app of apps
            self._add_named(text, folder, who)

    def _add_file(self, file: Path, who: str) -> None:
        if file not in self._files and self._tree.holds(file):
            self._files[file] = who
            for data in self._deployers_in(file):
                self._add_deployer(data, who)

    def _add_from_top(self, pattern: str, who: str) -> None:
        for base in self._bases:
            self._add_pattern(base / PLACEHOLDER.sub("*", pattern).lstrip("/"), who)

    def _add_pattern(self, path: Path, who: str) -> None:
        if "*" in str(path):
            self._patterns.setdefault(_matcher(path), who)
        elif "\0" not in str(path):
            self._add_file(real_path(path), who)

    def _values_paths(self, name: str, folders: Sequence[Path]) -> list[Path]:
        """Argo CD starts at the chart's folder, unless the name starts with a slash or a source's $ref."""
        is_from_top, name = split_values_path(name)
        starts = self._bases if is_from_top else folders
        names = alternatives(re.sub(r"\?|\[[^]]*\]", "*", PLACEHOLDER.sub("*", name)))
        return [Path(os.path.normpath(start / each)) for start in starts for each in names]

    def _folders(self, pattern: str, *, is_ours: bool, beside: Path | None = None) -> Iterator[Path]:
        """Every repository has the path "." or "*", so those count only where its address may be ours."""
        bases = self._bases if is_ours or re.search(r"\w", pattern) else []
        own = [beside] if beside and pattern.strip("*/") else []
        for base in () if "\0" in pattern else (*own, *bases):
            if "*" in pattern:
                matcher = _matcher(base / pattern.lstrip("/"))
                yield from (folder for folder in self._all_folders if matcher.fullmatch(str(folder)))
            elif self._tree.is_folder(folder := real_path(base / pattern.lstrip("/"))):
                yield folder

    @cached_property
    def _all_folders(self) -> list[Path]:
        folders = [self._tree.top]
        for folder in folders:
            with suppress(GuardError):
                folders += (entry for entry in self._tree.entries(folder) if entry.is_dir() and not entry.is_symlink())
        return folders

    @cached_property
    def _links(self) -> dict[Path, str]:
        """By the file that each leads to. Two environments may share their values in this way."""
        links: list[Path] = []
        for folder in self._all_folders:
            with suppress(GuardError):
                links += filter(Path.is_symlink, self._tree.entries(folder))
        return {real_path(link): f"whatever uses the link {self._tree.name(link)}" for link in links}

    def _may_be_ours(self, url: str) -> bool:
        """A fork usually keeps its name."""
        name = PurePosixPath(url.lower()).name.removesuffix(".git")
        remotes = self._tree.remotes
        return bool(PLACEHOLDER.search(url)) or not remotes or any(each.endswith(f"/{name}") for each in remotes)

    def _other_release(self, file: Path) -> str:
        """Values that nothing here uses are those of a release that someone installs with `helm --values`."""
        folder = file.parent
        if file.name != "values.yaml" or not self._tree.is_file(folder / "Chart.yaml"):
            return ""
        known = {"global", *re.findall(r"(?m)(?:\.Values\.|^)([\w-]+)", self._chart_text(folder))}
        known |= {str(dig(each, "alias") or dig(each, "name")) for each in _dependencies(self._tree, folder)}
        for other, keys in self._unused_values.items():
            is_beside = other.is_relative_to(folder) and ("values" in other.name or not known.isdisjoint(keys))
            if other != file and (is_beside or (keys and len(keys & known) >= len(keys - known))):
                return f"the release that {self._tree.name(other)} is for, which was not rendered"
        return ""

    @cached_property
    def _unused_values(self) -> dict[Path, set[str]]:
        """Each with its keys."""
        found = {}
        for file in self._unused:
            suffix = Path(file.stem).suffix if file.suffix in _TEMPLATES else file.suffix
            is_data = suffix in (*_YAML, ".json") and not file.name.endswith(".schema.json")
            if is_data and not file.name.startswith(".") and not self._objects_in(file):
                found[file] = set[str]()
                with suppress(GuardError):
                    documents = self._tree.documents(file)
                    found[file] = {key for each in documents for key in mapping(each.data)}
        return found

    def _chart_text(self, folder: Path) -> str:
        """Its default values and its templates."""
        files = [folder / "values.yaml"]
        with suppress(GuardError):
            files += (real for _, real in self._tree.walk(folder / "templates"))
        return "\n".join(self._tree.content(file).decode(errors="replace") for file in files if os.path.isfile(file))  # noqa: PTH113

    def _deployers_in(self, file: Path) -> list[Any]:
        return [data for data in self._objects_in(file) if group_kind(data) in DEPLOYERS]

    def _objects_in(self, file: Path) -> list[Any]:
        with suppress(GuardError):
            if file.suffix in (*_YAML, ".json") and self._tree.holds(file) and self._tree.is_file(file):
                return [item.data for item in objects_in(self._tree.documents(file))]
        return []


def _not_rendered(job: Job) -> str:
    why = job.unjudged[0].reason if job.unjudged else "no cluster Secret says which clusters it deploys to"
    return f"{job.kind} {job.name}, which was not rendered{' in full' * bool(job.objects)} ({why})"


def _deploys(deployer: Any, namespace: str, release: str) -> bool:
    """Whether it is an Application that makes this release."""
    names = [dig(source, "helm", "releaseName") or name_of(deployer) for source in _sources(deployer)]
    is_there = dig(deployer, "spec", "destination", "namespace") == namespace
    return group_kind(deployer) == APPLICATION and is_there and release in names


def _differs_by_application(template: str, filled: str, application_set: Any, application: str) -> bool:
    """Whether no later Application gets the same file. A parameter such as the environment's is the same for many."""
    if re.search(r"\{\{[^}]*(?:path|values\.)", template):
        return True
    if "{{" not in template or _git_patterns(application_set, "directories"):
        return False
    naming = _parameters(str(dig(application_set, "spec", "template", "metadata", "name")))
    return naming <= _parameters(template) or application in re.split(r"[/.]", filled)


def _parameters(template: str) -> set[str]:
    """In Go's language they start with a dot."""
    found = re.findall(r"\{\{ *([\w.]+) *\}\}", template)
    found += (name for action in PLACEHOLDER.findall(template) for name in re.findall(r"(?<!\w)\.[\w.]+", action))
    return {name.lstrip(".") for name in found}


def _sources(deployer: Any) -> list[Any]:
    """Those of an Application, or of an ApplicationSet's templates, its own first."""
    spec = dig(deployer, "spec")
    specs = [spec, dig(spec, "template", "spec")]
    specs += [dig(value, "spec") for steps, value in nodes(dig(spec, "generators")) if steps[-1:] == ("template",)]
    found = []
    for each in specs:
        several = dig(each, "sources")
        found += several if several and isinstance(several, list) else [dig(each, "source")]
        found.append(dig(each, "sourceHydrator", "drySource"))
    return [source for source in found if isinstance(source, dict)]


def _values_files(source: Any) -> list[str]:
    parameters = dig(source, "helm", "fileParameters")
    paths = [dig(each, "path") for each in parameters] if isinstance(parameters, list) else []
    return _texts(dig(source, "helm", "valueFiles")) + _texts(paths)


def _choices(text: str, deployer: Any, unknown: str = "*") -> list[str]:
    """What a template's text may become, as far as its generators spell that out."""
    generators = dig(deployer, "spec", "generators")
    elements = [value for steps, value in nodes(generators) if steps[-3:-1] == ("list", "elements")]
    folders = [*_git_patterns(deployer, "directories"), *map(os.path.dirname, _git_patterns(deployer, "files"))]

    def values_of(placeholder: str) -> list[str]:
        name = placeholder.strip("{}- ").removeprefix(".")
        found = _texts([dig(element, *name.split(".")) for element in elements])
        found += folders if name in ("path", "path.path") else []
        # Beside a list, another generator may supply the same parameter.
        return [PLACEHOLDER.sub(unknown, each) for each in found] if found and len(generators) == 1 else [unknown]

    parts = re.split(f"({PLACEHOLDER.pattern})", text)
    options = (values_of(part) if position % 2 else [part] for position, part in enumerate(parts))
    choices = ["".join(each) for each in islice(product(*options), _MAX_CHOICES + 1)]
    return choices if len(choices) <= _MAX_CHOICES else [PLACEHOLDER.sub(unknown, text)]


def _git_patterns(deployer: Any, field: str) -> list[str]:
    found = nodes(dig(deployer, "spec", "generators"))
    return _texts([dig(rule, "path") for steps, rule in found if steps[-3:-1] == ("git", field)])


def _dependencies(tree: Tree, chart: Path) -> list[Any]:
    listed = tree.value_in(chart / "Chart.yaml", "dependencies")
    return listed if isinstance(listed, list) else []


def _words(text: str) -> list[str]:
    return re.findall(r"[\w$./*-]+", PLACEHOLDER.sub("*", text))


def _texts(items: Any) -> list[str]:
    return [item for item in items if isinstance(item, str)] if isinstance(items, list) else []


def _matcher(pattern: Path) -> re.Pattern[str]:
    """A star crosses folders, as a parameter may hold a slash."""
    return re.compile(fnmatch.translate(os.path.normpath(pattern).replace("**/", "*").replace("[", "[[]")))
