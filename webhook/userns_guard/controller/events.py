"""Tells a workload's owner, in Events on the workload, what the controller has done and why."""

import hashlib
import logging
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from userns_guard.kube.client import Client
from userns_guard.kube.errors import ClusterError, ConflictError
from userns_guard.kube.resources import EVENTS
from userns_guard.model.hold import Hold
from userns_guard.model.migration import Migration
from userns_guard.model.text import sentence, shorten
from userns_guard.model.wire import timestamp
from userns_guard.rollout.actions import Trouble
from userns_guard.workloads.live import LiveWorkload
from userns_guard.workloads.names import WorkloadKey

_COMPONENT = "userns-guard"
_REMEMBERED = 20_000
_MAX_MESSAGE = 1024
# The API server drops an Event after this long, and an older hold is no news.
_NEWS = timedelta(hours=1)
_LEFT_FAILING: dict[Trouble, tuple[str, str]] = {
    "node": (
        "FallbackSkipped",
        "A pod cannot start in a user namespace on its node, while one with the same spec is ready in one on another "
        "node, so nothing is held. `userns-guard diagnose` says why.",
    ),
    "came-back": (
        "FallbackStopped",
        "A new pod was injected although the workload is held, so no more are deleted. Check that the webhook reads "
        "holds from the controller's namespace, then delete the pods.",
    ),
    "not-replaced": ("FallbackStopped", "Its failing pod is not deleted, as nothing is known to replace it."),
    "rollback-forbidden": ("FallbackStopped", "No pod is deleted, as the policy has allowRollback: false."),
}

log = logging.getLogger(__name__)


class News(NamedTuple):
    reason: str
    message: str
    incident: object  # one Event is written for each, however many controllers try
    type: str = "Warning"


def news_of_hold(hold: Hold, namespace: str, now: datetime) -> News | None:
    text = f"{hold.kind} {hold.name} is held on host users ({hold.cause}): {hold.message}"
    text += f" To try again: {hold.retry_command} -n {namespace}"
    return News("FallbackToHostUsers", text, hold) if hold.time > timestamp(now - _NEWS) else None


def news_of_change(before: Migration, after: Migration) -> News | None:
    """A workload that was only ever injected as its pods came has had nothing done to it, and gets no Event."""
    if after.state == before.state:
        return None
    if after.turn and (before.state, after.state) == ("waiting", "changed"):
        text = "Its turn has come: new pods get a user namespace, and are compared with how it ran before."
        return News("MigrationStarted", text, after.time, "Normal")
    if before.turn and after.state == "migrated":
        text = "It works in a user namespace as it did before, and stays in one."
        return News("MigrationVerified", text, after.time, "Normal")
    if after.state == "waiting" and after.blame == "unrelated":
        text = f"Its turn has ended, and comes again later. The user namespace is not why: {sentence(after.detail)}"
        return News("MigrationPostponed", text, after.time, "Normal")
    if after.state == "waiting" and after.blame == "suspected":
        return News("HoldLifted", f"It is not held any more. {sentence(after.detail)}", after.time)
    return None


def news_of_trouble(trouble: Trouble, record: Migration) -> News | None:
    return News(*_LEFT_FAILING[trouble], (trouble, record.time)) if trouble in _LEFT_FAILING else None


def about(key: WorkloadKey) -> dict[str, str]:
    """The fields that name a workload in the log."""
    return {"namespace": key.namespace, "kind": key.owner.kind, "object": key.owner.name}


class Announcer:
    def __init__(self, client: Client, clock: Callable[[], datetime]) -> None:
        self._client, self._clock = client, clock
        self._announced: OrderedDict[str, None] = OrderedDict()

    def announce(self, live: LiveWorkload, news: News | None) -> None:
        """Nothing waits for an Event that cannot be written."""
        if news is None:
            return
        digest = hashlib.sha256(repr((live.key, news.reason, news.incident)).encode()).hexdigest()[:16]
        if digest in self._announced or (subject := _subject(live)) is None:
            return
        event = {
            "metadata": {"name": f"{_COMPONENT}.{digest}"},
            "involvedObject": {"namespace": live.namespace, **subject},
            "type": news.type,
            "reason": news.reason,
            "message": shorten(news.message, _MAX_MESSAGE),
            "source": {"component": _COMPONENT},
            "count": 1,
            "firstTimestamp": timestamp(self._clock()),
            "lastTimestamp": timestamp(self._clock()),
        }
        try:
            with suppress(ConflictError):
                self._client.create(EVENTS, event, live.namespace)
        except ClusterError as error:
            log.warning("an Event could not be written", extra={"namespace": live.namespace, "cause": str(error)})
            return
        self._announced[digest] = None
        if len(self._announced) > _REMEMBERED:
            self._announced.popitem(last=False)


def _subject(live: LiveWorkload) -> dict[str, str] | None:
    """The object that outlives the pod. `kubectl describe` finds its Events by its UID."""
    if own := live.own:
        kind = own.resource
        return {"apiVersion": kind.api_version, "kind": kind.kind, "name": own.meta.name, "uid": own.meta.uid}
    if not live.all_pods:
        return None
    pod = live.all_pods[-1].meta
    if owner := pod.controller:
        return {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
    return {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
