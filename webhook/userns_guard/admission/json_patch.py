"""The JSON Patch between two values. It touches only what differs, so that others' fields are never rewritten."""

from collections.abc import Iterator
from typing import Any


def difference(old: Any, new: Any, path: str = "") -> Iterator[dict[str, Any]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            below = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": below}
            elif old.get(key) is None and new[key] is not None:
                yield {"op": "add", "path": below, "value": new[key]}
            else:
                yield from difference(old.get(key), new[key], below)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(new):
            if index < len(old):
                yield from difference(old[index], item, f"{path}/{index}")
            else:
                yield {"op": "add", "path": f"{path}/-", "value": item}
    else:
        yield {"op": "replace", "path": path, "value": new}
