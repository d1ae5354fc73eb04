"""What a command works with, and a fresh view of the cluster whenever it is about to act."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from userns_guard.engine.decide import namespace_settings
from userns_guard.kube.client import Client
from userns_guard.migrate.checks import Check
from userns_guard.migrate.limits import Limits
from userns_guard.migrate.target import Target
from userns_guard.migrate.watching import Say
from userns_guard.model.cluster import NAMESPACES, Cluster, namespace_record
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings
from userns_guard.sources.live import installed_policy, objects_of, read_cluster
from userns_guard.sources.policies import ChosenPolicy


class View(NamedTuple):
    cluster: Cluster
    chosen: ChosenPolicy
    now: datetime

    @property
    def policy(self) -> Policy:
        return self.chosen.policy

    def settings(self, namespace: str) -> Settings:
        return namespace_settings(namespace, self.cluster, self.policy, self.now.date())

    def injects(self, namespace: str) -> bool:
        settings = self.settings(namespace)
        return settings.inject and settings.mode == "enforce"


class Session(NamedTuple):
    client: Client
    policy: ChosenPolicy | None  # None: the installed one
    limits: Limits
    checks: Sequence[Check]
    say: Say

    def view(self, targets: Collection[Target]) -> View:
        namespaces = {target.namespace for target in targets}
        cluster = read_cluster(self.client, namespaces.pop() if len(namespaces) == 1 else "")
        return self._view_of(cluster)

    def injects(self, namespace: str) -> bool:
        """Reads as little as it can, as a rollback waits for it."""
        found = objects_of(self.client, NAMESPACES, namespace)
        cluster = Cluster(namespaces={item.metadata.name: namespace_record(item) for item in found})
        return self._view_of(cluster).injects(namespace)

    def _view_of(self, cluster: Cluster) -> View:
        return View(cluster, self.policy or installed_policy(self.client), datetime.now(UTC))
