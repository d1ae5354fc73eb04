"""The `probe` commands: node, class, claim, image and workload."""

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
from userns_guard.probe.pods import DEFAULT_IMAGE, DEFAULT_TIMEOUT, ProbeOptions
from userns_guard.probe.real_pods import named_pods, pods_of_workload
from userns_guard.probe.result import ProbeResult, ProbeResults, StoppedError, results_text
from userns_guard.probe.runner import ProbeRunner
from userns_guard.probe.storage_class import ScratchClaim, probe_class
from userns_guard.probe.workload import rehearse_all
from userns_guard.sources.live import LiveSource

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

record_option = click.option(
    "--record/--no-record",
    default=True,
    help="Save the result as an annotation on the Node or StorageClass.  [default: record]",
)
range_option = click.option(
    "--ids-per-pod",
    type=click.IntRange(min=DEFAULT_IDS_PER_POD),
    metavar="N",
    help="The size of a pod's ID range, as `probe node` reports it.  [default: the installed policy's idsPerPod]",
)


@click.group()
def command() -> None:
    """Find out what the API cannot show, by running a small pod.

    Exit status: 0 passed, 1 failed, 2 inconclusive or could not run.
    """


def _probe(work: Callable[..., list[ProbeResult]]) -> Callable[..., int]:
    """Adds the options that all probes share, hands `work` a ProbeRunner, and prints what it finds."""

    @options.namespace_option("Where the probe's pods run.  [default: the context's]")
    @click.option("--image", default=DEFAULT_IMAGE, show_default=True, metavar="REF", help="The BusyBox image to run.")
    @click.option(
        "--pull-secret", "secrets", multiple=True, metavar="NAME", help="An image pull Secret. May be repeated."
    )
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
        namespace: str,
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
        for number in _STOP_SIGNALS:  # an exception between creating a pod and recording it would leak the pod
            signal.signal(number, lambda *_: stop.set())
        chosen = ProbeOptions(namespace or client.default_namespace, image, secrets, timeout, record)
        runner = ProbeRunner(client, chosen, stop, _say, functools.partial(complain, "warning"))
        try:
            results = ProbeResults(probes=work(runner, **own))
        except StoppedError:
            raise click.Abort from None
        show(to_json(results) if output == "json" else results_text(results))
        return results.exit_status

    return run


def _say(step: str) -> None:
    click.echo(printable(step), err=True)


@command.command("node")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-l", "--selector", metavar="SELECTOR", help="Probe the Linux nodes with these labels.")
@click.option("--all", "every", is_flag=True, help="Probe every Linux node.")
@click.option("--parallel", type=click.IntRange(1, 32), default=10, show_default=True, help="Nodes to probe at once.")
@record_option
@_probe
def node(
    runner: ProbeRunner, names: tuple[str, ...], selector: str | None, every: bool, parallel: int
) -> list[ProbeResult]:
    """Start a pod in a user namespace on each node, and record the size of its ID range."""
    if sum(map(bool, (names, selector, every))) != 1:
        raise click.UsageError("give exactly one of node names, --selector and --all")
    client = runner.client
    nodes = [named_node(client, name) for name in dict.fromkeys(names)] or linux_nodes(client, selector)
    if not nodes:
        raise GuardError(f"no Linux node matches {selector}" if selector else "the cluster has no Linux node")
    return probe_nodes(runner, nodes, parallel)


@command.command("class")
@click.argument("name")
@click.option("--size", default=ScratchClaim().size, show_default=True, help="The size of the scratch PVC.")
@click.option(
    "--access-mode",
    type=click.Choice(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"]),
    default=ScratchClaim().access_mode,
    show_default=True,
    help="The access mode of the scratch PVC.",
)
@click.option("--node", default="", metavar="NAME", help="The node to start on.  [default: the scheduler's choice]")
@click.option(
    "--allow-existing-volume",
    is_flag=True,
    help="Let the scratch PVC bind an existing PersistentVolume, and write to it.",
)
@record_option
@_probe
def storage_class(runner: ProbeRunner, name: str, **scratch: Any) -> list[ProbeResult]:
    """Write to a new volume of the StorageClass NAME in a user namespace, and read it back in new pods."""
    return [probe_class(runner, name, ScratchClaim(**scratch))]


@command.command("claim")
@click.argument("name")
@range_option
@_probe
def claim(runner: ProbeRunner, name: str, ids_per_pod: int | None) -> list[ProbeResult]:
    """List the files on the PVC NAME whose owner or group cannot be mapped. The PVC is mounted read-only."""
    return [probe_claim(runner, name, ids_per_pod or runner.installed_policy().ids_per_pod)]


@command.command("image")
@click.argument("reference", metavar="REF")
@range_option
@_probe
def image(runner: ProbeRunner, reference: str, ids_per_pod: int | None) -> list[ProbeResult]:
    """Find a USER or group in an image that cannot be mapped. The image's own command is not run."""
    return [probe_image(runner, reference, ids_per_pod or runner.installed_policy().ids_per_pod)]


@command.command("workload")
@click.argument("references", metavar="[KIND/NAME]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Rehearse every workload of the cluster, or with -n of a namespace.")
@click.option("-A", "--all-namespaces", is_flag=True, help="Cover all namespaces, as --all does by default.")
@click.option("--parallel", type=click.IntRange(1, 32), default=5, show_default=True, help="Pods to rehearse at once.")
@_probe
def workload(
    runner: ProbeRunner, references: tuple[str, ...], every: bool, all_namespaces: bool, parallel: int
) -> list[ProbeResult]:
    """Start a workload's real pod in a user namespace. Its own command is not run, and it gets no data or Secrets."""
    chosen = click.get_current_context().params["namespace"]
    if bool(references) == every:
        raise click.UsageError("name the workloads, as in deployment/web, or give --all; not both")
    if all_namespaces and (chosen or references):
        raise click.UsageError("--all-namespaces goes with --all, and not with --namespace")
    client, namespace = runner.client, chosen if every else runner.options.namespace
    source = LiveSource(client, namespace)
    policy, found = source.policy(required=False).policy, source.workloads()
    if references:
        pods = [pod for name in references for pod in named_pods(client, policy, namespace, name, found.deployed)]
        return rehearse_all(runner, pods, policy, parallel)
    if found.unlisted:
        runner.warn(f"not allowed to list {', '.join(sorted(found.unlisted))}, so those are not rehearsed")
    wanted = [each for each in found.deployed if namespace or each.namespace not in policy.exempt_namespaces]
    if not (pods := [pod for each in wanted for pod in pods_of_workload(client, policy, each)]):
        raise GuardError(f"there is no workload in {f'namespace {namespace}' if namespace else 'the cluster'}")
    return rehearse_all(runner, pods, policy, parallel)
