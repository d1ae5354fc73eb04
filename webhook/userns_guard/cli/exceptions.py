"""The exceptions register, and edits to a namespace's annotation."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any

import click

from userns_guard.audit import annotation
from userns_guard.audit.drafts import draft_exceptions
from userns_guard.audit.gaps import gaps_in
from userns_guard.audit.register import exception_rows
from userns_guard.cli import options
from userns_guard.cli.output import complain, render, show
from userns_guard.cli.surveys import Source, known_policy, namespace_option, source_options
from userns_guard.engine.decide import namespace_settings
from userns_guard.model import keys
from userns_guard.model.cluster import NAMESPACES
from userns_guard.model.errors import GuardError
from userns_guard.model.text import counted, printable
from userns_guard.policy.exceptions import ExceptionEntry, LabelSelector
from userns_guard.policy.policy import Policy
from userns_guard.sources.annotation import edit_annotation, read_namespace
from userns_guard.sources.survey import Survey

_DAYS = re.compile(r"(\d{1,5})d")
_LABEL = re.compile(r"\s*([\w./-]+)==?([\w.-]*)\s*", re.ASCII)


def _days(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is not None and not _DAYS.fullmatch(text):
        raise click.BadParameter(f'"{printable(text)}" is not a number of days, such as 30d')
    return None if text is None else int(text[:-1])


def _day(_context: click.Context, _option: click.Parameter, text: str) -> date:
    days = _DAYS.fullmatch(text)
    return datetime.now(UTC).date() + timedelta(days=int(days[1])) if days else options.day_of(text)


def _selector(_context: click.Context, _option: click.Parameter, text: str | None) -> LabelSelector | None:
    if text is None:
        return None
    pairs = [_LABEL.fullmatch(pair) for pair in text.split(",")]
    if not all(pairs):
        raise click.BadParameter("write key=value, with commas between several")
    return LabelSelector({pair[1]: pair[2] for pair in pairs if pair})


def _edit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        source_options,
        click.option("--print", "printed", is_flag=True, help="Print the Namespace, for GitOps, and change nothing."),
        click.option("-n", "--namespace", required=True, metavar="NAME", help="Whose annotation it is."),
        click.argument("workloads", metavar="[WORKLOAD]...", nargs=-1),
    ):
        command = option(command)
    return command


@click.group()
def command() -> None:
    """List, add, remove and draft exceptions."""


@command.command("list")
@namespace_option
@click.option("--expiring", metavar="DAYS", callback=_days, help="Only those that end within, say, 30d; exit 1 if any.")
@options.as_of_option
@options.output_option("text", "json", "markdown", "csv")
@source_options
def list_(namespace: str, expiring: int | None, now: datetime, output: str, **where: Any) -> int:
    """Show every exception, from the policy and from namespaces."""
    source = Source(**where)
    survey = source.survey(source.client(), namespace)
    if NAMESPACES.plural in survey.cluster.unlisted:
        raise GuardError("not allowed to read namespaces, whose annotations hold exceptions")
    if not survey.policy_known:
        raise GuardError("the installed policy, which holds exceptions, could not be read; give it with --policy")
    rows = [row for row in exception_rows(survey, now.date()) if expiring is None or row.days_left <= expiring]
    render(output, "exceptions", rows)
    if survey.workloads.unlisted:
        complain("warning", f"not allowed to list {', '.join(sorted(survey.workloads.unlisted))}: they may cover more")
    for name in survey.namespaces:
        for mistake in namespace_settings(name, survey.cluster, survey.policy.policy, now.date()).mistakes:
            complain("warning", f"on namespace {name}, {mistake.message}")
    complain("note", f"Policy: {survey.policy.origin}.")
    return int(expiring is not None and bool(rows))


@command.command()
@click.option("--reason", required=True, help="Why it is needed.")
@click.option("--approved-by", required=True, metavar="WHO", help="Who accepted the risk.")
@click.option("--expires", required=True, metavar="DATE", callback=_day, help="Its last day, or a time such as 90d.")
@click.option("--control", "controls", multiple=True, help="What compensates for the risk. May be repeated.")
@click.option("--waive", multiple=True, metavar="RULE", help="Set this rule aside, instead of keeping host users.")
@click.option("-l", "--selector", metavar="KEY=VALUE", callback=_selector, help="Choose pods by their labels.")
@click.option("--all", "everything", is_flag=True, help="Cover every workload in the namespace.")
@click.option("--renew", is_flag=True, help="Replace the entry that covers and grants the same.")
@_edit_options
def add(
    workloads: tuple[str, ...],
    namespace: str,
    reason: str,
    approved_by: str,
    expires: date,
    controls: tuple[str, ...],
    waive: tuple[str, ...],
    selector: LabelSelector | None,
    everything: bool,
    renew: bool,
    printed: bool,
    **where: Any,
) -> None:
    """Add an exception to a namespace's annotation. WORKLOAD is a name, as reports print it, or a glob."""
    if everything == bool(workloads or selector):
        raise click.UsageError("name workloads or give --selector; or else give --all")
    if any(not name or "/" in name or "," in name for name in workloads):
        raise click.UsageError("give each WORKLOAD as a bare name, such as posters, with spaces between several")
    entry = ExceptionEntry(
        workloads=workloads or None,
        selector=selector,
        reason=reason,
        approved_by=approved_by,
        expires=expires,
        controls=controls,
        waive=waive or None,
    )
    target = _Target(Source(**where), namespace)
    _must_be_granted(entry, target.policy())
    target.edit(printed, lambda text: annotation.with_entry(text, namespace, entry, renew=renew))


