"""`migrate rollback` of an injected workload, which holds it, and `migrate retry`, which ends a hold."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from userns_guard.holds.store import HoldStore
from userns_guard.kube.errors import ClusterError, ForbiddenError
from userns_guard.migrate.observed import ObservedPod, ObservedWorkload, Survey, why_not_injected
from userns_guard.migrate.pods import start_problems
from userns_guard.migrate.replacement import PodReplacement, ReplacementError
from userns_guard.migrate.run import GONE, Migration, Outcome
from userns_guard.migrate.workload import Target
from userns_guard.model.errors import GuardError
from userns_guard.model.hold import ROLLED_BACK, Hold, held_as
from userns_guard.model.text import shell_words
from userns_guard.model.wire import timestamp
from userns_guard.sources.live import read_namespace
from userns_guard.sources.source import not_allowed

_RESTARTED_BY_KUBECTL = ("Deployment", "StatefulSet", "DaemonSet")


def survey(run: Migration, namespace: str) -> Survey:
    """Raises rather than take pods that it may not list for none."""
    source = run.source(namespace)
    found = Survey(source, source.holds() or {})
    if "pods" in source.unlisted:
        where = f"in namespace {namespace}" if namespace else "across the cluster; name a namespace with -n"
        raise ForbiddenError(403, f"{not_allowed(['pods'])} {where}")
    return found


def find_named(run: Migration, arguments: Sequence[str], namespace: str) -> list[ObservedWorkload]:
    surveys: dict[str, Survey] = {}
    found = {}
    for argument in arguments:
        scope = argument.partition("/")[0] if argument.count("/") == 2 else namespace
        if scope not in surveys:
            surveys[scope] = survey(run, scope)
        observed = surveys[scope].named(argument)
        found[observed.target] = observed
    return list(found.values())


def is_injected(run: Migration, observed: ObservedWorkload) -> bool:
    """True if it has injected pods, or its next pod is meant to be injected."""
    if any(pod.is_injected for pod in observed.pods):
        return True
    unset = [each for each in observed.injectable if each.inject_label != "false"]
    return bool(unset) and not observed.hold and (observed.is_labelled or run.injects(observed.target))


class InjectionRollback:
    """Holds an injected workload, and replaces its pods with ones that have host users."""

    def __init__(self, run: Migration, observed: ObservedWorkload) -> None:
        self._run, self._namespace, self._owner = run, observed.namespace, observed.owner
        self._replacement: PodReplacement | None = None

    def poll(self) -> Outcome | None:
        observed = survey(self._run, self._namespace).get(self._namespace, self._owner)
        if self._replacement is None:
            return self._hold(observed) if observed.templates_and_pods else Outcome("left", GONE)
        try:
            if not self._replacement.poll(observed):
                return None
        except ReplacementError as error:
            return Outcome("failed", f"It is held, but {error}. Run this again to go on.")
        left_over = self._replacement.left_over(observed)
        state = "healthy again, on host users" if observed.pods and not left_over else "its next pods get host users"
        return Outcome("rolled-back", f"It is held, and {state}.{left_over} `migrate retry` ends the hold.")

    def _hold(self, observed: ObservedWorkload) -> Outcome | None:
        if not self._run.source(self._namespace).policy(required=False).policy.allow_rollback:
            return Outcome("failed", "Nothing was changed, as the policy has allowRollback: false. Grant an exception.")
        try:
            store = _store(self._run, self._namespace)
            with suppress(ForbiddenError):  # a pod that comes back injected stops it all the same
                if store.an_old_webhook_runs():
                    raise GuardError("a webhook replica of a release without holds still runs; finish the upgrade")
            for hold in _holds_for(observed):
                self._run.lock.renew()
                store.add(self._namespace, hold)
        except GuardError as error:
            if isinstance(error, ClusterError) and not isinstance(error, ForbiddenError):
                raise
            return Outcome("failed", f"It could NOT be held, so no pod was replaced: {error}")
        self._run.say(f"{observed.target}: held on host users")
        came_back = f"was injected all the same (does the webhook read holds from namespace {store.home}?)"
        self._replacement = PodReplacement(self._run, lambda pod: pod.is_injected, came_back)
        self._replacement.poll(observed)
        return None


def _holds_for(observed: ObservedWorkload) -> list[Hold]:
    """An operator's workload may be held under several names: those of the StatefulSets that it makes, say."""
    groups = [list(group) for _, group in groupby(sorted(observed.injectable, key=held_as), held_as)]
    unheld = [group for group in groups if not all(any(h.covers(each) for h in observed.holds) for each in group)]
    return [
        Hold.of(group, ROLLED_BACK, "`migrate rollback` took it out of injection.", timestamp()) for group in unheld
    ]


