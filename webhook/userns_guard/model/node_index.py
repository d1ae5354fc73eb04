"""Nodes, indexed so that choosing among 5,000 costs about what it does among ten.

Each node has one bit, and a set of nodes is an integer. A selector is then a few bitwise operations.
"""

from collections.abc import Callable, Hashable, Iterator, MutableMapping
from typing import TypeVar, cast

from userns_guard.model.node import Node, NodeTraits
from userns_guard.model.patterns import matches
from userns_guard.model.selectors import Taint

T = TypeVar("T")
K = TypeVar("K")

NodeSet = int

_MAX_REMEMBERED = 8192


class NodeIndex(MutableMapping[str, Node]):
    def __init__(self) -> None:
        self.everything: NodeSet = 0
        self.by_traits: dict[NodeTraits, NodeSet] = {}
        self.by_taint: dict[Taint, NodeSet] = {}
        self._by_label: dict[str, dict[str, NodeSet]] = {}
        self._nodes: dict[str, Node] = {}
        self._positions: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._remembered: dict[Hashable, object] = {}

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __setitem__(self, name: str, node: Node) -> None:
        if self._nodes.get(name) == node:
            return  # a heartbeat
        self.pop(name, None)
        lowest_free = (~self.everything & (self.everything + 1)).bit_length() - 1
        self._nodes[name], self._positions[name], self._names[lowest_free] = node, lowest_free, name
        self._toggle(node, 1 << lowest_free)

    def __delitem__(self, name: str) -> None:
        node, position = self._nodes.pop(name), self._positions.pop(name)
        del self._names[position]
        self._toggle(node, 1 << position)

    def copy(self) -> "NodeIndex":
        twin = NodeIndex()
        twin.everything, twin.by_traits, twin.by_taint = self.everything, dict(self.by_traits), dict(self.by_taint)
        twin._by_label = {key: dict(values) for key, values in self._by_label.items()}
        twin._nodes, twin._positions, twin._names = dict(self._nodes), dict(self._positions), dict(self._names)
        return twin

    def named(self, name: str) -> NodeSet:
        position = self._positions.get(name)
        return 0 if position is None else 1 << position

    def labelled(self, key: str, value: str) -> NodeSet:
        values = self._by_label.get(key)
        return values.get(value, 0) if values else 0

    def labelled_where(self, key: str, test: Callable[[str], bool]) -> NodeSet:
        return _union(self._by_label.get(key, {}), test)

    def labelled_like(self, key_pattern: str, value_pattern: str) -> NodeSet:
        found = 0
        for key in self._by_label:
            if matches(key, key_pattern):
                found |= self.labelled_where(key, lambda value: matches(value, value_pattern))
        return found

    def with_traits(self, test: Callable[[NodeTraits], bool]) -> NodeSet:
        return _union(self.by_traits, test)

    def with_taint(self, test: Callable[[Taint], bool]) -> NodeSet:
        return _union(self.by_taint, test)

    def names(self, nodes: NodeSet) -> list[str]:
        """Returns the names sorted, so that no answer depends on the order in which nodes were seen."""
        found = []
        while nodes:
            position = nodes.bit_length() - 1
            found.append(self._names[position])
            nodes ^= 1 << position
        return sorted(found)

    def one_of(self, nodes: NodeSet) -> Node:
        return self._nodes[self._names[nodes.bit_length() - 1]]

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Keeps an answer that depends on nothing but the key and the nodes, until a node changes."""
        try:
            return cast("T", self._remembered[key])
        except KeyError:
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            answer = self._remembered[key] = work_out()
            return answer

    def _toggle(self, node: Node, bit: NodeSet) -> None:
        self._remembered.clear()
        self.everything ^= bit
        _toggle_in(self.by_traits, node.traits, bit)
        for taint in set(node.taints):
            _toggle_in(self.by_taint, taint, bit)
        for key, value in node.labels.items():
            _toggle_in(self._by_label.setdefault(key, {}), value, bit)
            if not self._by_label[key]:
                del self._by_label[key]


def _toggle_in(sets: dict[K, NodeSet], key: K, bit: NodeSet) -> None:
    if nodes := sets.get(key, 0) ^ bit:
        sets[key] = nodes
    else:
        del sets[key]


def _union(sets: dict[K, NodeSet], test: Callable[[K], bool]) -> NodeSet:
    found = 0
    for key, nodes in sets.items():
        if test(key):
            found |= nodes
    return found
