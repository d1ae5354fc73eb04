"""The Applications that an ApplicationSet makes, where the repository alone decides that."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from userns_guard.documents.paths import dig, merged, nodes
from userns_guard.sources.repository.argo import path_in
from userns_guard.sources.repository.errors import OutOfReachError, RenderError
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import RenderedObject

MAX_APPLICATIONS = 2000

Parameters = dict[str, str]  # by their dotted names, as in path.basename

_PLACEHOLDER = re.compile(r"\{\{-?([^{}]*?)-?\}\}")


def render_application_set(job: Job, deployer: RenderedObject) -> list[RenderedObject]:
    spec = deployer.snippet.part("spec")
    if spec.part("templatePatch").data:
        raise OutOfReachError("a templatePatch is not rendered", spec.place(("templatePatch",)))
    if not isinstance(dig(spec.data, "template", "metadata"), dict):
        raise RenderError("spec.template has no metadata")
    written = (
        deployer.written.part("spec", "template")
        if deployer.written and dig(deployer.written.data, "spec", "template")
        else None
    )
    head = {
        "apiVersion": deployer.data["apiVersion"],
        "kind": "Application",
        "metadata": {"namespace": deployer.namespace},
    }
    applications = []
    for generator in spec.items("generators"):
        try:
            if len(found := list(islice(_generated(job, generator, {}), MAX_APPLICATIONS + 1))) > MAX_APPLICATIONS:
                raise RenderError(f"it makes more than the limit of {MAX_APPLICATIONS:,} Applications")
            made = [merged(head, _filled(spec.data["template"], parameters)) for parameters in found]
        except RenderError as error:
            job.report(type(error)(error.cause, generator.place(())))
        else:
            applications += [RenderedObject(data, job.origin, written) for data in made]
    return applications


def _generated(job: Job, generator: Snippet, outer: Parameters) -> Iterator[Parameters]:
    kinds = sorted(generator.data) if isinstance(generator.data, dict) else []
    if len(kinds) != 1 or any(dig(generator.data, kinds[0], key) for key in ("template", "elementsYaml")):
        raise OutOfReachError("a generator with a selector, a template or elementsYaml is not rendered")
    if kinds == ["matrix"] and len(pair := generator.items("matrix", "generators")) == 2:
        for first in _generated(job, pair[0], outer):
            yield from (second | first for second in _generated(job, pair[1], outer | first))
    elif kinds == ["list"]:
        yield from (_flat(element.data) for element in generator.items("list", "elements"))
    elif kinds == ["git"]:
        git = generator.part("git")
        for parameters in _from_git(job, git, outer):
            yield parameters | _flat({"values": _filled(dig(git.data, "values"), outer | parameters)})
    else:
        raise OutOfReachError(f"its {kinds[0]} generator is not rendered; only list, git and matrix are")


def _from_git(job: Job, git: Snippet, outer: Parameters) -> Iterator[Parameters]:
    tree, top = job.context.tree, path_in(job, str(_filled(dig(git.data, "repoURL"), outer)), ".")
    for field in ("directories", "files"):
        rules = [(str(_filled(dig(r.data, "path"), outer)), dig(r.data, "exclude")) for r in git.items(field)]
        found = {path for pattern, exclude in rules if not exclude for path in _glob(job, top, pattern.split("/"))}
        for path in sorted(found):
            name = PurePosixPath(path.relative_to(top))
            if any(exclude and fnmatchcase(str(name), pattern) for pattern, exclude in rules):
                job.used.add(path)
            elif field == "directories" and path.is_dir():
                yield _of_path(name)
            elif field == "files" and not path.is_dir():
                job.used.add(real := tree.find(top, f"./{name}"))
                for data in (document.data for document in tree.documents(real)):
                    for item in data if isinstance(data, list) else [data]:
                        yield _flat(item) | _of_path(name.parent) | {"path.filename": name.name}


def _glob(job: Job, folder: Path, parts: list[str]) -> Iterator[Path]:
    if not parts:
        yield folder
    elif parts[0] in ("", "."):
        yield from _glob(job, folder, parts[1:])
    elif folder.is_dir() and not folder.is_symlink():
        yield from _glob(job, folder, parts[1:]) if parts[0] == "**" else ()
        for entry in job.context.tree.entries(folder):
            if fnmatchcase(entry.name, parts[0]) and not (entry.name.startswith(".") and parts[0].startswith("*")):
                yield from _glob(job, entry, parts if parts[0] == "**" else parts[1:])


def _of_path(path: PurePosixPath) -> Parameters:
    normalized = re.sub(r"[^a-z0-9.-]", "-", path.name.lower()).strip("-.")
    names = {
        "path": str(path),
        "path.path": str(path),
        "path.basename": path.name,
        "path.basenameNormalized": normalized,
    }
    for index, segment in enumerate(path.parts):
        names[f"path[{index}]"] = names[f"index .path.segments {index}"] = segment
    return names


def _flat(data: Any) -> Parameters:
    scalars = ((steps, value) for steps, value in nodes(data) if isinstance(value, str | int | float))
    return {".".join(map(str, steps)): str(v).lower() if isinstance(v, bool) else str(v) for steps, v in scalars}


def _filled(data: Any, parameters: Parameters) -> Any:
    def value_of(match: re.Match[str]) -> str:
        if (name := match[1].strip().removeprefix(".")) not in parameters:
            raise OutOfReachError(f"{match[0]} is not a plain parameter of the generator, and Go templates are not run")
        return parameters[name]

    if isinstance(data, dict):
        return {_filled(key, parameters): _filled(value, parameters) for key, value in data.items()}
    if isinstance(data, list):
        return [_filled(item, parameters) for item in data]
    return _PLACEHOLDER.sub(value_of, data) if isinstance(data, str) else data
