"""Unknown fields pass, as Kubernetes gains new ones. But a near miss of a field that we judge would read as clean."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from userns_guard.documents.reader import Document, Step, steps_of
from userns_guard.model.pod import Container, PodSecurityContext, PodSpec, SecurityContext
from userns_guard.model.wire import Wire

_HOST_USERS = "hostUsers"


def check_spelling(document: Document, pod_spec_path: str) -> None:
    """Raises where kubectl would: for a field in the wrong case, or hostUsers in the wrong place."""
    for steps, mapping, shape in _places(document.data, steps_of(pod_spec_path)):
        known = _spellings(shape)
        for key in mapping.keys() - known.values():
            meant = known.get(_plain(key))
            if meant:
                raise document.error((*steps, key), f'unknown field "{key}"; did you mean "{meant}"?')
            if _plain(key) == _plain(_HOST_USERS):
                raise document.error(
                    (*steps, key), f"{key} has no effect here; it belongs at {pod_spec_path}.hostUsers"
                )


def _places(data: Any, steps: list[Step]) -> Iterator[tuple[tuple[Step, ...], dict[str, Any], type[Wire]]]:
    """The data has been decoded once already, so it has the right shape, nulls aside."""
    for depth, step in enumerate(steps):
        yield tuple(steps[:depth]), data, Wire
        data = data.get(step) or {}
    yield tuple(steps), data, PodSpec
    yield (*steps, "securityContext"), data.get("securityContext") or {}, PodSecurityContext
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(data.get(kind) or ()):
            yield (*steps, kind, index), container, Container
            yield (*steps, kind, index, "securityContext"), container.get("securityContext") or {}, SecurityContext


@cache
def _spellings(shape: type[Wire]) -> dict[str, str]:
    return {_plain(name): name for name in shape.__struct_encode_fields__}


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").removesuffix("s")
