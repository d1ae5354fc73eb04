"""The manual against the code."""

import re
import shlex

import pytest

from docs.generate import generated
from tests.support.processes import userns_guard
from tests.support.programs import ROOT
from tests.support.repositories import tools_path
from userns_guard.engine.rules import RULES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
SHOWN = re.findall(r"```console\n\$ userns-guard (.*)\n([^`]*)```", "".join(page.read_text() for page in PAGES))


@pytest.mark.parametrize(("path", "text"), generated().items(), ids=[path.name for path in generated()])
def test_what_is_generated_is_current(path, text):
    assert path.read_text() == text, "run `make generate`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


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
