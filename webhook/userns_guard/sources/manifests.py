"""Sorts the documents in files into workloads, the cluster around them, a policy, and what is none of our business."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from userns_guard.documents.reader import Document, parse
from userns_guard.documents.strict import explain, read_strictly
from userns_guard.documents.yaml_stream import MAX_DEPTH, TOO_DEEP
from userns_guard.model import keys, wire
from userns_guard.model.cluster import CLAIMS, PARTS, Cluster, Part
from userns_guard.model.errors import InputError
from userns_guard.model.workload import (
    POD_SPEC_PATHS,
    ControllerObject,
    PodObject,
    Workload,
    pod_workload,
    template_workload,
)
from userns_guard.sources import snapshot
from userns_guard.sources.files import File
from userns_guard.sources.misspellings import check_fields, check_kind, is_meant_as_policy
from userns_guard.sources.policies import ChosenPolicy, policy_from_document

T = TypeVar("T")

_PARTS = {(part.api_version.rpartition("/")[0], part.kind): part for part in PARTS}
_OUR_KINDS = sorted({kind for _, kind in (*POD_SPEC_PATHS, *_PARTS)})
_MENTIONS_OUR_KIND = rf"""(?m)^(?:- |\s*")?kind"?\s*:\s*["']?(?:{"|".join(_OUR_KINDS)})\b"""
_DIRECTIVE = r"(?m)^[ \t]*(?:\{\{|\{%|<%|%\{|#@)"
_PLACEHOLDER = r"\{\{|\{%|<%|\$[{(\w]"


class Manifest(NamedTuple):
    workload: Workload
    document: Document


class Inventory(Struct):
    cluster: Cluster = field(default_factory=Cluster)
    manifests: list[Manifest] = []
    policies: list[Document] = []
    snapshots: list[snapshot.SnapshotHeader] = []
    # Every file's own record of each object in `cluster`: a repository often holds several with one name.
    versions: dict[tuple[Part, str], dict[str, Any]] = {}
    # Objects of other kinds that a caller asked to keep
    others: list[Document] = []
    files_read: int = 0
    skipped_files: Counter[str] = field(default_factory=Counter)  # by reason
    skipped_workloads: Counter[str] = field(default_factory=Counter)
    # What was in a folder, seems to be a workload or part of the cluster, and cannot be read. Never "clean".
    unreadable: list[InputError] = []

    def policy(self) -> ChosenPolicy | None:
        if len(self.policies) > 1:
            first = self.policies[0]
            cause = f"a second Policy, after {first.source}:{first.line()}; choose one with --policy"
            raise self.policies[1].error((), cause)
        return policy_from_document(self.policies[0]) if self.policies else None


def read_manifests(files: Iterable[File], namespace: str = "default", keep_kinds: Iterable[str] = ()) -> Inventory:
    """`namespace` is for objects that name none. A file that the user named and that cannot be read raises."""
    reader = _Reader(Inventory(), namespace, frozenset(keep_kinds))
    for file in files:
        reader.read(file)
    return reader.inventory


def add_record(cluster: Cluster, part: Part, key: str, record: Any) -> None:
    """The later wins, except that a bound claim says more than the manifest that it was made from."""
    store = cluster.store(part)
    if not (part is CLAIMS and key in store and store[key].volume and not record.volume):
        store[key] = record


def decode_document(document: Document, shape: type[T]) -> T:
    try:
        return wire.convert(document.data, shape)
    except msgspec.ValidationError as error:
        raise explain(document, error) from None
    except RecursionError:
        raise document.error((), TOO_DEEP) from None


class _Reader(Struct):
    inventory: Inventory
    namespace: str
    keep_kinds: frozenset[str]

    def read(self, file: File) -> None:
        if not file.may_hold_manifests:
            self.inventory.skipped_files["not YAML or JSON"] += 1
            return
        text = None
        try:
            text = file.text()
            documents = [item for document in parse(text, file.source) for item in _objects_in(document)]
        except InputError as error:
            self.inventory.skipped_files[self._set_aside(file, text, error)] += 1
            return
        if documents:
            self.inventory.files_read += 1
        else:
            self.inventory.skipped_files["no Kubernetes object"] += 1
        for document in documents:
            try:
                self._sort(document, alone=len(documents) == 1)
            except InputError as error:
                self.inventory.skipped_workloads[self._set_aside(file, text, error, ours=True)] += 1

    def _set_aside(self, file: File, text: str | None, error: InputError, *, ours: bool = False) -> str:
        """Returns the reason. Whole repositories hold much that was never meant for kubectl as it is."""
        if file.named:
            raise error
        if text is not None and _is_template(text, error, whole_file=not ours):
            return "a template that is not rendered"
        if ours or text is None or re.search(_MENTIONS_OUR_KIND, text):
            self.inventory.unreadable.append(error)
        return "cannot be read"

    def _sort(self, document: Document, *, alone: bool) -> None:
        api_version, kind = document.data["apiVersion"], document.data["kind"]
        group = api_version.rpartition("/")[0]
        if (group, kind) in POD_SPEC_PATHS:
            self._add_workload(document, group, kind)
        elif part := _PARTS.get((group, kind)):
            item = decode_document(document, part.shape)
            meta = item.metadata
            key = f"{meta.namespace or self.namespace}/{meta.name}" if part.namespaced else meta.name
            add_record(self.inventory.cluster, part, key, record := part.record(item))
            self.inventory.versions.setdefault((part, key), {})[document.source] = record
        elif is_meant_as_policy(api_version, kind):
            if alone and not document.prefix:  # its repeated keys and merges must mean what they do with --policy
                document = parse(document.text, document.source, unique_keys=True)[0]
            self.inventory.policies.append(document)
        elif kind == snapshot.KIND and api_version.startswith(keys.PREFIX):
            self.inventory.snapshots.append(header := read_strictly(document, snapshot.SnapshotHeader))
            self.inventory.cluster.unlisted |= {part.plural for part in PARTS if part.plural in header.unlisted}
        elif kind in self.keep_kinds:
            self.inventory.others.append(document)
        else:
            check_kind(document, holds_pod_template=(makes_pods := _holds_pod_template(document.data)))
            if makes_pods:
                self.inventory.skipped_workloads[f"{kind} of {api_version} is not a kind that we know"] += 1

    def _add_workload(self, document: Document, group: str, kind: str) -> None:
        if kind == "Pod":
            pod = decode_document(document, PodObject)
            workload = pod_workload(pod, pod.metadata.namespace or self.namespace)
        else:
            controller = decode_document(document, ControllerObject)
            workload = template_workload(group, kind, controller, controller.metadata.namespace or self.namespace)
        check_fields(document, POD_SPEC_PATHS[group, kind])
        if workload is None:
            self.inventory.skipped_workloads["no pod template, as in a patch"] += 1
        else:
            self.inventory.manifests.append(Manifest(workload, document))


def _objects_in(document: Document, depth: int = 0) -> Iterator[Document]:
    """Unwraps lists. A values file with a top-level `kind` has no apiVersion, and a JSON patch has neither."""
    data = document.data
    if depth > MAX_DEPTH:
        raise InputError(document.source, document.first_line, TOO_DEEP)
    if isinstance(data, list):
        for index in range(len(data) if depth == 0 else 0):
            yield from _objects_in(document.part(index), depth + 1)
    elif not isinstance(data, dict) or not isinstance(kind := data.get("kind"), str):
        return
    elif kind.endswith("List") and isinstance(items := data.get("items"), list):
        for index, item in enumerate(items):
            if isinstance(item, dict) and kind != "List":  # the API server leaves these out of a typed list's items
                item.setdefault("kind", kind.removesuffix("List"))
                item.setdefault("apiVersion", data.get("apiVersion"))
            yield from _objects_in(document.part("items", index), depth + 1)
    elif isinstance(data.get("apiVersion"), str):
        yield document
    elif kind in _OUR_KINDS and isinstance(data.get("metadata"), dict) and isinstance(data.get("spec"), dict):
        raise document.error((), f"this {kind} has no apiVersion")


def _is_template(text: str, error: InputError, *, whole_file: bool) -> bool:
    """Ordinary manifests hold $(NAME) and the like too, so a placeholder excuses only the line that it is on."""
    if whole_file and re.search(_DIRECTIVE, text):
        return True
    line = error.line or 1
    return re.search(_PLACEHOLDER, "".join(text.split("\n")[line - 1 : line])) is not None


def _holds_pod_template(data: Any) -> bool:
    for key in ("spec", "template", "spec", "containers"):
        data = data.get(key) if isinstance(data, dict) else None
    return isinstance(data, list)
