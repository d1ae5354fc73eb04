"""Replaces a workload's pods so that admission decides anew, one ready pod at a time and within disruption budgets."""

import time
from collections.abc import Callable

from userns_guard.kube.errors import ApiError
from userns_guard.kube.resources import PODS
from userns_guard.migrate.limits import format_duration
from userns_guard.migrate.observed import ObservedPod, ObservedWorkload
from userns_guard.migrate.pods import creation_problems
from userns_guard.migrate.run import Migration
from userns_guard.migrate.workload import RESOURCES, Target, fetch
from userns_guard.model.errors import GuardError
from userns_guard.model.text import counted, listed
from userns_guard.model.wire import timestamp
from userns_guard.sources.watched import HOLDS_KNOWN_SECONDS


class ReplacementError(GuardError):
    """The pods cannot all be replaced. The message is a clause that says why."""


class PodReplacement:
    """Make it once the holds are written: it replaces nothing until every webhook replica can know of them."""

    def __init__(self, run: Migration, is_outdated: Callable[[ObservedPod], bool], came_back: str) -> None:
        self._run, self._is_outdated, self._came_back = run, is_outdated, came_back
        self._begins, self._since = time.monotonic() + HOLDS_KNOWN_SECONDS, timestamp()
        self._original: set[str] = set()  # the UIDs of the pods that were there when it began
        self._removed: set[str] = set()
        self._count = 0
        self._said = ""

    def poll(self, observed: ObservedWorkload) -> bool:
        """Takes one step, and returns True once every pod that can be replaced has been, and all are ready."""
        pods = [pod for pod in observed.pods if pod.is_replaced]
        outdated = [pod for pod in pods if self._is_outdated(pod)]
        if not self._removed:
            self._original, self._count = {pod.item.metadata.uid for pod in pods}, max(self._count, len(pods))
        if time.monotonic() < self._begins:
            self._say(observed, f"waiting {HOLDS_KNOWN_SECONDS} seconds, until every webhook replica knows")
            return False
        if again := [pod.name for pod in outdated if pod.item.metadata.uid not in self._original]:
            raise ReplacementError(f"the new pod {again[0]} {self._came_back}, so no more were replaced")

        # A pod that is not ready serves nobody, and a disruption budget would protect it for ever.
        unready = [pod for pod in outdated if not pod.item.status.is_ready]
        for pod in unready:
            self._run.delete(PODS, pod.item.metadata)
            self._note_removed(observed, pod, f"deleted pod {pod.name}, which was not ready")
        waiting_for = "its pods are being replaced" if unready else self._why_unsettled(observed, pods)
        if not waiting_for and not outdated:
            return True
        # From the highest ordinal down, as a StatefulSet rolls
        last = max(outdated, key=lambda pod: (len(pod.name), pod.name), default=None)
        if not waiting_for and last:
            waiting_for = self._evict(observed, last)
        if time.monotonic() > self._begins + self._run.limits.timeout:
            left = f", with {counted(len(outdated), 'pod')} still to replace" if outdated else ""
            raise ReplacementError(f"after {format_duration(self._run.limits.timeout)}, {waiting_for}{left}")
        return False

    def left_over(self, observed: ObservedWorkload) -> str:
        """A sentence about the outdated pods that it must not replace, if there are any."""
        names = [pod.name for pod in observed.pods if not pod.is_replaced and self._is_outdated(pod)]
        why = "Not deleted, as that can fail a Job, or as nothing is known to replace them"
        return f" {why}: {listed(names, limit=10)}. Let them finish, or delete them yourself." if names else ""

    def _why_unsettled(self, observed: ObservedWorkload, pods: list[ObservedPod]) -> str:
        if observed.terminating & self._removed:
            return "an old pod is still terminating"
        if unready := [pod.name for pod in pods if not pod.item.status.is_ready]:
            return f"pod {unready[0]} is not ready"
        desired = []
        for template in observed.templates:
            target = Target(observed.namespace, template.kind, template.name)
            if (
                template.kind in RESOURCES
                and template.entry.replaces_pods
                and (live := fetch(self._run.client, target))
            ):
                if waiting_for := live.why_not_rolled_out:
                    refused = creation_problems(self._run.client, live, (), self._since)
                    return f"{waiting_for} ({refused[0]})" if refused else waiting_for
                desired.append(live.rollout.pod_counts(live.kind).desired)
        # A controller's status lags behind an eviction, and an operator's is not known to us.
        wanted = sum(desired) if desired and not observed.is_operators else max(self._count, sum(desired))
        return f"{len(pods)} of {wanted} pods exist" if len(pods) < wanted else ""

    def _evict(self, observed: ObservedWorkload, pod: ObservedPod) -> str:
        try:
            self._run.evict(pod.item.metadata)
            self._note_removed(observed, pod, f"evicted pod {pod.name}")
        except ApiError as error:
            if error.status == 500 and "more than one PodDisruptionBudget" in str(error):
                raise ReplacementError(
                    f"pod {pod.name} has several PodDisruptionBudgets, and cannot be evicted"
                ) from None
            if error.status == 429:
                self._say(observed, blocked := f"a PodDisruptionBudget does not allow pod {pod.name} to be evicted")
                return blocked
            if error.status != 404:
                raise
        return "its pods are being replaced"

    def _note_removed(self, observed: ObservedWorkload, pod: ObservedPod, text: str) -> None:
        self._removed.add(pod.item.metadata.uid)
        self._say(observed, text)

    def _say(self, observed: ObservedWorkload, text: str) -> None:
        if text != self._said:
            self._run.say(f"{observed.target}: {text}")
        self._said = text
