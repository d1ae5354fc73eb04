"""The Applications that an ApplicationSet makes, where the repository and the cluster's Secrets decide that."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec import Struct

from userns_guard.documents.paths import dig, mapping, merged, nodes, scalar_text
from userns_guard.model.errors import InputError
from userns_guard.model.selectors import LabelSelector
from userns_guard.model.wire import convert
from userns_guard.sources.repository.argo import LOCAL_CLUSTER, LOCAL_SERVER
from userns_guard.sources.repository.errors import OutOfReachError, RenderError
from userns_guard.sources.repository.git_generator import GitGenerator
from userns_guard.sources.repository.go_templates import Parameters, Templates
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import RenderedObject
from userns_guard.sources.repository.supplied import Supplied

MAX_APPLICATIONS = 2000


def render_application_set(job: Job, deployer: RenderedObject) -> list[RenderedObject]:
    spec = deployer.snippet.part("spec")
    if not isinstance(dig(spec.data, "template", "metadata"), dict):
        raise RenderError("spec.template has no metadata")
    written = None
    if deployer.written and dig(deployer.written.data, "spec", "template"):
        written = deployer.written.part("spec", "template")
    head = {
        "apiVersion": deployer.data["apiVersion"],
        "kind": "Application",
        "metadata": {"namespace": deployer.namespace},
    }
    is_strict = "missingkey=error" in spec.texts("goTemplateOptions")
    templates = Templates(job, spec.data.get("goTemplate") is True, is_strict)
    generators, applications = _Generators(job, deployer, templates), []
    for generator in spec.items("generators"):
        try:
            found = generators.parameters(generator)
            own = next(filter(None, (dig(part, "template") for part in mapping(generator.data).values())), None)
            made = templates.filled(merged(spec.data["template"], _without_empty(mapping(own))), found)
            for data, patch in zip(made, templates.filled(spec.data.get("templatePatch") or "", found), strict=True):
                changes = Snippet(str(patch), lambda _: spec.place(("templatePatch",))).embedded(exact=False)
                for change in changes:
                    data = merged(data, mapping(change.data))
                applications.append(RenderedObject(merged(data, head), job.origin, written))
        except RenderError as error:
            job.report(error.at(generator.place(())))
        except InputError as error:
            job.report(error)
    for unmatched in generators.unmatched:
        job.report(unmatched)
    return applications


def needs_clusters(deployer: RenderedObject) -> bool:
    return any(steps[-1:] == ("clusters",) for steps, _ in nodes(dig(deployer.data, "spec", "generators")))


class _Generators(Struct):
    job: Job
    deployer: RenderedObject
    templates: Templates
    unmatched: list[OutOfReachError] = []  # for each Git generator that matches nothing

    def parameters(self, generator: Snippet) -> list[Parameters]:
        """One set for each Application."""
        kinds = {
            "list": self._list,
            "clusters": self._clusters,
            "git": self._git,
            "matrix": self._matrix,
            "merge": self._merge,
        }
        # Any other generator has been listed with the fields that are not followed.
        made = (each for kind in mapping(generator.data) if kind in kinds for each in kinds[kind](generator.part(kind)))
        if len(found := list(islice(made, MAX_APPLICATIONS + 1))) > MAX_APPLICATIONS:
            raise RenderError(f"it makes more than the limit of {MAX_APPLICATIONS:,} Applications")
        selector = _selector(generator)
        return [parameters for parameters in found if selector.selects(_flat(parameters))]

    def _list(self, generator: Snippet) -> Iterator[Parameters]:
        more = generator.part("elementsYaml")
        documents = more.embedded(exact=False) if isinstance(more.data, str) else []
        for element in (*generator.items("elements"), *(item for each in documents for item in each.items())):
            yield self._shaped(mapping(element.data))

    def _matrix(self, generator: Snippet) -> Iterator[Parameters]:
        if len(pair := generator.items("generators")) != 2:
            raise RenderError("a matrix must have two generators")
        firsts = self.parameters(pair[0])
        # The second generator's `values` may also name its own parameters, so they are filled in with both.
        parts = mapping(pair[1].data)
        values = {kind: {"values": part["values"]} for kind, part in parts.items() if dig(part, "values")}
        rest = {kind: part | {"values": None} if kind in values else part for kind, part in parts.items()}
        earlier, has_made_any = len(self.unmatched), False
        for first, filled in zip(firsts, self.templates.filled(rest, firsts), strict=True):
            seconds = [merged(each, first) for each in self.parameters(Snippet(filled, pair[1].place))]
            for own in values.values():
                seconds = [merged(each, first) for each in self._with_values(own, seconds)]
            has_made_any |= bool(seconds)
            yield from seconds
        if has_made_any:  # its pattern is right, and some clusters or teams just have nothing
            del self.unmatched[earlier:]

    def _merge(self, generator: Snippet) -> Iterator[Parameters]:
        names = generator.texts("mergeKeys")

        def by_key(inner: Snippet) -> dict[tuple[str | None, ...], Parameters]:
            return {tuple(map(_flat(each).get, names)): each for each in self.parameters(inner)}

        base, *overrides = [*map(by_key, generator.items("generators"))] or [{}]
        for key, parameters in base.items():
            for override in overrides:
                parameters = merged(parameters, override.get(key, {}))
            yield parameters

    def _clusters(self, generator: Snippet) -> Iterator[Parameters]:
        selector, secrets = _selector(generator), self.job.context.references.clusters(self.deployer)
        found = []
        for secret, entries in secrets:
            metadata = {key: mapping(dig(secret.data, "metadata", key)) for key in ("labels", "annotations")}
            if not selector.selects(_flat(metadata["labels"])):
                continue
            named = {key: entries[key] for key in ("name", "server", "project") if key in entries}
            if why := next((entry.why_unknown for entry in named.values() if entry.why_unknown), ""):
                self.job.lacks(generator.place(()), f"the cluster Secret {secret.name} {why}; give it with --from")
                continue
            fields = {key: entry.text.data for key, entry in named.items()}
            found.append(_cluster(**fields) | {"metadata": metadata})
            # Its name is not masked, as Applications go by it.
            self.job.supplied |= Supplied(frozenset([fields.get("server", "")]))
        if selector == LabelSelector() and not any(each["server"] == LOCAL_SERVER for each in found):
            found.append(_cluster(LOCAL_CLUSTER, LOCAL_SERVER))
        if not secrets:
            self.job.origin.incomplete = True  # Argo CD may know other clusters, which no edit may take for rendered
        if not found:
            self.job.lacks(generator.place(()), "no cluster Secret matches its selector; give them with --from")
        found = self._with_values(generator.data, [*map(self._shaped, found)])
        yield from [{"clusters": found}] if dig(generator.data, "flatList") else found

    def _git(self, generator: Snippet) -> Iterator[Parameters]:
        git, found = GitGenerator(self.job, generator), []
        if why := git.why_nothing_matches():
            self.unmatched.append(OutOfReachError(why, generator.place(())))
        prefix = generator.text("pathParamPrefix")
        for folder in git.chosen("directories"):
            found.append(self._of_path(folder, "", prefix))
        for file in git.chosen("files"):
            for item in git.items_in(file):
                found.append(self._shaped(mapping(item)) | self._of_path(file.parent, file.name, prefix))
        yield from self._with_values(generator.data, found)

    def _of_path(self, folder: PurePosixPath, file: str, prefix: str) -> Parameters:
        names = {"basename": folder.name or "."} | ({"filename": file} if file else {})
        names |= {f"{key}Normalized": _normalized(name) for key, name in names.items()}
        segments = str(folder).split("/")
        if self.templates.is_go:
            nested = {"path": {"path": str(folder), "segments": segments, **names}}
            return {prefix: nested} if prefix else nested
        key = f"{prefix}.path" if prefix else "path"
        return {key: str(folder), **_flat({key: names}), **{f"{key}[{i}]": part for i, part in enumerate(segments)}}

    def _with_values(self, generator: Any, found: list[Parameters]) -> list[Parameters]:
        if not (values := dig(generator, "values")):
            return found
        filled = self.templates.filled({"values": values}, found)
        return [parameters | self._shaped(own) for parameters, own in zip(found, filled, strict=True)]

    def _shaped(self, data: dict[str, Any]) -> Parameters:
        return data if self.templates.is_go else _flat(data)


def _cluster(name: str = "", server: str = "", project: str = "") -> Parameters:
    return {"name": name, "nameNormalized": _normalized(name), "server": server, "project": project}


def _selector(generator: Snippet) -> LabelSelector:
    try:
        return convert(dig(generator.data, "selector") or {}, LabelSelector)
    except msgspec.ValidationError as error:
        raise RenderError(f"its selector is not valid: {error}", generator.place(("selector",))) from None


def _normalized(name: str) -> str:
    return re.sub(r"[^a-z0-9.-]", "-", name.lower())[:253].strip("-.")


def _flat(data: Any) -> dict[str, str]:
    scalars = ((steps, value) for steps, value in nodes(data) if isinstance(value, str | int | float))
    return {".".join(map(str, steps)): scalar_text(value) for steps, value in scalars}


def _without_empty(data: dict[str, Any]) -> dict[str, Any]:
    """A generator's template must have some fields, and leaves them empty to keep those of the set's."""
    return {key: _without_empty(value) if isinstance(value, dict) else value for key, value in data.items() if value}
