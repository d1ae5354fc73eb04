"""What could not be judged, so that no command is silent about it."""

from msgspec import Struct


class Unjudged(Struct, frozen=True, order=True):
    file: str
    line: int
    kind: str
    name: str
    reason: str
    failed: bool = False  # a render failed, which `check` treats as an error
