"""What the input leaves out. It is said once, and never read as "nothing there"."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING

from userns_guard.model.cluster import NODES, Cluster
from userns_guard.model.text import counted, listed
from userns_guard.sources.snapshot_header import Header

if TYPE_CHECKING:  # `check` starts sooner without it
    from userns_guard.sources.survey import Survey


def survey_gaps(survey: "Survey") -> Iterator[str]:
    yield from gaps_in(survey.cluster, survey.workloads.unlisted)
    yield from skipped("file", survey.inventory.skipped_files)
    yield from skipped("object", survey.inventory.skipped_workloads)
    yield from snapshot_limits(survey.inventory.snapshots)
    if titles := [f"{kind} {namespace}/{name}" for namespace, kind, name in sorted(survey.workloads.rewritten)]:
        yield f"Written in more than one way, and judged only as last read: {listed(titles, limit=10)}."


def snapshot_limits(snapshots: Sequence[Header], wanted: Collection[str] = ()) -> Iterator[str]:
    """`wanted` are the namespaces that matter, where not all do."""
    held = {header.namespace for header in snapshots}
    if held and "" not in held and not (wanted and held.issuperset(wanted)):
        others = f", and knows nothing of {listed(sorted(set(wanted) - held))}" if wanted else ""
        yield f"The snapshot holds only namespace {', '.join(sorted(held))}{others}."


def gaps_in(cluster: Cluster, unlisted: Set[str] = frozenset()) -> Iterator[str]:
    """`unlisted` names more kinds, besides the cluster's own."""
    if missing := sorted(cluster.unlisted | unlisted):
        yield f"Not allowed to list {', '.join(missing)}: whatever is there was not judged."
    if not cluster.nodes:
        why = "Nodes could not be listed" if NODES.plural in cluster.unlisted else "The input holds no Node"
        yield f"{why}, so node rules were skipped."


def skipped(noun: str, by_reason: Mapping[str, int]) -> Iterator[str]:
    if by_reason:
        reasons = "; ".join(f"{reason}: {number:,}" for reason, number in sorted(by_reason.items()))
        yield f"Skipped {counted(sum(by_reason.values()), noun)} ({reasons})."
