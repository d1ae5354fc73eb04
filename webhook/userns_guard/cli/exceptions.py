"""The exceptions register, and edits to a namespace's annotation."""

from datetime import UTC, date, datetime

import click

from userns_guard.cli import options
from userns_guard.cli.exceptions_options import edit_options, expires_option, expiring_option, selector_option
from userns_guard.cli.exceptions_target import Target
from userns_guard.cli.output import complain, render, show
from userns_guard.cli.source import SourceOptions, source_options
from userns_guard.policy.exceptions import ExceptionEntry, PodSelector
from userns_guard.report import annotation
from userns_guard.report.drafts import draft_exceptions
from userns_guard.report.register import register_warnings, whole_register


@click.group()
def command() -> None:
    """List, add, remove and draft exceptions."""


@command.command("list")
@options.namespace_option()
@expiring_option
@options.as_of_option
@options.output_option("text", "json", "markdown", "csv")
@source_options
def list_(namespace: str, expiring: int | None, now: datetime, output: str, where: SourceOptions) -> int:
    """Show every exception, from the policy and from namespaces."""
    state = where.read(namespace)
    rows = [row for row in whole_register(state, now.date()) if expiring is None or row.days_left <= expiring]
    render(output, "exceptions", rows)
    for warning in register_warnings(state, now.date()):
        complain("warning", warning)
    complain("note", f"Policy: {state.chosen_policy.origin}.")
    return int(expiring is not None and bool(rows))


@command.command()
@click.option("--reason", required=True, help="Why it is needed.")
@click.option("--approved-by", required=True, metavar="WHO", help="Who accepted the risk.")
@expires_option
@click.option("--control", "controls", multiple=True, help="What compensates for the risk. May be repeated.")
@click.option("--waive", multiple=True, metavar="RULE", help="Set this rule aside, instead of keeping host users.")
@selector_option
@click.option("--all", "everything", is_flag=True, help="Cover every workload in the namespace.")
@click.option("--renew", is_flag=True, help="Replace the entry that covers and grants the same.")
@edit_options
def add(
    workloads: tuple[str, ...],
    namespace: str,
    reason: str,
    approved_by: str,
    expires: date,
    controls: tuple[str, ...],
    waive: tuple[str, ...],
    selector: PodSelector | None,
    everything: bool,
    renew: bool,
    printed: bool,
    where: SourceOptions,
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
    target = Target(where, namespace, printed)
    annotation.check_granted(entry, policy := target.policy(), datetime.now(UTC).date())
    if policy is None:
        complain("warning", "the installed policy could not be read, and may not allow an exception this long")
    target.edit(printed, lambda text: annotation.with_entry(text, namespace, entry, renew=renew))


@command.command()
@click.option("--entry", "number", type=click.IntRange(1), metavar="N", help="The entry that `list` gives this number.")
@click.option("--expired", is_flag=True, help="Every entry that has ended.")
@edit_options
def remove(
    workloads: tuple[str, ...], namespace: str, number: int | None, expired: bool, printed: bool, where: SourceOptions
) -> None:
    """Remove exceptions from a namespace's annotation. WORKLOAD is taken out of each entry that names it."""
    if sum((bool(workloads), number is not None, expired)) != 1:
        raise click.UsageError("name workloads, or give --entry or --expired")
    target = Target(where, namespace, printed)
    ended_before = datetime.now(UTC).date() if expired else None
    target.edit(printed, annotation.removal(target.text(), namespace, workloads, number, ended_before))


@command.command()
@options.namespace_option()
@source_options
def suggest(namespace: str, where: SourceOptions) -> None:
    """Draft exceptions for what is blocked. The reason and the approver are left to a person."""
    state = where.read(namespace)
    drafts = draft_exceptions(state, datetime.now(UTC))
    show(drafts)
    for gap in state.gaps():
        complain("warning", gap)
    complain("note", f"{'' if drafts else 'Nothing needs an exception. '}Policy: {state.chosen_policy.origin}.")
