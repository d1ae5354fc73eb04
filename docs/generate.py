"""Writes the files that are made from the code: the policy's schema, and the manual's rules and storage pages.

Run it with `make generate`. A test fails while any of them is out of date.
"""

import json
from pathlib import Path

from userns_guard.catalog.kinds import kind_catalog
from userns_guard.catalog.storage import Conditions, DriverEntry, Filesystem, storage_catalog
from userns_guard.engine.rules import RULES, RULES_BY_NAME
from userns_guard.engine.rules.manual import effect_of, examples_of
from userns_guard.model.pod import PodSpec
from userns_guard.policy.schema import policy_schema

ROOT = Path(__file__).parents[1]
VALUES_SCHEMA = ROOT / "charts/userns-guard/values.schema.json"


def generated() -> dict[Path, str]:
    return {
        ROOT / "policies/policy.schema.json": json.dumps(policy_schema(RULES_BY_NAME), indent=2) + "\n",
        VALUES_SCHEMA: _values_schema(),
        ROOT / "charts/userns-guard/files/kinds.json": json.dumps(_kinds_for_chart(), indent=2) + "\n",
        ROOT / "charts/userns-guard/files/pod-spec-fields.json": json.dumps(PodSpec.__struct_encode_fields__) + "\n",
        ROOT / "docs/rules.md": _rules_page(),
        ROOT / "docs/storage.md": _storage_page(),
    }


def _values_schema() -> str:
    """The chart's schema, with a fresh copy of the policy's: Helm cannot follow a reference to another file."""
    schema, policy = json.loads(VALUES_SCHEMA.read_text(encoding="utf-8")), policy_schema(RULES_BY_NAME)
    copied = policy.pop("definitions")
    del policy["$schema"], policy["required"]  # the chart writes apiVersion and kind
    kinds = {"type": "array", "items": {"enum": list(_kinds_for_chart())}}
    schema["properties"]["webhook"]["properties"]["kinds"] = kinds
    own = {name: definition for name, definition in schema["definitions"].items() if name[0].islower()}
    return json.dumps(schema | {"definitions": {**own, "Policy": policy, **copied}}, indent=2) + "\n"


def _kinds_for_chart() -> dict[str, dict[str, str]]:
    """The catalog's custom kinds that have a pod spec, by the name of their CRD."""
    return {
        f"{e.resource}.{e.group}": {
            "group": e.group,
            "kind": e.kind,
            "plural": e.resource,
            "podSpec": e.pod_spec,
            "podLabels": e.pod_labels_path,
        }
        for e in kind_catalog().custom
        if e.pod_spec
    }


def _rules_page() -> str:
    rows = [[f"[`{rule.name}`](#{rule.name})", rule.level, rule.summary] for rule in RULES]
    parts = [
        "# Rules",
        "<!-- Made by `make generate` from webhook/userns_guard/rules. -->",
        "A `blocker` is refused in enforce mode, a `risk` is a warning, and a `note` shows only in reports. The "
        "policy's\n[`levels`](policy.md) can change a rule's level. `userns-guard explain RULE` prints the same text.",
        _table(["Rule", "Level", "Finds"], rows),
    ]
    for rule in RULES:
        parts += [f"## {rule.name}", rule.explanation.strip(), effect_of(rule)]
        for title, example in examples_of(rule):
            parts += [title, f"```yaml\n{example}\n```"]
    return "\n\n".join(parts) + "\n"


def _storage_page() -> str:
    catalog = storage_catalog()
    filesystems = [
        [_code((name, *known.aliases)), known.title, _support(known), known.source]
        for name, known in catalog.filesystems.items()
    ]
    host_paths = [[f"`{path}`", f"`{name}`"] for path, name in catalog.host_paths.items()]
    parts = [
        "# Storage",
        "<!-- Made by `make generate` from webhook/userns_guard/catalog/storage.yaml. -->",
        "Every volume that a container mounts must be idmapped. The catalog below says which filesystem a driver "
        "gives, and\nwhether that can be. [Policy](policy.md#storage) says how to add a driver or settle a doubt.",
        'The entries come from the sources named, and were not tried against the drivers themselves. "Red Hat" is '
        'the\nuser-namespace column of its table of supported CSI drivers for OpenShift 4.21. "General knowledge" '
        "was not checked\nagainst the driver's source.",
        "## Filesystems",
        _table(["Name", "Shown as", "Idmap", "Source"], filesystems),
        "## Drivers",
        "The first row that matches decides, and a driver that matches none is `unknown`. `block` is a disk formatted "
        "with the\nvolume's fsType, ext4 when that is empty. A parameter is a bound volume's attribute, or else its "
        "class's parameter.",
        _table(["Driver or provisioner", "When", "Gives", "Source"], [_driver_row(e) for e in catalog.drivers]),
        "## Paths on the node",
        "For a `hostPath` the longest match decides. Any other path is a `node-directory`.",
        _table(["Path", "Filesystem"], host_paths),
    ]
    return "\n\n".join(parts) + "\n"


def _support(filesystem: Filesystem) -> str:
    since = f"from Linux {filesystem.kernel}" if filesystem.kernel else ""
    since = f"from containerd {', '.join(filesystem.containerd)}" if filesystem.containerd else since
    if filesystem.idmap == "unproven":
        return f"{since + ', then ' if since else ''}unproven: {filesystem.doubt}"
    return since or filesystem.idmap


def _driver_row(entry: DriverEntry) -> list[str]:
    when = entry.when or Conditions()
    tests = {
        **when.parameters,
        "access mode": when.access_modes,
        "fsType": when.fs_type,
        "mount option": when.mount_options,
    }
    conditions = [f"{what} is {_code(values, ' or ')}" for what, values in tests.items() if values]
    if when.bound is not None:
        conditions.append("bound" if when.bound else "not yet bound")
    return [_code(entry.patterns), "; ".join(conditions), f"`{entry.filesystem}`", entry.source]


def _code(words: tuple[str, ...], between: str = ", ") -> str:
    return between.join({"": "absent", "?*": "set"}.get(word, f"`{word}`") for word in words)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
