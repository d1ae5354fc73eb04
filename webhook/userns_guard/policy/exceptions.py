"""An exception: who may keep host users or have rules waived, why, who approved it, and until when."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct

from userns_guard.catalog import Data
from userns_guard.documents.paths import Step
from userns_guard.documents.reader import Document, parse
from userns_guard.documents.strict import read_strictly
from userns_guard.model import keys
from userns_guard.model.errors import InputError
from userns_guard.model.patterns import LABEL_KEY, LABEL_VALUE, NAME_GLOB, NAMESPACE_GLOB, Syntax, matches
from userns_guard.model.selectors import LabelSelector, Requirement
from userns_guard.model.text import shorten, suggestion

EVERY_RULE = "*"
MAX_IN_POLICY = 20_000
MAX_IN_ANNOTATION = 1_000


class LabelRequirement(Requirement, forbid_unknown_fields=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]

    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"{self.operator} {'takes no' if self.values else 'needs'} values")


class PodSelector(LabelSelector, forbid_unknown_fields=True):
    """Chooses pods by their labels."""

    match_expressions: tuple[LabelRequirement, ...] = ()


class ExceptionEntry(Data, kw_only=True):
    """Lets workloads keep host users or, with `waive`, sets rules aside for them."""

    namespace: Annotated[str, Meta(description="A name or glob. Absent in a namespace's annotation.")] = ""
    workloads: Annotated[
        tuple[str, ...] | None, Meta(description="Names or globs. With no selector either: all workloads.")
    ] = None
    selector: PodSelector | None = None
    reason: Annotated[str, Meta(description="Why it is needed.")]
    approved_by: Annotated[str, Meta(description="Who accepted the risk.")]
    expires: Annotated[date, Meta(description="It holds through the end of this day, UTC.")]
    controls: Annotated[tuple[str, ...], Meta(description="What compensates for the risk.")] = ()
    waive: Annotated[
        str | tuple[str, ...] | None,
        Meta(description='Rules to set aside, or "*". Without it, the workloads keep host users.'),
    ] = None

    @property
    def waived(self) -> tuple[str, ...]:
        return (self.waive,) if isinstance(self.waive, str) else self.waive or ()

    @property
    def keeps_host_users(self) -> bool:
        return self.waive is None

    def covers(self, names: Collection[str], pod_labels: Mapping[str, str]) -> bool:
        if self.workloads is not None and not any(matches(name, glob) for name in names for glob in self.workloads):
            return False
        return self.selector is None or self.selector.selects(pod_labels)


class Grant(Struct, frozen=True):
    """An exception that applies to a namespace, and where it was written."""

    entry: ExceptionEntry
    origin: Literal["policy", "annotation"]


class VersionedExceptions(Data):
    """The annotation's long form. A bare list is version 1 too."""

    api_version: Literal["userns-guard.io/v1"]
    exceptions: tuple[ExceptionEntry, ...] = ()


def read_annotation(text: str, namespace: str, rules: Collection[str]) -> tuple[ExceptionEntry, ...]:
    """The entries of a namespace's annotation, or an InputError: a malformed annotation grants nothing."""
    documents = parse(text.lstrip("\ufeff"), keys.EXCEPTIONS, unique_keys=True)
    if not documents:
        return ()
    if len(documents) > 1:
        raise documents[1].error((), "a second document; write one list")
    document = documents[0]
    if isinstance(document.data, dict) and "apiVersion" in document.data:
        if not read_strictly(document, VersionedExceptions).exceptions:
            return ()
        document = document.part("exceptions")
    if not isinstance(document.data, list):
        raise document.error((), 'expected a list of exceptions, each starting with "- "')
    if len(document.data) > MAX_IN_ANNOTATION:
        raise InputError(document.source, None, f"more than the limit of {MAX_IN_ANNOTATION:,} exceptions")
    entries = read_strictly(document, tuple[ExceptionEntry, ...])
    for index, entry in enumerate(entries):
        if entry.namespace not in ("", namespace):
            raise document.error(
                (index, "namespace"), "an annotation speaks only for its own namespace; remove this key"
            )
    check_entries(entries, document, rules)
    return entries


def check_entries(entries: Sequence[ExceptionEntry], document: Document, rules: Collection[str]) -> None:
    """Checks what the types cannot express. `document` is the list of entries."""
    for index, (entry, written) in enumerate(zip(entries, document.data, strict=True)):
        for key, text in (("reason", entry.reason), ("approvedBy", entry.approved_by)):
            if not text.strip():
                raise document.error((index, key), f"{key} must not be empty")
        # Left empty by mistake, each of these would grant far more than was meant.
        for key in ("workloads", "selector", "waive"):
            if key in written and getattr(entry, key) in (None, "", (), PodSelector()):
                raise document.error((index, key), f"{key} is empty; fill it in, or remove the key")
        for path, cause in _unmatchable(entry):
            raise document.error((index, *path), f"{path[0]}: {cause}")
        for rule in entry.waived:
            if rule != EVERY_RULE and rule not in rules:
                raise document.error((index, "waive"), f'waive: there is no rule "{rule}"; {suggestion(rule, rules)}')


def _unmatchable(entry: ExceptionEntry) -> Iterator[tuple[tuple[Step, ...], str]]:
    """Finds names and labels that Kubernetes does not allow, with which an exception would cover nothing."""
    if entry.namespace and not NAMESPACE_GLOB.allows(entry.namespace):
        yield ("namespace",), _why_invalid_name(entry.namespace, NAMESPACE_GLOB, "write one entry for each namespace")
    for index, name in enumerate(entry.workloads or ()):
        if not NAME_GLOB.allows(name):
            yield ("workloads", index), _why_invalid_name(name, NAME_GLOB, "give each name as an item of the list")
    if selector := entry.selector:
        for key, value in selector.match_labels.items():
            yield from _invalid_labels(("selector", "matchLabels", key), key, (value,))
        for index, wanted in enumerate(selector.match_expressions):
            yield from _invalid_labels(("selector", "matchExpressions", index), wanted.key, wanted.values)


def _why_invalid_name(text: str, syntax: Syntax, for_several: str) -> str:
    if len(text) > syntax.longest:
        advice = f"a name has at most {syntax.longest} characters"
    elif len(text.replace(",", " ").replace("|", " ").split()) > 1:
        advice = for_several
    elif syntax.allows(meant := text.rpartition("/")[2].lower().replace(".*", "*").replace("_", "-").strip(" ,^$-")):
        advice = f'did you mean "{meant}"?'
    else:
        advice = "use lower-case letters, digits and dashes, with * or ? for what may vary"
    return f'"{shorten(text, 80)}" can match no name; {advice}'


def _invalid_labels(path: tuple[Step, ...], key: str, values: Sequence[str]) -> Iterator[tuple[tuple[Step, ...], str]]:
    for what, text, syntax in (("key", key, LABEL_KEY), *(("value", value, LABEL_VALUE) for value in values)):
        if not syntax.allows(text):
            yield path, f'no label can have the {what} "{shorten(text, 80)}"; write it out, as a selector has no globs'
