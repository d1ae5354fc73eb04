"""A gauge that counts things by labels which the cluster chooses, and yet stays bounded."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

MAX_SERIES = 500
OTHER = "other"

Labels = tuple[str, ...]


class Tally(Collector):
    """A scrape sees one whole count or the next, and nothing before the first."""

    def __init__(self, name: str, meaning: str, labels: Sequence[str], registry: CollectorRegistry) -> None:
        self._name, self._meaning, self._labels = f"userns_guard_{name}", meaning, labels
        self._counts: dict[Labels, int] = {}
        registry.register(self)

    def count(self, things: Iterable[Labels], always: Iterable[Labels] = ()) -> None:
        """Series in `always` are shown even at zero. Past the limit, the smallest are summed as "other"."""
        counts = Counter(dict.fromkeys(always, 0))
        counts.update(things)
        kept = Counter(dict(counts.most_common(MAX_SERIES)))
        if rest := counts.total() - kept.total():
            kept[(OTHER,) * len(self._labels)] += rest
        self._counts = kept

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, number in sorted(self._counts.items()):
            family.add_metric(labels, number)
        yield family
