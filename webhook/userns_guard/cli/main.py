"""The command line. A command's module is imported only when it runs, so that --help and `check` start quickly."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import click

from userns_guard import __version__
from userns_guard.model.errors import GuardError
from userns_guard.model.text import printable

# Each command is the function `command` in the module of its name.
COMMANDS = {
    "check": "Say whether enforce mode would refuse these manifests.",
    "report": "Show which workloads are ready, and whether enforce mode is safe.",
    "explain": "Describe a rule, or list them all.",
    "exceptions": "List, add, remove and draft exceptions.",
    "snapshot": "Save a cluster's state to a file, for --from.",
    "migrate": "Move workloads into user namespaces, or roll them back.",
    "probe": "Test a node, StorageClass, PVC or image with a real pod.",
    "diagnose": "Explain why pods are stuck.",
    "serve": "Run the admission webhook.",
    "controller": "Run the controller for certificates, node labels and reports.",
    "selftest": "Check that the API server reaches the webhook.",
}

COULD_NOT_RUN = 2
INTERRUPTED = 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.disable()  # imports allocate many objects and leave no garbage
        command: click.Command = import_module(f"userns_guard.cli.{cmd_name}").command
        gc.freeze()
        gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="userns-guard")
def cli() -> None:
    """Find out beforehand whether a pod can run in a user namespace (hostUsers: false).

    Exit status: 0 success, 1 something is refused or failed a check, 2 the command could not run.
    """


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it was closed, as with 2>&-
            setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115
    try:
        status = _run()
        sys.stdout.flush()
    except click.Abort:
        status = INTERRUPTED
    except Exception as error:  # Python's own status would be 1, which says that something is refused
        with suppress(OSError):
            _print_error(error)
        _discard_unwritable_output()
        status = COULD_NOT_RUN
    gc.freeze()  # Python would collect garbage several times on its way out
    sys.exit(status)


def _run() -> int:
    name = "kubectl userns" if Path(sys.argv[0]).name.startswith("kubectl-") else "userns-guard"
    try:
        status: int | None = cli.main(prog_name=name, standalone_mode=False)
    except SystemExit as end:  # commands return their status; Click exits with 1 at a closed pipe
        return COULD_NOT_RUN if end.code else 0
    return status or 0


def _print_error(error: Exception) -> None:
    if isinstance(error, click.ClickException):
        if not isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.message = printable(error.message)  # type: ignore[misc]
        error.show()
    elif isinstance(error, GuardError):
        click.echo(f"error: {printable(str(error))}", err=True)
    elif not isinstance(error, OSError):
        sys.excepthook(type(error), error, error.__traceback__)
    elif not isinstance(error, BrokenPipeError):  # as in `| head`, where it is expected
        where = f"{error.filename}: " if error.filename else ""
        click.echo(printable(f"error: {where}{error.strerror or error}"), err=True)


def _discard_unwritable_output() -> None:
    """Otherwise Python would flush again at exit, print an error, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
