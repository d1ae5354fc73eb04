"""The manual against the code."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from docs.generate import generated
from tests.support.processes import USERNS_GUARD, run, userns_guard
from tests.support.programs import ROOT
from tests.support.repositories import tools_path
from userns_guard.cli.main import cli
from userns_guard.engine.rules import RULES

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/*.md")]
MANUAL = "".join(page.read_text() for page in sorted(PAGES))
SHOWN = re.findall(r"```console\n\$ userns-guard (.*)\n((?s:.*?))```", MANUAL)


def shell_lines(text):
    return "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "").splitlines()


def bash(script, cwd):
    path = f"{Path(USERNS_GUARD).parent}:{tools_path()}:/usr/bin:/bin"
    return run("/bin/bash", "-eo", "pipefail", "-c", script, env={"PATH": path}, cwd=cwd, check=True).stdout


def assert_resolves(target, anchor):
    assert target.exists(), target
    if anchor:
        headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", target.read_text()), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


@pytest.mark.parametrize(("path", "text"), generated().items(), ids=[path.name for path in generated()])
def test_what_is_generated_is_current(path, text):
    assert path.read_text() == text, "run `make generate`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert_resolves(page.parent / path if path else page, anchor)


def test_pages_that_the_code_and_the_chart_name_exist():
    folders = "webhook", "charts", "policies", "benchmarks", "tests", ".github"
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.*") if path.suffix != ".pyc"]
    text = "".join(path.read_text() for path in files if path.is_file())
    named = set(re.findall(r"\b(docs/[\w-]+\.md|CONTRIBUTING\.md)#?([\w-]*)", text))
    assert len(named) > 3
    for path, anchor in named:
        assert_resolves(ROOT / path, anchor)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_command_and_option_in_the_manual_exists():
    lines = [*shell_lines(MANUAL), *re.findall(r"`(userns-guard [^`]+)`", MANUAL)]
    calls = [found[1] for line in lines if (found := re.search(r"(?:^|\| )userns-guard (.*)", line))]
    assert len(calls) > 20
    for call in calls:
        command, words = cli, shlex.split(call, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, call
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if re.match(r"--?\w", word)} <= known, call


def test_the_rollout_guides_edit_and_check_run_as_printed(tmp_path):
    """Files stand in for the cluster that the plan and the snapshot come from."""
    shutil.copytree(ROOT / "examples/repository", tmp_path / "examples/repository")
    lines = shell_lines((ROOT / "docs/rollout.md").read_text())
    values, plan, edit, check = (
        next(line for line in lines if start in line) for start in ("echo ", "migrate plan", "migrate edit", "| userns")
    )
    render = check.partition("|")[0]
    bash(f"{values}; {render} > cluster.json; {plan.replace('-n shop', '--from cluster.json')}", tmp_path)
    bash("sed -i 's/namespace: default/namespace: shop/' plan.yaml", tmp_path)
    assert "1 with hostUsers: false. Enforce mode would refuse 0" in bash(f"{edit}; {check}", tmp_path)


def test_completion_works_in_bash_as_the_manual_sets_it_up(tmp_path):
    (setup,) = (line for line in shell_lines(MANUAL) if "_COMPLETE" in line)
    function = "$(complete -p userns-guard | grep -o '_[a-z_]*')"
    tab = f'COMP_WORDS=(userns-guard migrate ro) COMP_CWORD=2; {function} userns-guard; echo "${{COMPREPLY[@]}}"'
    assert bash(f"{setup}; {tab}", tmp_path) == "rollback\n"


@pytest.mark.parametrize(("arguments", "shown"), SHOWN, ids=[arguments for arguments, _ in SHOWN])
def test_what_a_command_is_shown_to_print_it_prints(arguments, shown):
    """A line of dots stands for lines that are left out."""
    env = {"PATH": tools_path()} if "examples/repository" in arguments else {}
    printed = userns_guard(*shlex.split(arguments), cwd=ROOT, env=env).stdout
    pattern = ".*".join(map(re.escape, re.split(r"(?m)^ *\.\.\.\n", shown)))
    assert re.fullmatch(pattern, printed, re.DOTALL), printed


def test_explain_lists_describes_and_suggests():
    assert [line.split()[0] for line in userns_guard("explain").stdout.splitlines()] == [rule.name for rule in RULES]
    assert "securityContext: {runAsUser: 65536}" in userns_guard("explain", "id-out-of-range").stdout
    mistaken = userns_guard("explain", "hostpath")
    assert (mistaken.returncode, mistaken.stderr) == (
        2,
        'error: there is no rule "hostpath"; did you mean "host-path"?\n',
    )
