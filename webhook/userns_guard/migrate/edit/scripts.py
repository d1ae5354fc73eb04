"""Which Helm releases a script, a helmfile or the like deploys, as far as its text shows. None of them is run."""

import re
from collections.abc import Iterator

from userns_guard.catalog.deployers import deployer_of_file

PLACEHOLDER = re.compile(r"\{\{.*?\}\}|<<.*?>>|%[sv]|\$\{[^}]*\}|\$[A-Z_]+\b")
_SCRIPT_VARIABLE = re.compile(r"\$\(\w+\)|\$\w+")
_RUNS_HELM = re.compile(
    r"\bhelm\s+(?:\S+\s+){0,4}?(?:upgrade|install)\b"
    r"""|\b(?:helm|HELM\w*)["')},]* .{0,500}?\b(?:upgrade|install|template\b.{0,500}\bapply)\b"""
)
_NAMESPACE = re.compile(r"""(?:(?<!\S)-n[ =]|\bnamespace["']? *[ =:]) *["']?([\w*-]+)""")
_NAME = re.compile(r"""\b(?:name|releaseName)["']? *[=:] *["']?([\w*-]+)""")
_BARE_WORD = re.compile(r"(?<![\w./*-])[\w*-]+(?![\w./*-])")
_FIRST_RELEASE = re.compile(r"(?m)^ *releases:.*\n(?: *(?:#.*)?\r?\n)*( *)- ")


def with_stars(text: str) -> str:
    """A star stands for each variable."""
    return _SCRIPT_VARIABLE.sub("*", PLACEHOLDER.sub("*", text))


def helm_commands(text: str) -> list[str]:
    """Those that deploy."""
    return list(filter(_RUNS_HELM.search, re.sub(r"\\\r?\n", " ", text).splitlines()))


def other_releases(path: str, text: str, namespace: str, release: str) -> Iterator[str]:
    """The commands or entries that are plainly for another release. One that a variable names may be this one."""
    if deployer_of_file(path, text):
        indent = first[1] if (first := _FIRST_RELEASE.search(text)) else ""
        entries = re.split(rf"(?m)^(?=\S|{indent}- )", with_stars(text))
        parts = [(entry, _NAME.findall(entry)) for entry in entries]
    else:
        parts = [(line, _BARE_WORD.findall(line)) for line in map(with_stars, helm_commands(text))]
    for part, names in parts:
        if not (_may_be(release, names) and _may_be(namespace, _NAMESPACE.findall(part))):
            yield part


def _may_be(wanted: str, named: list[str]) -> bool:
    return not named or any(each == wanted or "*" in each for each in named)
