"""How commands print: colour and progress on a terminal, plain text in a pipe."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import click

from userns_guard.model.text import printable
from userns_guard.sources.source import Progress

if TYPE_CHECKING:
    from userns_guard.kube.client import Client

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def render(output: str, command: str, records: object, **options: bool) -> None:
    """Prints a command's result in the format `output`, and imports no other format."""
    show(getattr(import_module(f"userns_guard.report.formats.{output}"), command)(records, **options))


def show(text: str) -> None:
    """Writes to standard output, in UTF-8 whatever the locale is."""
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    click.echo((text if coloured else click.unstyle(text)).encode(errors="backslashreplace"), nl=False)


def complain(level: str, message: object) -> None:
    click.echo(f"{level}: {printable(str(message))}", err=True)


def announce(client: "Client") -> None:
    """Says where a command will write, and as whom. Every command that writes to a cluster calls it first."""
    click.echo(printable(f"Using {client.description}"), err=True)


@contextmanager
def progress() -> Iterator[Progress]:
    """Shows a progress line on a terminal's standard error if reading is slow, and clears it at the end."""
    on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    due, drawn = time.monotonic() + _QUIET_SECONDS, False

    def draw(what: str, done: int, total: int = 0) -> None:
        nonlocal due, drawn
        if on_terminal and time.monotonic() >= due:
            due, drawn = time.monotonic() + _REDRAW_SECONDS, True
            line = f"{what}: {done:,} of {total:,}" if total else f"Reading {what}: {done:,}"
            click.echo(f"\r\x1b[K{line}", err=True, nl=False)

    try:
        yield draw
    finally:
        if drawn:
            click.echo("\r\x1b[K", err=True, nl=False)
