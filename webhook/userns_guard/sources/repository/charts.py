"""Charts, ready for `helm template`: from the repository, from --charts, or pulled and cached."""

import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from msgspec import Struct

from userns_guard.documents.paths import Steps, dig, nodes
from userns_guard.documents.reader import MIB, parse
from userns_guard.model.errors import GuardError, InputError
from userns_guard.model.text import listed
from userns_guard.sources.repository.errors import OutOfReachError, Place, RenderError
from userns_guard.sources.repository.programs import ProgramError, Programs
from userns_guard.sources.repository.tree import Tree, real_path
from userns_guard.sources.repository.versions import satisfies, version_of

MAX_CHART_BYTES = 100 * MIB  # Helm's own limit
_MAX_NESTING = 10
_EXACT_VERSION = re.compile(r"v?\d+\.\d+\.\d+(?:[-+][\w.+-]+)?")
_LOOPBACK = re.compile(r"oci://(?:localhost|127\.0\.0\.1|\[::1\])[:/]")

_Files = Iterator[tuple[PurePosixPath, bytes]]


class ChartReference(NamedTuple):
    repository: str  # https://, oci:// or @name; empty where only --charts can supply it
    name: str
    version: str = ""  # or a range, or sha256:...
    plain_http: bool = False
    tag_filter: str = ""  # a regular expression that the version must match too

    def is_met_by(self, version: str) -> bool:
        parsed = version_of(version)
        in_range = version == self.version or bool(parsed and satisfies(parsed, self.version))
        return in_range and (not self.tag_filter or _passes(version, self.tag_filter))


class Chart(Struct, frozen=True):
    name: str
    version: str
    path: Path  # an archive, or a scratch copy with its dependencies in place
    folder: Path | None = None  # where the repository holds it
    shown_folder: str = ""

    def files(self) -> _Files:
        """Every file, with the archives of subcharts unpacked under charts/."""
        if self.path.is_file():
            return _unpacked(self.path.read_bytes(), self.name)
        found = (path for path in sorted(self.path.rglob("*")) if path.is_file())
        return _with_subcharts((PurePosixPath(path.relative_to(self.path)), path.read_bytes()) for path in found)

    def content(self, name: str) -> bytes | None:
        return next((content for path, content in self.files() if path == PurePosixPath(name)), None)

    def has_outside_schemas(self) -> bool:
        """Helm would fetch these to validate values."""
        try:
            schemas = [json.loads(content) for path, content in self.files() if path.name == "values.schema.json"]
        except (ValueError, RecursionError):
            return True
        return any(
            steps and isinstance(value, str) and _leads_outside(str(steps[-1]), value)
            for schema in schemas
            for steps, value in nodes(schema)
        )

    def place_in(self, template: Path, steps: Steps) -> Place:
        """The line of a template that has the last key of the path that it has at all."""
        text = ((self.folder or self.path) / template).read_text(errors="replace")
        found = (re.search(rf"(?m)^[ -]*{re.escape(key)}:", text) for key in reversed(steps) if isinstance(key, str))
        start = next((match.start() for match in found if match), 0)
        return Place(str(self.shown_folder / template), text.count("\n", 0, start) + 1)


