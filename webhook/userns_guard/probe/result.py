"""What a probe finds."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["passed", "failed", "inconclusive"]


class InconclusiveError(Exception):
    """The probe learnt nothing of its subject: a quota, a pull error, a timeout."""

    def __init__(self, detail: str, fix: str = "") -> None:
        super().__init__(detail)
        self.detail = detail
        self.fix = fix


class StoppedError(Exception):
    """We were told to stop, and have removed what we made."""


class OwnedFile(Struct, frozen=True):
    path: str
    user: int
    group: int


class Result(Struct, rename="camel", omit_defaults=True):
    kind: Literal["node", "class", "claim", "image"]
    name: str
    result: Outcome
    detail: str
    fix: str = ""
    ids_per_pod: int = 0
    recorded: bool = False
    record_error: str = ""
    files_outside: int = 0
    files: list[OwnedFile] = []  # the first few of those
    commands: list[str] = []  # that would mend them
    notes: list[str] = []


class Results(Struct, kw_only=True):
    schema: int = 1
    probes: list[Result]

    @property
    def exit_status(self) -> int:
        if any(probe.result == "failed" for probe in self.probes):
            return 1
        return 2 if any(probe.result == "inconclusive" or probe.record_error for probe in self.probes) else 0