@command.command()
@click.option("--entry", "number", type=click.IntRange(1), metavar="N", help="The entry that `list` gives this number.")
@click.option("--expired", is_flag=True, help="Every entry that has ended.")
@_edit_options
def remove(
    workloads: tuple[str, ...], namespace: str, number: int | None, expired: bool, printed: bool, **where: Any
) -> None:
    """Remove exceptions from a namespace's annotation. WORKLOAD is taken out of each entry that names it."""
    if sum((bool(workloads), number is not None, expired)) != 1:
        raise click.UsageError("name workloads, or give --entry or --expired")
    target = _Target(Source(**where), namespace)
    # Chosen now and by value, since another's edit may shift the numbers before ours is written.
    entries = annotation.entries_in(target.text(), namespace)
    if number and number > len(entries):
        raise GuardError(f"the annotation of namespace {namespace} has {counted(len(entries), 'entry', 'entries')}")
    if missing := set(workloads).difference(*(entry.workloads or () for entry in entries)):
        cause = f"no entry in the annotation of namespace {namespace} names {', '.join(sorted(missing))}"
        raise GuardError(f"{cause}; `exceptions list` shows where each exception comes from")

    def what_stays(entry: ExceptionEntry) -> ExceptionEntry | None:
        if (number and entry == entries[number - 1]) or (expired and entry.expires < datetime.now(UTC).date()):
            return None
        return annotation.less_workloads(entry, workloads)

    target.edit(printed, lambda text: annotation.without(text, namespace, what_stays))


@command.command()
@namespace_option
@source_options
def suggest(namespace: str, **where: Any) -> None:
    """Draft exceptions for what is blocked. The reason and the approver are left to a person."""
    source = Source(**where)
    survey = source.survey(source.client(), namespace)
    drafts = draft_exceptions(survey, datetime.now(UTC))
    show(drafts)
    for gap in gaps_in(survey.cluster, survey.workloads.unlisted):
        complain("warning", gap)
    complain("note", f"{'' if drafts else 'Nothing needs an exception. '}Policy: {survey.policy.origin}.")


def _must_be_granted(entry: ExceptionEntry, policy: Policy | None) -> None:
    days = (entry.expires - datetime.now(UTC).date()).days
    if days < 0:
        raise GuardError(f"{entry.expires} has passed, so the exception would grant nothing")
    if policy is None:
        complain("warning", "the installed policy could not be read, and may not allow an exception this long")
    elif not policy.namespace_exceptions.allowed:
        raise GuardError("the policy allows exceptions only in the policy file")
    elif days > policy.namespace_exceptions.max_days:
        raise GuardError(f"the policy lets such an exception run {policy.namespace_exceptions.max_days} days at most")


class _Target:
    """The namespace to edit: in the live cluster, or in files, which are only ever read."""

    def __init__(self, source: Source, namespace: str) -> None:
        self._source, self._namespace, self._client = source, namespace, source.client()

    @cached_property
    def _files(self) -> Survey:
        return self._source.survey(None, self._namespace)

    def policy(self) -> Policy | None:
        """None where the installed one cannot be read, as is usual for someone who may edit only one namespace."""
        if self._client is None:
            return self._files.policy.policy if self._files.policy_known else None
        return known_policy(self._client, self._source.policy_file)

    def text(self) -> str:
        name = self._namespace
        found = read_namespace(self._client, name) if self._client else self._files.cluster.namespaces.get(name)
        if found is None:
            raise GuardError(f"the files hold no Namespace {name}, so the exceptions that it has are not known")
        return found.annotations.get(keys.EXCEPTIONS, "")

    def edit(self, printed: bool, edit: Callable[[str], str]) -> None:
        if self._client and not printed:
            changed = edit_annotation(self._client, self._namespace, edit)
            show(f"namespace/{printable(self._namespace)} {'annotated' if changed else 'unchanged'}\n")
        else:
            metadata = {"name": self._namespace, "annotations": {keys.EXCEPTIONS: edit(self.text())}}
            show(annotation.to_yaml({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
