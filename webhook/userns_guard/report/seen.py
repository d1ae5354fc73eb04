"""What the webhook's ledger adds to a report: the pods that are gone by the time that someone looks."""

from collections.abc import Iterator
from datetime import date, datetime

from userns_guard.documents.output import JsonRecord
from userns_guard.engine.rules import userns_required
from userns_guard.ledger import records
from userns_guard.model.text import counted
from userns_guard.policy.exceptions import EVERY_RULE
from userns_guard.policy.settings import Settings


class Coverage(JsonRecord, kw_only=True):
    observed: bool
    readable: bool
    since: datetime | None
    until: datetime | None
    dropped: int
    damaged: tuple[str, ...]


def coverage_of(ledger: records.Ledger | None) -> Coverage:
    """None is a ledger that we were not allowed to read."""
    known = ledger or records.Ledger()
    return Coverage(
        observed=known.since is not None,
        readable=ledger is not None,
        since=known.since,
        until=known.until,
        dropped=known.dropped,
        damaged=tuple(known.damaged),
    )


def recent_refusals(ledger: records.Ledger) -> Iterator[records.LedgerRow]:
    for row in ledger.rows:
        if row.would_refuse and ledger.until and ledger.until - row.last <= records.REMEMBERED:
            yield row


def is_excepted_now(row: records.LedgerRow, settings: Settings, today: date) -> bool:
    """The ledger holds no labels, so an exception with a selector cannot vouch for a row."""
    if row.rule == userns_required.RULE.name and not settings.require:
        return True
    for grant in settings.grants_matching([row.name], {}):
        entry = grant.entry
        lifts = row.rule == userns_required.RULE.name if entry.keeps_host_users else row.rule in entry.waived
        if entry.selector is None and entry.expires >= today and (lifts or EVERY_RULE in entry.waived):
            return True
    return False


def why_unread(ledger: records.Ledger | None) -> str:
    """Empty where all of it was read, or there is none. Any part may hold any namespace's refusals."""
    if ledger is None:
        return "the audit ledger could not be read"
    return "part of the audit ledger could not be read" if ledger.damaged else ""


def holes_in(coverage: Coverage) -> Iterator[str]:
    if coverage.dropped:
        yield f"The ledger was full and dropped {counted(coverage.dropped, 'count')}."
    for damage in coverage.damaged:
        yield f"Part of the ledger was set aside: {damage}."
