"""Writes a plan as Kustomize components, one a wave, for clusters that are changed only through Git."""

import os
import shutil
import tempfile
from pathlib import Path

from userns_guard.documents.writer import to_yaml
from userns_guard.migrate.movable import in_pod_spec
from userns_guard.migrate.plan import Plan, Wave
from userns_guard.migrate.target import RESOURCES
from userns_guard.model.errors import InputError


def check_empty(folder: Path) -> None:
    """An earlier plan's waves may be in use. Writing other workloads into them would move those unwatched."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(str(folder), None, "exists, and is not an empty folder; name a new one for the patches")


def write_patches(plan: Plan, folder: Path) -> None:
    """All of them, or none."""
    folder, width = Path(os.path.realpath(folder)), len(str(len(plan.waves)))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
        try:
            (draft := scratch / "patches").mkdir()
            for number, wave in enumerate(plan.waves, 1):
                _write_wave(wave, draft / f"wave-{number:0{width}}")
            draft.replace(folder)
        finally:
            shutil.rmtree(scratch)
    except OSError as error:
        raise InputError(str(folder), None, f"cannot be written: {error.strerror}") from None


def _write_wave(wave: Wave, folder: Path) -> None:
    folder.mkdir()
    names = []
    for step in wave.workloads:
        patch = {
            "apiVersion": RESOURCES[step.kind].api_version,
            "kind": step.kind,
            "metadata": {"name": step.name, "namespace": step.namespace},
        }
        names.append(f"{step.namespace}_{step.kind.lower()}_{step.name}.yaml")
        _dump(patch | in_pod_spec(step.kind, {"hostUsers": False}), folder / names[-1])
    component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
    _dump(component | {"patches": [{"path": name} for name in names]}, folder / "kustomization.yaml")


def _dump(data: object, path: Path) -> None:
    path.write_text(to_yaml(data), encoding="utf-8")
