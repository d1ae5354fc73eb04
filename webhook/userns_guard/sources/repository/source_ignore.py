"""The files that Flux keeps out of a Git source."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from userns_guard.sources.repository.rendered import RenderedObject
from userns_guard.sources.repository.tree import Tree

_FILE = ".sourceignore"
# Those of Flux's own patterns that could match a manifest. A source's `ignore` replaces them.
_DEFAULTS = (
    ".github/ .circleci/ .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml "
    "codeship-steps.yml .goreleaser.yml .sops.yaml .flux.yaml"
)


class SourceIgnore:
    def __init__(self, tree: Tree, source: RenderedObject | None) -> None:
        self._tree, self._top = tree, tree.find_from_top(".")
        own = source.snippet.text("spec", "ignore") if source else ""
        self._defaults = patterns([] if own else _DEFAULTS.split())
        self._own = patterns(own.splitlines())
        self._only = source.snippet.texts("spec", "sparseCheckout") if source else []
        self._by_folder: dict[Path, GitIgnoreSpec] = {}

    def hides(self, file: Path) -> bool:
        """The last pattern that matches decides, and those of a deeper folder come later."""
        top = self._top if file.is_relative_to(self._top) else self._tree.top
        name = file.relative_to(top)
        if self._only and not any(name.is_relative_to(folder) for folder in self._only):
            return True
        folders = [top / folder for folder in name.parents]
        rules = [(self._own, top), *((self._in(folder), folder) for folder in folders), (self._defaults, top)]
        results = (spec.check_file(file.relative_to(base).as_posix()).include for spec, base in rules)
        return next((result for result in results if result is not None), False)

    def _in(self, folder: Path) -> GitIgnoreSpec:
        if folder not in self._by_folder:
            text = self._tree.text(self._tree.find(folder, _FILE)) if self._tree.is_file(folder / _FILE) else ""
            self._by_folder[folder] = patterns(text.splitlines())
        return self._by_folder[folder]


def patterns(lines: Iterable[str]) -> GitIgnoreSpec:
    """As in Git, a line that is no pattern matches nothing."""
    found = GitIgnoreSpec([])
    for line in lines:
        with suppress(ValueError):
            found += GitIgnoreSpec.from_lines([line])
    return found
