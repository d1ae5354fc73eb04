"""Keeps something written on every node, and looks at a node again only when there is a reason to."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from userns_guard.kube.errors import ApiError, NotFoundError
from userns_guard.model.errors import GuardError
from userns_guard.model.node import Node
from userns_guard.model.text import counted

# A write that failed, or whose effect the watch has not shown, is tried again after this long.
RETRY_SECONDS = 10.0


class _Attempt(NamedTuple):
    node: Node
    inputs: object
    again_at: float


class NodeWrites:
    """The view makes a new record only for a real change, so a round that finds none costs next to nothing."""

    def __init__(self, verb: str) -> None:
        self._verb = verb  # as in "2 nodes could not be labelled"
        self._attempts: dict[str, _Attempt] = {}

    def reconcile(
        self, nodes: Mapping[str, Node], inputs_of: Callable[[Node], object], write: Callable[[Node], bool]
    ) -> None:
        """`write` returns whether it had to change the node. `inputs_of` gives all else on which that depends."""
        for name in self._attempts.keys() - nodes.keys():
            del self._attempts[name]
        now, failures = time.monotonic(), []
        for name, node in nodes.items():
            last, inputs = self._attempts.get(name), inputs_of(node)
            if last and last.node is node and last.inputs == inputs and now < last.again_at:
                continue
            try:
                settled = not write(node)
            except ApiError as error:
                settled = False
                failures += [] if isinstance(error, NotFoundError) else [f"{name}: {error}"]
            self._attempts[name] = _Attempt(node, inputs, math.inf if settled else time.monotonic() + RETRY_SECONDS)
        if failures:
            raise GuardError(f"{counted(len(failures), 'node')} could not be {self._verb}; {failures[0]}")
