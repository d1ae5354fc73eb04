"""How many of the ready workloads in a folder of charts `migrate edit` moves, as Applications and as HelmReleases.

    python -m benchmarks.editing CHARTS

Each chart is deployed with its default values into a namespace that enforces, in a repository of its own. Every wave is
edited, and `report --render` then says what has moved. Nothing is fetched.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from click.testing import CliRunner

from tests.support.objects import namespace, node, storage_class, write
from tests.support.repositories import application, checkout, helm_release, tools_path
from userns_guard.cli.main import cli

DEPLOYERS = {
    "Argo CD Application": lambda name: application(name, "apps", repoURL="oci://charts.invalid", chart=name),
    "Flux HelmRelease": lambda name: helm_release(name, "apps", name, ("HelmRepository", "charts")),
}
CLUSTER = (
    node("worker", {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}),
    namespace("apps", mode="enforce"),
    storage_class("disk", "ebs.csi.aws.com", {"storageclass.kubernetes.io/is-default-class": "true"}),
)
RUN_ONCE = "Job", "Pod"  # a chart's hooks, which no plan holds


def userns_guard(*args):
    """In this process, as starting another would take longer than most renders."""
    return CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False).stdout


def measure(name, deployer, charts, folder):
    """Counts what became of one chart's workloads, and prints each that is ready and did not move."""
    repo, plan = checkout(folder / "repo", {"release.yaml": deployer}), folder / "plan.yaml"
    source = "--render", "--charts", charts, "--from", repo, "--from", write(folder / "cluster.json", *CLUSTER)

    def workloads():
        report = json.loads(userns_guard("report", *source, "-o", "json"))
        return {(row["kind"], row["name"]): row for row in report["workloads"] if row["kind"] not in RUN_ONCE}

    if not (before := workloads()):
        return Counter(["charts left out, as their default values render no workload"])
    userns_guard("migrate", "plan", *source, "--save", plan)
    said = "".join(
        userns_guard("migrate", "edit", plan, repo, "--charts", charts, "--wave", number)
        for number in range(1, len(yaml.safe_load(plan.read_text())["waves"]) + 1)
    )
    counts = Counter(["charts"])
    for key, after in workloads().items():
        how = "the field" if after["asks"] else "the label" if after["injected"] else ""
        if before[key]["asks"]:
            counts["workloads that asked already"] += 1
        elif before[key]["verdict"] != "ready" or before[key]["exempt"]:
            rules = ", ".join(sorted({each["rule"] for each in before[key]["findings"] if each["level"] != "note"}))
            counts[f"workloads not ready ({rules or 'exempt'}), and {'CHANGED' if how else 'untouched'}"] += 1
        else:
            counts.update(["ready workloads", f"ready workloads moved by {how}" if how else "ready workloads left"])
            if not how:
                print(next((line for line in said.splitlines() if f"/{key[1]}:" in line), f"  {name}: {key}"))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("charts", type=Path, help="a folder with a folder for each chart")
    charts = parser.parse_args().charts.resolve()
    os.environ["PATH"] = tools_path() + os.pathsep + os.environ["PATH"]
    names = sorted({yaml.safe_load(file.read_text())["name"] for file in charts.glob("*/Chart.yaml")})
    for title, deployer in DEPLOYERS.items():
        print(title, flush=True)
        counts = Counter()
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                counts += measure(name, deployer(name), charts, Path(folder))
        print(*(f"{count:5} {what}" for what, count in sorted(counts.items())), sep="\n", flush=True)


if __name__ == "__main__":
    main()
