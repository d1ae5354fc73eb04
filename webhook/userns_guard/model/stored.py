"""The version of every format that users store. What a newer release wrote is reported, and never overwritten."""

import re
from typing import TypeVar

import msgspec

from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.text import shorten

T = TypeVar("T")

VERSION = 1

_NUMBERED = rf"(?:{re.escape(keys.PREFIX)}v)?(\d+)\w*"


class UnreadableRecordError(GuardError):
    """A stored record that this release cannot read. The message is a clause, to follow the record's name."""


class NewerVersionError(UnreadableRecordError):
    """A stored record that a newer release wrote."""


class _Versioned(msgspec.Struct):
    version: int


def why_too_new(version: object) -> str:
    """Returns a clause if `version`, a number or one of our apiVersions, is newer than this release; else ""."""
    text = shorten(str(version), 60).rstrip(".")
    found = re.fullmatch(_NUMBERED, text)
    if not found or int(found[1]) <= VERSION:
        return ""
    ours = keys.API_VERSION if text.startswith(keys.PREFIX) else VERSION
    return f"it has version {text}, and this release reads version {ours}; upgrade userns-guard"


def decode_record(text: str, shape: type[T]) -> T:
    """Decodes a JSON record. Its `version` is read first and alone, as a newer release may have changed the rest."""
    try:
        if cause := why_too_new(msgspec.json.decode(text, type=_Versioned).version):
            raise NewerVersionError(cause)
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableRecordError(f"it is damaged ({error})") from None
