"""Asks the real node."""

import functools
import signal
import threading
from collections.abc import Callable
from typing import Any

import click

from userns_guard.cli import options
from userns_guard.cli.output import announce, complain, show
from userns_guard.documents.output import to_json
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.model.errors import GuardError
from userns_guard.model.text import printable
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD
from userns_guard.probe.claim import probe_claim
from userns_guard.probe.image import probe_image
from userns_guard.probe.node import linux_nodes, named_node, probe_nodes
from userns_guard.probe.output import results_text
from userns_guard.probe.pods import DEFAULT_IMAGE, DEFAULT_TIMEOUT, Options
from userns_guard.probe.result import Result, Results, StoppedError
from userns_guard.probe.runner import Runner
from userns_guard.probe.storage_class import Scratch, probe_class

_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

record_option = click.option("--record/--no-record", default=True, help="Leave the result where the engine reads it.")
range_option = click.option(
    "--ids-per-pod",
    type=click.IntRange(min=DEFAULT_IDS_PER_POD),
    default=DEFAULT_IDS_PER_POD,
    show_default=True,
    help="The size of a pod's ID range, as `probe node` gives it.",
)


@click.group()
def command() -> None:
    """Settle what the API cannot show, by running a small pod.

    Exit status: 0 passed, 1 failed, 2 inconclusive or could not run.
    """


def _probe(work: Callable[..., list[Result]]) -> Callable[..., int]:
    """Adds the options that all probes share, hands `work` a Runner, and prints what it finds."""

    @click.option("-n", "--namespace", metavar="NAME", help="Where the probe's pods run.  [default: the context's]")
    @click.option("--image", default=DEFAULT_IMAGE, show_default=True, metavar="REF", help="A BusyBox image.")
    @click.option("--pull-secret", "secrets", multiple=True, metavar="NAME", help="A pull secret. May be repeated.")
    @click.option(
        "--timeout",
        type=click.IntRange(1, 86400),
        default=DEFAULT_TIMEOUT,
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for each pod.",
    )
    @options.output_option("text", "json")
    @options.cluster_options
    @functools.wraps(work)
    def run(
        namespace: str | None,
        image: str,
        secrets: tuple[str, ...],
        timeout: int,
        output: str,
        access: ClusterAccess,
        record: bool = False,
        **own: Any,
    ) -> int:
        client, stop = access.connect(), threading.Event()
        announce(client)
        for ending in _ENDINGS:  # an exception could strike between making a pod and noting that we did
            signal.signal(ending, lambda *_: stop.set())
        chosen = Options(namespace or client.default_namespace, image, secrets, timeout, record)
        runner = Runner(client, chosen, stop, _say, functools.partial(complain, "warning"))
        try:
            results = Results(probes=work(runner, **own))
        except StoppedError:
            raise click.Abort from None
        show(to_json(results) if output == "json" else results_text(results))
        return results.exit_status

    return run


def _say(step: str) -> None:
    click.echo(printable(step), err=True)


@command.command("node")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-l", "--selector", metavar="SELECTOR", help="The Linux nodes with these labels.")
@click.option("--all", "every", is_flag=True, help="Every Linux node.")
@click.option("--parallel", type=click.IntRange(1, 32), default=10, show_default=True, help="Nodes at a time.")
@record_option
@_probe
def node(runner: Runner, names: tuple[str, ...], selector: str | None, every: bool, parallel: int) -> list[Result]:
    """Start a pod in a user namespace on each node, and record the size of its ID range."""
    if sum(map(bool, (names, selector, every))) != 1:
        raise click.UsageError("give names, or --selector, or --all")
    client = runner.client
    nodes = [named_node(client, name) for name in dict.fromkeys(names)] or linux_nodes(client, selector)
    if not nodes:
        raise GuardError(f"no Linux node matches {selector}" if selector else "the cluster has no Linux node")
    return probe_nodes(runner, nodes, parallel)


@command.command("class")
@click.argument("name")
@click.option("--size", default=Scratch().size, show_default=True, help="Of the scratch claim.")
@click.option(
    "--access-mode",
    type=click.Choice(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"]),
    default=Scratch().access_mode,
    show_default=True,
)
@click.option("--node", default="", metavar="NAME", help="Where to begin.  [default: the scheduler's choice]")
@click.option("--allow-existing-volume", is_flag=True, help="Let the claim use up a free volume of the class.")
@record_option
@_probe
def storage_class(runner: Runner, name: str, **scratch: Any) -> list[Result]:
    """Write to a scratch volume in a user namespace, and read it back in new pods."""
    return [probe_class(runner, name, Scratch(**scratch))]


@command.command("claim")
@click.argument("name")
@range_option
@_probe
def claim(runner: Runner, name: str, ids_per_pod: int) -> list[Result]:
    """List a claim's files whose owner or group cannot be mapped. It mounts the claim read-only."""
    return [probe_claim(runner, name, ids_per_pod)]


@command.command("image")
@click.argument("reference", metavar="REF")
@range_option
@_probe
def image(runner: Runner, reference: str, ids_per_pod: int) -> list[Result]:
    """Find a USER or group in an image that cannot be mapped. The image's own command is not run."""
    return [probe_image(runner, reference, ids_per_pod)]
