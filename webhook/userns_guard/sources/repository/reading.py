"""Renders a user's paths, and hands what they deploy to the reader of manifests."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from userns_guard.documents.paths import Step, dig, merged, nodes, steps_of
from userns_guard.documents.reader import MIB, Document, read_text
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.text import listed
from userns_guard.sources.files import MANIFEST_ENDINGS, File, RenderOptions
from userns_guard.sources.manifests import Repositories
from userns_guard.sources.repository.job import Rendering
from userns_guard.sources.repository.rendered import Origin, RenderedObject
from userns_guard.sources.repository.repository import Repository
from userns_guard.sources.repository.tree import real_path
from userns_guard.sources.source import Progress
from userns_guard.sources.unjudged import KUSTOMIZATION_NAMES, mentions_deployer

_LARGEST_DEPLOYER_FILE = 4 * MIB  # a larger one is a dump of a cluster


class RenderedDocument(Document, frozen=True, kw_only=True):
    """Its lines are those of the repository's files, of which several may have made it."""

    rendered: RenderedObject

    def place(self, path: str | Sequence[Step] = ()) -> tuple[str, int]:
        return self.rendered.place((*self.prefix, *steps_of(path)))

    def line(self, path: str | Sequence[Step] = ()) -> int:
        return self.place(path)[1]

    @property
    def root(self) -> str:
        return self.rendered.origin.root

    @property
    def deployer(self) -> str | None:
        return str(self.rendered.origin) if self.rendered.origin.deployer else None

    @property
    def has_secrets(self) -> bool:
        return bool(self.rendered.supplied.secrets)

    @property
    def unknown(self) -> str:
        return self.rendered.supplied.stood_for(str(self.data))

    @property
    def scope(self) -> str:
        return f"{self.root}/{self.rendered.origin.cluster or '-'}"


def can_render(path: str) -> bool:
    """True for a folder, and for a file that is a kustomization or holds a Flux or Argo CD object."""
    file = Path(path)
    if file.is_dir() or (file.name in KUSTOMIZATION_NAMES and file.is_file()):
        return True
    is_small = file.suffix in MANIFEST_ENDINGS and file.is_file() and file.stat().st_size <= _LARGEST_DEPLOYER_FILE
    return is_small and mentions_deployer(read_text(file))


def render_paths(paths: Sequence[str], options: RenderOptions, namespace: str, progress: Progress) -> Repositories:
    """A file is rendered as the one root of the folder that it is in."""
    real = {real_path(path): Path(path) for path in paths}
    for root in options.roots:
        if not any(real_path(root).is_relative_to(path) for path in real):
            raise GuardError(f"--root {root} is in none of the folders that are rendered")
    roots: dict[Path, list[Path]] = {}
    for resolved, path in real.items():
        if any(parent in real for parent in resolved.parents):
            continue
        if path.is_dir():
            roots[path] = list(options.roots)
        else:
            roots.setdefault(resolved.parent if path.is_symlink() else path.parent, []).append(path)
    result = Repositories()
    for folder, within in roots.items():
        with Repository(folder, options._replace(roots=tuple(within)), namespace) as repository:
            rendering = repository.render(progress=progress)
        plain = set(rendering.manifest_files)
        result.files += [File(name, named=False, is_root=True) for name in rendering.manifest_files]
        result.files += [File(name, named=False, is_unused=True) for name in rendering.other_files]
        made = (item for item in rendering.objects if item.origin.deployer or item.origin.root not in plain)
        result.documents += documents_of(made)
        result.unjudged += rendering.unjudged
        result.notes += _ignored_values(rendering)
        result.empty += [str(path) for path in within or [folder] if _gave_nothing(rendering, path, folder)]
    if options.excluded:
        result.notes.append(f"Left out by --exclude: {listed(options.excluded, limit=10)}.")
    return result


def _gave_nothing(rendering: Rendering, path: Path, folder: Path) -> bool:
    real = real_path(path)
    if not real.is_relative_to(real_path(folder)):  # a root of another folder
        return False
    names = {job.origin.root for job in rendering.jobs if job.objects or job.unjudged}
    return not any(real.is_relative_to(root) or root.is_relative_to(real) for root in map(real_path, names))


def documents_of(objects: Iterable[RenderedObject]) -> list[Document]:
    return [_document(item) for item in objects if item.kind != "CustomResourceDefinition"]


def _document(item: RenderedObject) -> RenderedDocument:
    data = item.data
    if isinstance(data.get("metadata"), dict) and not data["apiVersion"].startswith(keys.PREFIX):
        data = merged(data, {"metadata": {"namespace": item.namespace}})
    file, line = item.place()
    return RenderedDocument(data, file, "", 0, line, rendered=item)


def _ignored_values(rendering: Rendering) -> Iterator[str]:
    """A chart passes over a key that it does not know, and its pods then keep host users unnoticed."""

    def asks(data: object) -> bool:
        return any(steps[-1:] == ("hostUsers",) and value is False for steps, value in nodes(data))

    asking: set[Origin] = {origin for origin in rendering.origins if any(asks(v.data) for v in origin.values)}
    asking -= {item.origin for item in rendering.objects if item.origin in asking and asks(dig(item.data, "spec"))}
    if names := sorted({str(origin) for origin in asking}):
        yield f"The values say hostUsers: false, but nothing that the chart renders does: {listed(names, limit=10)}."
