"""A repository's files. Every read goes through here, so none leaves it, and edits can be tried in memory."""

import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from userns_guard.documents.paths import dig
from userns_guard.documents.reader import MIB, Document, parse, read_text
from userns_guard.model.errors import GuardError
from userns_guard.sources.files import NOT_SEARCHED
from userns_guard.sources.repository.errors import MissingFileError, OutOfReachError, RemoteFileError, RenderError

MAX_COPIED_BYTES = 64 * MIB
WILDCARD = re.compile(r"[*?\[]")

_REMOTE = re.compile(r"(?i)[a-z][a-z0-9+.-]*://|git::|[\w-]+@[\w.-]+[:/]|github\.com[:/]")
_RAW_FILE = r"^https://raw\.githubusercontent\.com/([^/]+/[^/]+)/(?:refs/heads/)?(?:main|master|HEAD)/"
_MAX_ALTERNATIVES = 1000


class Tree:
    """Paths given and returned are real: absolute, and with links resolved."""

    def __init__(self, folder: Path, top: Path | None = None) -> None:
        self._given = folder
        self.folder = self._base = real_path(folder)
        # An overlay's base and Flux's paths lie above the folder, when that is only part of a checkout.
        self.top = top or checkout_of(self.folder) or self.folder
        self.remotes = self._read_remotes()
        self._edits: dict[Path, str] = {}
        self._reads: set[Path] = set()
        self._documents: dict[tuple[Path, str | None], list[Document]] = {}

    def edited(self, edits: Mapping[Path, str]) -> "Tree":
        """The same files, but that these have another text. They need not exist."""
        tree = copy.copy(self)
        tree._edits = {real_path(path): text for path, text in edits.items()}
        return tree

    def recording(self, reads: set[Path]) -> "Tree":
        """The same files. Each one that is read, or looked for, is added to `reads`."""
        tree = copy.copy(self)
        tree._reads = reads
        return tree

    def whole(self) -> "Tree":
        """The whole checkout, with its files named as before."""
        tree = copy.copy(self)
        tree.folder = self.top
        return tree

    def seen_from(self, root: Path) -> "Tree":
        """For a root outside the folder that was given, Flux's and Argo CD's paths start only at the top."""
        if root.is_relative_to(self._base):
            return self
        tree = copy.copy(self)
        tree._given, tree._base = Path(self.name(self.top)), self.top
        return tree

    def name(self, path: Path) -> str:
        """The path as the user would write it."""
        if path.is_relative_to(self._base):
            return str(self._given / path.relative_to(self._base))
        return str(path) if self._given.is_absolute() else os.path.relpath(path)

    def find(self, base: Path, entry: str) -> Path:
        """The file or folder that a repository's text names."""
        if is_url(entry) and (own := self._own_path(entry)) is not None:
            base, entry = self.top, f"./{own}"
        elif is_url(entry):
            name = without_password(entry)
            raise RemoteFileError(f"{name} is remote, and is never fetched; copy it into the repository")
        if "\0" in entry:
            raise RenderError("a path holds a NUL character")
        path = real_path(base / entry)
        if not self.holds(path):
            linked = self.holds(Path(os.path.normpath(base / entry)))
            raise RenderError(f"{entry} {'is a link that leaves' if linked else 'is outside'} {self.name(self.top)}")
        if not (self.is_file(path) or self.is_folder(path)):
            raise MissingFileError(f"{entry} does not exist")
        return path

    def find_from_top(self, entry: str) -> Path:
        """A path as Flux and Argo CD give it."""
        entry = entry.lstrip("/") or "."
        return self.find(next((base for base in self.bases if os.path.lexists(base / entry)), self.top), entry)

    @property
    def bases(self) -> list[Path]:
        """Where Flux's and Argo CD's paths may start. The folder is first, as it may be a repository within another."""
        return [up for up in (self._base, *self._base.parents) if up.is_relative_to(self.top)]

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self.top) and ".git" not in path.relative_to(self.top).parts

    def is_file(self, path: Path) -> bool:
        self._reads.add(path)
        return path in self._edits or os.path.isfile(path)  # noqa: PTH113 (pathlib raises where a name is too long)

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)  # noqa: PTH112

    def entries(self, folder: Path) -> list[Path]:
        """What a folder holds, in order. Links are not resolved."""
        try:
            found = {*folder.iterdir(), *(path for path in self._edits if path.parent == folder)}
        except OSError as error:
            raise RenderError(f"{self.name(folder)} cannot be read: {error.strerror}") from None
        return sorted(path for path in found if path.name not in NOT_SEARCHED)

    def why_empty(self, folder: Path) -> str:
        """What to tell the user if the folder is a submodule without its files, or else ""."""
        with suppress(GuardError):
            if not self.entries(folder):
                paths = re.findall(r'(?m)^\s*path\s*=\s*"?(.+?)"?\s*$', self.text(self.find(self.top, ".gitmodules")))
                if folder in (self.top / path for path in paths):
                    way_out = "run `git submodule update --init`"
                    return f"{self.name(folder)} is a Git submodule that is not checked out; {way_out}"
        return ""

    def walk(self, folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, Path]]:
        """Every file below a folder: its path from there, and its real one."""
        for entry in self.entries(folder):
            is_plain = not entry.is_symlink() and (self.is_file(entry) or self.is_folder(entry))
            if not self.is_folder(real := entry if is_plain else self.find(folder, f"./{entry.name}")):
                yield Path(entry.name), real
            elif real != folder and real not in above:
                yield from ((entry.name / path, file) for path, file in self.walk(real, (*above, folder)))

    def glob(self, folder: Path, pattern: str) -> Iterator[Path]:
        """What matches, a folder's files first. * stays within a name, and ** stands for any number of folders."""
        name, _, rest = pattern.lstrip("/").partition("/")
        if not name:
            yield folder
        elif not WILDCARD.search(name):
            path = Path(os.path.normpath(folder / name))
            if "\0" not in name and self.holds(path) and (self.is_file(path) or self.is_folder(path)):
                yield from self.glob(path, rest)
        elif self.is_folder(folder) and self.holds(real_path(folder)):
            yield from self.glob(folder, rest or "*") if name == "**" else ()
            for entry in self.entries(folder):
                if name != "**" and fnmatchcase(entry.name, name.replace("[^", "[!")):
                    yield from self.glob(entry, rest)
                elif name == "**" and self.is_folder(entry) and not entry.is_symlink():
                    yield from self.glob(entry, pattern)

    def text(self, path: Path) -> str:
        self._reads.add(path)
        return self._edits[path] if path in self._edits else read_text(Path(self.name(path)))

    def content(self, path: Path) -> bytes:
        self._reads.add(path)
        if path in self._edits:
            return self._edits[path].encode()
        try:
            if path.stat().st_size > MAX_COPIED_BYTES:
                raise RenderError(f"{self.name(path)} is larger than the limit of {MAX_COPIED_BYTES // MIB} MiB")
            return path.read_bytes()
        except OSError as error:
            raise RenderError(f"{self.name(path)} cannot be read: {error.strerror}") from None

    def documents(self, path: Path) -> list[Document]:
        """They are shared between renders, so nobody may change them."""
        self._reads.add(path)
        key = path, self._edits.get(path)
        if key not in self._documents:
            self._documents[key] = parse(self.text(path), self.name(path))
        return self._documents[key]

    def value_in(self, file: Path, key: str) -> Any:
        """A key of a file's first document. None where it cannot be read, which whoever uses the file reports."""
        with suppress(GuardError, IndexError):
            return dig(self.documents(self.find(file.parent, file.name))[0].data, key)
        return None

    def is_remote(self, url: str) -> bool:
        """Whether the URL is one of this repository's Git remotes, by any protocol."""
        return _address(url) in self.remotes

    def require_remote(self, url: str) -> None:
        if not self.is_remote(url):
            cause = f"its source is {url}, which is not a Git remote of this repository"
            raise OutOfReachError(f"{cause}; check that one too")

    def _own_path(self, url: str) -> str | None:
        """The path that a URL names in this repository's default branch, as a Git address or as GitHub's raw file."""
        address = re.sub(r"\?ref=(?:main|master|HEAD)$", "", url.removeprefix("git::"))
        address = re.sub(_RAW_FILE, r"github.com/\1/", address)
        parts = address.split("/")
        for end in range(2, len(parts) if "?" not in address else 0):
            if self.is_remote("/".join(parts[:end])):
                return "/".join(parts[end:]).strip("/")
        return None

    def _read_remotes(self) -> set[str]:
        git = self.top / ".git"
        with suppress(OSError, ValueError):
            if git.is_file():  # a worktree or a submodule
                git = self.top / git.read_text().removeprefix("gitdir:").strip()
            if (git / "commondir").is_file():
                git /= (git / "commondir").read_text().strip()
            sections = re.findall(r"(?ms)^\s*\[remote .*?(?=^\s*\[|\Z)", (git / "config").read_text(errors="replace"))
            return {_address(url) for url in re.findall(r'(?m)^\s*(?:push)?url\s*=\s*"?([^"\s]+)', "".join(sections))}
        return set()


