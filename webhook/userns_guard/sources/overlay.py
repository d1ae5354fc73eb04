"""The cluster as it would be once some manifests were applied to it."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from operator import eq
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from userns_guard.model.cluster import CLAIMS, NAMESPACES, PARTS, STORAGE_CLASSES, VOLUMES, Cluster, Namespace, Part
from userns_guard.sources.manifests import Inventory, add_record


def lay_over(cluster: Cluster, applied: Cluster) -> None:
    for part in PARTS:
        for key, record in applied.store(part).items():
            # Applying a Namespace leaves the keys that it does not name, such as an operator's `require` label.
            if part is NAMESPACES and (known := cluster.namespaces.get(key)):
                record = Namespace(key, known.labels | record.labels, known.annotations | record.annotations)
            add_record(cluster, part, key, record)


def seen_from_each_file(cluster: Cluster, inventory: Inventory) -> Callable[[str], Cluster]:
    """Where files disagree on a claim, volume or class, a workload gets the one that is written nearest to it."""
    rivals: dict[Part, dict[str, dict[str, Any]]] = {}
    for (part, key), versions in inventory.versions.items():
        if part in (CLAIMS, VOLUMES, STORAGE_CLASSES) and len(records := set(versions.values())) > 1:
            in_force = cluster.store(part)[key]
            if in_force in records:  # else it is the cluster's own bound claim
                rivals.setdefault(part, {})[key] = versions

    def seen_from(source: str) -> Cluster:
        views = {part.attribute: _Nearest(by_key, source, part) for part, by_key in rivals.items()}
        return replace(cluster, **{name: ChainMap(view, getattr(cluster, name)) for name, view in views.items()})  # type: ignore[arg-type]

    return seen_from if rivals else lambda _: cluster


class _Nearest(Mapping[str, Any]):
    def __init__(self, rivals: dict[str, dict[str, Any]], source: str, part: Part) -> None:
        self._rivals, self._steps, self._part = rivals, PurePath(source).parts, part

    def __getitem__(self, key: str) -> Any:
        def rank(version: tuple[str, Any]) -> tuple[int, bool]:
            source, record = version
            shared = sum(takewhile(bool, map(eq, self._steps, PurePath(source).parts)))
            return shared, self._part is CLAIMS and bool(record.volume)

        return max(reversed(self._rivals[key].items()), key=rank)[1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rivals)

    def __len__(self) -> int:
        return len(self._rivals)
