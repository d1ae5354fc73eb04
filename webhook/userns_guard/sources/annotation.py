"""Reads and writes a namespace's exceptions annotation, by compare-and-swap so that no concurrent edit is lost."""

import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from userns_guard.kube.errors import ClusterError, ConflictError
from userns_guard.kube.resources import resource_of
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.sources.live import read_namespace

if TYPE_CHECKING:
    from userns_guard.kube.client import Client

_ATTEMPTS = 12


def edit_annotation(client: "Client", namespace: str, edit: Callable[[str], str]) -> bool:
    """Whether it changed. `edit` is called again, on the newer text, if someone else wrote first."""
    for attempt in range(_ATTEMPTS):
        meta = read_namespace(client, namespace)
        before = meta.annotations.get(keys.EXCEPTIONS, "")
        if (after := edit(before)) == before:
            return False
        changes = {"resourceVersion": meta.resource_version, "annotations": {keys.EXCEPTIONS: after or None}}
        try:
            client.patch(resource_of(NAMESPACES), namespace, "", {"metadata": changes})
        except ConflictError:
            time.sleep(random.uniform(0, 0.05 * attempt))
        else:
            return True
    raise ClusterError(f"others wrote namespace {namespace} first {_ATTEMPTS} times running; nothing was changed")
