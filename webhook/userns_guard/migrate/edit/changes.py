"""The places in a repository where a field of a rendered object, or a value of its chart, could be set.

Each function yields them with the most natural first. None is known to work until it has been rendered.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from userns_guard.documents.editor import with_data
from userns_guard.documents.paths import Steps, dig, with_value
from userns_guard.documents.reader import parse
from userns_guard.documents.writer import to_yaml
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.kustomize import kustomization_in
from userns_guard.sources.repository.rendered import Origin, RenderedObject, name_of
from userns_guard.sources.repository.tree import Tree
from userns_guard.sources.unjudged import APPLICATION, DEPLOYERS, FLUX_KUSTOMIZATION, HELM_RELEASE

Fields = Mapping[Steps, Any]  # values by their paths; an index one past a list's end appends


class Change(NamedTuple):
    """Fields to set in one document of one file."""

    file: Path
    document: int
    fields: Fields
    how: str = ""  # for the user, where it is not simply the object's own line

    def text_in(self, tree: Tree) -> str:
        name = tree.name(self.file)
        if not self.file.is_relative_to(tree.folder):
            raise InputError(name, None, f"it is outside {tree.name(tree.folder)}, and so is never changed")
        data = next((document.data for document in tree.documents(self.file) if document.index == self.document), None)
        if dig(data, "sops", "mac"):
            raise InputError(name, None, "it is encrypted with SOPS, and an edit would break its checksum")
        return with_data(tree.text(self.file), name, _with_fields(data, self.fields), self.document)


def in_object(tree: Tree, item: RenderedObject, fields: Fields) -> Iterator[Change]:
    """In the overlay's own patch or manifest, or else in a new patch. A base is left alone: others may use it."""
    origin, overlay = item.origin, item.origin.overlay
    yield from _in_own_patch(tree, item, fields)
    if item.written and (file := _real(item.written.source)).is_relative_to(overlay or tree.top):
        yield Change(file, item.written.index, _below(item.written.prefix, fields))
    if overlay is None:
        return
    if (found := kustomization_in(tree, overlay)) and (documents := tree.documents(file := _real(found))):
        for patch in _patches(item, fields, documents[0].data):
            yield Change(file, documents[0].index, _appended(documents[0].data, ("patches",), patch), "a patch")
    if (deployer := origin.deployer) and deployer.group_kind in (FLUX_KUSTOMIZATION, APPLICATION):
        steps = (*origin.source, "kustomize", "patches") if origin.source else ("spec", "patches")
        for patch in _patches(item, fields, dig(deployer.data, *steps[:-1])):
            changes = in_object(tree, deployer, _appended(deployer.data, steps, patch))
            yield from (change._replace(how=f"a patch in {deployer.kind} {deployer.name}") for change in changes)


def in_post_renderer(tree: Tree, item: RenderedObject, fields: Fields) -> Iterator[Change]:
    if not (release := item.origin.deployer) or release.group_kind != HELM_RELEASE:
        return
    last = len(release.snippet.items("spec", "postRenderers")) - 1
    for patch in _patches(item, fields, None):
        steps = "spec", "postRenderers", max(last, 0), "kustomize", "patches"
        changes = in_object(tree, release, _appended(release.data, steps, patch))
        yield from (change._replace(how="a postRenderers patch") for change in changes)


def in_values(tree: Tree, origin: Origin, values: Fields, values_file: Path | None = None) -> Iterator[Change]:
    """Where a release keeps its values. A chart's own values.yaml is edited only if nothing else deploys the chart."""
    deployer = origin.deployer
    if values_file:
        yield _in_file(tree, values_file, values)
    elif origin.overlay or not origin.chart:  # a chart that Kustomize renders is patched like any base
        return
    elif deployer and deployer.group_kind == HELM_RELEASE:
        yield from in_object(tree, deployer, _below(("spec", "values"), values))
    elif deployer:
        yield from _in_application(tree, origin, deployer, values)
    elif origin.chart.folder and tree.is_file(file := origin.chart.folder / "values.yaml"):
        yield _in_file(tree, _real(file), values)


