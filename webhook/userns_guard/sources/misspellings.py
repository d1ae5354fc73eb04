"""Unknown kinds and fields pass, as Kubernetes gains new ones. But a near miss of what we judge would read as clean."""

from collections.abc import Iterator
from typing import Any

from userns_guard.catalog.kinds import Kinds
from userns_guard.documents.paths import Step, steps_of
from userns_guard.documents.reader import Document
from userns_guard.kube.resources import CONTROLLERS, PODS
from userns_guard.model import keys
from userns_guard.model.cache import cached
from userns_guard.model.cluster import PARTS
from userns_guard.model.pod import Container, PodSecurityContext, PodSpec, SecurityContext, Volume
from userns_guard.model.text import misspelling_of, shorten, suggestion
from userns_guard.model.workload import KindEntry

_HOST_USERS = "hostUsers"
_SHORTEST_FIELD_WITH_SLIPS = 6  # shorter names lie too close together

_VERSIONS = {known.kind: known.api_version for known in (PODS, *CONTROLLERS, *PARTS)}
# With what people write in place of them
_BUILT_IN_GROUPS = ("", "apps", "batch", "core", "apps.k8s.io", "batch.k8s.io", "node.k8s.io", "storage.k8s.io")


def check_kind(document: Document, kinds: Kinds, *, holds_pod_template: bool) -> None:
    """Raises if an object of a kind that we do not read was meant to be of one that we do."""
    api_version, kind = document.data["apiVersion"], document.data["kind"]
    group = api_version.rpartition("/")[0]
    meant = _kind_meant(group, kind, kinds)
    if meant == kind:
        raise document.error("apiVersion", f"there is no {kind} in {api_version}; it is in {_VERSIONS[kind]}")
    if meant or (holds_pod_template and group in _BUILT_IN_GROUPS):
        advice = suggestion(meant or kind, [meant] if meant else [known.kind for known in CONTROLLERS])
        raise document.error("kind", f'there is no kind "{shorten(kind, 80)}" in {api_version}; {advice}')


@cached(mib=1)
def is_meant_as_policy(api_version: str, kind: str) -> bool:
    """Whether this is a Policy, perhaps misspelt. The policy's own reader then says what is wrong."""
    return bool(misspelling_of(kind, ["Policy"])) and keys.resembles_ours(api_version)


def check_fields(document: Document, entry: KindEntry) -> None:
    """Raises where kubectl would: for a misspelt field, or hostUsers in the wrong place."""
    pod_spec_path = entry.pod_spec
    # Above a pod spec in an unusual place stand the operator's own fields, which may resemble ours.
    is_usual = "." not in entry.group or pod_spec_path == "spec.template.spec"
    for steps, mapping, known in _places(document.data, path := steps_of(pod_spec_path)):
        for key in mapping if is_usual or len(steps) >= len(path) else ():
            if (meant := _field_meant(key, known)) is None:
                continue
            if meant in known:
                raise document.error((*steps, key), f'unknown field "{key}"; did you mean "{meant}"?')
            raise document.error((*steps, key), f"{key} has no effect here; it belongs at {pod_spec_path}.{meant}")


@cached(mib=1)
def _kind_meant(group: str, kind: str, kinds: Kinds) -> str | None:
    # A custom kind's group has a dot, and may be as near to one of Kubernetes' as it likes.
    built_in = group in _BUILT_IN_GROUPS or ("." not in group and misspelling_of(group, _BUILT_IN_GROUPS))
    if built_in:
        return misspelling_of(kind, _VERSIONS)
    # Its group may have other kinds that are a letter away, so only case and punctuation count as slips.
    letters = "".join(filter(str.isalnum, kind)).lower()
    return next((e.kind for e in kinds if (e.group, e.kind.lower()) == (group, letters) and e.kind != kind), None)


@cached(mib=1)
def _field_meant(key: str, known: tuple[str, ...]) -> str | None:
    """Returns the field that was meant, or None if the key is spelt right or resembles none of ours."""
    if key in known:
        return None
    names = (*known, _HOST_USERS)
    alike = next((name for name in names if _plain(name) == _plain(key)), None)
    return alike or misspelling_of(key, (name for name in names if len(name) >= _SHORTEST_FIELD_WITH_SLIPS))


def _places(data: Any, steps: list[Step]) -> Iterator[tuple[tuple[Step, ...], dict[str, Any], tuple[str, ...]]]:
    """Yields each mapping with the fields that we read there. The data has been decoded, so its shape is right."""
    for depth, step in enumerate(steps):
        yield tuple(steps[:depth]), data, (str(step),)
        data = data.get(step) or {}
    yield tuple(steps), data, PodSpec.__struct_encode_fields__
    yield (*steps, "securityContext"), data.get("securityContext") or {}, PodSecurityContext.__struct_encode_fields__
    for index, volume in enumerate(data.get("volumes") or ()):
        yield (*steps, "volumes", index), volume, Volume.__struct_encode_fields__
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(data.get(kind) or ()):
            yield (*steps, kind, index), container, Container.__struct_encode_fields__
            if context := container.get("securityContext"):
                yield (*steps, kind, index, "securityContext"), context, SecurityContext.__struct_encode_fields__


def _plain(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").removesuffix("s")