class ChartStore:
    def __init__(self, programs: Programs, given: Path | None) -> None:
        self._programs = programs
        self._given = given
        self.is_offline = given is not None

    def helm(self, *arguments: str, stdin: bytes = b"", env: dict[str, str] | None = None) -> str:
        if not (helm := self._programs.path_of("helm")):
            raise RenderError("helm is not on the PATH; install it to have charts judged")
        scratch = self._programs.scratch
        own = {"HELM_PLUGINS": "no-plugins", "HELM_CACHE_HOME": "helm", "HELM_REPOSITORY_CACHE": "helm/repository"}
        env = {name: str(scratch / folder) for name, folder in own.items()} | (env or {})
        return self._programs.run([helm, *arguments], stdin, env)

    def local(self, tree: Tree, path: Path, used: set[Path]) -> Chart:
        """A chart in the repository. It, and the charts there that it depends on, are added to `used`."""
        if tree.is_file(path):
            used.add(path)
            return _archive(path)
        files = self._gather(tree, path, used, 0)
        name, version = _name_and_version(files[Path("Chart.yaml")], tree.name(path / "Chart.yaml"))
        copy = self._programs.once(("chart", *files.items()), lambda: self._programs.folder_with(files))
        return Chart(name, version, copy, path, tree.name(path))

    def remote(self, reference: ChartReference, depth: int = 0) -> Chart:
        if self._given is None:
            chart = self._programs.once(reference, lambda: self._pulled(reference))
            if reference.tag_filter and not reference.is_met_by(chart.version):
                raise OutOfReachError(f"Helm cannot apply a semverFilter; give the chart {chart.name} with --charts")
            return chart
        if not (versions := self._given_versions(reference.name)):
            raise RenderError(f"the chart {reference.name} is not in {self._given}; add it there, or omit --charts")
        if reference.version.startswith("sha256:"):
            raise OutOfReachError(f"it names the chart {reference.name} only by a digest, which --charts cannot match")
        if not (fitting := [have for have in versions if reference.is_met_by(have)]):
            raise RenderError(
                f"it needs the chart {reference.name} in version {reference.version or '*'}, but {self._given} has "
                f"only {listed(sorted(versions))}; add that version, or omit --charts"
            )
        version = max(fitting, key=lambda have: version_of(have) or ())
        path = versions[version]
        # The depth is in the key so that charts which depend on each other reach the limit, and never wait.
        return self._programs.once((path, depth), lambda: self._given_chart(reference.name, version, path, depth))

    def in_other_repository(self, path: str, revision: str) -> Chart | None:
        """A chart in another Git repository, where --charts has it in the version that a tag or range names."""
        tagged = re.search(rf"(?:^|[-_/]){_EXACT_VERSION.pattern}$", revision)
        reference = ChartReference("", PurePosixPath(path).name, tagged[0].lstrip("-_/") if tagged else revision)
        return self.remote(reference) if any(map(reference.is_met_by, self._given_versions(reference.name))) else None

    def without_defaults(self, chart: Chart) -> Path:
        """A copy whose own values.yaml is empty."""

        def copy() -> Path:
            files = {Path(path): content for path, content in chart.files()}
            return self._programs.folder_with(files | {Path("values.yaml"): b""})

        return self._programs.once(("without defaults", chart.path), copy)

    def _given_versions(self, name: str) -> dict[str, Path]:
        return self._programs.once("--charts", self._index).get(name, {}) if self._given else {}

    def _given_chart(self, name: str, version: str, path: Path, depth: int) -> Chart:
        if path.is_file():
            return Chart(name, version, path)
        top = real_path(str(self._given))
        files = self._gather(Tree(path, top if path.is_relative_to(top) else path), path, set(), depth)
        return Chart(name, version, self._programs.folder_with(files))

    def _gather(self, tree: Tree, folder: Path, used: set[Path], depth: int) -> dict[Path, bytes]:
        """A chart's files, with those of the dependencies that `helm dependency build` would add."""
        if depth > _MAX_NESTING:
            raise RenderError(f"the dependencies of the chart {folder.name} form a cycle")
        used.add(folder / "Chart.yaml")
        files, size = {}, 0
        for path, real in tree.walk(folder):
            files[path] = tree.content(real)
            if (size := size + len(files[path])) > MAX_CHART_BYTES:
                raise RenderError(f"the chart {tree.name(folder)} is over the limit of {MAX_CHART_BYTES // MIB} MiB")
        if Path("Chart.yaml") not in files:
            raise RenderError(f"{tree.name(folder)} holds no Chart.yaml")
        for reference in _missing_dependencies(files, tree.name(folder)):
            into = Path("charts", f"dependency-{len(files)}")
            if (beside := self._beside(tree, folder, reference)) is not None:
                files |= {into / path: content for path, content in self._gather(tree, beside, used, depth + 1).items()}
            else:
                files |= {into / path: content for path, content in self.remote(reference, depth + 1).files()}
        return files

    def _beside(self, tree: Tree, folder: Path, reference: ChartReference) -> Path | None:
        if not reference.repository.startswith("file://"):
            return None
        try:
            return tree.find(folder, reference.repository.removeprefix("file://"))
        except RenderError:
            if self._given is None:
                raise
            return None

    def _index(self) -> dict[str, dict[str, Path]]:
        """The charts in --charts, at any depth, by name and version."""
        index: dict[str, dict[str, Path]] = {}
        seen: set[Path] = set()
        for folder, folders, files in os.walk(str(self._given), followlinks=True):
            real = real_path(folder)
            folders[:] = [] if "Chart.yaml" in files or real in seen else sorted(set(folders) - {".git"})
            seen.add(real)
            for name in ["Chart.yaml"] if "Chart.yaml" in files else sorted(files):
                with suppress(GuardError, OSError):  # whoever needs it is told that it is not there
                    if name == "Chart.yaml":
                        chart, version = _name_and_version((real / name).read_bytes(), name)
                        index.setdefault(chart, {}).setdefault(version, real)
                    elif name.endswith((".tgz", ".tar.gz")):
                        archive = _archive(real / name)
                        index.setdefault(archive.name, {}).setdefault(archive.version, archive.path)
        return index

    def _pulled(self, reference: ChartReference) -> Chart:
        """A range is asked for again on each run, as its newest version may have changed."""
        fixed = _EXACT_VERSION.fullmatch(reference.version) or reference.version.startswith("sha256:")
        cached = _cache_folder() / f"{hashlib.sha256(repr(reference[:3]).encode()).hexdigest()}.tgz"
        if fixed:
            with suppress(RenderError, InputError):  # not there, or damaged
                return _archive(cached, whole=True)
        try:
            pulled = self._pull(reference)
        except ProgramError as error:
            wanted = f"{reference.name} {reference.version}".strip()
            cause = error.cause.rpartition("Error: ")[2]
            raise RenderError(f"the chart {wanted} cannot be pulled from {reference.repository}: {cause}") from None
        if fixed:
            with suppress(OSError):  # a cache that cannot be written only makes the next run slower
                cached.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                handle, draft = tempfile.mkstemp(dir=cached.parent)
                os.close(handle)
                Path(shutil.copyfile(pulled, draft)).replace(cached)
        return _archive(pulled)

    def _pull(self, reference: ChartReference) -> Path:
        url, name, version = reference.repository.rstrip("/"), reference.name, reference.version
        if not re.fullmatch(r"\w[\w.-]*(?:/\w[\w.-]*)*", name):
            raise RenderError(f'"{name}" is not the name of a chart')
        folder = self._programs.folder_with({})
        digest = version.startswith("sha256:")
        pull = ["pull", f"--destination={folder}", *([f"--version={version}"] if version and not digest else [])]
        if url.startswith("oci://"):
            address = f"{url}/{name}@{version}" if digest else f"{url}/{name}"
            try:
                self.helm(*pull, *(["--plain-http"] if reference.plain_http else []), "--", address)
            except ProgramError as error:
                if not (_LOOPBACK.match(url) and "HTTP response to HTTPS client" in error.cause):
                    raise
                self.helm(*pull, "--plain-http", "--", address)  # as container runtimes do for this machine
        elif added := self._programs.once("helm repo list", self._added_repositories).get(url):
            self._programs.once(("helm repo update", added), lambda: self.helm("repo", "update", "--", added))
            self.helm(*pull, "--", f"{added}/{name}")
        elif url.startswith(("https://", "http://")):
            own = {"HELM_REPOSITORY_CONFIG": str(folder / "none"), "HELM_REPOSITORY_CACHE": str(folder / "index")}
            self.helm(*pull, f"--repo={url}", "--", name, env=own)
        else:
            raise RenderError(f'the chart {name} cannot be pulled from "{url}"; give it with --charts')
        return next(folder.glob("*.tgz"), folder / f"{name}.tgz")

    def _added_repositories(self) -> dict[str, str]:
        """Those of `helm repo add`, by URL and by alias. Pulled by its name, a private one gets its credentials."""
        try:
            added = json.loads(self.helm("repo", "list", "--output=json"))
        except (ProgramError, ValueError):
            return {}
        return {key: r["name"] for r in added for key in (r["url"].rstrip("/"), f"@{r['name']}", f"alias:{r['name']}")}


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "userns-guard", "charts")  # noqa: PTH111


