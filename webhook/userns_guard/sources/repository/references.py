"""Finds the sources, ConfigMaps and Secrets that deployers refer to, among what has been rendered so far."""

import base64
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

from userns_guard.documents.paths import dig, mapping, scalar_text, shared_start
from userns_guard.documents.reader import Document
from userns_guard.sources.repository.errors import Place
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import Origin, RenderedObject
from userns_guard.sources.repository.supplied import Supplied

# What a generated ConfigMap or Secret holds in place of a file that could not be had, and the key of an env file's
NOT_HELD = "userns-guard-file-not-held"
ANY_KEY = "USERNS_GUARD_ANY_KEY"

_GROUPS = "", "source.toolkit.fluxcd.io", "source.extensions.fluxcd.io"


class Reference(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Entry(NamedTuple):
    """One key of a ConfigMap or Secret."""

    text: Snippet
    supplied: Supplied
    why_unknown: str = ""  # said of the object, as in "is encrypted"


class References:
    """`given` are the cluster's own ConfigMaps and Secrets, for what the repository does not hold in the clear."""

    def __init__(self, given: Iterable[Document]) -> None:
        self._objects: dict[Reference, list[RenderedObject]] = {}
        origins = ((Origin(each.source, Place(*each.place()), ""), each) for each in given)
        items = (RenderedObject(each.data, origin, each) for origin, each in origins)
        self._given = {_reference_to(item): item for item in items}

    def add(self, objects: Iterable[RenderedObject]) -> None:
        for item in objects:
            if item.group_kind[0] not in _GROUPS:
                continue
            self._objects.setdefault(_reference_to(item), []).append(item)
            for artifact in item.snippet.items("spec", "artifacts") if item.kind == "ArtifactGenerator" else ():
                made = Reference("ExternalArtifact", item.namespace, str(dig(artifact.data, "name")))
                self._objects.setdefault(made, []).append(item)

    def drop(self, roots: set[str]) -> None:
        for items in self._objects.values() if roots else ():
            items[:] = [item for item in items if item.origin.root not in roots]

    def find(self, reference: Reference, user: RenderedObject) -> RenderedObject | None:
        """Where several clusters' folders define it, the one of the user's own root, or else of the nearest."""

        def nearness(item: RenderedObject) -> tuple[bool, int]:
            roots = [item.origin.root, user.origin.root]
            return roots[0] == roots[1], shared_start(*(PurePath(root).parts for root in roots))

        return max(self._objects.get(reference, ()), key=nearness, default=None)

    def entries(self, reference: Reference, user: RenderedObject) -> dict[str, Entry] | None:
        """What a ConfigMap or Secret holds, or None if there is none. A given one with no namespace suits any."""
        found = self.find(reference, user)
        given = self._given.get(reference) or self._given.get(reference._replace(namespace=""))
        if not (found and given):
            return _entries_of(item) if (item := found or given) else None
        own = _entries_of(found)
        known = {key: entry for key, entry in own.items() if not entry.why_unknown}
        return own if known == own else {key: own[key] for key in own.keys() - {ANY_KEY}} | _entries_of(given) | known

    def clusters(self, user: RenderedObject) -> list[tuple[RenderedObject, dict[str, Entry]]]:
        """The Secrets by which Argo CD knows its clusters."""
        secrets = sorted(reference for reference in {*self._objects, *self._given} if reference.kind == "Secret")
        found = ((self.find(each, user) or self._given.get(each), each) for each in secrets)
        return [(item, self.entries(each, user) or {}) for item, each in found if item and is_cluster_secret(item.data)]


def is_cluster_secret(data: Any) -> bool:
    return bool(dig(data, "metadata", "labels", "argocd.argoproj.io/secret-type") == "cluster")


def is_encrypted(value: object) -> bool:
    return isinstance(value, str) and "ENC[AES256_GCM," in value


def _reference_to(item: RenderedObject) -> Reference:
    return Reference(item.kind, item.namespace, item.name)


def _entries_of(item: RenderedObject) -> dict[str, Entry]:
    entries = {}
    for field in ("data", "stringData"):
        for key, value in mapping(item.data.get(field)).items():
            text = "" if value is None else scalar_text(value)
            why, supplied = "", item.supplied
            if item.kind == "Secret" and field == "data" and not is_encrypted(text):
                try:
                    text = base64.b64decode(text).decode()
                except ValueError:
                    why = "does not hold it as text"
            if is_encrypted(text):
                why = "is encrypted"
            elif text == NOT_HELD:
                why = "is made from a file that the repository does not hold"
            elif item.kind == "Secret":
                supplied |= Supplied(frozenset([text.replace("\n", "")]))
            entries[key] = Entry(Snippet(text, item.snippet.part(field, key).place), supplied, why)
    return entries
