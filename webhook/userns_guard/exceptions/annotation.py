"""Edits a namespace's exceptions annotation. Each new text is parsed again before it is stored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from userns_guard.documents.editor import with_data
from userns_guard.documents.reader import parse
from userns_guard.documents.writer import to_yaml
from userns_guard.engine.rules import RULES_BY_NAME
from userns_guard.kube.updates import retry_on_conflict
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.errors import GuardError, InputError
from userns_guard.model.text import counted
from userns_guard.policy.exceptions import ExceptionEntry, read_annotation
from userns_guard.sources.live import LiveSource, read_namespace
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.source import Source

if TYPE_CHECKING:  # slow to import, and files need no client
    from userns_guard.kube.client import Client

Entries = tuple[ExceptionEntry, ...]


def annotation_text(source: Source) -> str:
    name = source.namespace
    found = (
        read_namespace(source.client, name) if isinstance(source, LiveSource) else source.cluster().namespaces.get(name)
    )
    if found is None:
        raise GuardError(f"the files hold no Namespace {name}, so the exceptions that it has are not known")
    return found.annotations.get(keys.EXCEPTIONS, "")


def namespace_manifest(namespace: str, text: str) -> str:
    metadata = {"name": namespace, "annotations": {keys.EXCEPTIONS: text}}
    return to_yaml({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})


def entries_in(text: str, namespace: str) -> Entries:
    try:
        return read_annotation(text, namespace, RULES_BY_NAME)
    except InputError as error:
        where = f", line {error.line}" if error.line else ""
        raise GuardError(
            f"annotation {keys.EXCEPTIONS} of namespace {namespace} is malformed{where}: {error.cause}. "
            "Nothing was changed; fix it by hand first"
        ) from None


def check_granted(entry: ExceptionEntry, chosen: ChosenPolicy, today: date) -> None:
    """Raises if the entry would grant nothing, as far as the policy is known."""
    days, limits = (entry.expires - today).days, chosen.policy.namespace_exceptions
    if days < 0:
        raise GuardError(f"{entry.expires} has passed, so the exception would grant nothing")
    if chosen.known and not limits.allowed:
        raise GuardError("the policy allows exceptions only in the policy file")
    if chosen.known and days > limits.max_days:
        raise GuardError(f"the policy lets such an exception run {limits.max_days} days at most")


def with_entry(text: str, namespace: str, entry: ExceptionEntry, *, renew: bool) -> str:
    entries = entries_in(text, namespace)
    if entry in entries:
        return text
    existing = next((known for known in entries if _scope(known) == _scope(entry)), None)
    if existing and not renew:
        raise GuardError(
            f"namespace {namespace} has this exception already, until {existing.expires} "
            f"(approved by {existing.approved_by}); replace it with --renew"
        )
    return _rewritten(
        text, namespace, [entry if known is existing else known for known in entries], () if existing else (entry,)
    )


def removal(
    text: str, namespace: str, workloads: Sequence[str], number: int | None, ended_before: date | None
) -> Callable[[str], str]:
    """Returns the edit. It matches entries by value, as a concurrent edit may renumber them."""
    entries = entries_in(text, namespace)
    if number and number > len(entries):
        raise GuardError(f"the annotation of namespace {namespace} has {counted(len(entries), 'entry', 'entries')}")
    if missing := set(workloads).difference(*(entry.workloads or () for entry in entries)):
        cause = f"no entry in the annotation of namespace {namespace} names {', '.join(sorted(missing))}"
        raise GuardError(f"{cause}; `exceptions list` shows where each exception comes from")

    def what_stays(entry: ExceptionEntry) -> ExceptionEntry | None:
        if (number and entry == entries[number - 1]) or (ended_before and entry.expires < ended_before):
            return None
        if entry.workloads is None:
            return entry
        # With no name left it must go: without `workloads`, an entry covers every workload.
        left = tuple(name for name in entry.workloads if name not in workloads)
        return replace(entry, workloads=left) if left else None

    return lambda latest: _rewritten(latest, namespace, [*map(what_stays, entries_in(latest, namespace))], ())


def _scope(entry: ExceptionEntry) -> tuple[object, ...]:
    return set(entry.workloads or ()), entry.selector, set(entry.waived)


def _rewritten(text: str, namespace: str, kept: Sequence[ExceptionEntry | None], added: Entries) -> str:
    """`kept` has one item for each entry of the text. What stays the same keeps its comments and layout."""
    wanted = (*filter(None, kept), *added)
    if wanted == (entries := entries_in(text, namespace)):
        return text
    if not wanted:
        return ""
    try:
        read_annotation(fresh := to_yaml(wanted), namespace, RULES_BY_NAME)
    except InputError as error:
        raise GuardError(f"that exception cannot be added: {error.cause}") from None
    with suppress(InputError):  # as where an entry that goes holds an anchor: the text is then written anew
        edited = _edited(text, entries, kept, added) if entries else fresh
        if read_annotation(edited, namespace, RULES_BY_NAME) == wanted:
            return edited
    return fresh


def _edited(text: str, entries: Entries, kept: Sequence[ExceptionEntry | None], added: Entries) -> str:
    def written(entry: ExceptionEntry) -> Any:
        fields = msgspec.to_builtins(entry, builtin_types=[date])
        return {key: list(value) if isinstance(value, tuple) else value for key, value in fields.items()}

    document = parse(text.lstrip("\ufeff"), keys.EXCEPTIONS)[0]
    is_wrapped = isinstance(document.data, dict)
    before = zip(entries, kept, document.data["exceptions"] if is_wrapped else document.data, strict=True)
    items = [item if stays == entry else written(stays) for entry, stays, item in before if stays]
    items += map(written, added)
    return with_data(text, keys.EXCEPTIONS, {"exceptions": items} if is_wrapped else items, document.index)


def edit_annotation(client: "Client", namespace: str, edit: Callable[[str], str]) -> bool:
    """Returns whether the annotation changed. If someone else writes first, `edit` is called again on their text."""

    def attempt() -> bool:
        meta = read_namespace(client, namespace)
        before = meta.annotations.get(keys.EXCEPTIONS, "")
        if (after := edit(before)) != before:
            changes = {"resourceVersion": meta.resource_version, "annotations": {keys.EXCEPTIONS: after or None}}
            client.patch(NAMESPACES, namespace, "", {"metadata": changes})
        return after != before

    return retry_on_conflict(f"namespace {namespace}", attempt)
