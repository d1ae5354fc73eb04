"""Options that several commands share, so that they are spelt and explained alike."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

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


def cluster_options(command: F) -> F:
    """Adds `kubeconfig` and `context`."""
    command = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", metavar="FILE", help="[default: KUBECONFIG, else in-cluster]")(command)


def open_client(kubeconfig: str | None, context: str | None) -> "Client":
    from userns_guard.kube.client import connect  # takes longer to import than a whole offline check takes to run

    return connect(kubeconfig, context)
