"""Bytes to text, for the encodings that editors and PowerShell produce."""

import codecs

from userns_guard.model.errors import InputError

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def to_text(raw: bytes, source: str) -> str:
    encoding = _encoding_of(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(source, line, f"this is not {encoding.upper()} text; save the file as UTF-8") from None
    # Files that were joined with `cat` carry a mark at the start of each part. DOS ended a file with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a")


def _encoding_of(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    if raw[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if raw[1:2] == b"\0" else "utf-8"
