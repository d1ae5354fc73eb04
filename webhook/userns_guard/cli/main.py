"""The command line. A command's module is imported only when it runs, so that --help and `check` start quickly."""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path

import click

from userns_guard import __version__
from userns_guard.model.errors import GuardError
from userns_guard.model.text import printable

# Each is `command` in the module of that name.
COMMANDS = {
    "check": "Say whether enforce mode would refuse these manifests.",
    "report": "Show what is ready, and whether enforce is safe.",
    "explain": "Describe a rule, or list them all.",
    "exceptions": "List, add, remove and draft exceptions.",
    "snapshot": "Save what the engine needs from a cluster.",
    "migrate": "Move workloads into user namespaces, and back.",
    "probe": "Try a real node, class, claim or image.",
    "diagnose": "Explain why pods are stuck.",
    "serve": "Run the admission webhook.",
    "controller": "Keep certificates, node labels and reports current.",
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
        gc.disable()  # importing makes much, and no garbage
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
    """Knows beforehand whether a pod can run in a user namespace (hostUsers: false).

    Exit status: 0 done and clean, 1 something is refused or failed its check, 2 could not run.
    """


def main() -> None:
    as_plugin = Path(sys.argv[0]).name.startswith("kubectl-")
    try:
        status = cli.main(prog_name="kubectl userns" if as_plugin else "userns-guard", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        status = COULD_NOT_RUN
    except GuardError as error:
        click.echo(f"error: {printable(str(error))}", err=True)
        status = COULD_NOT_RUN
    except click.Abort:
        status = INTERRUPTED
    except BrokenPipeError:  # as in `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = COULD_NOT_RUN
    gc.freeze()  # Python would collect garbage several times on its way out
    sys.exit(status)
