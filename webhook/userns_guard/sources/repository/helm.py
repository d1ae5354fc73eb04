"""Merges values as Helm does, and runs `helm template`."""

import re
from pathlib import Path
from typing import Any

import msgspec

from userns_guard.documents.paths import Steps, merged, nodes, with_value
from userns_guard.documents.reader import parse
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.capabilities import HelmCapabilities
from userns_guard.sources.repository.charts import Chart
from userns_guard.sources.repository.errors import MissingFileError, OutOfReachError, Place, RenderError
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.lines import Snippet
from userns_guard.sources.repository.programs import ProgramError
from userns_guard.sources.repository.references import is_encrypted
from userns_guard.sources.repository.rendered import Origin, RenderedObject, name_of, objects_in, split_documents
from userns_guard.sources.repository.supplied import Supplied

_MAX_INDEX = 65536  # Helm's own limit
_SECRET_KEY = re.compile(r"(?i)pass|secret|token|key|credential")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,11}")
_PATH_STEP = re.compile(r"\[(\d{1,9})\]|((?:\\.|[^.\[\\])+)")
_TEMPLATE = re.compile(r"(?<![^\s(\"])[\w.-]+/((?:charts/[\w.-]+/)*templates/[\w./-]+)(?::(\d{1,6}))?")


