"""How far a controller has got with its template, told as `kubectl rollout status` would, and what holds it back."""

from typing import NamedTuple

from userns_guard.migrate.movable import Movable


class Counts(NamedTuple):
    wanted: int
    existing: int
    updated: int
    available: int


def counts_of(movable: Movable) -> Counts:
    status = movable.status
    if movable.target.kind == "DaemonSet":
        return Counts(
            status.desired_number_scheduled,
            status.current_number_scheduled,
            status.updated_number_scheduled,
            status.number_available,
        )
    return Counts(movable.spec.replicas, status.replicas, status.updated_replicas, status.available_replicas)


def is_observed(movable: Movable) -> bool:
    """Until then its status, and the pods that it makes, are of an earlier template."""
    return movable.status.observed_generation >= movable.generation


def outstanding(movable: Movable) -> str:
    """What the controller has yet to do of its own accord; "" once it is at rest and all pods are available."""
    if movable.target.kind == "CronJob":
        return ""
    if not is_observed(movable):
        return "its controller has not yet seen the template"
    counts, spec = counts_of(movable), movable.spec
    due = 0 if _waits_for_a_person(movable) else counts.wanted - spec.update_strategy.rolling_update.partition
    if counts.updated < due:
        return f"{counts.updated} of {due} pods are updated"
    if counts.available < counts.wanted:
        return f"{counts.available} of {counts.wanted} pods are available"
    if counts.existing > counts.wanted and not spec.paused:
        return "old pods are still running"
    return ""


def is_replaced_unaided(movable: Movable, pod_name: str) -> bool:
    """Whether the controller brings a new template to this pod by itself."""
    partition, ordinal = movable.spec.update_strategy.rolling_update.partition, pod_name.rpartition("-")[2]
    if partition and ordinal.isdecimal() and int(ordinal) - movable.workload.ordinals.start < partition:
        return False
    return not _waits_for_a_person(movable)


def restraint(movable: Movable) -> str:
    """Why a new template does not reach all of its pods by itself, or ""."""
    spec, kind = movable.spec, movable.target.kind
    if kind == "CronJob":
        return "it is suspended" if spec.suspend else "it has not run since the change"
    if kind != "DaemonSet" and not spec.replicas:
        return "it is scaled to zero"
    if kind == "DaemonSet" and movable.status.observed_generation and not counts_of(movable).wanted:
        return "it runs on no node"
    if spec.paused:
        return "it is paused"
    if spec.update_strategy.type == "OnDelete":
        return "its update strategy is OnDelete"
    if partition := spec.update_strategy.rolling_update.partition:
        return f"its partition of {partition} keeps the lower pods as they are"
    return ""


def release(movable: Movable) -> str:
    """How a person ends that restraint. Under a pause or a partition, a deleted pod comes back as it was."""
    if movable.spec.paused:
        return "resume it"
    return "delete those pods" if movable.spec.update_strategy.type == "OnDelete" else "lower the partition"


def _waits_for_a_person(movable: Movable) -> bool:
    return movable.spec.paused or movable.spec.update_strategy.type == "OnDelete"
