"""The places in a repository where a field of a rendered object, or a value of its chart, could be set.

Each function yields them with the most natural first. None is known to work until it has been rendered.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from userns_guard.documents.editor import with_data, with_documents
from userns_guard.documents.paths import Steps, dig, scalar_text, with_value
from userns_guard.documents.reader import parse
from userns_guard.documents.writer import to_yaml
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.argo import split_values_path
from userns_guard.sources.repository.kustomize import kustomization_in
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.rendered import Origin, RenderedObject, name_of
from userns_guard.sources.repository.supplied import NOTHING
from userns_guard.sources.repository.tree import Tree, real_path
from userns_guard.sources.unjudged import APPLICATION, APPLICATION_SET, DEPLOYERS, FLUX_KUSTOMIZATION, HELM_RELEASE

Fields = Mapping[Steps, Any]  # values by their paths; a path that ends in an index appends to that list


class Change(NamedTuple):
    """Fields to set in one document of one file."""

    file: Path
    document: int
    fields: Fields
    how: str = ""  # for the user, where it is not simply the object's own line
    patched: frozenset[object] = frozenset()  # the deployers that it changes by a patch, which a second could undo


def edited_text(tree: Tree, file: Path, changes: Iterable[Change]) -> str:
    before = _data_in(tree, file)
    after: dict[int, Any] = {}
    for change in changes:
        if dig(data := after.get(change.document, before.get(change.document)), "sops", "mac"):
            raise InputError(tree.name(file), None, "it is encrypted with SOPS, and an edit would break its checksum")
        after[change.document] = _with_fields(data, change.fields)
    return with_documents(tree.text(file) if tree.is_file(file) else "", tree.name(file), after)


def in_object(tree: Tree, item: RenderedObject, fields: Fields) -> Iterator[Change]:
    """In the overlay's own patch or manifest, or else in a new patch. A base is left alone: others may use it."""
    origin, overlay = item.origin, item.origin.overlay
    if is_generated(item):
        return
    yield from _in_own_patch(tree, item, fields)
    if item.written and (file := real_path(item.written.source)).is_relative_to(overlay or tree.top):
        yield Change(file, item.written.index, _below(item.written.prefix, fields))
    if overlay is None:
        return
    patched = frozenset([(origin.key, item.identity)] if item.group_kind in DEPLOYERS else [])
    if (found := kustomization_in(tree, overlay)) and (documents := tree.documents(file := real_path(found))):
        own = documents[0]
        for patch in _patches(item, fields, own.data):
            yield Change(file, own.index, _appended(own.data, ("patches",), patch), "a patch", patched)
    if (deployer := origin.deployer) and deployer.group_kind in (FLUX_KUSTOMIZATION, APPLICATION):
        if dig(deployer.data, *origin.source, "plugin") is not None:  # Argo CD refuses a kustomize block beside it
            return
        steps = (*origin.source, "kustomize", "patches") if origin.source else ("spec", "patches")
        for patch in _patches(item, fields, dig(deployer.data, *steps[:-1])):
            for change in in_object(tree, deployer, _appended(deployer.data, steps, patch)):
                how = f"a patch in {deployer.kind} {deployer.name}"
                yield change._replace(how=how, patched=change.patched | patched)


def is_generated(item: RenderedObject) -> bool:
    """By an ApplicationSet. Its template is never edited, as every later Application would inherit the change."""
    return item.origin.deployer_kind == APPLICATION_SET


def in_post_renderer(tree: Tree, item: RenderedObject, fields: Fields) -> Iterator[Change]:
    if not (release := item.origin.deployer) or release.group_kind != HELM_RELEASE:
        return
    last = len(release.snippet.items("spec", "postRenderers")) - 1
    for patch in _patches(item, fields, None):
        steps = "spec", "postRenderers", max(last, 0), "kustomize", "patches"
        changes = in_object(tree, release, _appended(release.data, steps, patch))
        yield from (change._replace(how="a postRenderers patch") for change in changes)


def in_values(tree: Tree, origin: Origin, values: Fields, is_own: Callable[[Path], bool]) -> Iterator[Change]:
    """Where a release keeps its values, the narrowest place first. `is_own` says that no other release has a file."""
    deployer = origin.deployer
    # A file of secrets comes last, as a diff shows the lines around an edit.
    files = sorted(filter(is_own, reversed(values_files(tree, origin))), key=lambda file: "secret" in file.name.lower())
    defaults = real_path(origin.chart.folder / "values.yaml") if origin.chart and origin.chart.folder else None
    in_files = [_in_file(tree, file, values) for file in files if file != defaults]
    if origin.overlay:
        yield from _in_helm_charts(tree, origin, values, in_files)
    elif deployer and deployer.group_kind == HELM_RELEASE:
        yield from in_object(tree, deployer, _below(("spec", "values"), values))
    elif deployer:
        # A chart in the application's own folder is how many keep its values, as in a wrapper of a public chart.
        if defaults and defaults in files and not in_files:
            is_wrapper = tree.value_in(defaults.with_name("Chart.yaml"), "dependencies")
            if is_wrapper or is_generated(deployer):
                in_files.append(_in_file(tree, defaults, values))
        yield from _in_application(tree, origin, deployer, values, in_files)
    else:
        yield from in_files or (_in_file(tree, file, values) for file in files)


