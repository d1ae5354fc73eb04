"""The first object of a snapshot: its version, and what ordinary Kubernetes objects cannot say."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from userns_guard.catalog import Data
from userns_guard.documents.reader import Document
from userns_guard.documents.strict import read_strictly
from userns_guard.kube.resources import CONFIG_MAPS
from userns_guard.model import keys
from userns_guard.model.errors import InputError
from userns_guard.sources.policies import ChosenPolicy, defaults

KIND = "Snapshot"

_HEAD_BYTES = 4096


class Header(Data):
    api_version: str
    kind: str
    namespace: str = ""  # where it was taken of only one
    unlisted: tuple[str, ...] = ()  # plurals of the kinds that its taker was not allowed to list
    ledger: dict[str, Any] | None = None


def read_header(document: Document) -> Header:
    if (version := document.data["apiVersion"]) != keys.API_VERSION:
        raise document.error((), _too_new(version))
    return read_strictly(document, Header)


def lacks_policy(snapshots: Sequence[Header]) -> bool:
    return any(CONFIG_MAPS.plural in header.unlisted for header in snapshots)


def stand_in_policy(snapshots: Sequence[Header]) -> ChosenPolicy:
    """For files that hold none."""
    return defaults("the snapshot's taker could not read the installed one" if lacks_policy(snapshots) else "")


def check_replaceable(path: Path) -> None:
    """A later version's snapshot is never overwritten. Its header comes first, so the rest need not be read."""
    if path.is_file():
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES).decode(errors="replace")
        found = re.search(rf'"apiVersion":\s*"({re.escape(keys.PREFIX)}v\w+)"', head)
        if found and found[1] != keys.API_VERSION:
            raise InputError(str(path), None, _too_new(found[1]))


def _too_new(version: str) -> str:
    return f"a snapshot of version {version}, and this release reads {keys.API_VERSION}; upgrade userns-guard"
