"""A manifest's file as CI systems want it: relative to the checkout, which is where the command runs."""

from pathlib import Path

from userns_guard.sources.files import STANDARD_INPUT, File

_PIPED = File(STANDARD_INPUT, named=True).source


def in_checkout(file: str | None) -> Path | None:
    """None for standard input."""
    if file is None or file == _PIPED:
        return None
    path = Path(file)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
