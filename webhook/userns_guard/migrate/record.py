"""The annotation on a changed workload. It holds all that another machine needs to resume or undo the change."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.text import shorten
from userns_guard.model.wire import timestamp, version_of

VERSION = 1
MAX_DETAIL = 2000

State = Literal["changed", "migrated", "unverified", "rolling-back", "rolled-back"]
# The states in which the template holds our change
FORWARD: tuple[State, ...] = ("changed", "migrated", "unverified")


class RecordError(GuardError):
    """A record that we cannot read, and so never overwrite."""


class Record(Struct, rename="camel", frozen=True, omit_defaults=True):
    version: int
    state: State
    time: str  # of the last change of state
    # The old template: its hash, which leaves hostUsers out, and its hostUsers
    template_hash: str
    host_users: Literal["unset", "true"]
    # Why it is unverified, or why it failed. A rollback that a person asked for has none.
    detail: str = ""
    # A CronJob's Jobs from an earlier attempt, which say nothing of this one
    earlier_jobs: tuple[str, ...] = ()

    def moved_to(self, state: State, detail: str = "") -> "Record":
        return replace(self, state=state, time=timestamp(), detail=shorten(detail, MAX_DETAIL))

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def read_record(annotation: str) -> Record:
    try:
        if (version := version_of(annotation)) > VERSION:
            raise RecordError(f"its annotation {keys.MIGRATION} is of version {version}; use a newer userns-guard")
        return msgspec.json.decode(annotation, type=Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RecordError(f"its annotation {keys.MIGRATION} is damaged ({error}); mend or remove it") from None
