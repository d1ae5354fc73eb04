"""From a kubelet's or runtime's error text to its cause. The knowledge itself is in node_errors.yaml."""

import re
from functools import cache
from typing import Literal

from userns_guard.catalog import Data, load

# A kubelet's longest message is a few kilobytes. Anyone can write an event, so patterns never see more.
_LONGEST_TEXT = 8192


class NodeError(Data):
    cause: str
    blames: Literal["volume", "id", "image", "node", "moment"]
    message: str
    fix: str
    source: str
    patterns: tuple[str, ...] = ()


@cache
def node_errors() -> dict[str, NodeError]:
    """Returns the known errors by their cause."""
    return {error.cause: error for error in load("node_errors.yaml", tuple[NodeError, ...])}


def recognise(text: str) -> tuple[NodeError, dict[str, str]] | None:
    """Returns the known error that the text shows, and what the pattern's named groups caught."""
    text = text[:_LONGEST_TEXT].replace('\\"', '"')  # each layer that passes an error on may quote it again
    for error in node_errors().values():
        for pattern in error.patterns:
            if match := re.search(pattern, text, re.IGNORECASE):
                return error, {name: value for name, value in match.groupdict().items() if value}
    return None
