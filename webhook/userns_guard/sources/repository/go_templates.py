"""Fills in an ApplicationSet's templates. Helm evaluates those in Go's language, as it has the same functions."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from userns_guard.documents.paths import dig, nodes
from userns_guard.documents.reader import parse
from userns_guard.sources.repository.errors import OutOfReachError, RenderError
from userns_guard.sources.repository.job import Job
from userns_guard.sources.repository.programs import ProgramError

Parameters = dict[str, Any]  # nested for Go templates, and otherwise by dotted names, as in path.basename

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_FIELD = re.compile(r"\{\{ *((?:\.[A-Za-z_]\w*)+) *\}\}")
_ACTION = re.compile(r"(?s)\{\{.*?\}\}")
# Argo CD adds two functions to those that Helm has. Quoted text is matched only to be passed over.
_ADDED_FUNCTION = re.compile(
    r'"(?:\\.|[^"\\])*"|`[^`]*`|(?<![\w.$])(normalize\b|slugify\b(?: +(\d+)(?: +(true|false))?)?)'
)
_CHART = {
    Path("Chart.yaml"): b"{apiVersion: v2, name: templates, version: 1.0.0}",
    Path("templates/filled.yaml"): b"""
{{- define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}
{{- define "slug" }}{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trimAll "-" }}{{ end }}
{{- $filled := list }}
{{- range (fromJson .Values.work).items }}{{ $filled = append $filled (tpl .text .parameters | b64enc) }}{{ end }}
filled: {{ toJson $filled }}
""",
}


class Templates(Struct):
    job: Job
    is_go: bool
    is_strict: bool  # a missing key is an error

    def filled(self, data: Any, each: Sequence[Parameters]) -> list[Any]:
        """The data once for each set of parameters, with every key and text filled in. Helm runs once at most."""
        found = (text for steps, value in nodes(data) for text in (*steps[-1:], value))
        texts = list(dict.fromkeys(text for text in found if isinstance(text, str) and "{{" in text))
        results = [{text: self._plain(text, parameters) for text in texts} for parameters in each]
        left = [(index, text) for index, result in enumerate(results) for text in texts if result[text] is None]
        for (index, text), value in zip(left, self._by_helm([(t, each[i]) for i, t in left]), strict=True):
            results[index][text] = value
        return [_replaced(data, result) for result in results]

    def _plain(self, text: str, parameters: Parameters) -> str | None:
        """None where it takes more than looking names up."""
        if not self.is_go:
            return _PLACEHOLDER.sub(lambda match: str(parameters.get(match[1].strip(), match[0])), text)
        values = {match[0]: dig(parameters, *match[1].split(".")[1:]) for match in _FIELD.finditer(text)}
        if "{{" in _FIELD.sub("", text) or not all(isinstance(value, str | None) for value in values.values()):
            return None
        if self.is_strict and (missing := [name for name, value in values.items() if value is None]):
            raise RenderError(f"{missing[0]} is not a parameter of the generator")
        return _FIELD.sub(lambda match: "<no value>" if values[match[0]] is None else values[match[0]], text)

    def _by_helm(self, work: list[tuple[str, Parameters]]) -> list[str]:
        if not work:
            return []
        programs, charts = self.job.context.programs, self.job.context.charts
        chart = programs.once("templates", lambda: programs.folder_with(_CHART))
        items = [{"text": _for_helm(text), "parameters": parameters} for text, parameters in work]
        given = msgspec.json.encode({"work": msgspec.json.encode({"items": items}).decode()})
        try:
            output = programs.once(
                (chart, given), lambda: charts.helm("template", "--values=-", str(chart), stdin=given)
            )
        except ProgramError as error:
            summary, words = "its template cannot be evaluated", error.cause.partition("\nUse --debug")[0]
            raise OutOfReachError(f"{summary}: {re.split(r'gotpl:[0-9:]+ ?', words)[-1]}", discreet=summary) from None
        with suppress(msgspec.ValidationError, IndexError):
            filled = msgspec.convert(dig(parse(output, "helm")[0].data, "filled"), list[bytes])
            return [text.decode(errors="replace") for text in filled]
        raise RenderError("helm did not evaluate its template")


def _for_helm(text: str) -> str:
    """A template takes one argument, so each way of calling slugify gets a template of its own."""
    definitions: dict[str, str] = {}

    def as_template(match: re.Match[str]) -> str:
        if match[1] and match[1] != "normalize":
            length, slug = match[2] or "50", '(include "slug" .)'
            whole_words = f'regexFind "^.{{1,{length}}}(-|$)" {slug} | trimSuffix "-"'
            cut = (
                f"trunc {length} {slug}" if match[3] == "false" else f"{whole_words} | default (trunc {length} {slug})"
            )
            definitions[match[1]] = f'{{{{ define "{match[1]}" }}}}{{{{ {cut} }}}}{{{{ end }}}}'
        return f'include "{match[1]}"' if match[1] else match[0]

    text = _ACTION.sub(lambda action: _ADDED_FUNCTION.sub(as_template, action[0]), text)
    return "".join(definitions.values()) + text


def _replaced(data: Any, texts: Mapping[str, Any]) -> Any:
    if isinstance(data, dict):
        return {_replaced(key, texts): _replaced(value, texts) for key, value in data.items()}
    if isinstance(data, list):
        return [_replaced(item, texts) for item in data]
    return texts.get(data, data) if isinstance(data, str) else data
