"""Caches that are limited by their size in bytes, because whoever sends a review chooses how long its keys are."""

import sys
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, TypeVarTuple

from msgspec import Struct
from msgspec.structs import astuple

K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_SLOT_BYTES = 100  # what a dict spends on an entry, with its spare room


class BoundedCache(dict[K, V]):
    """Is read as a dict, and written with `put`. When it is full it starts again, so a hit needs no bookkeeping."""

    def __init__(self, mib: float) -> None:
        self._capacity, self._used = mib * 2**20, 0

    def put(self, key: K, value: V, size: int | None = None) -> V:
        """Returns the value, also if it is too large to keep. Give `size` where most of it is shared with others."""
        size = _SLOT_BYTES + (size_of(key, value) if size is None else size)
        if size <= self._capacity:
            if self._used + size > self._capacity:
                self.clear()
            self._used += size
            self[key] = value
        return value

    def clear(self) -> None:
        super().clear()
        self._used = 0


class Answers(BoundedCache[Hashable, Any]):
    """Keeps answers to questions of several types."""

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        try:
            answer: T = self[key]
        except KeyError:
            answer = self.put(key, work_out())
        return answer


def cached(mib: float) -> Callable[[Callable[[*Arguments], T]], Callable[[*Arguments], T]]:
    """Does what `lru_cache` does, for a function with positional arguments, within this many MiB."""

    def decorate(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
        cache: BoundedCache[Hashable, T] = BoundedCache(mib)

        @wraps(function)
        def lookup(*arguments: *Arguments) -> T:
            try:
                return cache[arguments]
            except KeyError:
                pass
            return cache.put(arguments, function(*arguments))

        return lookup

    return decorate


def size_of(*values: object) -> int:
    """Returns the bytes that plain data holds. What is compared by identity, such as a policy, belongs to others."""
    total, seen, waiting = 0, set[int](), list(values)
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        total += sys.getsizeof(value)
        if type(value) is str:
            continue
        if isinstance(value, (tuple, list, set, frozenset)):
            waiting += value
        elif isinstance(value, dict):
            waiting += (*value, *value.values())
        elif isinstance(value, Struct) and value.__struct_config__.eq:
            waiting += astuple(value)
    return total
