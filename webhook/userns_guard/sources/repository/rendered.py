"""What rendering gives: objects, each with its origin, and what could not be rendered."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from userns_guard.documents.paths import Step, dig, steps_of
from userns_guard.documents.reader import Document
from userns_guard.model.wire import without_nulls
from userns_guard.sources.repository.charts import Chart
from userns_guard.sources.repository.errors import Place, RenderError
from userns_guard.sources.repository.lines import Snippet, follow, in_patches, in_values
from userns_guard.sources.repository.supplied import NOTHING, Supplied

T = TypeVar("T")


class Origin(Struct, eq=False):
    """One render: of a root, of a Flux Kustomization or HelmRelease, or of one source of an Argo CD Application."""

    root: str  # the kustomization's or chart's folder, or the manifest, that nothing else uses
    place: Place  # of the deployer, or of the root
    namespace: str  # for objects that name none
    deployer: "RenderedObject | None" = None  # None for a root itself
    source: tuple[Step, ...] = ()  # which of an Application's sources, as in ("spec", "sources", 1)
    cluster: str = ""  # where a deployer names another than its own
    overlay: Path | None = None  # the folder that Kustomize built
    chart: Chart | None = None
    release: str = ""
    values: list[Snippet] = []  # the later win
    patches: list[Snippet] = []  # in the order in which they apply
    incomplete: bool = False  # it was rendered without something that the repository does not hold

    def __str__(self) -> str:
        if self.deployer:
            return f"{self.deployer.kind} {self.deployer.namespace}/{self.deployer.name}"
        return self.root

    @property
    def deployer_kind(self) -> tuple[str, str] | None:
        return self.deployer.group_kind if self.deployer else None

    @property
    def deployers(self) -> list["RenderedObject"]:
        """Its own, the one that made that, and so on."""
        return [link.deployer for link in self.chain() if link.deployer]

    def chain(self) -> Iterator["Origin"]:
        """This render, the one that made its deployer, and so on up to the root."""
        yield self
        if self.deployer:
            yield from self.deployer.origin.chain()

    @property
    def key(self) -> tuple[Any, ...]:
        """The same for the same render after an edit."""
        return self.root, *((link.deployer.identity, link.source) for link in self.chain() if link.deployer)


class RenderedObject(Struct, eq=False):
    data: dict[str, Any]  # shared between renders, so nobody may change it
    origin: Origin
    written: Document | None = None  # the manifest that it was made from, unless a chart or a generator made it
    template: Path | None = None  # the chart's template that made it, where the repository holds that
    supplied: Supplied = NOTHING

    @property
    def kind(self) -> str:
        return str(self.data["kind"])

    @property
    def group_kind(self) -> tuple[str, str]:
        return group_kind(self.data)

    @property
    def name(self) -> str:
        return name_of(self.data)

    @property
    def names(self) -> set[str]:
        """Its own, and the one that it had before a kustomization renamed it."""
        return {self.name, name_of(self.written.data)} if self.written else {self.name}

    @property
    def namespace(self) -> str:
        return str(dig(self.data, "metadata", "namespace") or self.origin.namespace)

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return *self.group_kind, self.namespace, self.name

    @property
    def snippet(self) -> Snippet:
        return Snippet(self.data, self.place)

    def place(self, path: str | Sequence[Step] = ()) -> Place:
        """The line that a person would edit to change a field, or else that of whatever was rendered."""
        steps, origin = tuple(steps_of(path)), self.origin
        if steps and (patched := in_patches(origin.patches, self.data, steps, self.names)):
            return patched
        if self.written:
            return Place(self.written.source, self.written.line(follow(self.written.data, self.data, steps)[0]))
        if valued := in_values(origin.values, self.data, steps):
            return valued
        if self.template and origin.chart and not origin.deployer:
            return origin.chart.place_in(self.template, steps)
        return origin.place

    def spec(self, shape: type[T], *steps: Step) -> T:
        """Its spec, or another part, as a typed record."""
        steps = steps or ("spec",)
        try:
            return msgspec.convert(without_nulls(dig(self.data, *steps) or {}), shape, strict=False)
        except msgspec.ValidationError as error:
            cause, _, path = str(error).partition(" - at `$")
            steps = (*steps, *steps_of(path.rstrip("`")))
            raise RenderError(f"{'.'.join(map(str, steps))} is not valid: {cause}", self.place(steps)) from None


def objects_in(documents: Iterable[Document]) -> list[Document]:
    """The Kubernetes objects that the documents are, or that they list."""
    found = []
    for document in documents:
        data = document.data
        if isinstance(data, list) and not document.prefix:
            found += objects_in(map(document.part, range(len(data))))
        elif isinstance(dig(data, "kind"), str) and isinstance(dig(data, "apiVersion"), str):
            if data["kind"].endswith("List") and isinstance(data.get("items"), list):
                found += objects_in(document.part("items", index) for index in range(len(data["items"])))
            else:
                found.append(document)
    return found


def group_kind(data: Any) -> tuple[str, str]:
    return str(data["apiVersion"]).rpartition("/")[0], str(data["kind"])


def name_of(data: Any) -> str:
    return str(dig(data, "metadata", "name") or dig(data, "metadata", "generateName") or "")


def split_documents(output: str) -> list[str]:
    """What a program printed, as the text of each document."""
    return re.split(r"(?m)^---[ \t\r]*\n", output)
