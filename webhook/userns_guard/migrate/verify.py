"""The watching alone, for a wave that a GitOps tool delivers. It writes nothing."""

import time

from userns_guard.migrate.limits import spell_duration
from userns_guard.migrate.movable import fetch
from userns_guard.migrate.plan import Wave
from userns_guard.migrate.session import Session
from userns_guard.migrate.target import Target
from userns_guard.migrate.trial import Trial
from userns_guard.migrate.watching import Outcome, follow
from userns_guard.model.cluster import Cluster


def verify_wave(session: Session, wave: Wave) -> dict[Target, Outcome]:
    targets = [step.target for step in wave.workloads]
    cluster = session.cluster(targets)
    looks = {target: _Awaited(session, target, cluster).look for target in targets}
    return follow(looks, session.limits.timeout, session.say)


class _Awaited:
    def __init__(self, session: Session, target: Target, cluster: Cluster) -> None:
        self._session, self._target, self._cluster = session, target, cluster
        self._deadline: float | None = None
        self._trial: Trial | None = None

    def look(self) -> Outcome | None:
        movable = fetch(self._session.client, self._target)
        if movable is None:
            return Outcome("failed", "it is not in the cluster")
        if not movable.asks:
            return Outcome("failed", "hostUsers: false was taken out again") if self._trial else self._wait()
        self._trial = self._trial or Trial(self._session, self._cluster)
        outcome = self._trial.look(movable)
        if outcome and outcome.result == "failed":  # said at once, as the rest of the wave may soak for long
            self._session.say(f"{self._target}: FAILED: {outcome.detail}")
        return outcome

    def _wait(self) -> Outcome | None:
        timeout = self._session.limits.timeout
        if self._deadline is None:
            self._deadline = time.monotonic() + timeout
            self._session.say(f"{self._target}: waiting for hostUsers: false to reach the cluster")
        if time.monotonic() < self._deadline:
            return None
        return Outcome("failed", f"after {spell_duration(timeout)}, its template does not have hostUsers: false")
