"""Lets a long reading say how far it is."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

Progress = Callable[[str, int], None]  # what is being read, and how many so far


def silent(_what: str, _done: int) -> None:
    pass


def counting(items: Iterable[T], what: str, progress: Progress) -> Iterator[T]:
    for done, item in enumerate(items, 1):
        progress(what, done)
        yield item
