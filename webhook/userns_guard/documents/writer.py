"""Writes a file so that it is never seen half-written."""

import os
from collections.abc import Iterable
from pathlib import Path

from userns_guard.model.errors import GuardError


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """A link is followed, and a device or pipe written in place."""
    in_place, real = path.exists() and not path.is_file(), Path(os.path.realpath(path))
    draft = path if in_place else real.with_name(f".{real.name}.{os.getpid()}")
    try:
        with draft.open("wb") as stream:
            if real.is_file():
                draft.chmod(real.stat().st_mode)
            stream.writelines(chunks)
        if not in_place:
            draft.replace(real)
    except OSError as error:
        raise GuardError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        if not in_place and draft.exists():
            draft.unlink()
