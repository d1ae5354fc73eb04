"""From a kubelet's or runtime's error text to its cause. The knowledge itself is in node_errors.yaml."""

import re
from functools import cache
from typing import Literal

from userns_guard.catalog import Data, load

# A kubelet's longest message is a few kilobytes. Anyone can write an event, so patterns never see more.
_LONGEST_TEXT = 8192


class NodeError(Data):
    cause: str
    blames: Literal["volume", "id", "image", "device", "node", "moment"]
    message: str
    source: str
    patterns: tuple[str, ...] = ()
    upgrade: dict[str, tuple[str, ...]] = {}
    otherwise: str = ""
    fix: str = ""
    where_managed: str = ""


class NodeErrorCatalog(Data):
    errors: tuple[NodeError, ...]
    unrelated: dict[str, tuple[str, ...]]


@cache
def node_error_catalog() -> NodeErrorCatalog:
    return load("node_errors.yaml", NodeErrorCatalog)


@cache
def node_errors() -> dict[str, NodeError]:
    """Returns the general entry of each cause."""
    return {error.cause: error for error in node_error_catalog().errors}


def recognise(text: str) -> tuple[NodeError, dict[str, str]] | None:
    """Returns the known error that the text shows, and what the pattern's named groups caught."""
    for error in node_error_catalog().errors:
        if match := _search(error.patterns, text):
            return error, {name: value for name, value in match.groupdict().items() if value}
    return None


def is_unrelated(text: str) -> bool:
    """Whether the text is known to be an error that a pod with host users gets too."""
    return any(_search(patterns, text) for patterns in node_error_catalog().unrelated.values())


def _search(patterns: tuple[str, ...], text: str) -> re.Match[str] | None:
    text = text[:_LONGEST_TEXT].replace('\\"', '"')  # each layer that passes an error on may quote it again
    return next(filter(None, (re.search(pattern, text, re.IGNORECASE | re.DOTALL) for pattern in patterns)), None)
