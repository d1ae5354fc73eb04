"""The webhook under what costs it most: nodes that all differ and keep changing, and reviews made to be costly."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import peers, world
from benchmarks.admission import our_webhook
from benchmarks.load import latencies, p99, write_reviews
from benchmarks.measure import Result, cpu_seconds, in_turn, median, peak_mib, ratios
from benchmarks.stand_in import cluster_of
from tests.support.objects import affinity
from tests.support.webhook import Webhook

_NODES = 5000
_REVIEWS_A_SECOND = 100
_TOLERATING_REVIEWS = 6000


def _node_of_its_own(number: int, beat: int = 0) -> dict:
    """It has its own kernel and rank. A beat changes the rank, and every second beat bars the node."""
    item = world.node(number)
    item["status"]["nodeInfo"]["kernelVersion"] += f"-{number}"
    item["metadata"]["labels"]["rank"] = str(number + beat)
    if beat % 2:
        item["metadata"]["labels"]["userns-guard.io/compatible"] = "false"
    return item


def _post(hook: Webhook, **spec: object) -> None:
    pod = world.pod(2, "costly")
    pod["spec"] |= spec
    body = json.dumps(world.review(pod, "costly"), separators=(",", ":"))
    assert hook.http.post("/validate", content=body).json()["response"]["allowed"]


def changing_nodes(folder: Path) -> Iterator[Result]:
    reviews = write_reviews(folder / "reviews")
    contents = cluster_of(_NODES, claims=500) | {"nodes": (_NODES, _node_of_its_own)}
    with our_webhook(folder / "ours", contents) as (hook, server, api), ThreadPoolExecutor(1) as thread:
        api.node_at_beat = _node_of_its_own

        def cpu_a_review(changes_a_second: int) -> float:
            """Taking in the changes counts too."""
            api.heartbeats_a_second, before = changes_a_second, cpu_seconds(server.pid)
            answered = len(latencies(server, reviews, _REVIEWS_A_SECOND))
            return (cpu_seconds(server.pid) - before) / answered

        cpu_a_review(0)  # the first review judges every node
        changing, still = in_turn(partial(cpu_a_review, 20), partial(cpu_a_review, 0))
        work = "CPU for a review, 5,000 nodes that all differ, 20 label changes a second"
        detail = f"{median(changing, 1e6)} us against {median(still, 1e6)} us at {_REVIEWS_A_SECOND} reviews a second"
        yield Result(work, ratios(changing, still), "x no changes", detail, at_most=3)

        def send_terms(round_number: int) -> None:
            _post(hook, **affinity(*([("rank", "Gt", str(round_number * 1000 + n))] for n in range(1000))))

        api.heartbeats_a_second, before = 20, cpu_seconds(server.pid)
        for number in range(20):
            send_terms(number % 5)
        cpu = (cpu_seconds(server.pid) - before) / 20
        others, sent = thread.submit(latencies, server, reviews, _REVIEWS_A_SECOND), 0
        while not others.done():
            send_terms(sent := (sent + 1) % 5)
            time.sleep(0.1)
        detail = f"ten a second at most, each with {cpu * 1e3:.0f} ms of CPU"
        work = "p99 latency at that size, beside reviews with 1,000 `Gt` terms"
        yield Result(work, [p99(others.result()) * 1e3], "ms", detail, at_most=100)


def distinct_tolerations(folder: Path) -> Iterator[Result]:
    with our_webhook(folder / "ours", peers.SMALL_CLUSTER) as (hook, server, _):
        at_start = peak_mib(server.pid)
        for number in range(_TOLERATING_REVIEWS):
            # With only a key, a review stays on the event loop. With more, it goes to a thread.
            more = {"operator": "Exists", "effect": "NoSchedule"} if number % 2 else {}
            _post(hook, tolerations=[{"key": f"example.org/key-{number}-{n}"} | more for n in range(500)])
        hook.review(world.review(world.pod(0, "refused"), "refused"))
        peak = peak_mib(server.pid)
        assert hook.process.stop() == 0  # which writes that refusal to the ledger
    work = f"A replica after {_TOLERATING_REVIEWS:,} reviews with 500 distinct tolerations each"
    yield Result(work, [peak], "MiB", f"{at_start:.0f} MiB at start-up", at_most=150)