class Values:
    """A release's values, layer upon layer."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.data: dict[str, Any] = {}
        self.layers: list[Snippet] = []
        self.replace_defaults = False  # the chart's own values.yaml does not count

    def add(self, *layers: Snippet) -> None:
        for layer in layers:
            if layer.data is None:
                continue
            if not isinstance(layer.data, dict):
                raise RenderError("values must be a mapping", layer.place(()))
            if encrypted := next((steps for steps, value in nodes(layer.data) if is_encrypted(value)), None):
                self._job.lacks(layer.place(encrypted), "some values are encrypted, so it is judged without them")
                layer = Snippet(_without_encrypted(layer.data), layer.place)
            self.data = merged(self.data, layer.data)
            self.layers.append(layer)

    def add_file(self, path: Path) -> None:
        self._job.used.add(path)
        self.add(*map(Snippet.of, self._job.context.tree.documents(path)))

    def add_packaged(self, chart: Chart, name: str, place: Place) -> None:
        """Adds a values file from a chart that is not in the repository."""
        if (content := chart.content(name)) is None:
            raise MissingFileError(f"the chart {chart.name} has no {name}")
        self.add(*Snippet(content.decode(errors="replace"), lambda _: place).embedded(exact=False))

    def set(self, path: str, value: Any, written: Snippet) -> None:
        """Sets one value, by a path as `helm --set` takes it."""
        steps = value_path(path, written)
        self.data = with_value(self.data, steps, value)
        self.layers.append(Snippet(with_value({}, steps, value), lambda _: written.place(())))


def value_path(path: str, written: Snippet) -> Steps:
    steps = [int(index) if index else re.sub(r"\\(.)", r"\1", key) for index, key in _PATH_STEP.findall(path)]
    is_huge = any(isinstance(step, int) and step > _MAX_INDEX for step in steps)
    if not 0 < len(steps) < 30 or isinstance(steps[0], int) or is_huge:
        raise RenderError(f'"{path}" is not the path of a value', written.place(()))
    return tuple(steps)


def typed(text: str) -> Any:
    """A value as `helm --set` reads it."""
    if text.startswith("{") and text.endswith("}"):
        return [typed(item) for item in text[1:-1].split(",")]
    if re.fullmatch(r"0|-?[1-9]\d{0,17}", text):
        return int(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def template(
    job: Job,
    origin: Origin,
    chart: Chart,
    values: Values,
    capabilities: HelmCapabilities | None = None,
    *,
    hooks: bool = True,
    tests: bool = False,
    upgrades: bool = True,
) -> list[RenderedObject]:
    """Renders the release that the origin names. `upgrades` is False where Helm only ever renders it as new."""
    context = job.context
    path = context.charts.without_defaults(chart) if values.replace_defaults else chart.path
    origin.chart, origin.values = chart, values.layers
    if chart.folder and not values.replace_defaults and context.tree.is_file(chart.folder / "values.yaml"):
        defaults = context.tree.documents(context.tree.find(chart.folder, "values.yaml"))
        origin.values = [*map(Snippet.of, defaults), *values.layers]
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,52}", origin.release):
        raise RenderError(f'"{origin.release}" is not a valid name for a Helm release')
    validate = context.validate and not context.programs.once(("schemas", chart.path), chart.has_outside_schemas)
    arguments = (
        "template",
        *([] if tests else ["--skip-tests"]),
        *([] if hooks else ["--no-hooks"]),
        f"--namespace={origin.namespace}",
        *([] if validate else ["--skip-schema-validation"]),
        *(capabilities or HelmCapabilities()).flags(context),
        *("--values=-", "--", origin.release, str(path)),
    )
    given = msgspec.json.encode(job.values_for(origin, values.data))

    def run(*arguments: str) -> list[tuple[dict[str, Any], str]]:
        key = arguments, given, context.attempt
        return context.programs.once(key, lambda: _objects_in(context.charts.helm(*arguments, stdin=given)))

    try:
        output = run(*arguments)
    except ProgramError as error:
        words = Supplied(frozenset(_secrets_in(values.data) - {chart.name})).masked(error.cause)
        failure = _explained(words.replace(str(path), chart.name), chart, origin)
        if job.origin.incomplete:  # many charts insist on a value that is not known here
            raise OutOfReachError(failure.cause, failure.place, discreet=failure.discreet) from None
        raise failure from None
    if upgrades and context.programs.once(("upgrades", chart.path), lambda: _has_pods_for_upgrades(chart)):
        known = {(data["kind"], name_of(data)) for data, _ in output}
        try:
            upgraded = run("template", "--is-upgrade", *arguments[1:])
            output = output + [each for each in upgraded if (each[0]["kind"], name_of(each[0])) not in known]
        except ProgramError:
            job.lacks(origin.place, "it cannot be rendered as an upgrade, so a Job that only those run is not judged")
    return [RenderedObject(data, origin, template=_own_template(chart, source)) for data, source in output]


def _has_pods_for_upgrades(chart: Chart) -> bool:
    """Such a hook is what an edit would run first."""
    texts = (text for _, text in chart.files() if b".Release.IsUpgrade" in text or b".Release.IsInstall" in text)
    return any(re.search(rb"(?m)^kind: *(?:Job|Pod)\b", text) for text in texts)


def _objects_in(output: str) -> list[tuple[dict[str, Any], str]]:
    """Each with the template that Helm says it is from."""
    found, source = [], ""
    for text in split_documents(output):
        if comment := re.match(r"# Source: [^/\n]+/(.+)", text):
            source = comment[1]
        try:
            found += [(item.data, source) for item in objects_in(parse(text, source))]
        except InputError as error:
            summary = "what the chart renders cannot be read"
            raise RenderError(f"{summary}: {source}: {error.cause}", discreet=summary) from None
    return found


def _own_template(chart: Chart, source: str) -> Path | None:
    return Path(source) if chart.folder and ".." not in source and (chart.folder / source).is_file() else None


def _explained(errors: str, chart: Chart, origin: Origin) -> RenderError:
    if "unknown flag: --skip-schema-validation" in errors:
        return RenderError("this helm is older than 3.16, and would fetch the URLs in a chart's schema; upgrade it")
    cause = errors[max(errors.find("Error: "), 0) :].removeprefix("Error: ").partition("\nUse --debug")[0].strip()
    place, summary = None, "helm template failed"
    # Only the name of a file that the chart has is taken from the message, as the rest may repeat any value.
    held = {re.sub(r"charts/[^/]+/", "charts/", str(path)) for path, _ in chart.files()}
    for named in _TEMPLATE.finditer(cause):
        if re.sub(r"charts/[^/]+/", "charts/", named[1]) in held:
            summary += f" in {named[1]}" + (f", line {named[2]}" if named[2] else "")
            if not origin.deployer and (template := _own_template(chart, named[1])):
                place = Place(str(chart.shown_folder / template), int(named[2] or 1))
            break
    return RenderError(f"helm template failed: {cause}", place, discreet=summary)


def _secrets_in(values: dict[str, Any]) -> set[str]:
    """Passwords are written inline too. A plain word is spared unless its key says otherwise, as errors need those."""
    return {
        value
        for steps, value in nodes(values)
        if isinstance(value, str)
        and len(value) >= 4
        and (not _PLAIN_WORD.fullmatch(value) or any(_SECRET_KEY.search(str(step)) for step in steps))
    }


def _without_encrypted(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_encrypted(value) for key, value in data.items() if not is_encrypted(value)}
    return [_without_encrypted(item) for item in data if not is_encrypted(item)] if isinstance(data, list) else data
