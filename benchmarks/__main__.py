"""Prints a Markdown table, and exits 1 if a target is missed. Name groups to run only those."""

import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks import admission, commands, live, rendering

GROUPS = {
    group.__name__: group
    for group in (
        admission.beside_opa,
        admission.largest_cluster,
        commands.beside_conftest,
        commands.start_up,
        commands.growth,
        rendering.beside_helm,
        live.beside_kubectl,
        live.largest_report,
        live.largest_controller,
        live.pod_creation,
    )
}


def main(names: list[str]) -> int | str:
    if not set(names) <= set(GROUPS):
        return f"the groups are: {' '.join(GROUPS)}"
    print("| Work | Median (range) | Target | Behind it |\n| --- | --- | --- | --- |")
    missed = False
    for name in names or GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            try:
                for result in GROUPS[name](Path(folder)):
                    print(result, flush=True)
                    missed |= not result.holds
            except pytest.skip.Exception as missing_program:
                return str(missing_program)
    return int(missed)


sys.exit(main(sys.argv[1:]))
