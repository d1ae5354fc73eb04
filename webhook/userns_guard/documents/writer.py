"""Writes YAML that kubectl reads back unchanged, and files that are never seen half-written."""

import os
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import msgspec
import yaml

from userns_guard.documents.yaml_stream import resolve
from userns_guard.model.errors import GuardError


def to_yaml(data: object) -> str:
    builtins = msgspec.to_builtins(data, builtin_types=[date])
    return yaml.dump(builtins, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """PyYAML would leave `n` and `1e5` bare, which kubectl does not read as text."""
        style = "|" if "\n" in text else None if isinstance(resolve(text), str) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style if _is_printable(text) else '"')

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        """PyYAML would write direction marks as they are, and a terminal or a reviewer's browser acts on them."""
        self.allow_unicode = _is_printable(text)
        super().write_double_quoted(text, split)
        self.allow_unicode = True


def _is_printable(text: str) -> bool:
    return text.replace("\n", "").isprintable()


_Dumper.add_representer(str, _Dumper.represent_text)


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