def values_files(tree: Tree, origin: Origin) -> list[Path]:
    """The files of a release's values, with its chart's defaults if the repository holds them. The later win."""
    folder = origin.chart.folder if origin.chart else None
    files = [real_path(folder / "values.yaml")] if folder else []
    if not (folder or origin.deployer or origin.overlay):  # it was given with --chart
        return [real_path(origin.place.file)]
    # A layer that is a whole file starts where that file's document does.
    layers = ((real_path(layer.place(()).file), layer.data) for layer in origin.values)
    files += (file for file, data in layers if _index_of(tree, file, data) is not None)
    # One that is empty, or that an Application allows to be missing, is no layer.
    named = origin.deployer.snippet.texts(*origin.source, "helm", "valueFiles") if origin.deployer else []
    for is_from_top, name in map(split_values_path, named):
        start = tree.top if is_from_top else folder
        if start and not re.search(r"[*?[$:\0]", name):
            file = real_path(start / name)
            if tree.holds(file) and (tree.is_file(file) or (origin.deployer and is_generated(origin.deployer))):
                files.append(file)
    return list(reversed(dict.fromkeys(reversed(files))))


def _in_helm_charts(tree: Tree, origin: Origin, values: Fields, in_files: list[Change]) -> Iterator[Change]:
    """In the overlay's own item of helmCharts. A chart that a base renders is patched like the rest of that base."""
    if (file := real_path(origin.place.file)).parent != origin.overlay or not (documents := tree.documents(file)):
        return
    yield from in_files
    for index, entry in enumerate(Snippet.of(documents[0]).items("helmCharts")):
        is_release = (dig(entry.data, "releaseName") or origin.release) == origin.release
        if is_release and origin.chart and dig(entry.data, "name") == origin.chart.name:
            yield Change(file, documents[0].index, _below(("helmCharts", index, "valuesInline"), values))


def _in_application(
    tree: Tree, origin: Origin, application: RenderedObject, values: Fields, in_files: list[Change]
) -> Iterator[Change]:
    """Argo CD reads valuesObject instead of values, if there are both. A parameter wins over either."""
    steps = *origin.source, "helm"
    options = dig(application.data, *steps)
    names = [dig(each.data, "name") for each in application.snippet.items(*steps, "parameters")]
    paths = {path: ".".join(str(step).replace(".", r"\.") for step in path) for path in values}
    if given := {path: names.index(name) for path, name in paths.items() if name in names}:
        fields: Fields = {("parameters", at, "value"): scalar_text(values[path]) for path, at in given.items()}
        yield from in_object(tree, application, _below(steps, fields))
        return
    text, has_object = dig(options, "values"), dig(options, "valuesObject") is not None
    inline: list[Change] = []
    if isinstance(text, str) and text and not has_object:
        with suppress(InputError):  # the next way is tried
            text = _before_substitution(application, (*steps, "values"))
            data = next((document.data for document in parse(text, "")), None)
            edited = with_data(text, "", _with_fields(data, values))
            inline += in_object(tree, application, {(*steps, "values"): edited})
    else:
        inline += in_object(tree, application, _below((*steps, "valuesObject"), values))
    yield from (*inline, *in_files) if text or has_object else (*in_files, *inline)


def _before_substitution(item: RenderedObject, steps: Steps) -> str:
    """A text that is to be written again keeps Flux's variables, whose values may be a Secret's."""
    written = str(dig(item.written and item.written.data, *steps) or "")
    return written if "${" in written or item.supplied != NOTHING else str(dig(item.data, *steps))


def _in_file(tree: Tree, file: Path, fields: Fields) -> Change:
    return Change(file, max(_data_in(tree, file), default=0), fields)


def _in_own_patch(tree: Tree, item: RenderedObject, fields: Fields) -> Iterator[Change]:
    """A patch file of the overlay that sets the field already, or that adjusts the release."""
    for patch in reversed(item.origin.patches):
        kind = dig(patch.target, "kind") or dig(patch.data, "kind")
        if not isinstance(patch.data, dict) or kind != item.kind:
            continue
        # A patch replaces a whole list, so it takes a release's postRenderers only if it has them, or nothing does.
        paths = [steps[:2] if item.group_kind in DEPLOYERS else steps for steps in fields]
        is_new = item.group_kind in DEPLOYERS and all(dig(item.data, *steps) is None for steps in paths)
        is_named = str(dig(patch.target, "name") or name_of(patch.data)) in item.names
        if is_named and (is_new or all(dig(patch.data, *steps) is not None for steps in paths)):
            file = real_path(patch.place(()).file)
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
    return next((index for index, held in _data_in(tree, file).items() if held == data), None)


def _data_in(tree: Tree, file: Path) -> dict[int, Any]:
    """By the numbers of its documents. A file that is yet to be made has none."""
    return {document.index: document.data for document in tree.documents(file)} if tree.is_file(file) else {}


def _appended(data: Any, steps: Steps, item: Any) -> Fields:
    return {(*steps, len(dig(data, *steps) or ())): item}


def _below(prefix: Steps, fields: Fields) -> Fields:
    return {(*prefix, *steps): value for steps, value in fields.items()}


def _with_fields(data: Any, fields: Fields) -> Any:
    for steps, value in fields.items():
        at = (*steps[:-1], len(dig(data, *steps[:-1]) or ())) if isinstance(steps[-1], int) else steps
        data = with_value(data, at, value)
    return data
