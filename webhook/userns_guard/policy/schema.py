"""The policy's JSON Schema, for editors and the chart. It is generated from the types that read the policy."""

from collections.abc import Collection
from typing import Any

import msgspec

from userns_guard.model import keys
from userns_guard.policy.exceptions import EVERY_RULE, MAX_IN_POLICY
from userns_guard.policy.policy import LABEL_PATTERN, NAMESPACE_PATTERN, Policy, filesystem_names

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
    settings["exemptNamespaces"]["items"]["pattern"] = NAMESPACE_PATTERN
    settings["exceptions"]["maxItems"] = MAX_IN_POLICY
    definitions["NodeSettings"]["properties"]["label"] |= {"pattern": LABEL_PATTERN, "not": {"const": keys.STATUS}}
    definitions["DriverEntry"]["properties"]["driver"]["minItems"] = 1
    definitions["LabelRequirement"] |= {
        "if": {"properties": {"operator": {"enum": ["In", "NotIn"]}}},
        "then": {"required": ["values"], "properties": {"values": {"minItems": 1}}},
        "else": {"properties": {"values": {"maxItems": 0}}},
    }
    definitions["DriverEntry"]["properties"]["filesystem"] = {"enum": filesystem_names()}
    definitions["ExceptionEntry"]["required"].insert(0, "namespace")
    entry = definitions["ExceptionEntry"]["properties"]
    del entry["namespace"]["default"]
    for key in ("namespace", "reason", "approvedBy"):
        entry[key]["pattern"] = r"\S"
    entry["expires"] = _described(entry["expires"], type="string", pattern=_DATE)
    entry["workloads"] = _described(entry["workloads"], type="array", items={"type": "string"}, minItems=1)
    entry["selector"] = {"$ref": "#/definitions/LabelSelector"}
    definitions["LabelSelector"]["minProperties"] = 1
    waivable = {"enum": [EVERY_RULE, *rules]}
    entry["waive"] = _described(entry["waive"], anyOf=[waivable, {"type": "array", "items": waivable, "minItems": 1}])

    return {"$schema": "http://json-schema.org/draft-07/schema#", **policy, "definitions": definitions}


def _described(generated: dict[str, Any], **schema: Any) -> dict[str, Any]:
    return {"description": generated["description"], **schema}
