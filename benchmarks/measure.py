"""What the rows share: repeating in turn, reading a process's cost, and holding a figure against its target."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import environment

ROUNDS = 5


class Result(NamedTuple):
    work: str
    figures: Sequence[float]  # one a round
    unit: str
    detail: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def holds(self) -> bool:
        median = statistics.median(self.figures)
        return (self.at_least or median) <= median <= (self.at_most or median)

    def __str__(self) -> str:
        spread = f" ({min(self.figures):.3g} to {max(self.figures):.3g})" if len(self.figures) > 1 else ""
        target = (
            f"at least {self.at_least:.3g}" if self.at_least else f"at most {self.at_most:.3g}" if self.at_most else ""
        )
        figure = f"{statistics.median(self.figures):.3g} {self.unit}{spread}"
        return f"| {self.work} | {figure} | {target}{'' if self.holds else ': MISSED'} | {self.detail} |"


def in_turn(*sides: Callable[[], float], rounds: int = ROUNDS) -> list[list[float]]:
    """Each side's figures. They take turns, and take turns to go first, so that drift hits them alike."""
    figures: list[list[float]] = [[] for _ in sides]
    for number in range(rounds):
        for index in range(len(sides))[:: -1 if number % 2 else 1]:
            figures[index].append(sides[index]())
    return figures


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def median(figures: Sequence[float], scale: float = 1) -> str:
    value = statistics.median(figures) * scale
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def wall_seconds(*command: object, output: Path | None = None, statuses: Sequence[int] = (0,)) -> float:
    with (output or Path(os.devnull)).open("wb") as sink:
        started = time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), stdout=sink, stderr=subprocess.PIPE, env=environment(), check=False
        )
        elapsed = time.perf_counter() - started
    assert done.returncode in statuses, done.stderr
    return elapsed
