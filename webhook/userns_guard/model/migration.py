"""A migration is one workload's move into a user namespace. Its record holds all that is needed to take it up again.

`migrate apply` keeps the record in an annotation of the workload. The controller keeps a namespace's records in one
ConfigMap of the release namespace, where a tenant cannot write them.
"""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from userns_guard.model.hold import Fingerprint
from userns_guard.model.stored import VERSION
from userns_guard.model.text import shorten
from userns_guard.model.wire import Wire, timestamp
from userns_guard.model.workload import Owner

# Its name in `Cluster.stale`
MIGRATIONS = "migrations"
# The key under which all namespaces are paused
EVERY_NAMESPACE = "*"

Moment = Annotated[datetime, msgspec.Meta(tz=True)]
Phase = Literal["waiting", "changed", "unverified", "migrated", "rolling-back", "rolled-back"]
# Whether the user namespace is known to be why it failed, may be, or is not. Empty if a person asked for the rollback.
Blame = Literal["", "known", "suspected", "unrelated"]

IN_USER_NAMESPACE: tuple[Phase, ...] = ("changed", "unverified", "migrated")
ROLLING_BACK: tuple[Phase, ...] = ("rolling-back", "rolled-back")

_MAX_DETAIL = 2000


class Baseline(Wire):
    """How a workload did with host users, just before it moved."""

    start_seconds: int | None = None  # from a pod's creation until it was ready
    restarts: int = 0
    log_errors: dict[str, int] | None = None  # how often each kind of permission error occurred, if logs were read


class Migration(Wire, kw_only=True):
    version: int = 0  # set where the record stands alone
    state: Phase = "waiting"
    time: str = ""  # of the last change of state
    # We write hostUsers: false, someone else delivers the change, or the webhook injects it.
    method: Literal["field", "delivered", "injection"] = "field"
    detail: str = ""  # why it is unverified, or why it failed

    # Before the move. `spec` is a digest of the pod spec that the baseline was taken with.
    spec: str = ""
    baseline: Baseline | None = None
    pods: int = 0
    template_hash: str = ""
    host_users: Literal["", "unset", "true"] = ""
    fingerprint: Fingerprint = ()
    # These say nothing about this attempt.
    earlier_jobs: tuple[str, ...] = ()
    earlier_restarts: dict[str, int] = {}  # by the pod's UID

    # We replace its pods. Otherwise injection moves each pod whenever something else replaces it.
    turn: bool = False
    restart_before: str = ""  # its restart annotation before the turn
    restarted: bool = False  # our restart has been seen in its template
    replace_at: Moment | None = None  # when every webhook replica knows whether to inject it
    newest_old_pod: str = ""  # the creation time of the newest pod at that moment; any newer one is a replacement

    injected_jobs: tuple[str, ...] = ()  # the latest; a Job that fails may take its pods away

    began: Moment | None = None  # the timeout counts from here
    done: int = 0  # the pods that had been replaced and were ready by then
    soak_began: Moment | None = None
    # The creation time of its newest pod at a moment when all were ready. A newer one may still be starting.
    newest_steady_pod: str = ""
    last_ready: str = ""  # by the nodes' clocks; one of those pods that becomes ready later has flapped
    flaps: int = 0

    # After a failure
    rollback: str = ""  # when it began, which its hold repeats
    # Its creation time, or its Job's. Any newer pod with host users tries a provisional hold.
    newest_failed_pod: str = ""
    blame: Blame = ""
    cause: str = ""
    volume: str = ""
    was_harmless: bool = False  # old pods served all the while
    provisional: bool = False  # its hold is lifted if the replacement fails with host users too
    attempts: int = 0  # the turns that it has had without being verified
    not_before: Moment | None = None  # neither another turn nor another provisional hold until then

    @property
    def expects_user_namespace(self) -> bool:
        return self.state in IN_USER_NAMESPACE

    @property
    def is_deliberate(self) -> bool:
        """Someone has set out to move it, and waits for the result."""
        return self.method != "injection" or self.turn

    def entering(self, state: Phase, now: datetime, detail: str = "") -> "Migration":
        """The record in another phase, without what only the present one needs."""
        return replace(
            self,
            state=state,
            time=timestamp(now),
            detail=shorten(detail, _MAX_DETAIL),
            began=now if state in ("changed", "rolling-back") else None,
            injected_jobs=self.injected_jobs if state in IN_USER_NAMESPACE else (),
            done=0,
            restarted=False,
            replace_at=None,
            newest_old_pod="",
            soak_began=None,
            newest_steady_pod="",
            last_ready="",
            flaps=0,
        )


class NamespaceMigrations(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The controller's records for one namespace."""

    version: int
    workloads: dict[str, Migration] = {}  # by `Owner.key`
    unreadable: str = ""  # why the stored record cannot be read

    def of(self, owner: Owner) -> Migration | None:
        return self.workloads.get(owner.key)


NO_MIGRATIONS = NamespaceMigrations(VERSION)


# missed: a replacement was not injected. withdrawn: it ended early for any other reason that is no failure.
TurnResult = Literal["", "verified", "failed", "withdrawn", "missed"]


class Turn(Wire):
    """One workload's turn with the autopilot."""

    namespace: str
    workload: str  # its `Owner.key`
    started: Moment
    result: TurnResult = ""
    counts: bool = True  # toward a pause; a second try does not, nor does a failure that a person has seen


class AutopilotState(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """What the autopilot keeps for the whole cluster."""

    version: int
    driver: str = ""  # the one controller that drives it
    renewed: Moment | None = None
    width: int = 1  # how many workloads may move at once
    turns: tuple[Turn, ...] = ()  # the latest, in the order started
    paused: dict[str, str] = {}  # why, by namespace or EVERY_NAMESPACE
    back_offs: int = 0  # in a row
    back_off_until: Moment | None = None
    unregistered: bool = False  # the MutatingWebhookConfiguration is missing
    unreadable: str = ""

    def why_paused(self, namespace: str) -> str:
        return self.paused.get(EVERY_NAMESPACE) or self.paused.get(namespace, "")


NO_AUTOPILOT = AutopilotState(VERSION)
