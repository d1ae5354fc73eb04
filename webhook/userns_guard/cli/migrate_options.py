"""The options of `migrate` that its commands share, or whose values need reading."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import wraps
from typing import Any

import click

from userns_guard.cli.options import F, parsed_by
from userns_guard.migrate.checks import Check, Command, Query
from userns_guard.migrate.limits import Limits, parse_duration, parse_until


def _duration_option(name: str, default: str, text: str) -> Callable[[F], F]:
    return click.option(
        name, default=default, show_default=True, metavar="D", callback=parsed_by(parse_duration), help=text
    )


yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
timeout_option = _duration_option("--timeout", "10m", "For a rollout, and again for a rollback.")
until_option = click.option(
    "--until",
    metavar="TIME",
    callback=parsed_by(lambda text: parse_until(text, datetime.now(UTC))),
    help="The end of the maintenance window: 04:30, or a date and time.",
)
include_option = click.option(
    "--include",
    "included",
    multiple=True,
    metavar="KIND/NAME",
    help="Move this uncertain workload too. May be repeated.",
)


def watch_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds `limits` and `checks`."""

    @timeout_option
    @_duration_option("--soak", "2m", "How long to watch a workload once it has rolled out.")
    @click.option(
        "--max-restarts", type=click.IntRange(0), default=0, metavar="N", help="That a new pod may have.  [default: 0]"
    )
    @click.option("--check", metavar="COMMAND", help="Must exit 0 before the change and throughout the soak.")
    @click.option("--prometheus", metavar="URL", help="Where to send --query.")
    @click.option("--query", metavar="PROMQL", help="Must return nothing; ${namespace} and ${name} are filled in.")
    @wraps(command)
    def gathered(
        timeout: float,
        soak: float,
        max_restarts: int,
        check: str | None,
        prometheus: str | None,
        query: str | None,
        **rest: Any,
    ) -> int:
        checks: list[Check] = [] if check is None else [Command(check)]
        if prometheus and query:
            checks.append(Query(prometheus, query))
        elif prometheus is not None or query is not None:
            raise click.UsageError("--prometheus and --query go together, and neither may be empty")
        return command(limits=Limits(timeout, soak, max_restarts), checks=checks, **rest)

    return gathered
