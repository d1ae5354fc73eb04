"""Why one part of a repository was not rendered. The other parts go on."""

from typing import NamedTuple

from userns_guard.model.errors import GuardError


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class RenderError(GuardError):
    """A render failed. Without a place, it is reported at whatever was being rendered."""

    def __init__(self, cause: str, place: Place | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place


class OutOfReachError(RenderError):
    """Nothing is wrong, but the repository alone does not say what would be deployed."""


class MissingFileError(RenderError):
    """A path that the repository names leads to nothing."""
