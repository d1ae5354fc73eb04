"""The release workflow, as far as it can run without GitHub."""

import shutil
from pathlib import Path

import yaml

from tests.support.processes import run
from tests.support.programs import ROOT, program
from tests.support.repositories import tools_path
from userns_guard import __version__

WORKFLOWS = ROOT / ".github/workflows"
RELEASE = yaml.safe_load((WORKFLOWS / "release.yaml").read_text())


def package_chart(folder, tag):
    """Runs the workflow's own script on a copy of the files that it reads."""
    shutil.copytree(ROOT / "charts", folder / "charts")
    version_file = Path("webhook/userns_guard/__init__.py")
    (folder / version_file).parent.mkdir(parents=True)
    shutil.copy(ROOT / version_file, folder / version_file)
    (script,) = (step["run"] for step in RELEASE["jobs"]["package"]["steps"] if step.get("id") == "chart")
    env = {"GITHUB_REF_NAME": tag, "GITHUB_REPOSITORY_OWNER": "Some-Owner", "GITHUB_OUTPUT": folder / "outputs"}
    return run("/bin/bash", "-ec", script, env=env | {"PATH": f"{tools_path()}:/usr/bin:/bin"}, cwd=folder)


def test_actionlint_accepts_the_workflows():
    run(program("actionlint"), *WORKFLOWS.glob("*.yaml"), cwd=ROOT, check=True)


def test_only_the_jobs_that_publish_may_write():
    assert RELEASE["permissions"] == {}
    granted = [(name, *grant) for name, job in RELEASE["jobs"].items() for grant in job["permissions"].items()]
    assert [each for each in granted if each[2] != "read"] == [
        ("push", "packages", "write"),
        ("release", "contents", "write"),
    ]


def test_the_published_chart_names_the_published_image(tmp_path):
    assert package_chart(tmp_path, f"v{__version__}").returncode == 0
    assert (tmp_path / "outputs").read_text() == f"version={__version__}\nregistry=ghcr.io/some-owner\n"
    chart = tmp_path / f"dist/userns-guard-{__version__}.tgz"
    rendered = run(program("helm"), "template", "userns-guard", chart, "-n", "userns-guard", check=True).stdout
    images = {line.strip() for line in rendered.splitlines() if line.strip().startswith("image:")}
    assert images == {f'image: "ghcr.io/some-owner/userns-guard:{__version__}"'}


def test_a_tag_that_is_not_the_version_packages_nothing(tmp_path):
    result = package_chart(tmp_path, "v99.0.0")
    assert (result.returncode, (tmp_path / "dist").exists()) == (1, False)
    assert "The tag says 99.0.0" in result.stdout
