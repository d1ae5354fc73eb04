"""The options by which `report`, `snapshot` and `exceptions` name a cluster, and the reading of it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from userns_guard.cli import options
from userns_guard.cli.output import complain, progress
from userns_guard.kube.errors import ForbiddenError
from userns_guard.kube.kubeconfig import ClusterAccess
from userns_guard.ledger.records import Ledger
from userns_guard.ledger.store import read_ledger
from userns_guard.policy.policy import Policy
from userns_guard.sources.policies import policy_from_file
from userns_guard.sources.survey import Survey, survey_cluster, survey_files

if TYPE_CHECKING:
    from userns_guard.kube.client import Client


class Source(NamedTuple):
    policy_file: Path | None
    from_paths: tuple[str, ...]
    access: ClusterAccess

    def client(self) -> "Client | None":
        """None where files stand in for the cluster."""
        if self.from_paths and self.access.flags:
            raise click.UsageError(f"{self.access.flags} would have no effect with --from")
        return None if self.from_paths else self.access.connect()

    def survey(self, client: "Client | None", namespace: str) -> Survey:
        with progress() as step:
            if client:
                return survey_cluster(client, self.policy_file, namespace, progress=step)
            return survey_files(self.from_paths, self.policy_file, namespace, progress=step)


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the fields of Source."""
    return options.policy_option(options.from_option(options.cluster_options(command)))


def live_ledger(client: "Client") -> Ledger | None:
    """None where we may not read it."""
    try:
        return read_ledger(client)
    except ForbiddenError:
        return None


def known_policy(client: "Client", policy_file: Path | None) -> Policy | None:
    """None where we may not read the installed one."""
    from userns_guard.sources.live import UNKNOWN_POLICY, installed_policy  # imports kubernetes

    chosen = policy_from_file(policy_file) if policy_file else installed_policy(client)
    complain("note", f"Policy: {chosen.origin}.")
    return None if chosen is UNKNOWN_POLICY else chosen.policy
