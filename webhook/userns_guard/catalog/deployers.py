"""The fields of Flux's and Argo CD's objects, and the other tools that deploy from a repository."""

import re
from functools import cache

from userns_guard.catalog import Data, load


class Fields(Data):
    followed: frozenset[str] = frozenset()
    unjudged: frozenset[str] = frozenset()
    harmless: frozenset[str] = frozenset()


class OtherDeployer(Data):
    tool: str
    file: str = ""
    holds: str | tuple[str, ...] = ""
    kinds: tuple[str, ...] = ()
    advice: str = "pipe what it renders to `check -`"

    @property
    def reason(self) -> str:
        return f"it is for {self.tool}, which is never run; {self.advice}"


class DeployerCatalog(Data):
    fields: dict[str, Fields]
    others: tuple[OtherDeployer, ...]


@cache
def deployer_catalog() -> DeployerCatalog:
    return load("deployers.yaml", DeployerCatalog)


def may_deploy(path: str) -> bool:
    """Whether a file of this name is worth reading for `deployer_of_file`."""
    return any(_is_named_for(other, path) for other in deployer_catalog().others)


def deployer_of_file(path: str, text: str) -> tuple[OtherDeployer, int] | None:
    """The tool that the file is for, and the line that shows it."""
    for other in deployer_catalog().others:
        if _is_named_for(other, path) and (found := re.search("".join(other.holds), text, re.MULTILINE)):
            return other, text.count("\n", 0, found.start()) + 1
    return None


@cache
def deployer_of_kind(group: str, kind: str) -> OtherDeployer | None:
    return next((other for other in deployer_catalog().others if f"{group}/{kind}" in other.kinds), None)


def _is_named_for(other: OtherDeployer, path: str) -> bool:
    return bool(other.file and re.search(rf"(?:^|/)(?:{other.file})$", path.replace("\\", "/")))
