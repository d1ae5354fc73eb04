"""The same cluster and exceptions, in the form that each side reads fastest."""

import json
from pathlib import Path

from benchmarks import world
from benchmarks.stand_in import Contents, cluster_of

REGO = Path(__file__).with_name("rego")
# Few nodes, so that no peer is slowed by them.
SMALL_CLUSTER = cluster_of(nodes=10, claims=500)


def everything_in(contents: Contents, plural: str) -> list[dict]:
    count, make = contents[plural]
    return [make(number) for number in range(count)]


def our_policy() -> dict:
    return {"apiVersion": "userns-guard.io/v1", "kind": "Policy", "mode": "enforce", "exceptions": world.exceptions()}


def write_our_cluster(path: Path) -> Path:
    items = [item for plural in SMALL_CLUSTER for item in everything_in(SMALL_CLUSTER, plural)]
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [our_policy(), *items]}))
    return path


def write_rego_data(path: Path) -> Path:
    cluster: dict[str, dict] = {key: {} for key in ("claims", "volumes", "nodes", "nodes_by_label", "exceptions")}
    for claim in everything_in(SMALL_CLUSTER, "persistentvolumeclaims"):
        meta = claim["metadata"]
        cluster["claims"].setdefault(meta["namespace"], {})[meta["name"]] = {"spec": claim["spec"]}
    for volume in everything_in(SMALL_CLUSTER, "persistentvolumes"):
        cluster["volumes"][volume["metadata"]["name"]] = {"spec": volume["spec"]}
    for node in everything_in(SMALL_CLUSTER, "nodes"):
        meta = node["metadata"]
        cluster["nodes"][meta["name"]] = {"labels": meta["labels"]}
        for key, value in meta["labels"].items():
            cluster["nodes_by_label"].setdefault(key, {}).setdefault(value, []).append(meta["name"])
    for entry in world.exceptions():
        cluster["exceptions"].setdefault(entry["namespace"], []).append(entry)
    path.write_text(json.dumps({"cluster": cluster}))
    return path
