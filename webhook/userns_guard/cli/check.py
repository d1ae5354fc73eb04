"""The CI gate."""

import gc
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from userns_guard.cli import options
from userns_guard.cli.main import COULD_NOT_RUN
from userns_guard.cli.output import complain, progress, render
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.model.cluster import Cluster
from userns_guard.model.errors import GuardError
from userns_guard.report.check import NO_WORKLOAD, FailOn, check_manifests
from userns_guard.sources.files import STANDARD_INPUT, find_files
from userns_guard.sources.manifests import read_cluster_files, read_manifests
from userns_guard.sources.overlay import lay_over
from userns_guard.sources.policies import ChosenPolicy, policy_from_file
from userns_guard.sources.progress import counting
from userns_guard.sources.snapshot_header import stand_in_policy

if TYPE_CHECKING:
    from userns_guard.kube.client import Client


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.policy_option
@options.from_option
@click.option("--live", is_flag=True, help="Take claims, nodes, namespaces and the policy from the live cluster.")
@click.option(
    "--fail-on",
    type=click.Choice(["denied", "uncertain"]),
    default="denied",
    show_default=True,
    help="With uncertain, what the webhook would only warn of fails too.",
)
@options.namespace_option("For objects that name none.  [default: default]")
@options.as_of_option
@options.output_option("text", "json", "markdown", "sarif", "junit", "github")
@options.cluster_options
def command(
    paths: tuple[str, ...],
    policy_file: Path | None,
    from_paths: tuple[str, ...],
    live: bool,
    fail_on: FailOn,
    namespace: str,
    now: datetime,
    output: str,
    access: ClusterAccess,
) -> int:
    """Say whether enforce mode would refuse these manifests.

    PATH is a file, a folder, or - for standard input. No cluster is asked unless you give --live.

    Exit status: 0 nothing is refused, 1 something is, 2 something could not be read.
    """
    if live and from_paths:
        raise click.UsageError("--from and --live each name the cluster; give one of them")
    if access.flags and not live:
        raise click.UsageError(f"{access.flags} would have no effect without --live")
    if STANDARD_INPUT in paths and STANDARD_INPUT in from_paths:
        raise click.UsageError("standard input can be read only once: as a PATH, or for --from")
    gc.disable()  # what is read is kept to the end, so a collection would only walk it again
    policy = policy_from_file(policy_file) if policy_file else None
    client = access.connect() if live else None
    namespace = namespace or (client.default_namespace if client else "default")

    with progress() as step:
        inventory = read_manifests(counting(find_files(paths), "files", step), namespace)
        cluster, snapshots = inventory.cluster, inventory.snapshots
        if client:
            cluster, policy = _read_live(client, policy)
        elif from_paths:
            known = read_cluster_files(counting(find_files(from_paths), "files", step), namespace)
            cluster, policy, snapshots = known.cluster, policy or known.policy(), known.snapshots
        if cluster is not inventory.cluster:
            lay_over(cluster, inventory.cluster)
        policy = policy or inventory.policy() or stand_in_policy(snapshots)
        result = check_manifests(inventory, cluster, policy, now, fail_on, snapshots)

    render(output, "check", result)
    if not result.workloads:
        complain("warning", NO_WORKLOAD)
    for unreadable in result.unreadable:
        complain("error", unreadable)
    return COULD_NOT_RUN if result.unreadable else int(any(map(result.fails, result.workloads)))


def _read_live(client: "Client", policy: ChosenPolicy | None) -> tuple[Cluster, ChosenPolicy]:
    """A gate that passed for lack of a right would pass everything, and nobody reads the log of a job that passes."""
    from userns_guard.sources.live import UNKNOWN_POLICY, installed_policy, read_cluster  # imports kubernetes

    cluster, policy = read_cluster(client), policy or installed_policy(client)
    if cluster.unlisted:
        raise GuardError(f"not allowed to list {', '.join(sorted(cluster.unlisted))}; use --from with a snapshot")
    if policy is UNKNOWN_POLICY:
        raise GuardError("not allowed to list ConfigMaps, where the installed policy would be; give it with --policy")
    return cluster, policy
