"""Follows several workloads at once, each to its outcome."""

import time
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from userns_guard.kube.errors import ApiError, ClusterError, ConflictError
from userns_guard.migrate.record import RecordError
from userns_guard.migrate.target import Target

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_LONGEST_OUTAGE = 60.0

Say = Callable[[str], None]


class Outcome(NamedTuple):
    # failed: it needs a person. The last three were not changed: for a fault of its own, of another's, or for none.
    result: Literal["migrated", "unverified", "rolled-back", "failed", "refused", "not-started", "left"]
    detail: str = ""

    @property
    def stops(self) -> bool:
        return self.result not in ("migrated", "unverified", "left")


def stopped_short(outcomes: Mapping[Target, Outcome]) -> bool:
    return any(outcome.stops for outcome in outcomes.values())


# Reads the workload anew and takes at most one step, so it is safe to call again after any error.
Look = Callable[[], Outcome | None]


def follow(looks: Mapping[Target, Look], timeout: float, say: Say) -> dict[Target, Outcome]:
    """Bears with a lost connection for `timeout` seconds, or a minute if that is less."""
    outcomes: dict[Target, Outcome] = {}
    pause, lost_at = _FIRST_PAUSE, None
    while True:
        try:
            for target, look in looks.items():
                if target not in outcomes and (outcome := _try(look)):
                    outcomes[target] = outcome
            lost_at = None
        except ClusterError as error:
            if lost_at is None:
                lost_at = time.monotonic()
                say(f"{error}; trying again")
            if time.monotonic() - lost_at > min(timeout, _LONGEST_OUTAGE):
                raise
        if len(outcomes) == len(looks):
            return {target: outcomes[target] for target in looks}
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE)


def may_pass(error: ApiError) -> bool:
    """Whether it is no verdict on the request: a busy or broken server, or an expired login."""
    return error.status in (401, 409, 429) or error.status >= 500


def _try(look: Look) -> Outcome | None:
    try:
        return look()
    except ConflictError:
        return None
    except RecordError as error:
        return Outcome("failed", str(error))
    except ApiError as error:
        if may_pass(error):
            raise
        return Outcome("failed", f"{error}. `migrate status` shows where that leaves it.")
