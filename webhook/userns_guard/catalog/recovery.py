"""Recognises the products that a cluster's recovery needs. The knowledge itself is in recovery.yaml."""

import re
from functools import cache

from userns_guard.catalog import Data, load
from userns_guard.model.workload import Workload

_NAME_LABELS = "app.kubernetes.io/name", "app.kubernetes.io/part-of", "app", "k8s-app"
_TAG_OR_DIGEST = re.compile(r"(:[^/@]*)?(@.*)?$")


class RecoveryEntry(Data):
    role: str
    names: tuple[str, ...] = ()
    words: dict[str, tuple[str, ...]] = {}  # each with the words that confirm it
    images: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()


@cache
def recovery_entries() -> tuple[RecoveryEntry, ...]:
    """In the order in which they move."""
    return load("recovery.yaml", tuple[RecoveryEntry, ...])


def known_role(workload: Workload) -> str:
    """The role of the product that the workload is part of, or "". Of several, the one that moves last."""
    images = [_as_words(_TAG_OR_DIGEST.sub("", container.image)) for container in workload.spec.containers]
    labels = (workload.meta.labels | workload.pod_meta.labels).items()
    marks = {mark for key, value in labels for mark in (key, f"{key}={value}")}
    for entry in reversed(recovery_entries()):
        if (
            is_named(workload, entry.names)
            or any(_means_the_product(workload, word, beside) for word, beside in entry.words.items())
            or any(image.endswith(_as_words(known)) for known in entry.images for image in images)
            or marks.intersection(entry.labels)
        ):
            return entry.role
    return ""


def is_named(workload: Workload, names: tuple[str, ...]) -> bool:
    """Whether one of these stands as whole words in its name, or in a label that names its product."""
    own = " ".join(map(_as_words, _names_of(workload)))
    return any(f"-{name}-" in own for name in names)


def _means_the_product(workload: Workload, word: str, beside: tuple[str, ...]) -> bool:
    """For a word that is also in the names of ordinary workloads."""
    spec, names = workload.spec, _names_of(workload)
    images = [_TAG_OR_DIGEST.sub("", container.image).rpartition("/")[2] for container in spec.containers]
    if word in names or word in images:
        return True
    if not is_named(workload, (word,)):
        return False
    has_host_port = any(port.host_port for container in spec.containers for port in container.ports)
    if workload.entry.every_node or spec.host_network or has_host_port:
        return True
    # The other containers may be a mesh's proxy, which says nothing of the workload.
    first = [*images[:1], *(container.name for container in spec.containers[:1])]
    around = " ".join(map(_as_words, (*names, workload.namespace, *first)))
    return any(f"-{other}-" in around for other in beside)


def _names_of(workload: Workload) -> list[str]:
    return [workload.name, *(workload.pod_meta.labels.get(key, "") for key in _NAME_LABELS)]


def _as_words(text: str) -> str:
    """Mirrors that allow no folders join an image's path with dashes."""
    return f"-{text.replace('/', '-').replace('.', '-')}-"
