"""`check` beside conftest and beside the interpreter, and how it grows with its input."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import yaml

from benchmarks import peers, world
from benchmarks.measure import Result, in_turn, median, ratios, wall_seconds
from tests.support.processes import USERNS_GUARD
from tests.support.programs import program

_check = partial(wall_seconds, USERNS_GUARD, "check", statuses=(0, 1))


def _write(path: Path, item: object) -> Path:
    path.parent.mkdir(exist_ok=True)
    # Through JSON, so that nothing is written as an alias
    path.write_text(yaml.dump(json.loads(json.dumps(item)), Dumper=yaml.CSafeDumper, sort_keys=False))
    return path


def _write_manifests(folder: Path, count: int) -> Path:
    for number in range(count):
        _write(folder / f"{number}.yaml", world.deployment(number))
    return folder


def beside_conftest(folder: Path) -> Iterator[Result]:
    manifests, ours, theirs = _write_manifests(folder / "manifests", 5000), folder / "ours.out", folder / "theirs.out"
    check = partial(
        _check, manifests, "--from", peers.write_our_cluster(folder / "cluster.json"), "-o", "json", output=ours
    )
    options = "-p", peers.REGO / "checks.rego", "-p", peers.REGO / "gate.rego", "-o", "json"
    data = peers.write_rego_data(folder / "data.json")
    conftest = partial(
        wall_seconds, program("conftest"), "test", *options, "-d", data, manifests, output=theirs, statuses=(1,)
    )

    our_time, their_time = in_turn(check, conftest, rounds=3)
    refused = {each["file"] for each in json.loads(ours.read_text())["workloads"] if each["denied"]}
    assert refused == {each["filename"] for each in json.loads(theirs.read_text()) if each.get("failures")}
    assert len(refused) == 500
    detail = f"{median(our_time)} s against {median(their_time)} s"
    yield Result("`check` on 5,000 manifests", ratios(our_time, their_time), "x conftest", detail, at_most=0.7)


def start_up(folder: Path) -> Iterator[Result]:
    item = world.deployment(1)
    item["spec"]["template"]["spec"]["volumes"][1] = {"name": "tmp", "nfs": {"server": "nas", "path": "/"}}
    sides = {
        "`check` on one file": partial(_check, _write(folder / "one.yaml", item)),
        "`--help`": partial(wall_seconds, USERNS_GUARD, "--help"),
    }
    bare, *timings = in_turn(partial(wall_seconds, sys.executable, "-c", "pass"), *sides.values(), rounds=30)
    for work, timing in zip(sides, timings, strict=True):
        detail = f"{median(timing, 1e3)} ms against {median(bare, 1e3)} ms"
        yield Result(work, ratios(timing, bare), "x `python -c pass`", detail, at_most=10)


def _with_containers(folder: Path, count: int) -> list[object]:
    item = world.deployment(1)
    item["spec"]["template"]["spec"]["containers"] = [
        world.container(f"c{number}") | {"securityContext": {"runAsUser": 70_000}} for number in range(count)
    ]
    return [_write(folder / "a.yaml", item)]


def _with_volumes(folder: Path, count: int) -> list[object]:
    item = world.deployment(1)
    spec = item["spec"]["template"]["spec"]
    spec["volumes"] = [{"name": f"v{n}", "nfs": {"server": "nas", "path": f"/{n}"}} for n in range(count)]
    spec["containers"][0]["volumeMounts"] = [{"name": f"v{n}", "mountPath": f"/{n}"} for n in range(count)]
    return [_write(folder / "a.yaml", item)]


def _with_exceptions(folder: Path, count: int) -> list[object]:
    policy = _write(folder / "policy.yaml", peers.our_policy() | {"exceptions": world.exceptions(count)})
    return [_write_manifests(folder / "manifests", count // 20), "--policy", policy]


def growth(folder: Path) -> Iterator[Result]:
    inputs: dict[str, tuple[Callable[[Path, int], list[object]], int]] = {
        "containers": (_with_containers, 400),
        "volumes": (_with_volumes, 2000),
        "exceptions": (_with_exceptions, 1900),
        "files": (lambda place, count: [_write_manifests(place, count)], 300),
    }
    for what, (write, count) in inputs.items():
        sides = [
            partial(_check, *write(folder / f"{what}-{size}", size), "-o", "json")
            for size in (20, count + 20, 10 * count + 20)
        ]
        least, some, many = in_turn(*sides)
        start = min(least)
        some, many = ([seconds - start for seconds in side] for side in (some, many))
        detail = f"{median(many, 1e3)} ms for {10 * count:,} against {median(some, 1e3)} ms for {count:,}"
        yield Result(f"`check` with ten times the {what}", ratios(many, some), "x", detail, at_most=12)