def _store(run: Migration, namespace: str) -> HoldStore:
    if (store := HoldStore.find(run.client, namespace)) is None:
        raise GuardError("no installed policy or ledger shows in which namespace the webhook reads holds")
    return store


def held_workloads(run: Migration, arguments: Sequence[str], namespace: str) -> list[ObservedWorkload]:
    """Resolves the arguments of `retry`. Raises if holds cannot be read, as none would then seem to be there."""
    if namespace:
        read_namespace(run.client, namespace)
    if (holds := run.source(namespace).holds()) is None:
        raise GuardError("not allowed to list ConfigMaps, which keep the holds")
    found = find_named(run, arguments, namespace)
    for observed in found:
        if (record := holds.get(observed.namespace)) and record.unreadable:
            raise GuardError(record.unreadable)
    return found


def retry_workloads(run: Migration, workloads: Sequence[ObservedWorkload], *, restart: bool) -> dict[Target, Outcome]:
    """Takes one at a time. With `restart`, one that fails stops the rest."""
    outcomes: dict[Target, Outcome] = {}
    for observed in workloads:
        failed = next((target for target, outcome in outcomes.items() if outcome.result == "failed"), None)
        if failed and restart:
            outcomes[observed.target] = Outcome("not-started", f"the run stopped at {failed}")
        else:
            outcomes[observed.target] = _retry(run, observed, restart)
    return outcomes


def _retry(run: Migration, observed: ObservedWorkload, restart: bool) -> Outcome:
    namespace, target = observed.namespace, observed.target
    ended = bool(observed.holds) and _store(run, namespace).end(namespace, {hold.owner for hold in observed.holds})
    state = run.read([target], policy_required=False)
    withheld = why_not_injected([each for each in observed.templates_and_pods if not each.asks], state)
    waiting = [pod for pod in observed.pods if _has_host_users(pod)]
    if not ended and (withheld or not waiting):
        why = f", and is not injected because {withheld}" if withheld else ""
        return Outcome("left", f"there is nothing to retry: it is not held{why}.")
    if withheld:
        return Outcome("retried", f"Its hold has ended, but it is still not injected, because {withheld}.")
    if restart and any(pod.is_replaced for pod in waiting):
        replacement = PodReplacement(run, _has_host_users, "was not injected")
        return run.poll_until_done({target: partial(_poll_restart, run, observed, replacement)})[target]
    how = _how_to_restart(observed, waiting)
    if not ended:
        return Outcome("left", f"there is nothing to retry: it is not held, and its next pod is injected.{how}")
    return Outcome("retried", f"Its hold has ended, and its next pod is injected.{how}")


def _poll_restart(run: Migration, before: ObservedWorkload, replacement: PodReplacement) -> Outcome | None:
    namespace, owner = before.namespace, before.owner
    observed = survey(run, namespace).get(namespace, owner)
    if hold := observed.hold:
        return Outcome("failed", f"It fell back again ({hold.cause}): {hold.message}")
    try:
        if not replacement.poll(observed):
            return None
    except ReplacementError as error:
        state = run.read([before.target], policy_required=False)
        problems = start_problems(run.client, [pod.item for pod in observed.pods if pod.is_injected], state)
        cause = f" {problems[0]}" if problems else ""
        return Outcome("failed", f"It is not held, but {error}. `migrate rollback` holds it again.{cause}")
    return Outcome("retried", f"Its pods are ready in a user namespace.{replacement.left_over(observed)}")


def _has_host_users(pod: ObservedPod) -> bool:
    return pod.workload.spec.host_users is None


def _how_to_restart(observed: ObservedWorkload, waiting: Sequence[ObservedPod]) -> str:
    if not any(pod.is_replaced for pod in waiting):
        return " Its present pods keep host users until they end." if waiting else ""
    namespace, kind, name = observed.target
    restart = shell_words("kubectl", "rollout", "restart", f"{kind.lower()}/{name}", "-n", namespace)
    kubectl = f"`{restart}`, or " * (kind in _RESTARTED_BY_KUBECTL)
    ours = f"`userns-guard migrate retry {observed.target.argument} --restart`"
    return f" To replace its present pods, run {kubectl}{ours}."
