"""The options of `exceptions` whose values need reading."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import click

from userns_guard.cli.options import namespace_option, parsed_by
from userns_guard.cli.source import source_options
from userns_guard.documents.dates import parse_date
from userns_guard.policy.exceptions import PodSelector

_DAYS = re.compile(r"(\d{1,5})d")
_LABEL = re.compile(r"\s*([\w./-]+)==?([\w.-]*)\s*", re.ASCII)


def _days(text: str) -> int:
    if not _DAYS.fullmatch(text):
        raise ValueError(f'"{text}" is not a number of days, such as 30d')
    return int(text[:-1])


def _day(text: str) -> date:
    return datetime.now(UTC).date() + timedelta(days=_days(text)) if _DAYS.fullmatch(text) else parse_date(text)


def _selector(text: str) -> PodSelector:
    pairs = [_LABEL.fullmatch(pair) for pair in text.split(",")]
    if not all(pairs):
        raise ValueError("write key=value, with commas between several")
    return PodSelector({pair[1]: pair[2] for pair in pairs if pair})


expiring_option = click.option(
    "--expiring", metavar="DAYS", callback=parsed_by(_days), help="Only those that end within, say, 30d; exit 1 if any."
)
expires_option = click.option(
    "--expires", required=True, metavar="DATE", callback=parsed_by(_day), help="Its last day, or a time such as 90d."
)
selector_option = click.option(
    "-l", "--selector", metavar="KEY=VALUE", callback=parsed_by(_selector), help="Choose pods by their labels."
)


def edit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `workloads`, `namespace`, `printed` and the fields of Source."""
    for option in (
        source_options,
        click.option("--print", "printed", is_flag=True, help="Print the Namespace, for GitOps, and change nothing."),
        namespace_option("Whose annotation it is.", required=True),
        click.argument("workloads", metavar="[WORKLOAD]...", nargs=-1),
    ):
        command = option(command)
    return command
