"""How old a server's view of the cluster is."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Gauge

from userns_guard.kube.reflector import Reflector


def export_cache_metrics(reflectors: Iterable[Reflector[Any]], registry: CollectorRegistry) -> None:
    age = Gauge(
        "userns_guard_cache_age_seconds", "Since the view was last known to be current", ["resource"], registry=registry
    )
    stale = Gauge(
        "userns_guard_cache_stale", "1 while no refusal may rest on the view", ["resource"], registry=registry
    )
    for reflector in reflectors:
        age.labels(reflector.resource.plural).set_function(partial(getattr, reflector, "age"))
        stale.labels(reflector.resource.plural).set_function(partial(getattr, reflector, "stale"))
