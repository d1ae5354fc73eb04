"""`migrate retry`: ends a workload's hold, and replaces its pods if asked to."""

from collections.abc import Sequence
from functools import partial

from userns_guard.migrate.injected import find_named, hold_store, survey
from userns_guard.migrate.observed import ObservedPod, ObservedWorkload, why_not_injected
from userns_guard.migrate.pods import start_problems
from userns_guard.migrate.replacement import PodReplacement, ReplacementError
from userns_guard.migrate.run import Migration, Outcome
from userns_guard.migrate.workload import Target
from userns_guard.model.errors import GuardError
from userns_guard.model.text import shell_words
from userns_guard.sources.live import read_namespace

_RESTARTED_BY_KUBECTL = ("Deployment", "StatefulSet", "DaemonSet")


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
    ended = bool(observed.holds) and hold_store(run, namespace).end(namespace, {hold.owner for hold in observed.holds})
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
