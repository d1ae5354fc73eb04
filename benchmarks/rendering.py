"""`check --render` beside `helm template` on each release in turn, and how it grows with the releases."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Result, in_turn, median, ratios, wall_seconds
from tests.support.processes import USERNS_GUARD
from tests.support.programs import program
from tests.support.repositories import chart, flux_kustomization, flux_source, helm_release, tools_path, write_files

RELEASES = 50


def _values(number: int) -> dict[str, object]:
    return {"image": f"web:{number}", "hostUsers": False}


def _write_repository(folder: Path, count: int) -> Path:
    """Laid out as Flux's users do: for each app a Kustomization, and a folder with its release and its source."""
    files = {}
    for number in range(count):
        name = f"app-{number}"
        release = helm_release(name, None, chartRef={"kind": "OCIRepository", "name": name}, values=_values(number))
        files |= {
            f"apps/{name}/ks.yaml": flux_kustomization(name, f"./apps/{name}/app", targetNamespace="shop"),
            f"apps/{name}/app/kustomization.yaml": {"resources": ["release.yaml", "source.yaml"]},
            f"apps/{name}/app/release.yaml": release,
            f"apps/{name}/app/source.yaml": flux_source("OCIRepository", name, None, url="oci://example.org/web"),
        }
    files["apps/kustomization.yaml"] = {"resources": [f"app-{number}/ks.yaml" for number in range(count)]}
    return write_files(folder, files | {"cluster.yaml": flux_kustomization("apps", "./apps")})


def beside_helm(folder: Path) -> Iterator[Result]:
    charts, output = write_files(folder / "charts", chart("web")), folder / "check.json"
    write_files(folder, {f"values/{number}.yaml": _values(number) for number in range(RELEASES)})

    def check(repository: Path, count: int) -> float:
        command = "env", f"PATH={tools_path()}", USERNS_GUARD, "check", "--render", "--charts", charts, "-o", "json"
        seconds = wall_seconds(*command, repository, output=output)
        assert sum(each["asks"] for each in json.loads(output.read_text())["workloads"]) == count
        return seconds

    def helm() -> float:
        template = partial(wall_seconds, program("helm"), "template")
        return sum(template(f"app-{n}", charts / "web", "-f", folder / f"values/{n}.yaml") for n in range(RELEASES))

    some, many = (partial(check, _write_repository(folder / str(n), n), n) for n in (RELEASES, 10 * RELEASES))
    theirs, ours, tenfold = in_turn(helm, some, many, rounds=3)
    detail = f"{median(ours)} s against {median(theirs)} s"
    work = f"`check --render` on {RELEASES} releases"
    yield Result(work, ratios(ours, theirs), "x `helm template` on each in turn", detail, at_most=0.7)
    detail = f"{median(tenfold)} s for {10 * RELEASES} against {median(ours)} s for {RELEASES}"
    yield Result("`check --render` with ten times the releases", ratios(tenfold, ours), "x", detail, at_most=12)
