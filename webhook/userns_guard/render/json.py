"""For programs. Keys may be added within a schema; none is renamed or removed."""

import re

import msgspec

from userns_guard.audit.rows import SCHEMA

# JSON allows these as they are, but a terminal acts on them.
_ACTS_ON_A_TERMINAL = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def dump(records: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(records), indent=2).decode()
    return _ACTS_ON_A_TERMINAL.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def exceptions(rows: object) -> str:
    return dump({"schema": SCHEMA, "exceptions": rows})


check = report = dump
