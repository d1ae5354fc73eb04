"""Saves a cluster for --from, so that CI needs no credentials."""

import sys
from pathlib import Path

import click

from userns_guard.cli import options
from userns_guard.cli.output import complain, progress
from userns_guard.cli.surveys import known_policy, live_ledger
from userns_guard.documents.writer import write_whole
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.report.seen import within
from userns_guard.sources.snapshot_header import check_replaceable


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, allow_dash=True), default="-")
@options.namespace_option()
@options.policy_option
@options.cluster_options
def command(file: Path, namespace: str, policy_file: Path | None, access: ClusterAccess) -> None:
    """Save what the engine needs from a cluster, as JSON for --from.

    It goes to FILE, else to standard output. It holds no Secret, command or environment value.
    """
    from userns_guard.sources.snapshot import Snapshot  # imports kubernetes

    if str(file) != "-":
        check_replaceable(file)
    client = access.connect()
    policy = known_policy(client, policy_file)
    with progress() as step:
        snapshot = Snapshot(client, policy, namespace, step)
    ledger = live_ledger(client)
    chunks = snapshot.chunks(within(ledger, namespace) if ledger else None)
    if str(file) == "-":
        sys.stdout.buffer.writelines(chunks)
    else:
        write_whole(file, chunks)
    if snapshot.unlisted:
        complain("warning", f"not allowed to list {', '.join(sorted(snapshot.unlisted))}; the snapshot says so")
