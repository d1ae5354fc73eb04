"""The time that the chart and the webhook add to creating a pod, beside an earlier release of both."""

import math
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import world
from benchmarks.measure import ROUNDS, Result, in_turn, median
from tests.support.installation import Installation
from tests.support.objects import namespace_labels
from tests.support.processes import run
from tests.support.programs import ROOT, TOOLS

RELEASE = "1e2be40"
# A millisecond is lost in a machine's drift unless it is the difference of two short turns that stand side by side.
_TURNS, _PODS_A_TURN = 60, 3
# The chart's selectors leave it out, so it stands for a cluster without the webhook.
_LEFT_OUT = "kube-system"


class _Row(NamedTuple):
    pod: str
    mode: str  # also the name of its namespace
    asks: bool
    calls_a_pod: int
    at_most: float | None


_ROWS = (
    _Row("an ordinary pod", "enforce", asks=False, calls_a_pod=0, at_most=0.6),
    _Row("a pod that asks", "enforce", asks=True, calls_a_pod=2, at_most=0.85),
    _Row("an ordinary pod in audit mode", "audit", asks=False, calls_a_pod=0, at_most=None),
)


def _install_release() -> tuple[Path, Path]:
    """Returns the release's chart and its command. They come from Git, with the libraries that its image pins."""
    folder = (TOOLS / f"release-{RELEASE}").resolve()
    command = folder / "venv" / "bin" / "userns-guard"
    if not command.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run("git", "-C", ROOT, "archive", f"--output={folder}/source.tar", RELEASE, check=True)
        run("tar", "-xf", "source.tar", cwd=folder, check=True)
        run(sys.executable, "-m", "venv", folder / "venv", check=True)
        install = command.with_name("pip"), "install", "--constraint=webhook/constraints.txt", "."
        run(*install, cwd=folder, check=True, timeout=900)
    return folder / "charts" / "userns-guard", command


@contextmanager
def _running(folder: Path, **release: Path) -> Iterator[Installation]:
    with Installation(folder, **release) as installed:
        for mode in ("enforce", "audit"):
            metadata = {"name": mode, "labels": namespace_labels(mode=mode)}
            installed.api.create({"kind": "Namespace", "metadata": metadata})
        installed.install()
        installed.start()
        yield installed


def _create_pods(installed: Installation, namespace: str, asks: bool) -> float:
    """The median seconds that a pod of one turn took."""
    spec = world.pod_spec(2)[1]
    if not asks:
        del spec["hostUsers"]
    pod, timings = {"kind": "Pod", "metadata": {"generateName": "app-"}, "spec": spec}, []
    for _ in range(_PODS_A_TURN):
        started = time.perf_counter()
        created = installed.api.create(pod, namespace)
        timings.append(time.perf_counter() - started)
        assert ("affinity" in created["spec"]) == (asks and namespace == "enforce"), "only a pod that asks is steered"
    return statistics.median(timings)


def _added(times: list[float], bases: list[float]) -> float:
    return statistics.median(each - base for each, base in zip(times, bases, strict=True))


def _measure(row: _Row, ours: Installation, release: Installation) -> Result:
    both = ours, release
    sides = [partial(_create_pods, each, namespace, row.asks) for each in both for namespace in (row.mode, _LEFT_OUT)]
    in_turn(*sides, rounds=10)  # the API server compiles a condition when it first needs it
    calls_before = [each.calls().total() for each in both]
    our_added, release_added, bases = [], [], []
    for _ in range(ROUNDS):
        our_times, our_bases, release_times, release_bases = in_turn(*sides, rounds=_TURNS)
        our_added.append(_added(our_times, our_bases))
        release_added.append(_added(release_times, release_bases))
        bases += our_bases
    for each, before in zip(both, calls_before, strict=True):
        assert each.calls().total() - before == row.calls_a_pod * ROUNDS * _TURNS * _PODS_A_TURN
    detail = f"{median(our_added, 1e3)} ms against {median(release_added, 1e3)} ms, "
    detail += f"on a base of {median(bases, 1e3)} ms; {row.calls_a_pod} webhook calls a pod"
    # Noise can make a difference negative. Such a round must not count as meeting the target.
    figures = [new / old if min(new, old) > 0 else math.inf for new, old in zip(our_added, release_added, strict=True)]
    return Result(f"Added to creating {row.pod}", figures, f"x release {RELEASE}", detail, at_most=row.at_most)


def pod_creation(folder: Path) -> Iterator[Result]:
    chart, command = _install_release()
    with _running(folder / "ours") as ours, _running(folder / "release", chart=chart, entrypoint=command) as release:
        for row in _ROWS:
            yield _measure(row, ours, release)
