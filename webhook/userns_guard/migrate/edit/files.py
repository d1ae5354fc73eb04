"""The proven edits as a diff, or written to the repository's files."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from difflib import unified_diff
from pathlib import Path

from userns_guard.documents.reader import to_text
from userns_guard.documents.writer import write_whole
from userns_guard.model.errors import InputError


def write_edits(edits: Mapping[Path, tuple[str, str]]) -> None:
    """Takes each file's old and new text. All are checked first, and each is then replaced in one step."""
    contents = {file: _encoded(file, old, new)[1] for file, (old, new) in edits.items()}
    for file in contents:
        if not (os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)):
            raise InputError(str(file), None, "cannot be written, so no file was changed")
    for file, content in contents.items():
        write_whole(file, [content])


def diff_of(edits: Mapping[Path, tuple[str, str]], top: Path) -> str:
    """In the form that `git apply` takes, at the top of the repository."""
    parts: list[str] = []
    for file, (old, new) in sorted(edits.items()):
        mark = "\ufeff" if _encoded(file, old, new)[0] == "utf-8-sig" else ""
        name = file.relative_to(top).as_posix()
        end = "\t" if " " in name else ""
        parts += _ended(unified_diff(_lines(mark + old), _lines(mark + new), f"a/{name}{end}", f"b/{name}{end}"))
    return "".join(parts)


def _encoded(file: Path, old: str, new: str) -> tuple[str, bytes]:
    """The file's encoding, and the new text in it."""
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise InputError(str(file), None, f"cannot be read: {error.strerror}") from None
    if to_text(raw, str(file)) != old:
        raise InputError(str(file), None, "changed while the edit was being proven, so no file was changed; try again")
    return (encoding := json.detect_encoding(raw)), new.encode(encoding)


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _ended(lines: Iterator[str]) -> Iterator[str]:
    return (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
