"""The keys of a chart's values that might set hostUsers or label its pods. Only rendering tells which of them do."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from userns_guard.documents.paths import Steps, dig, mapping, merged, nodes, with_value
from userns_guard.documents.reader import parse
from userns_guard.model.errors import InputError
from userns_guard.sources.repository.rendered import Origin

MAX_KEYS = 400
_MAX_SCHEMA_NODES = 200_000
_MAX_SCHEMA_DEPTH = 8

# A key's name, then what to set below it, and to which value
_HOST_USERS: tuple[tuple[str, Steps, bool], ...] = (
    (r"\w*hostUsers(Enabled)?", (), False),
    (r"(use|enable)?userNamespaces?(Enabled)?", (), True),
    (r"\w*pod(Template)?Spec\w*|extraSpec", ("hostUsers",), False),
)
_LABELS: tuple[tuple[str, Steps], ...] = (
    (r"(?!\w*(selector|match|node|target|external))\w*labels", ()),
    (r"(pod|inherited)Metadata", ("labels",)),
)
_POD_SETTINGS = {"nodeSelector", "tolerations", "podAnnotations", "podSecurityContext"}
_KEY_LINE = re.compile(r"(?m)^( *)(#+ ?)?( *)([a-zA-Z][\w-]*):(?=\s|$)")


class ChartKeys:
    """Gathers every path that the chart and its subcharts mention: in values, comments, schemas and templates."""

    def __init__(self, origin: Origin) -> None:
        assert origin.chart is not None
        self._given: dict[str, Any] = {}
        for layer in origin.values:
            self._given = merged(self._given, mapping(layer.data))
        self._defaults: dict[str, Any] = {}
        self._paths = {steps for steps, _ in nodes(self._given)}
        self._add_chart(dict(origin.chart.files()), ())
        self._values = merged(self._defaults, self._given)

    def host_users(self) -> dict[Steps, bool]:
        """Each key with the value that would ask for a user namespace."""
        found = {}
        for pattern, below, value in _HOST_USERS:
            for steps in self._named(pattern):
                is_switch = isinstance(dig(self._values, *steps, "enabled"), bool)
                found[(*steps, *(("enabled",) if is_switch and not below else below))] = value
        return {steps: found[steps] for steps in sorted(found, key=_breadth)[:MAX_KEYS] if self._fits(steps)}

    def labels(self) -> list[Steps]:
        found = {(*steps, *below) for pattern, below in _LABELS for steps in self._named(pattern)}
        ordered = sorted(found, key=lambda steps: ("pod" not in "".join(map(str, steps[-2:])).lower(), _breadth(steps)))
        return [steps for steps in ordered if self._fits((*steps, "label"))][:MAX_KEYS]

    def _named(self, pattern: str) -> Iterator[Steps]:
        name = re.compile(pattern, re.IGNORECASE)
        plain = (steps for steps in self._paths if steps and all(isinstance(step, str) for step in steps))
        return (steps for steps in plain if name.fullmatch(str(steps[-1])))

    def _fits(self, steps: Steps) -> bool:
        """Setting it would replace no list or text that stands above it."""
        return all(isinstance(dig(self._values, *steps[:end]), dict | None) for end in range(len(steps)))

    def _add_chart(self, files: Mapping[PurePosixPath, bytes], prefix: Steps) -> None:
        def text(name: str) -> str:
            return files.get(PurePosixPath(name), b"").decode(errors="replace")

        folders = {path.parts[1] for path in files if path.parts[0] == "charts" and len(path.parts) > 2}
        dependencies = dig(_data(text("Chart.yaml")), "dependencies") or ()
        for folder in sorted(PurePosixPath("charts", name) for name in folders):
            inner = {path.relative_to(folder): content for path, content in files.items() if folder in path.parents}
            chart = _data(text(f"{folder}/Chart.yaml"))
            aliases = {dig(each, "alias") for each in dependencies if dig(each, "name") == chart.get("name")}
            for alias in aliases or {None}:
                # A library's templates read the values of the chart that uses it.
                own = () if chart.get("type") == "library" else (str(alias or chart.get("name")),)
                self._add_chart(inner, (*prefix, *own))

        values = _data(text("values.yaml"))
        self._defaults = merged(self._defaults, with_value({}, prefix, values))
        templates = "\n".join(text(str(path)) for path in files if path.parts[0] == "templates")
        paths = {steps for steps, _ in nodes(values)} | set(_in_comments(text("values.yaml")))
        paths |= {tuple(path[1:].split(".")) for path in re.findall(r"\.Values((?:\.\w+)+)", templates)}
        # A template that is shared between components names the key without its path.
        shared = set(re.findall(r"(?<!Values)\.(hostUsers|podLabels)\b", templates))
        paths |= {
            (*steps[:-1], name) for steps in paths if steps[-1:] and steps[-1] in _POD_SETTINGS for name in shared
        }
        with suppress(RecursionError):
            paths |= set(islice(_Schemas(files).paths(dig(self._given, *prefix)), _MAX_SCHEMA_NODES))
        self._paths |= {steps if steps[:1] == ("global",) else (*prefix, *steps) for steps in paths}


def _breadth(steps: Steps) -> tuple[object, ...]:
    """A key for the whole release comes first, as it may move several workloads with one line."""
    return not any(re.match("global|default", str(step)) for step in steps), len(steps), steps


def _data(text: str) -> dict[str, Any]:
    with suppress(InputError):
        return next((document.data for document in parse(text, "") if isinstance(document.data, dict)), {})
    return {}


def _in_comments(text: str) -> Iterator[Steps]:
    """Reads keys by their indentation alone, as if none were commented out."""
    written: list[tuple[int, str]] = []
    above: list[tuple[int, str]] = []
    for margin, comment, more, key in _KEY_LINE.findall(text):
        column = len(margin + more)
        above = [*(each for each in (above if comment else written) if each[0] < column), (column, key)]
        written = written if comment else above
        yield tuple(key for _, key in above)
        yield (*(key for depth, key in written if depth < column), key)


class _Schemas:
    """A chart's values.schema.json, and the chart's other files that it refers to, by a path or by a URL."""

    def __init__(self, files: Mapping[PurePosixPath, bytes]) -> None:
        own = sorted((path for path in files if path.parts[0] != "charts"), key=lambda path: -len(path.parts))
        self._texts = {path.name: files[path] for path in own if path.suffix == ".json"}
        self._read: dict[str, Any] = {}

    def paths(self, given: Any) -> Iterator[Steps]:
        return self._below("", {"$ref": "values.schema.json"}, (), given, ())

    def _below(self, file: str, schema: Any, steps: Steps, given: Any, seen: tuple[object, ...]) -> Iterator[Steps]:
        """Where a schema takes any name, the names that the release's own values use are tried."""
        yield steps
        if not isinstance(schema, dict) or len(steps) > _MAX_SCHEMA_DEPTH:
            return
        if isinstance(reference := schema.get("$ref"), str):
            address, _, pointer = reference.partition("#")
            if (target := (other := PurePosixPath(address).name or file, pointer)) not in seen:
                pointed = dig(self._document(other), *pointer.split("/")[1:])
                yield from self._below(other, pointed, steps, given, (*seen, target))
        for word in ("allOf", "anyOf", "oneOf"):
            for part in schema[word] if isinstance(schema.get(word), list) else ():
                yield from self._below(file, part, steps, given, seen)
        parts = dict.fromkeys(mapping(given), schema.get("additionalProperties"))
        parts |= mapping(schema.get("properties"))
        for key, part in parts.items():
            yield from self._below(file, part, (*steps, key), dig(given, key), seen)

    def _document(self, name: str) -> Any:
        if name not in self._read:
            self._read[name] = None
            with suppress(ValueError):
                self._read[name] = json.loads(self._texts.get(name, b""))
        return self._read[name]
