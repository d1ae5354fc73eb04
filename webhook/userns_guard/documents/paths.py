"""Reads and sets values in plain data by their paths. Nothing is changed in place."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import Any

Step = str | int
Steps = tuple[Step, ...]
_STEP = re.compile(r"\[(\d+)\]|\[([^\]]+)\]|([^.\[]+)")


def steps_of(path: str | Sequence[Step]) -> list[Step]:
    """Splits a path such as "spec.volumes[0]", unless it is split already."""
    if not isinstance(path, str):
        return list(path)
    return [int(index) if index else bracketed or key for index, bracketed, key in _STEP.findall(path)]


def dig(data: Any, *steps: Step) -> Any:
    """The value at a path, or None."""
    for step in steps:
        if isinstance(data, dict):
            data = data.get(step)
        else:
            data = data[step] if isinstance(data, list) and isinstance(step, int) and step < len(data) else None
    return data


def nodes(data: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Every value at any depth, with its path."""
    yield steps, data
    if isinstance(data, dict | list):
        for step, child in data.items() if isinstance(data, dict) else enumerate(data):
            yield from nodes(child, (*steps, step))


def mapping(data: Any) -> dict[str, Any]:
    """Anything that is no mapping counts as an empty one."""
    return data if isinstance(data, dict) else {}


def scalar_text(value: object) -> str:
    """As YAML and JSON spell it, which is not how Python spells a boolean."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items two sequences begin with alike."""
    return sum(takewhile(bool, map(eq, one, other)))


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {key for key, value in over.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    return base | over | {key: merged(base[key], over[key]) for key in both}


def with_value(data: Any, steps: Sequence[Step], value: Any) -> Any:
    if not steps:
        return value
    step, inner = steps[0], with_value(dig(data, steps[0]), steps[1:], value)
    if isinstance(step, str):
        return mapping(data) | {step: inner}
    items = data if isinstance(data, list) else []
    return [*items[:step], *[None] * (step - len(items)), inner, *items[step + 1 :]]
