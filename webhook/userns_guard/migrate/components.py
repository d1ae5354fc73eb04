"""`migrate plan --patches`: one Kustomize component for each wave.

Kustomize applies a component before the overlay's namespace, namePrefix and nameSuffix. So a patch cannot name a
workload as the cluster does: its target matches the names that the workload may have had before those.
"""

import os
import tempfile
from collections.abc import Collection
from functools import reduce
from pathlib import Path
from typing import Any

from userns_guard.catalog.kinds import Kinds
from userns_guard.documents.writer import to_yaml
from userns_guard.migrate.plan_file import Plan, PlanEntry, Wave
from userns_guard.migrate.workload import Target
from userns_guard.model import keys
from userns_guard.model.errors import InputError

_NO_NAMESPACE = "default"  # what Kustomize takes it for


def check_empty(folder: Path) -> None:
    """Refuses a folder that holds an earlier plan's waves: they may be deployed, and would move workloads unwatched."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(str(folder), None, "exists, and is not an empty folder; name a new one for the patches")


class Components:
    """`known` holds every workload, planned or not, so that no patch can be taken for another's."""

    def __init__(self, known: Collection[Target], kinds: Kinds) -> None:
        self._kinds = kinds
        self._bearers: dict[tuple[str, str], list[Target]] = {}
        for target in known:
            for name in _earlier_names(target.name):
                self._bearers.setdefault((target.kind, name), []).append(target)

    def write(self, plan: Plan, folder: Path) -> None:
        """Writes the components of all waves, or of none."""
        folder, width = Path(os.path.realpath(folder)), len(str(len(plan.waves)))
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
                (draft := Path(scratch, "patches")).mkdir()
                for number, wave in enumerate(plan.waves, 1):
                    self._write_component(wave, draft / f"wave-{number:0{width}}")
                draft.replace(folder)
        except OSError as error:
            raise InputError(str(folder), None, f"cannot be written: {error.strerror}") from None

    def _write_component(self, wave: Wave, folder: Path) -> None:
        folder.mkdir()
        patches = []
        for entry in wave.workloads:
            name = f"{entry.namespace}_{entry.kind.lower()}_{entry.name}.yaml"
            (folder / name).write_text(to_yaml(self._patch(entry)), encoding="utf-8")
            patches.append({"path": name, "target": self._target(entry)})
        component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches}
        (folder / "kustomization.yaml").write_text(to_yaml(component), encoding="utf-8")

    def _patch(self, entry: PlanEntry) -> dict[str, Any]:
        """With a target, Kustomize ignores the patch's own version and name."""
        kind = self._kinds[entry.api_group, entry.kind]
        value: Any = False if kind.host_users_path else {keys.INJECT: "true"}
        steps = reversed((kind.host_users_path or kind.pod_labels_path).split("."))
        fields: dict[str, Any] = reduce(lambda inner, key: {key: inner}, steps, value)
        metadata = {"name": entry.name, "namespace": entry.namespace} | fields.pop("metadata", {})
        return {"apiVersion": f"{entry.api_group}/v1", "kind": entry.kind, "metadata": metadata, **fields}

    def _target(self, entry: PlanEntry) -> dict[str, str]:
        """Where several workloads of a namespace could have had a name, it is that of the one with the shortest."""
        names, elsewhere = [], set()
        for name in _earlier_names(entry.name):
            others = set(self._bearers.get((entry.kind, name), ())) - {entry.target}
            if all(len(other.name) > len(entry.name) for other in others if other.namespace == entry.namespace):
                names.append(name)
                elsewhere |= {other.namespace for other in others} - {entry.namespace}
        target = {"group": entry.api_group, "kind": entry.kind, "name": _any_of(names)}
        if elsewhere:
            target["namespace"] = _any_of(sorted({entry.namespace, _NO_NAMESPACE} - elsewhere))
        return target


def _earlier_names(name: str) -> list[str]:
    """The name, and what is left of it without a prefix or a suffix that ends or starts at a dash."""
    words = name.split("-")
    spans = ((start, end) for start in range(len(words)) for end in range(len(words), start, -1))
    return [*dict.fromkeys(filter(None, ("-".join(words[start:end]) for start, end in spans)))]


def _any_of(names: Collection[str]) -> str:
    return "^(" + "|".join(name.replace(".", r"\.") for name in names) + ")$"
