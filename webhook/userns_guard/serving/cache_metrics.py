"""How old a server's view of the cluster is."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from prometheus_client import CollectorRegistry, Gauge

from userns_guard.kube.reflector import Reflector


def export_cache_metrics(reflectors: Iterable[Reflector[Any]], registry: CollectorRegistry) -> None:
    age, stale = _gauges(registry)
    for reflector in reflectors:
        age.labels(reflector.resource.plural).set_function(partial(getattr, reflector, "age"))
        stale.labels(reflector.resource.plural).set_function(partial(getattr, reflector, "stale"))


@cache
def _gauges(registry: CollectorRegistry) -> tuple[Gauge, Gauge]:
    def gauge(name: str, meaning: str) -> Gauge:
        return Gauge(f"userns_guard_cache_{name}", meaning, ["resource"], registry=registry)

    return (
        gauge("age_seconds", "Since the view was last known to be current"),
        gauge("stale", "1 while the view cannot be relied on"),
    )
