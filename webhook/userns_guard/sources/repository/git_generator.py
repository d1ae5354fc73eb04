"""The folders and files that an ApplicationSet's Git generator chooses."""

from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from userns_guard.documents.paths import dig
from userns_guard.model.text import listed
from userns_guard.sources.repository.errors import OutOfReachError
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.tree import fixed_folder


class _Rule(NamedTuple):
    field: str  # directories or files
    pattern: str
    excludes: bool


class GitGenerator:
    def __init__(self, job: Job, generator: Snippet) -> None:
        self._job, self._tree, self._place = job, job.context.tree, generator.place(())
        self._tree.require_remote(str(dig(generator.data, "repoURL")))
        self._rules = [
            _Rule(field, str(PurePosixPath(str(dig(rule.data, "path")))), bool(dig(rule.data, "exclude")))
            for field in ("directories", "files")
            for rule in generator.items(field)
        ]
        self._wanted = [rule for rule in self._rules if not rule.excludes]
        self._top = next(filter(self._matches_from, self._tree.bases), self._tree.top)

    def chosen(self, field: str) -> list[PurePosixPath]:
        included: set[Path] = set()
        excluded: set[Path] = set()
        for rule in (rule for rule in self._rules if rule.field == field):
            (excluded if rule.excludes else included).update(self._matching(self._top, rule))
            if not rule.excludes:
                self._list_submodules(rule)
        self._job.used |= included & excluded  # left out on purpose, so they are no roots either
        return [PurePosixPath(path.relative_to(self._top)) for path in sorted(included - excluded)]

    def items_in(self, file: PurePosixPath) -> list[Any]:
        self._job.used.add(real := self._tree.find(self._top, f"./{file}"))
        data: Any = next((document.data for document in self._tree.documents(real)), {})
        return data if isinstance(data, list) else [data]

    def why_nothing_matches(self) -> str:
        """What it is meant for may be on another branch, or outside a sparse checkout. Empty if that cannot be so."""
        if not self._wanted:
            return "its git generator names no directories and no files"
        if self._matches_from(self._top) or all(map(self._is_kept_empty, self._wanted)):
            return ""
        what = "file" if self._wanted[0].field == "files" else "folder"
        cause = f"no {what} of this checkout matches {listed([rule.pattern for rule in self._wanted])}"
        return f"{cause}; correct the path, or check out what it is meant for"

    def _matches_from(self, top: Path) -> bool:
        return any(self._matching(top, rule) for rule in self._wanted)

    def _matching(self, top: Path, rule: _Rule) -> list[Path]:
        if rule.field == "files":
            return self._files(top, rule.pattern)
        # ** is no more than *, and hidden folders are left out.
        folders = filter(self._tree.is_folder, self._glob(top, rule.pattern.replace("**", "*")))
        return [path for path in folders if not any(part.startswith(".") for part in path.relative_to(top).parts)]

    def _files(self, top: Path, pattern: str) -> list[Path]:
        """As `git ls-files` matches: * crosses folders, and a folder stands for all that it holds."""
        files = {path: path.relative_to(top).as_posix() for path in self._glob(top, f"{fixed_folder(pattern)}**/*")}
        chosen = (path for path, name in files.items() if fnmatchcase(name, pattern) or name.startswith(f"{pattern}/"))
        # Argo CD can be set to match as a shell does, where **/ also stands for no folder at all.
        return [path for path in {*chosen, *self._glob(top, pattern)} if not self._tree.is_folder(path)]

    def _glob(self, top: Path, pattern: str) -> list[Path]:
        return [path for path in self._tree.glob(top, pattern) if path.is_relative_to(top)]

    def _is_kept_empty(self, rule: _Rule) -> bool:
        """Whether its folder holds only a placeholder, such as .gitkeep."""
        names = [path.name for path in self._tree.glob(self._top, f"{fixed_folder(rule.pattern)}*")]
        return bool(names) and all(name.startswith((".", "README")) for name in names)

    def _list_submodules(self, rule: _Rule) -> None:
        """One that is not checked out hides its matches, however many others there are."""
        for above in PurePosixPath(rule.pattern).parents:
            for why in filter(None, map(self._tree.why_empty, self._tree.glob(self._top, str(above)))):
                self._job.report(OutOfReachError(why, self._place))
