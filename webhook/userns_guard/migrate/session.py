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
from userns_guard.model.cluster import NAMESPACES, Cluster
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings
from userns_guard.sources.live import LiveSource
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

    def cluster(self, targets: Collection[Target]) -> Cluster:
        namespaces = {target.namespace for target in targets}
        return LiveSource(self.client, namespaces.pop() if len(namespaces) == 1 else "").cluster()

    def view(self, targets: Collection[Target]) -> View:
        return View(self.cluster(targets), LiveSource(self.client, policy=self.policy).policy(), datetime.now(UTC))

    def injects(self, namespace: str) -> bool:
        """A rollback waits for this, so it reads as little as it can, and does without what it cannot read."""
        source = LiveSource(self.client, namespace, self.policy)
        if not (policy := source.policy(required=False)).known:
            self.say(f"Going on without the installed policy. Using {policy.origin}.")
        return View(source.cluster([NAMESPACES]), policy, datetime.now(UTC)).injects(namespace)
