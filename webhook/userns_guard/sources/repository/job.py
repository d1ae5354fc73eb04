"""One root or deployer being rendered: what it may use, and what it has found so far."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.documents.paths import Step, Steps, merged, with_value
from userns_guard.documents.reader import Document
from userns_guard.model.errors import InputError
from userns_guard.model.text import shorten
from userns_guard.sources.files import RenderOptions
from userns_guard.sources.repository.charts import ChartStore
from userns_guard.sources.repository.errors import OutOfReachError, Place, RenderError
from userns_guard.sources.repository.fields import unfollowed_fields
from userns_guard.sources.repository.programs import Programs
from userns_guard.sources.repository.references import References
from userns_guard.sources.repository.rendered import Origin, RenderedObject
from userns_guard.sources.repository.supplied import NOTHING, Supplied
from userns_guard.sources.repository.tree import Tree, without_password
from userns_guard.sources.unjudged import WITHHELD, Unjudged

_MAX_REASON = 500


class RenderContext(Struct, frozen=True):
    """What all the jobs of one rendering share."""

    tree: Tree
    programs: Programs
    charts: ChartStore
    references: References
    options: RenderOptions
    validate: bool  # values against their chart's schema
    attempt: int  # a program runs once for the same input and attempt
    api_versions: tuple[str, ...] = ()  # that the cluster evidently serves, for a chart's Capabilities
    trial: tuple[Origin, dict[str, Any]] | None = None  # a release, and values to try on top of its own
    flux_version: tuple[int, ...] = ()  # major and minor, where the repository names them

    @property
    def has_older_flux(self) -> bool:
        """Since 2.9, Flux post-renders hooks and fails on an unset variable."""
        return () < self.flux_version < (2, 9)


class Job(Struct, eq=False):
    context: RenderContext
    origin: Origin
    kind: str
    name: str
    work: Callable[["Job"], list[RenderedObject]]
    objects: list[RenderedObject] = []
    origins: list[Origin] = []
    unjudged: list[Unjudged] = []
    used: set[Path] = set()  # files and folders, none of which is a root any more
    reads: set[Path] = set()  # every file that it read or looked for
    manifests: list[Document] = []  # that went in, so that a failed render can say what is lost with it
    supplied: Supplied = NOTHING  # to its deployer, and to what that refers to

    def __post_init__(self) -> None:
        self.context = replace(self.context, tree=self.context.tree.recording(self.reads))
        self.supplied = self.origin.deployer.supplied if self.origin.deployer else NOTHING

    def with_values(self, release: Origin, values: Mapping[Steps, Any]) -> list[RenderedObject]:
        """What it would make if one of its releases had these values too, wherever they were written."""
        origin = replace(self.origin, values=[], patches=[])
        more = reduce(merged, (with_value({}, *each) for each in values.items()))
        context = replace(self.context, trial=(release, more))
        try:
            return self.work(Job(context, origin, self.kind, self.name, self.work))
        except (RenderError, InputError):
            return []

    def values_for(self, origin: Origin, values: dict[str, Any]) -> dict[str, Any]:
        """The values that Helm is given."""
        if not self.context.trial:
            return values
        tried, more = self.context.trial
        return merged(values, more) if (tried.source, tried.release) == (origin.source, origin.release) else values

    def uses(self, item: RenderedObject) -> None:
        """Notes a deployer or a source that the render follows, and lists what it cannot follow of it."""
        self.supplied |= item.supplied
        for steps, why in unfollowed_fields(item.kind, item.data.get("spec")):
            self.lacks(item.place(("spec", *steps)), why)
        self.needs(item)

    def needs(self, item: RenderedObject) -> None:
        """Lists an object if its verdict may depend on a variable that is not known."""
        if found := next(item.supplied.needed_by(item.data), None):
            self.lacks(item.place(found[0]), f"{item.kind} {item.name} needs {found[1]}")

    def report(self, error: RenderError | InputError) -> None:
        """Lists something that was not rendered."""
        if isinstance(error, InputError):
            error = RenderError(error.cause, Place(error.source, error.line or 1), discreet="it cannot be read")
        failed = not (isinstance(error, OutOfReachError) or self.supplied.stood_for(error.cause))
        cause = f"{error.discreet}; {WITHHELD}" if error.discreet and self.supplied.secrets else error.cause
        self._list(error.place or self.origin.place, cause, failed=failed)

    def lacks(self, place: Place, cause: str) -> None:
        """Lists something without which the render goes on."""
        self.origin.incomplete = True
        self._list(place, cause, failed=False)

    def _list(self, place: Place, cause: str, *, failed: bool) -> None:
        reason = shorten(re.sub(r"\s+", " ", without_password(self.supplied.masked(cause))), _MAX_REASON)
        # Only a release is known to keep to one namespace.
        namespace = self.origin.namespace if self.kind == "HelmRelease" and self.origin.release else ""
        self.unjudged.append(Unjudged(*place, self.kind, self.name, reason, failed, namespace))


class Rendering(Struct):
    objects: list[RenderedObject] = []
    unjudged: list[Unjudged] = []
    manifest_files: list[str] = []  # the roots that are plain manifests, and deployed just as they are written
    other_files: list[str] = []  # what no root uses, and is no root itself: values files, broken YAML, READMEs
    jobs: list[Job] = []
    done: list[Job] = []  # those too whose root was dropped, so that a later rendering need not repeat them
    edits: dict[Path, str] = {}  # the texts that it was made with, in place of those on disk

    @property
    def origins(self) -> list[Origin]:
        """Every render that succeeded."""
        return [origin for job in self.jobs for origin in job.origins]


@contextmanager
def blamed_on(item: RenderedObject, *steps: Step) -> Iterator[None]:
    """Gives an error that has no place of its own that of a field."""
    try:
        yield
    except RenderError as error:
        raise error.at(item.place(steps)) from None
