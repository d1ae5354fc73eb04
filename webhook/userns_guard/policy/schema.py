"""The policy's JSON Schema, for editors and the chart. It is generated from the types that read the policy."""

from collections.abc import Collection
from typing import Any

import msgspec

from userns_guard.model import keys, patterns
from userns_guard.policy.exceptions import EVERY_RULE, MAX_IN_POLICY
from userns_guard.policy.policy import Policy, filesystem_names

# The days that exist. Helm does not check `format`, and a bad policy would keep new pods from starting.
_MONTH_AND_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LEAP_YEAR = r"\d\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00"
_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?"
_DATE = rf"^([1-9]\d{{3}}-({_MONTH_AND_DAY})|({_LEAP_YEAR})-02-29)({_TIME})?$"


def policy_schema(rules: Collection[str]) -> dict[str, Any]:
    _, definitions = msgspec.json.schema_components([Policy], ref_template="#/definitions/{name}")
    policy = definitions.pop("Policy")

    # What read_policy checks beyond the types
    settings = policy["properties"]
    settings["levels"]["propertyNames"] = {"enum": list(rules)}
    settings["exemptNamespaces"]["items"] = _text(patterns.NAMESPACE)
    settings["exceptions"]["maxItems"] = MAX_IN_POLICY
    definitions["NodeSettings"]["properties"]["label"] |= _text(patterns.LABEL_KEY) | {"not": {"const": keys.STATUS}}
    definitions["DriverEntry"]["properties"]["driver"] = _one_or_more(_text(patterns.DRIVER_GLOB))
    label_key, label_value = _text(patterns.LABEL_KEY), _text(patterns.LABEL_VALUE)
    labels = definitions["PodSelector"]["properties"]["matchLabels"]
    labels |= {"propertyNames": label_key, "additionalProperties": label_value}
    definitions["LabelRequirement"]["properties"]["key"] = label_key
    definitions["LabelRequirement"]["properties"]["values"]["items"] = label_value
    definitions["LabelRequirement"] |= {
        "if": {"properties": {"operator": {"enum": ["In", "NotIn"]}}},
        "then": {"required": ["values"], "properties": {"values": {"minItems": 1}}},
        "else": {"properties": {"values": {"maxItems": 0}}},
    }
    definitions["DriverEntry"]["properties"]["filesystem"] = {"enum": filesystem_names()}
    definitions["KindEntry"]["properties"]["group"]["not"] = {"pattern": "^[^.]*$"}
    definitions["KindEntry"]["anyOf"] = [
        *map(_given, ("podSpec", "hostUsers", "podLabels")),
        {"required": ["makes"], "properties": {"makes": {"minItems": 1}}},
        {"required": ["shortLived"], "properties": {"shortLived": {"const": True}}},
    ]
    definitions["MadeKind"]["properties"]["namePattern"] = _text(patterns.NAME_PATTERN)
    definitions["MadeKind"]["oneOf"] = [_given("hashLabel"), {"anyOf": [_given("nameLabel"), _given("namePattern")]}]
    definitions["ExceptionEntry"]["required"].insert(0, "namespace")
    entry = definitions["ExceptionEntry"]["properties"]
    entry["namespace"] = _described(entry["namespace"], **_text(patterns.NAMESPACE_GLOB))
    for key in ("reason", "approvedBy"):
        entry[key]["pattern"] = patterns.NOT_BLANK
    entry["expires"] = _described(entry["expires"], type="string", pattern=_DATE)
    entry["workloads"] = _described(entry["workloads"], type="array", items=_text(patterns.NAME_GLOB), minItems=1)
    entry["selector"] = {"$ref": "#/definitions/PodSelector"}
    definitions["PodSelector"]["anyOf"] = [
        {"required": ["matchLabels"], "properties": {"matchLabels": {"minProperties": 1}}},
        {"required": ["matchExpressions"], "properties": {"matchExpressions": {"minItems": 1}}},
    ]
    entry["waive"] = _described(entry["waive"], **_one_or_more({"enum": [EVERY_RULE, *rules]}))

    return {"$schema": "http://json-schema.org/draft-07/schema#", **policy, "definitions": definitions}


def _given(key: str) -> dict[str, Any]:
    return {"required": [key], "properties": {key: {"type": "string", "minLength": 1}}}


def _described(generated: dict[str, Any], **schema: Any) -> dict[str, Any]:
    return {"description": generated["description"], **schema}


def _text(syntax: patterns.Syntax) -> dict[str, Any]:
    return {"type": "string", "pattern": syntax.expression, "maxLength": syntax.longest}


def _one_or_more(item: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]}