def _in_application(tree: Tree, origin: Origin, application: RenderedObject, values: Fields) -> Iterator[Change]:
    """Argo CD reads valuesObject instead of values, if there are both. A parameter wins over either."""
    steps = *origin.source, "helm"
    options, defaults = dig(application.data, *steps), origin.chart and origin.chart.folder
    names = [dig(each.data, "name") for each in application.snippet.items(*steps, "parameters")]
    paths = {path: ".".join(str(step).replace(".", r"\.") for step in path) for path in values}
    if given := {path: names.index(name) for path, name in paths.items() if name in names}:
        fields: Fields = {("parameters", at, "value"): str(values[path]).lower() for path, at in given.items()}
        rest = _below(("valuesObject",), {path: value for path, value in values.items() if path not in given})
        yield from in_object(tree, application, _below(steps, {**fields, **rest}))
        return
    if isinstance(text := dig(options, "values"), str) and text and not dig(options, "valuesObject"):
        with suppress(InputError):  # the next way is tried
            data = next((document.data for document in parse(text, "")), None)
            edited = with_data(text, "", _with_fields(data, values))
            yield from in_object(tree, application, {(*steps, "values"): edited})
        return
    if dig(options, "valueFiles") and not dig(options, "valuesObject"):
        # A layer that is a whole file starts where that file's document does. The last one wins over the others.
        files = [(_real(layer.place(()).file), layer.data) for layer in origin.values]
        for file, data in files[::-1]:
            if (not defaults or file != defaults / "values.yaml") and _index_of(tree, file, data) is not None:
                yield _in_file(tree, file, values)
                break
    yield from in_object(tree, application, _below((*steps, "valuesObject"), values))


def _in_file(tree: Tree, file: Path, fields: Fields) -> Change:
    return Change(file, max((document.index for document in tree.documents(file)), default=0), fields)


def _in_own_patch(tree: Tree, item: RenderedObject, fields: Fields) -> Iterator[Change]:
    """A patch file of the overlay that sets the field already, or that adjusts the release."""
    names = item.name, name_of(item.written.data) if item.written else item.name
    for patch in reversed(item.origin.patches):
        kind = dig(patch.target, "kind") or dig(patch.data, "kind")
        if not isinstance(patch.data, dict) or kind != item.kind:
            continue
        # A patch replaces a whole list, so it takes a release's postRenderers only if it has them, or nothing does.
        paths = [steps[:2] if item.group_kind in DEPLOYERS else steps for steps in fields]
        is_new = item.group_kind in DEPLOYERS and all(dig(item.data, *steps) is None for steps in paths)
        is_named = (dig(patch.target, "name") or name_of(patch.data)) in names
        if is_named and (is_new or all(dig(patch.data, *steps) is not None for steps in paths)):
            file = _real(patch.place(()).file)
            index = _index_of(tree, file, patch.data)
            if index is not None and file.is_relative_to(item.origin.overlay or tree.top):
                yield Change(file, index, fields)


def _patches(item: RenderedObject, fields: Fields, kustomization: Any) -> Iterator[dict[str, Any]]:
    """A patch applies before its kustomization's namePrefix and namespace, so the object may go by another name."""
    prefix, suffix = (str(dig(kustomization, key) or "") for key in ("namePrefix", "nameSuffix"))
    name = item.name.removeprefix(prefix).removesuffix(suffix)
    targets: list[dict[str, str]] = [{"kind": item.kind, "name": name}]
    targets.append(targets[0] | {"namespace": item.namespace})
    if item.written:
        targets.append({"kind": item.kind, "name": name_of(item.written.data)})
    head = {"apiVersion": item.data["apiVersion"], "kind": item.kind, "metadata": {"name": name}}
    bodies: list[Any] = [_operations(item.data, fields)]
    # An operation that adds a whole mapping would replace the one that a base or a chart gains later.
    if not any(isinstance(step, int) for steps in fields for step in steps):
        has_parents = all(isinstance(dig(item.data, *steps[:-1]), dict) for steps in fields)
        bodies.insert(has_parents, _with_fields(head, fields))
    for body in bodies:
        for position, target in enumerate(targets):
            if target not in targets[:position]:
                yield {"target": target, "patch": to_yaml(body)}


def _operations(data: Any, fields: Fields) -> list[dict[str, Any]]:
    operations = []
    for steps, value in fields.items():
        depth = next((n for n in range(1, len(steps)) if dig(data, *steps[:n]) is None), len(steps))
        parts = [str(step).replace("~", "~0").replace("/", "~1") for step in steps[:depth]]
        if isinstance(steps[depth - 1], int):
            parts[-1] = "-"
        added = with_value(None, steps[depth:], value)
        operations.append({"op": "add", "path": "/" + "/".join(parts), "value": added})
        data = with_value(data, steps, value)
    return operations


def _index_of(tree: Tree, file: Path, data: Any) -> int | None:
    documents = tree.documents(file) if tree.is_file(file) else []
    return next((document.index for document in documents if document.data == data), None)


def _appended(data: Any, steps: Steps, item: Any) -> Fields:
    return {(*steps, len(dig(data, *steps) or ())): item}


def _below(prefix: Steps, fields: Fields) -> Fields:
    return {(*prefix, *steps): value for steps, value in fields.items()}


def _with_fields(data: Any, fields: Fields) -> Any:
    for steps, value in fields.items():
        data = with_value(data, steps, value)
    return data


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
