"""The webhook's metrics. Every label comes from a fixed list, never from a review."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from userns_guard.engine.rules import RULES_BY_NAME
from userns_guard.ledger.recorder import LedgerRecorder

_MODES = ("audit", "enforce")
ENDPOINTS = ("validate", "mutate")
_SECONDS = (0.00025, 0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5)


class Metrics:
    """Each attribute takes the labels' values, and gives that series."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, **labels: tuple[str, ...]) -> Callable[..., Counter]:
            series = cache(Counter(f"userns_guard_{name}", meaning, labels, registry=registry).labels)
            for values in product(*labels.values()):  # a series that starts at 1 shows no increase
                series(*values)
            return series

        self.reviews = counter(
            "reviews",
            "Reviews answered",
            endpoint=ENDPOINTS,
            mode=(*_MODES, "none"),
            outcome=("allowed", "warned", "denied"),
        )
        self.decisions = counter(
            "decisions",
            "Reviews in which a rule spoke",
            rule=(*RULES_BY_NAME,),
            mode=_MODES,
            outcome=("warned", "denied"),
        )
        self.mutations = counter(
            "mutations", "Pods changed, or not", action=("steered", "injected", "withheld", "withdrawn")
        )
        self.errors = counter(
            "review_errors", "Requests that were not judged", reason=("malformed", "too-large", "overloaded", "judging")
        )
        duration = Histogram(
            "userns_guard_review_duration_seconds",
            "From body to reply",
            ["endpoint"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.duration = {endpoint: duration.labels(endpoint) for endpoint in ENDPOINTS}


class LedgerMetrics(Collector):
    def __init__(self, recorder: LedgerRecorder | None) -> None:
        self._recorder = recorder

    def collect(self) -> Iterator[Metric]:
        ledger = self._recorder
        failures, dropped, aside = (
            (ledger.write_failures, ledger.dropped, len(ledger.store.set_aside)) if ledger else (0, 0, 0)
        )
        yield CounterMetricFamily(
            "userns_guard_ledger_write_failures", "Writes that failed, and are tried again", failures
        )
        yield CounterMetricFamily("userns_guard_ledger_dropped", "Counts that there was no room for", dropped)
        yield GaugeMetricFamily(
            "userns_guard_ledger_set_aside", "ConfigMaps that cannot be read, and are left alone", aside
        )
