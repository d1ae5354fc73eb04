"""From a field of a rendered object back to the line that a person would edit."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from userns_guard.documents.paths import Step, Steps, dig, nodes
from userns_guard.documents.reader import Document, parse
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.errors import Place


class Snippet(Struct, frozen=True):
    """A patch or a set of values, and where each part of it is written."""

    data: Any
    place: Callable[[Steps], Place]
    target: Any = None  # a patch's

    @classmethod
    def of(cls, document: Document, target: Any = None) -> "Snippet":
        return cls(document.data, lambda steps: Place(document.source, document.line(steps)), target)

    def part(self, *steps: Step) -> "Snippet":
        return Snippet(dig(self.data, *steps), lambda more: self.place((*steps, *more)))

    def items(self, *steps: Step) -> list["Snippet"]:
        found = dig(self.data, *steps)
        return [self.part(*steps, index) for index in range(len(found))] if isinstance(found, list) else []

    def text(self, *steps: Step) -> str:
        """Empty where nothing is written."""
        return str(dig(self.data, *steps) or "")

    def texts(self, *steps: Step) -> list[str]:
        return [str(item.data) for item in self.items(*steps)]

    def only(self, *keys: str) -> "Snippet":
        """Those of these keys that are set."""
        return Snippet({key: value for key in keys if (value := dig(self.data, key))}, self.place)

    def embedded(self, target: Any = None, *, exact: bool = True) -> list["Snippet"]:
        """The YAML documents in a text value. Unless `exact`, its lines are not the file's, as with base64."""

        def snippet(document: Document) -> Snippet:
            def place(steps: Steps) -> Place:
                file, line = self.place(())
                return Place(file, line + document.line(steps) if exact and "\n" in self.data else line or 1)

            return Snippet(document.data, place, target)

        try:
            return [snippet(document) for document in parse(self.data, "")]
        except InputError as error:
            file, line = self.place(())
            raise InputError(file, line + (error.line or 0) if exact else line, error.cause) from None


def follow(written: Any, rendered: Any, steps: Steps) -> tuple[Steps, bool]:
    """The same path in what was written, as far as it goes, and whether the whole field is written there.

    Patches reorder lists, so an item that has a name is found by it.
    """
    found: list[Step] = []
    for step in steps:
        rendered = dig(rendered, step)
        if isinstance(written, list) and (name := dig(rendered, "name")) is not None:
            step = next((i for i, item in enumerate(written) if _same(dig(item, "name"), name)), len(written))
        if (written := dig(written, step)) is None:
            return tuple(found), False
        found.append(step)
    return tuple(found), _same(written, rendered)


def in_patches(patches: Sequence[Snippet], rendered: Any, steps: Steps, names: set[str]) -> Place | None:
    """Where the last patch that sets the field does so. `names` are those that the object has had."""
    for patch in reversed(patches):
        if not _aims_at(patch, rendered["kind"], names):
            continue
        if isinstance(patch.data, dict):
            found, whole = follow(patch.data, rendered, steps)
            if whole:
                return patch.place(found)
        for operation in reversed(patch.items()):
            if place := _in_operation(operation, rendered, steps):
                return place
    return None


def in_values(values: Sequence[Snippet], rendered: Any, steps: Steps) -> Place | None:
    """The value that most likely made the field. Only a chart's templates know for certain."""
    field = dig(rendered, *steps)
    if field is None or not steps:
        return None
    around = [dig(rendered, "metadata"), *(dig(rendered, *steps[:end]) for end in range(len(steps)))]
    words = {*map(str, steps), *re.split(r"\W", " ".join(str(dig(part, "name")) for part in around).lower())}
    matches = [
        ((sum(1 if str(step).lower() in words or step in steps else -0.1 for step in path), order), snippet, path)
        for order, snippet in enumerate(values)
        for path, value in nodes(snippet.data)
        if path and _could_make(path[-1], value, steps[-1], field)
    ]
    if not matches:
        return None
    _, snippet, path = max(matches, key=lambda match: match[0])
    return snippet.place(path)


def _could_make(key: Step, value: Any, field_key: Step, field: Any) -> bool:
    if isinstance(field_key, int) and isinstance(name := dig(field, "name"), str):  # a volume, or a container
        if isinstance(value, dict):
            return name in (key, value.get("name"))
        return bool(value) and value == dig(field, "persistentVolumeClaim", "claimName") and "laim" in str(key)
    if isinstance(field_key, int):
        return isinstance(key, int) and value == field
    return key == field_key and value not in ({}, []) and _same(value, field)


def _same(written: Any, rendered: Any) -> bool:
    if isinstance(written, dict | list):
        return type(written) is type(rendered)
    return bool(written == rendered) or (isinstance(written, str) and "${" in written)


def _aims_at(patch: Snippet, kind: str, names: set[str]) -> bool:
    aim = patch.target or {"kind": dig(patch.data, "kind"), "name": dig(patch.data, "metadata", "name")}
    return _may_match(dig(aim, "kind"), {kind}) and _may_match(dig(aim, "name"), names)


def _may_match(pattern: Any, names: set[str]) -> bool:
    """A target is a regular expression. One from a repository is never run here, so any but a plain list may match."""
    if not isinstance(pattern, str) or not re.fullmatch(r"[\w.|()^$-]+", pattern):
        return True
    return not names.isdisjoint(re.split(r"[|()^$]", pattern))


def _in_operation(operation: Snippet, rendered: Any, steps: Steps) -> Place | None:
    pointer = [part.replace("~1", "/").replace("~0", "~") for part in str(dig(operation.data, "path")).split("/")[1:]]
    pairs = zip(pointer, steps, strict=False)
    if len(pointer) > len(steps) or not all(part in (str(step), "-") for part, step in pairs):
        return None
    value, there = dig(operation.data, "value"), dig(rendered, *steps[: len(pointer)])
    found, whole = follow(value, there, steps[len(pointer) :])
    return operation.place(("value", *found)) if whole and dig(value, "name") == dig(there, "name") else None
