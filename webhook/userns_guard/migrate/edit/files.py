"""The proven edits as a diff, or written to the repository's files."""

import json
import os
import re
from collections.abc import Mapping
from difflib import unified_diff
from pathlib import Path

from userns_guard.documents.reader import to_text
from userns_guard.documents.writer import write_together
from userns_guard.model.errors import InputError

Edits = Mapping[Path, tuple[str | None, str]]  # each file's old text, or None for a new file, and its new text


def write_edits(edits: Edits) -> None:
    write_together({file: new.encode(_encoding(file, old)) for file, (old, new) in edits.items()})


def diff_of(edits: Edits, top: Path) -> str:
    """In the form that `git apply` takes, at the top of the repository."""
    parts: list[str] = []
    for file, (old, new) in sorted(edits.items()):
        mark = "\ufeff" if _encoding(file, old) == "utf-8-sig" else ""
        name = file.relative_to(top).as_posix()
        end = "\t" if " " in name else ""
        source = "/dev/null" if old is None else f"a/{name}{end}"
        parts += unified_diff(_lines(mark + (old or "")), _lines(mark + new), source, f"b/{name}{end}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in parts)


def _encoding(file: Path, old: str | None) -> str:
    """That of the file, which must still hold the text that the edit was made from."""
    try:
        raw = None if old is None and not os.path.lexists(file) else file.read_bytes()
    except OSError as error:
        raise InputError(str(file), None, f"cannot be read: {error.strerror}") from None
    if raw is not None and (to_text(raw, str(file)) != old or file.is_symlink()):
        raise InputError(str(file), None, "changed while the edit was being proven, so no file was changed; try again")
    return json.detect_encoding(raw or b"")


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)
