"""The first object of a snapshot: its version, and what ordinary Kubernetes objects cannot say."""

from typing import Any

from userns_guard.catalog import Data
from userns_guard.documents.reader import Document
from userns_guard.documents.strict import read_strictly
from userns_guard.model import keys

KIND = "Snapshot"


class Header(Data):
    api_version: str
    kind: str
    namespace: str = ""  # where it was taken of only one
    unlisted: tuple[str, ...] = ()  # plurals of the kinds that its taker was not allowed to list
    ledger: dict[str, Any] | None = None


def read_header(document: Document) -> Header:
    if (version := document.data["apiVersion"]) != keys.API_VERSION:
        cause = f"a snapshot of version {version}, and this release reads {keys.API_VERSION}; upgrade userns-guard"
        raise document.error((), cause)
    return read_strictly(document, Header)
