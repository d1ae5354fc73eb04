"""What could not be judged, so that no command is silent about it."""

from msgspec import Struct


class Unjudged(Struct, frozen=True, order=True):
    file: str
    line: int
    kind: str
    name: str
    reason: str
    failed: bool = False  # a render failed, which `check` treats as an error
    namespace: str = ""  # where its pods would run, if that is known

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}".strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.title}: {self.reason}"
