"""Completion for `kubectl userns`, for which kubectl runs the program kubectl_complete-userns."""

import sys

import click
from click.shell_completion import BashComplete

from userns_guard.cli.main import cli

# The last line tells the shell whether to offer file names too.
_FILES, _NO_FILES = ":0", ":4"


def main() -> None:
    """The arguments are the words after `kubectl userns`, and the last is the one being typed."""
    *words, typed = sys.argv[1:] or [""]
    found = BashComplete(cli, {}, "kubectl userns", "").get_completions(words, typed)
    for item in found:
        if item.type == "plain":
            click.echo(item.value)
    click.echo(_FILES if any(item.type != "plain" for item in found) else _NO_FILES)
