"""What a command works with, and a fresh view of the cluster whenever it is about to act."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from userns_guard.engine.decide import namespace_settings
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ClusterError, ForbiddenError
from userns_guard.migrate.checks import Check
from userns_guard.migrate.limits import Limits
from userns_guard.migrate.target import Target
from userns_guard.migrate.watching import Say
from userns_guard.model.cluster import NAMESPACES, Cluster, namespace_record
from userns_guard.model.errors import GuardError
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings
from userns_guard.sources.live import installed_policy, objects_of, read_cluster
from userns_guard.sources.policies import ChosenPolicy, defaults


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

    def cluster(self, targets: Collection[Target]) -> Cluster:
        namespaces = {target.namespace for target in targets}
        return read_cluster(self.client, namespaces.pop() if len(namespaces) == 1 else "")

    def view(self, targets: Collection[Target]) -> View:
        return View(self.cluster(targets), self.policy or installed_policy(self.client), datetime.now(UTC))

    def injects(self, namespace: str) -> bool:
        """A rollback waits for this, so it reads as little as it can, and does without what it cannot read."""
        cluster, policy = Cluster(), self.policy
        with suppress(ForbiddenError):
            for item in objects_of(self.client, NAMESPACES, namespace):
                cluster.namespaces[namespace] = namespace_record(item)
        try:
            policy = policy or installed_policy(self.client)
        except ClusterError:
            raise
        except GuardError as error:
            self.say(f"Going on without the installed policy: {error}")
        return View(cluster, policy or defaults(), datetime.now(UTC)).injects(namespace)
