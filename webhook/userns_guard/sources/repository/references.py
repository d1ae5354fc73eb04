"""Finds the sources, ConfigMaps and Secrets that Flux's objects refer to, among what has been rendered so far."""

import base64
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from userns_guard.documents.paths import dig, shared_start
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import RenderedObject

_GROUPS = "", "source.toolkit.fluxcd.io", "source.extensions.fluxcd.io"


class Reference(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class References:
    def __init__(self) -> None:
        self._objects: dict[Reference, list[RenderedObject]] = {}
        self.dropped_roots: set[str] = set()

    def add(self, objects: Iterable[RenderedObject]) -> None:
        for item in objects:
            if item.group_kind[0] not in _GROUPS:
                continue
            self._objects.setdefault(Reference(item.kind, item.namespace, item.name), []).append(item)
            for artifact in item.snippet.items("spec", "artifacts") if item.kind == "ArtifactGenerator" else ():
                made = Reference("ExternalArtifact", item.namespace, str(dig(artifact.data, "name")))
                self._objects.setdefault(made, []).append(item)

    def find(self, reference: Reference, user: RenderedObject) -> RenderedObject | None:
        """Where several clusters' folders define it, the one of the user's own root, or else of the nearest."""

        def nearness(item: RenderedObject) -> tuple[bool, int]:
            roots = [item.origin.root, user.origin.root]
            return roots[0] == roots[1], shared_start(*(PurePath(root).parts for root in roots))

        found = (item for item in self._objects.get(reference, ()) if item.origin.root not in self.dropped_roots)
        return max(found, key=nearness, default=None)


def entries_of(item: RenderedObject) -> dict[str, Snippet]:
    """What a ConfigMap or Secret holds, as text. What is encrypted, or not text, is None."""
    entries = {}
    for field in ("data", "stringData"):
        for key, value in data.items() if isinstance(data := item.data.get(field), dict) else ():
            text: str | None = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
            if item.kind == "Secret" and field == "data" and not is_encrypted(text):
                try:
                    text = base64.b64decode(str(text)).decode()
                except ValueError:
                    text = None
            entries[key] = Snippet(None if is_encrypted(text) else text, item.snippet.part(field, key).place)
    return entries


def is_encrypted(value: object) -> bool:
    return isinstance(value, str) and "ENC[AES256_GCM," in value
