"""Kubernetes objects are decoded straight into structs of just the fields that we read; unknown fields pass."""

from datetime import UTC, datetime
from typing import Any, TypeVar, dataclass_transform

import msgspec
from msgspec import Struct

T = TypeVar("T")
Json = dict[str, Any]  # an object with all of its fields, for where we write it back or pass it on


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))  # tells mypy that subclasses are frozen
class Wire(Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """Part of a Kubernetes object, spelt as the API spells it."""


class OwnerReference(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Wire):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        for reference in self.owner_references:
            if reference.controller:
                return reference
        return None


class Object(Wire):
    """Any object with metadata."""

    metadata: Meta = Meta()


def timestamp(moment: datetime | None = None) -> str:
    """As the API server writes a time, so that the two compare as text. `moment` is in UTC, and by default now."""
    return f"{moment or datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def decode(raw: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(raw, type=shape)
    except msgspec.ValidationError:
        return msgspec.convert(without_nulls(msgspec.json.decode(raw)), shape)


def convert(data: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError:
        return msgspec.convert(without_nulls(data), shape)


def without_nulls(data: Any) -> Any:
    """Kubernetes reads null as "not set". That is rare, so it is a second attempt and not a union on every field."""
    if isinstance(data, dict):
        return {key: without_nulls(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return [without_nulls(item) for item in data]
    return data
