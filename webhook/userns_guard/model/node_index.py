"""Nodes, indexed so that choosing among 5,000 costs about what it does among ten.

Each node has one bit, and a set of nodes is an integer. A selector is then a few bitwise operations. When a node
changes, only its own bit moves, and only in the sets that the change bears on.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from userns_guard.model.cache import Answers, BoundedCache, size_of
from userns_guard.model.node import Node
from userns_guard.model.patterns import matches
from userns_guard.model.selectors import Taint

T = TypeVar("T")
K = TypeVar("K")

NodeSet = int

_FEW = 32  # up to this many nodes, sorting their names is quicker than looking for them among all names
_IS_A_NUMBER = -1  # stands beside the places of a number's binary digits


class NodeGroups(dict[K, NodeSet]):
    """The nodes that have each key. `answers` is for what follows from the groups, and is emptied when they change."""

    def __init__(self, groups: Iterable[tuple[K, NodeSet]] = ()) -> None:
        super().__init__(groups)
        self.answers = Answers(mib=2)

    def toggle(self, keys: Iterable[K], nodes: NodeSet) -> None:
        for key in keys:
            _toggle_in(self, key, nodes)
            self.answers.clear()


class _Grouping(NamedTuple):
    keys_of: Callable[[Node], Iterable[Any]]
    labels: Sequence[str]
    groups: NodeGroups[Any]

    def reads(self, label: str) -> bool:
        return any(label == pattern or matches(label, pattern) for pattern in self.labels)


class NodeIndex(MutableMapping[str, Node]):
    def __init__(self) -> None:
        self.everything: NodeSet = 0
        self.by_taint: NodeGroups[Taint] = NodeGroups()
        self._by_label: dict[str, dict[str, NodeSet]] = {}
        self._by_label_key: dict[str, NodeSet] = {}
        # For a label whose values are numbers: the nodes that have a 1 at each binary place
        self._by_digit: dict[str, dict[int, NodeSet]] = {}
        self._nodes: dict[str, Node] = {}
        self._positions: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._sorted_names: list[str] = []
        self._groupings: BoundedCache[Hashable, _Grouping] = BoundedCache(mib=32)
        self._answers = Answers(mib=8)

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __setitem__(self, name: str, node: Node) -> None:
        if (old := self._nodes.get(name)) == node:
            return  # a heartbeat
        if old is None:
            lowest_free = (~self.everything & (self.everything + 1)).bit_length() - 1
            self._positions[name], self._names[lowest_free] = lowest_free, name
            self.everything |= 1 << lowest_free
            insort(self._sorted_names, name)
        self._nodes[name] = node
        self._move(self.named(name), [old, node] if old else [node])

    def __delitem__(self, name: str) -> None:
        node, position = self._nodes.pop(name), self._positions.pop(name)
        del self._names[position], self._sorted_names[bisect_left(self._sorted_names, name)]
        self.everything ^= 1 << position
        self._move(1 << position, [node])

    def copy(self) -> "NodeIndex":
        twin = NodeIndex()
        twin.everything, twin.by_taint = self.everything, NodeGroups(self.by_taint.items())
        twin._by_label = {key: dict(values) for key, values in self._by_label.items()}
        twin._by_digit = {key: dict(digits) for key, digits in self._by_digit.items()}
        twin._by_label_key, twin._sorted_names = dict(self._by_label_key), list(self._sorted_names)
        twin._nodes, twin._positions, twin._names = dict(self._nodes), dict(self._positions), dict(self._names)
        for key, grouping in self._groupings.items():
            twin._groupings[key] = grouping._replace(groups=NodeGroups(grouping.groups.items()))
        return twin

    def named(self, name: str) -> NodeSet:
        position = self._positions.get(name)
        return 0 if position is None else 1 << position

    def labelled(self, key: str, value: str) -> NodeSet:
        values = self._by_label.get(key)
        return values.get(value, 0) if values else 0

    def having_label(self, key: str) -> NodeSet:
        return self._by_label_key.get(key, 0)

    def labelled_around(self, key: str, bound: int) -> tuple[NodeSet, NodeSet]:
        """Returns the nodes whose label is a number below the bound, and those whose label is one above it."""
        digits = self._by_digit.get(key, {_IS_A_NUMBER: 0})
        numbers, highest = digits[_IS_A_NUMBER], max(digits)
        if bound < 0 or bound >> (highest + 1):
            return (0, numbers) if bound < 0 else (numbers, 0)
        above, equal = 0, numbers  # by the places that have been compared so far
        for place in range(highest, -1, -1):
            ones = equal & digits.get(place, 0)
            if bound >> place & 1:
                equal = ones
            else:
                above, equal = above | ones, equal ^ ones
        return numbers ^ above ^ equal, above

    def names(self, nodes: NodeSet, limit: int | None = None) -> list[str]:
        """Returns the names sorted, so that no answer depends on the order in which nodes were seen."""
        if nodes.bit_count() > _FEW:
            return list(islice((name for name in self._sorted_names if nodes >> self._positions[name] & 1), limit))
        found = []
        while nodes:
            position = nodes.bit_length() - 1
            found.append(self._names[position])
            nodes ^= 1 << position
        return sorted(found)[:limit]

    def one_of(self, nodes: NodeSet) -> Node:
        return self._nodes[self._names[nodes.bit_length() - 1]]

    def grouped(
        self, name: Hashable, keys_of: Callable[[Node], Iterable[K]], labels: Sequence[str] = ()
    ) -> NodeGroups[K]:
        """Groups the nodes by the distinct keys that `keys_of` gives each, and keeps that up to date under `name`.

        `keys_of` may read a node's traits, and the labels whose keys match one of the patterns in `labels`.
        """
        if (grouping := self._groupings.get(name)) is None:
            grouping = _Grouping(keys_of, labels, NodeGroups())
            read = list(filter(grouping.reads, self._by_label))
            alike: dict[Hashable, NodeSet] = {}
            for node_name, node in self._nodes.items():
                _toggle_in(alike, (node.traits, *map(node.labels.get, read)), self.named(node_name))
            for nodes in alike.values():
                grouping.groups.toggle(keys_of(self.one_of(nodes)), nodes)
            self._groupings.put(name, grouping, size_of(name, *grouping.groups.values()))
        return grouping.groups

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """Keeps an answer that depends on nothing but the key and the nodes, until any node changes."""
        return self._answers.remember(key, work_out)

    def _move(self, bit: NodeSet, versions: list[Node]) -> None:
        """`versions` holds a node before and after a change, or only the one that comes or goes."""
        self._answers.clear()
        self.by_taint.toggle(_differences(node.taints for node in versions), bit)
        labels = _differences(node.labels.items() for node in versions)
        for key, value in labels:
            _toggle_in(self._by_label_key, key, bit)
            _toggle_below(self._by_label, key, value, bit)
            for place in _binary_ones(value):
                _toggle_below(self._by_digit, key, place, bit)
        same_traits = len(versions) == 2 and versions[0].traits == versions[1].traits
        for grouping in self._groupings.values():
            if not same_traits or any(grouping.reads(key) for key, _ in labels):
                grouping.groups.toggle(_differences(map(grouping.keys_of, versions)), bit)


def _differences(versions: Iterable[Iterable[K]]) -> set[K]:
    found: set[K] = set()
    for version in versions:
        found.symmetric_difference_update(version)
    return found


def _binary_ones(value: str) -> list[int]:
    """A label's value has no sign, and the scheduler reads it as a number only if it fits 64 bits with one."""
    if not (value.isdigit() and value.isascii() and len(value) <= 63) or (number := int(value)) >> 63:
        return []
    return [_IS_A_NUMBER, *(place for place in range(number.bit_length()) if number >> place & 1)]


def _toggle_in(sets: dict[K, NodeSet], key: K, bit: NodeSet) -> None:
    if nodes := sets.get(key, 0) ^ bit:
        sets[key] = nodes
    else:
        del sets[key]


def _toggle_below(sets: dict[str, dict[K, NodeSet]], label: str, key: K, bit: NodeSet) -> None:
    _toggle_in(sets.setdefault(label, {}), key, bit)
    if not sets[label]:
        del sets[label]