def _name_and_version(content: bytes, source: str) -> tuple[str, str]:
    documents = parse(content.decode("utf-8-sig", "replace"), source)
    if not documents or not dig(documents[0].data, "name"):
        raise InputError(source, 1, "the chart has no name")
    return str(documents[0].data["name"]), str(documents[0].data.get("version", ""))


def _missing_dependencies(files: dict[Path, bytes], folder: str) -> list[ChartReference]:
    def named_in(*names: str) -> list[Any]:
        texts = ((files[Path(name)].decode("utf-8-sig", "replace"), name) for name in names if Path(name) in files)
        lists = (dig(d.data, "dependencies") for text, name in texts for d in parse(text, str(Path(folder, name))))
        return [item for items in lists if isinstance(items, list) for item in items if isinstance(item, dict)]

    inner = ((PurePosixPath(path), content) for path, content in files.items() if path.parts[0] == "charts")
    present = {
        _name_and_version(content, str(Path(folder, path)))[0]
        for path, content in _with_subcharts(inner)
        if path.parts[2:] == ("Chart.yaml",)
    }
    locked = {str(item.get("name")): item.get("version") for item in named_in("Chart.lock", "requirements.lock")}
    wanted = {str(item.get("name")): item for item in named_in("Chart.yaml", "requirements.yaml")}
    return [
        ChartReference(str(item.get("repository", "")), name, str(locked.get(name) or item.get("version", "")))
        for name, item in wanted.items()
        if name not in present
    ]


