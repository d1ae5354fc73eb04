"""What is known of kinds, storage, platforms and node errors, as data with its sources."""

from pathlib import Path
from typing import TypeVar, dataclass_transform

import msgspec

from userns_guard.documents.reader import parse

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Data(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Part of one of our own formats, in which an unknown key is a mistake."""


def load(name: str, shape: type[T]) -> T:
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return msgspec.convert(parse(text, name, unique_keys=True)[0].data, shape)
