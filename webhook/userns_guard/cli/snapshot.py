"""`snapshot`: saves a cluster for --from, so that CI needs no credentials."""

import sys
from pathlib import Path

import click

from userns_guard.cli import options
from userns_guard.cli.output import complain, progress
from userns_guard.documents.writer import write_whole
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.sources.live import LiveSource
from userns_guard.sources.policies import ChosenPolicy
from userns_guard.sources.snapshot import Snapshot, check_replaceable
from userns_guard.sources.source import not_allowed


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, allow_dash=True), default="-")
@options.namespace_option()
@options.policy_option
@options.cluster_options
def command(file: Path, namespace: str, policy: ChosenPolicy | None, access: ClusterAccess) -> None:
    """Save the cluster's state as JSON, for other commands to read with --from.

    It writes to FILE, or to standard output. A snapshot contains no Secrets, container commands or environment values.
    """
    if str(file) != "-":
        check_replaceable(file)
    with progress() as step:
        snapshot = Snapshot(source := LiveSource(access.connect(), namespace, policy, step))
    complain("note", f"Policy: {source.policy().origin}.")
    if str(file) == "-":
        sys.stdout.buffer.writelines(snapshot.chunks())
    else:
        write_whole(file, snapshot.chunks())
    if unlisted := snapshot.header.unlisted:
        complain("warning", f"{not_allowed(unlisted)}; the snapshot says so")
