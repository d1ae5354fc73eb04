"""Sends reviews: as fast as they are answered, with wrk, or at a steady rate, to time each one."""

import asyncio
import itertools
import json
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import world
from benchmarks.measure import cpu_seconds
from tests.support.processes import run
from tests.support.programs import program

CONNECTIONS = 16
# Many short turns, as a machine's speed drifts within seconds.
BURSTS, BURST_SECONDS = 11, 1
STEADY_SECONDS = 2
VARIANTS = 2000

_first_serials = itertools.count(10**7, 10**7)


class Server(NamedTuple):
    port: int
    path: str
    pid: int
    ssl_context: ssl.SSLContext


class Saturation(NamedTuple):
    reviews_a_second: float
    cpu_a_review: float


def write_reviews(path: Path, change: Callable[[dict, int], object] = lambda *_: None) -> Path:
    """One a line. Whoever sends one puts a number in the place of SERIAL, so that no two are the same."""
    with path.open("w") as file:
        for number in range(VARIANTS):
            pod = world.pod(number, "SERIAL")
            change(pod, number)
            print(json.dumps(world.review(pod, "5b1e0000-SERIAL"), separators=(",", ":")), file=file)
    return path


def saturate(server: Server, reviews: Path) -> Saturation:
    url, script = f"https://127.0.0.1:{server.port}{server.path}", Path(__file__).with_name("reviews.lua")
    before = cpu_seconds(server.pid)
    options = "-t1", f"-c{CONNECTIONS}", f"-d{BURST_SECONDS}s", "--timeout=10s", "-s", script
    output = run(program("wrk"), *options, url, "--", reviews, next(_first_serials), check=True).stdout
    answered, failed = map(int, output.rpartition("done ")[2].split())
    assert answered
    assert not failed, output
    return Saturation(answered / BURST_SECONDS, (cpu_seconds(server.pid) - before) / answered)


def latencies(server: Server, reviews: Path, rate: float, until: Callable[[], bool] | None = None) -> list[float]:
    """Sorted. Reviews are due on a timetable, and the wait for a free connection counts, so a stall hides nothing."""
    bodies = itertools.cycle(reviews.read_bytes().splitlines())
    serials = itertools.count(next(_first_serials))
    head = f"POST {server.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
    found = []

    async def send(free: asyncio.Queue, body: bytes) -> None:
        started = time.perf_counter()
        reader, writer = await free.get()
        writer.write(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert headers.startswith(b"http/1.1 200"), headers
        await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        found.append(time.perf_counter() - started)
        free.put_nowait((reader, writer))

    async def send_all() -> None:
        free: asyncio.Queue = asyncio.Queue()
        for _ in range(CONNECTIONS):
            free.put_nowait(await asyncio.open_connection("127.0.0.1", server.port, ssl=server.ssl_context))
        start = time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for number in range(int(rate * (120 if until else STEADY_SECONDS))):
                if until and until():
                    break
                await asyncio.sleep(start + number / rate - time.perf_counter())
                group.create_task(send(free, next(bodies).replace(b"SERIAL", b"%d" % next(serials))))
        while not free.empty():
            free.get_nowait()[1].transport.abort()

    asyncio.run(send_all())
    return sorted(found)


def p99(sorted_latencies: list[float]) -> float:
    return sorted_latencies[len(sorted_latencies) * 99 // 100]
