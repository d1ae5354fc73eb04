"""Runs `kustomize build` or `kubectl kustomize` on a scratch copy, and reads what it prints."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import msgspec

from userns_guard.documents.paths import dig
from userns_guard.documents.reader import parse
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.errors import RenderError
from userns_guard.sources.repository.job import RenderContext
from userns_guard.sources.repository.programs import ProgramError
from userns_guard.sources.repository.rendered import name_of, objects_in
from userns_guard.sources.unjudged import KUSTOMIZATION_NAMES

_ORIGIN = "config.kubernetes.io/origin"


def run_kustomize(context: RenderContext, files: dict[Path, bytes], start: Path, *, is_partial: bool) -> str:
    """Where a resource was left out, a patch that finds no object is taken to be for that, and hides nothing else."""

    def built(files: dict[Path, bytes]) -> str:
        return context.programs.once((start, context.attempt, *files.items()), lambda: _build(context, files, start))

    try:
        return built(files)
    except RenderError as error:
        if not (is_partial and "no matches for Id" in error.cause):
            raise
    return built(files | {path: _with_targets(path, files) for path in files if path.name == KUSTOMIZATION_NAMES[0]})


def _with_targets(path: Path, files: dict[Path, bytes]) -> bytes:
    """The same kustomization, in which each patch names its object as a target, since that may match nothing."""
    try:
        kustomization = msgspec.json.decode(files[path], type=dict[str, Any])
    except msgspec.DecodeError:  # a generator's file of that name
        return files[path]
    older = kustomization.pop("patchesStrategicMerge", None) or []
    entries = [{"path" if str(each).startswith("./") else "patch": each} for each in older]
    patches = []
    for entry in (*entries, *(kustomization.get("patches") or [])):
        file = files.get(Path(os.path.normpath(path.parent / str(dig(entry, "path")))), b"")
        documents = [] if dig(entry, "target") else parse(str(dig(entry, "patch") or file.decode()), str(path))
        patches += [entry | _targeted(item.data) for item in objects_in(documents)] or [entry]
    return msgspec.json.encode(kustomization | {"patches": patches})


def _targeted(patch: dict[str, Any]) -> dict[str, Any]:
    namespace = dig(patch, "metadata", "namespace")
    target = {"kind": patch["kind"], "name": re.escape(name_of(patch)), "namespace": namespace}
    return {"path": None, "patch": msgspec.json.encode(patch).decode(), "target": target}


def _build(context: RenderContext, files: dict[Path, bytes], start: Path) -> str:
    programs = context.programs
    if kustomize := programs.path_of("kustomize"):
        command = [kustomize, "build"]
    elif kubectl := programs.path_of("kubectl"):
        command = [kubectl, "kustomize"]
    else:
        raise RenderError("neither kustomize nor kubectl is on the PATH; install one to have kustomizations judged")
    copy = programs.folder_with(files)
    try:
        # The copy holds nothing that may not be read, and Flux too allows a file above the kustomization.
        return programs.run([*command, "--load-restrictor=LoadRestrictionsNone", str(copy / start)])
    except ProgramError as error:
        cause = _brief(error.cause).replace(str(copy), context.tree.name(context.tree.top))
        raise RenderError(f"kustomize build failed: {cause}", discreet="kustomize build failed") from None
    finally:
        shutil.rmtree(copy, ignore_errors=True)


def built_objects(text: str) -> list[tuple[dict[str, Any], str]]:
    """Each with the path of the file that Kustomize says it is from."""
    try:
        objects = [item.data for item in objects_in(parse(text, ""))]
    except InputError as error:
        summary = "an object cannot be read once it is built"
        raise RenderError(f"{summary}: {error.cause}", discreet=summary) from None
    found = []
    for data in objects:
        annotations = dig(data, "metadata", "annotations")
        origin = parse(str(annotations.pop(_ORIGIN, "")), "") if isinstance(annotations, dict) else []
        if annotations == {}:
            del data["metadata"]["annotations"]
        found.append((data, str(dig(origin[0].data, "path") or "") if origin else ""))
    return found


def _brief(errors: str) -> str:
    """The innermost cause, without the object or patch that Kustomize prints after it, which may be a Secret."""
    cause = re.split(r"(?m)^[Ee]rror: ", errors)[-1]
    cause = re.sub(r"(Failed to read kustomization file .*:)\s+", r"\1 ", cause)
    cause = re.sub(r"(?s)literal sources \[.*", "a generator has a literal that is not key=value", cause)
    cause = re.split(r"recursed accumulation of path '[^']*': ", cause)[-1]
    return re.split(r'\n|map\[|&?\{|\[patch: "|"?apiVersion:', cause)[0].rstrip(" :[")
