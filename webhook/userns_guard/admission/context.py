"""What the handler of one review works with."""

from contextlib import AbstractContextManager
from datetime import datetime

from msgspec import Raw, Struct

from userns_guard.admission.recorder import ReviewRecorder
from userns_guard.admission.review import Request, workload_in
from userns_guard.admission.view import ClusterView, Deadline
from userns_guard.engine.decide import decide, namespace_settings
from userns_guard.model.cluster import Cluster
from userns_guard.model.decision import Decision, Occasion
from userns_guard.model.workload import Workload
from userns_guard.policy.policy import Policy
from userns_guard.policy.settings import Settings


class ReviewContext(Struct, frozen=True, gc=False):
    """The policy and the time are read once, so that they cannot change in the middle of a review."""

    request: Request
    view: ClusterView
    policy: Policy
    recorder: ReviewRecorder
    now: datetime
    deadline: Deadline | None

    def workload(self, raw: Raw) -> Workload | None:
        """Decodes the request's `object` or `old_object`."""
        return workload_in(self.request, raw, self.policy.known_kinds)

    def around(self, workload: Workload) -> AbstractContextManager[tuple[Workload, Cluster]]:
        return self.view.around(workload, self.policy, self.now, self.deadline)

    def decide(self, workload: Workload, cluster: Cluster, occasion: Occasion) -> Decision:
        return decide(workload, cluster, self.policy, occasion, self.now)

    def settings(self, cluster: Cluster) -> Settings:
        """The settings of the request's namespace."""
        return namespace_settings(self.request.namespace, cluster, self.policy, self.now.date())
