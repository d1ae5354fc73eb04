"""For programs. Keys may be added within a schema; none is renamed or removed."""

import json
import re

import msgspec

from userns_guard.report.rows import SCHEMA

# JSON allows these as they are, but a terminal acts on them.
_ACTS_ON_A_TERMINAL = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def dump(records: object) -> str:
    try:
        text = msgspec.json.format(msgspec.json.encode(records), indent=2).decode()
    except UnicodeEncodeError:  # a file's name that is not UTF-8, which only the slower encoder can escape
        text = json.dumps(msgspec.to_builtins(records), indent=2)
    return _ACTS_ON_A_TERMINAL.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def exceptions(rows: object) -> str:
    return dump({"schema": SCHEMA, "exceptions": rows})


check = report = dump