def real_path(path: str | Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on links that form a loop."""
    return Path(os.path.realpath(path))


def checkout_of(folder: Path) -> Path | None:
    """The top of the Git checkout that a folder is in."""
    return next((up for up in (folder, *folder.parents) if os.path.lexists(up / ".git")), None)


def is_url(entry: str) -> bool:
    return bool(_REMOTE.match(entry))


def fixed_folder(pattern: str) -> str:
    """The start of a glob, up to the last slash before any wildcard."""
    return "".join(WILDCARD.split(pattern)[0].rpartition("/")[:2])


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def _address(url: str) -> str:
    bare = re.sub(r"^(?:[a-z+]+://)?(?:[^/@]+@)?([^/:]*)(?::\d+(?=/))?[:/]+", r"\1/", url.strip().lower())
    return bare.rstrip("/").removesuffix(".git")


def alternatives(pattern: str) -> list[str]:
    """What a glob's braces stand for: `{a,b}.yaml` gives a.yaml and b.yaml."""
    found, waiting = [], [pattern]
    while waiting:
        if group := re.search(r"\{([^{}]*)\}", text := waiting.pop()):
            waiting += (text[: group.start()] + choice + text[group.end() :] for choice in group[1].split(","))
        else:
            found.append(text)
        if len(found) + len(waiting) > _MAX_ALTERNATIVES:
            raise RenderError(f"the braces of a pattern stand for more than the limit of {_MAX_ALTERNATIVES:,} names")
    return sorted(set(found))
