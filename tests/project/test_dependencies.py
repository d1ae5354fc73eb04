"""pyproject.toml declares what the package imports, and nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import ROOT

LOADED_BY_UVICORN = {"uvloop"}


def imported_packages():
    for path in (ROOT / "webhook").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_the_dependencies_are_what_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    foreign, providers = set(imported_packages()) - sys.stdlib_module_names - {"userns_guard"}, packages_distributions()
    assert {canonicalize_name(providers[name][0]) for name in foreign} == declared - LOADED_BY_UVICORN
