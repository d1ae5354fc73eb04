"""No field of Flux's or Argo CD's APIs is ignored.

crd_fields.txt names those of kustomize-controller 1.9, helm-controller 1.6, source-controller 1.9 and Argo CD 3.6.
"""

import re
from pathlib import Path

import pytest

from tests.repository.crd_fields import FILE
from tests.support.repositories import REMOTE, application, chart, flux_source, helm_release, line_at
from userns_guard.catalog.deployers import deployer_catalog, deployer_of_file
from userns_guard.sources import repository
from userns_guard.sources.repository.fields import treatment_of


def test_every_field_of_the_crds_is_followed_unjudged_or_harmless():
    fields = [line.split() for line in FILE.read_text().splitlines()]
    assert {kind for kind, _ in fields} == set(deployer_catalog().fields)
    # The schema of a nested matrix or merge is open, so it is a field there and a parent elsewhere.
    left = [field for field in fields if not re.search(r"\.generators\.(matrix|merge)$", field[1])]
    assert [field for field in left if treatment_of(*field) not in ("followed", "unjudged", "harmless")] == []


def test_a_field_that_is_said_to_be_followed_is_read_by_a_renderer():
    code = "".join(path.read_text() for path in Path(repository.__file__).parent.glob("*.py"))
    names = {path.rpartition(".")[2] for fields in deployer_catalog().fields.values() for path in fields.followed}
    spellings = {name: (f'"{name}"', re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", name) + ": ") for name in names}
    assert [name for name, ways in spellings.items() if not any(way in code for way in ways)] == []


@pytest.mark.parametrize(
    ("objects", "line"),
    [
        (helm_release(sidecars=True), "sidecars: true"),
        (helm_release(install={"replace": True, "mutate": "x"}), "mutate: x"),
        (helm_release(upgrade={"preserveValues": True}), "preserveValues: true"),
        ((helm_release(), flux_source("GitRepository", "flux-system", url=REMOTE, include=[{}])), "include:"),
        (application(sources=[{"repoURL": REMOTE, "path": "charts/web", "helm": {"post": "x"}}]), "post: x"),
    ],
)
def test_a_field_that_is_not_followed_is_listed_and_the_rest_is_judged(render, objects, line):
    result = render(chart("charts/web") | {"deploy.yaml": objects})
    assert (result.names, result.problem.failed) == (["shop/web"], False)
    assert line_at(result.problem.file, result.problem.line) == line


@pytest.mark.parametrize(
    ("name", "deploys"),
    [("helm_release", True), ("kubernetes_cron_job_v1", True), ("kubernetes_deployment", True), ("aws_vpc", False)],
)
def test_terraforms_resources_count_in_both_of_its_syntaxes(name, deploys):
    files = {"main.tf": f'resource "{name}" "a" {{}}', "main.tofu.json": f'{{"resource": {{"{name}": {{}}}}}}'}
    assert [bool(deployer_of_file(*file)) for file in files.items()] == [deploys, deploys]
