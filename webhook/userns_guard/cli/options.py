"""Options that several commands share, so that they are spelt and explained alike."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from userns_guard.documents.dates import parse_date

if TYPE_CHECKING:
    from userns_guard.kube.client import Client

F = TypeVar("F", bound=Callable[..., Any])

policy_option = click.option(
    "--policy", "policy_file", type=click.Path(path_type=Path), metavar="FILE", help="The policy file."
)
from_option = click.option(
    "--from",
    "from_paths",
    multiple=True,
    metavar="PATH",
    help="Take these files or folders of Kubernetes objects as the cluster. May be repeated.",
)


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime:
    return datetime.now(UTC) if text is None else datetime.combine(day_of(text), time(), UTC)


def day_of(text: str) -> date:
    try:
        return parse_date(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


as_of_option = click.option(
    "--as-of", "now", metavar="DATE", callback=_moment, help="Judge as on this day, when exceptions may have expired."
)


def output_option(*formats: str) -> Callable[[F], F]:
    """The first format is the default."""
    choice = click.Choice(formats)
    return click.option("-o", "--output", type=choice, default=formats[0], show_default=True, help="The format.")


def cluster_options(command: F) -> F:
    """Adds `kubeconfig` and `context`."""
    command = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", metavar="FILE", help="[default: KUBECONFIG, else in-cluster]")(command)


def open_client(kubeconfig: str | None, context: str | None) -> "Client":
    from userns_guard.kube.client import connect  # takes longer to import than a whole offline check takes to run

    return connect(kubeconfig, context)
