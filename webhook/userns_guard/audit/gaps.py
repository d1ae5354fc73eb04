"""What the input leaves out. It is said once, and never read as "nothing there"."""

from collections.abc import Iterator, Mapping, Set

from userns_guard.model.cluster import NODES, Cluster
from userns_guard.model.text import counted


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
