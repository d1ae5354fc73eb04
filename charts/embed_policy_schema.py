"""Copies the policy's schema into the chart's, since Helm cannot follow a reference to another file.

Run it after the policy's types or the rules change. A test fails until you do.
"""

import json
from pathlib import Path

from userns_guard.policy.schema import policy_schema
from userns_guard.rules import RULES_BY_NAME

VALUES_SCHEMA = Path(__file__).parent / "userns-guard" / "values.schema.json"


def current_text() -> str:
    schema = json.loads(VALUES_SCHEMA.read_text())
    policy = policy_schema(RULES_BY_NAME)
    copied = policy.pop("definitions")
    del policy["$schema"], policy["required"]  # the chart writes apiVersion and kind
    own = {name: definition for name, definition in schema["definitions"].items() if name[0].islower()}
    schema["definitions"] = {**own, "Policy": policy, **copied}
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    VALUES_SCHEMA.write_text(current_text())