def _archive(path: Path, *, whole: bool = False) -> Chart:
    try:
        files = _unpacked(path.read_bytes(), path.name)
    except OSError as error:
        raise RenderError(f"{path} cannot be read: {error.strerror}") from None
    for name, content in list(files) if whole else files:
        if name.parts == ("Chart.yaml",):
            return Chart(*_name_and_version(content, str(path)), path)
    raise RenderError(f"{path.name} holds no Chart.yaml")


def _unpacked(archive: bytes, name: str, depth: int = 0) -> _Files:
    def members() -> _Files:
        size = 0
        try:
            with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
                for member in tar:
                    if (size := size + member.size + tarfile.BLOCKSIZE) > MAX_CHART_BYTES or depth > _MAX_NESTING:
                        raise RenderError(f"the chart {name} is over the limit of {MAX_CHART_BYTES // MIB} MiB")
                    parts = PurePosixPath(member.name).parts[1:]
                    if member.isfile() and parts and ".." not in parts and (stream := tar.extractfile(member)):
                        yield PurePosixPath(*parts), stream.read()
        except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
            raise RenderError(f"{name} is not a chart archive: {error}") from None

    return _with_subcharts(members(), depth)


def _with_subcharts(files: _Files, depth: int = 0) -> _Files:
    for path, content in files:
        if path.suffix == ".tgz" and path.parent.name == "charts":
            inner = _unpacked(content, path.name, depth + 1)
            yield from ((path.with_suffix("") / name, data) for name, data in inner)
        else:
            yield path, content


def _passes(version: str, pattern: str) -> bool:
    """A pattern from a repository is run only if it is too simple to take long."""
    if len(pattern) <= 100 and len(re.findall(r"[*+?{]", pattern)) <= 6 and not re.search(r"\)[*+{]", pattern):
        with suppress(re.error):
            return bool(re.search(pattern, version[:40]))
    raise OutOfReachError(f"the semverFilter {pattern} is not one that can be applied here")


def _leads_outside(key: str, value: str) -> bool:
    if key == "$schema":
        return not re.match(r"https?://json-schema\.org/(?:draft-0[467]/|draft/20(?:19-09|20-12)/)?schema#?$", value)
    return key in ("$ref", "$dynamicRef", "$recursiveRef") and not value.startswith("#")
