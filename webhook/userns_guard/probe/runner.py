"""Runs a probe pod until it finishes or fails, and deletes it whatever happens."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from userns_guard.diagnose import Diagnosis, events_of, explain_pod, explain_refusal
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ApiError, ClusterError, ForbiddenError, NotFoundError
from userns_guard.kube.resources import PODS
from userns_guard.model import keys
from userns_guard.model.cluster import NODES, Cluster
from userns_guard.model.errors import GuardError
from userns_guard.model.node import Node, NodeObject, node_record
from userns_guard.model.resource import Resource
from userns_guard.model.status import PodWithStatus
from userns_guard.model.wire import Json
from userns_guard.policy.policy import Policy
from userns_guard.probe.pods import ProbeOptions, ScriptOutput, script_containers
from userns_guard.probe.result import InconclusiveError, StoppedError
from userns_guard.sources.live import LiveSource

# A pod shows these for a while as its volume is provisioned and attached.
_TRANSIENT_CAUSES = ("unschedulable", "mount-failed")
_INCONCLUSIVE_CAUSES = ("stopped", "crashed")
_TIMED_OUT = re.compile(r"deadline ?exceeded|timed out|timeout", re.IGNORECASE)
# The name, UID, address or container ID by which two pods' errors differ, and what an Event puts before the error
_UNIQUE_PARTS = re.compile(r"Error: |userns-guard-probe-\w+|[\w-]*\d[\w-]*")
_LONGEST_PAUSE = 2.0
_UNFINISHED = "it had not finished."


class PodSecurityError(InconclusiveError):
    """The namespace's Pod Security level forbids the pod."""


class ImagePullError(InconclusiveError):
    """The node cannot pull one of the pod's images."""


class InvalidPodError(InconclusiveError):
    """The API server does not allow the pod in a user namespace."""


class PodRun(Struct, frozen=True):
    """Holds each container's output if all ran, or else the reason why the node could not start one."""

    node: str
    outputs: Mapping[str, ScriptOutput] = {}
    failure: Diagnosis | None = None

    @property
    def output(self) -> ScriptOutput | None:
        return next(iter(self.outputs.values()), None)

    def require_same_problem(self, earlier: "PodRun") -> None:
        if _UNIQUE_PARTS.sub("", earlier.problem) != _UNIQUE_PARTS.sub("", self.problem):
            raise InconclusiveError(f"two pods failed in different ways: {earlier.problem} Then {self.problem}")

    @property
    def problem(self) -> str:
        if self.failure:
            return _describe(self.failure)
        faults = self.output.all("fault") if self.output else []
        return "; ".join(faults) + "." if faults else ""


class ProbeRunner(Struct):
    """Threads may share a runner."""

    client: Client
    options: ProbeOptions
    stop: threading.Event
    say: Callable[[str], None]  # gets each step
    warn: Callable[[str], None]  # gets anything that could not be deleted

    def within(self, namespace: str) -> "ProbeRunner":
        return replace(self, options=replace(self.options, namespace=namespace))

    def installed_policy(self) -> Policy:
        """The defaults stand in for one that is invalid, or that the user may not read."""
        return LiveSource(self.client).policy(required=False).policy

    def node(self, name: str) -> Node | None:
        """It only makes advice fit the platform, so a user who may not read it loses nothing else."""
        with suppress(ClusterError):
            if name and (found := self.client.get(NODES, name, shape=NodeObject)):
                return node_record(found)
        return None

    def run(self, pod: Json, step: str, check: Callable[[Json], None] | None = None) -> PodRun:
        """Before the pod is created, `check` gets its spec as admission would change it, and may raise."""
        if self.stop.is_set():
            raise StoppedError
        self.say(step)
        with self._refusals_explained():
            admitted = self.client.create(PODS, pod, self.options.namespace, dry_run=True)["spec"]
        if pod["spec"].get("hostUsers") is False and admitted.get("hostUsers") is not False:
            raise InconclusiveError(
                "the API server drops hostUsers: false, so no pod can ask for a user namespace.",
                "Turn its UserNamespacesSupport gate on, or find the admission webhook that changes the field.",
            )
        runtime_class = admitted.get("runtimeClassName")
        if admitted.get("hostUsers") is False and runtime_class != pod["spec"].get("runtimeClassName"):
            raise InconclusiveError(
                f"admission gives the pod RuntimeClass {runtime_class}, so the answer would be that handler's.",
                "Probe in a namespace where it does not, with -n.",
            )
        if check:
            check(admitted)
        with self.temporary(PODS, pod) as name:
            return self._wait_for(name, pod["spec"], step)

    @contextmanager
    def temporary(self, resource: Resource, body: Json) -> Iterator[str]:
        name, namespace = body["metadata"]["name"], self.options.namespace
        if self.stop.is_set():
            raise StoppedError
        may_exist = True
        try:
            with self._refusals_explained():
                try:
                    self.client.create(resource, body, namespace)
                except ApiError as error:
                    may_exist = error.status >= 500
                    raise
            yield name
        finally:
            try:
                if may_exist:
                    self.client.delete(resource, name, namespace)
            except ClusterError as error:
                self.warn(f"{resource.kind} {namespace}/{name} could not be removed; delete it yourself ({error})")

    def _wait_for(self, name: str, spec: Json, step: str) -> PodRun:
        deadline, pause = time.monotonic() + self.options.timeout, 0.05
        last = _UNFINISHED
        while time.monotonic() < deadline:
            if self.stop.wait(pause):
                raise StoppedError
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            try:
                seen = self._poll(name, spec)
            except ForbiddenError:
                raise
            except ClusterError as error:
                seen = f"{error}."
            if isinstance(seen, PodRun):
                return seen
            if seen and seen != last:
                self.say(f"{step}: waiting, as {seen}")
                last = seen
        fix = "Raise --timeout." if last == _UNFINISHED else "Fix that, or raise --timeout if it is only slow."
        raise InconclusiveError(f"the probe's pod timed out after {self.options.timeout} s: {last}", fix)

    def _poll(self, name: str, spec: Json) -> PodRun | str:
        """Returns the outcome, or else what the pod is waiting for."""
        pod = self.client.get(PODS, name, self.options.namespace, shape=PodWithStatus)
        if pod is None or pod.spec is None or pod.metadata.deletion_timestamp:
            raise InconclusiveError("something else deleted the probe's pod.")
        # We go by the containers and not by the phase, which an injected sidecar would hold back.
        states = ((container.name, container.state.terminated) for container in pod.status.containers)
        messages = {container: ended.message for container, ended in states if ended and not ended.exit_code}
        if messages.keys() >= set(ours := script_containers(spec)):
            return PodRun(pod.spec.node_name, {container: ScriptOutput(messages[container]) for container in ours})
        events = events_of(self.client, pod.metadata) if pod.status.phase == "Pending" else []
        failure = explain_pod(pod, events)
        unreported = spec.get("initContainers") and not pod.status.init_container_statuses
        if failure is None and unreported and pod.status.phase != "Pending":  # as a virtual kubelet may do
            raise InconclusiveError(f"node {pod.spec.node_name} does not run the probe's init containers.")
        if failure is None or failure.cause in _TRANSIENT_CAUSES:
            return _describe(failure) if failure else ""
        if failure.cause == "image-pull-failed":
            raise ImagePullError(_describe(failure), "Check --image and --pull-secret.")
        timed_out = not failure.user_namespace and _TIMED_OUT.search(failure.evidence)
        if timed_out or failure.cause in _INCONCLUSIVE_CAUSES:
            raise InconclusiveError(_describe(failure))
        if failure.user_namespace and (node := self.node(pod.spec.node_name)):
            cluster = Cluster()
            cluster.nodes[node.name] = node
            failure = explain_pod(pod, events, cluster) or failure
        return PodRun(pod.spec.node_name, failure=failure)

    @contextmanager
    def _refusals_explained(self) -> Iterator[None]:
        namespace = self.options.namespace
        try:
            yield
        except NotFoundError:
            raise GuardError(f'there is no namespace "{namespace}"; name another with -n') from None
        except ApiError as error:
            detail = f"the probe was refused: {str(error).rstrip('.')}."
            cause = explain_refusal(str(error)).cause
            if cause in ("refused-by-webhook", "webhook-unreachable"):
                fix = (
                    f"A probe gets past userns-guard only if RBAC grants you the verb `bypass` on "
                    f"probes.{keys.PREFIX[:-1]} in namespace {namespace}. "
                    "The chart's ClusterRole userns-guard-prober does."
                )
                raise InconclusiveError(detail, fix) from None
            if cause == "invalid-with-userns":
                raise InvalidPodError(str(error).partition("is invalid: ")[2].rstrip(".") + ".") from None
            if "violates PodSecurity" in detail:
                raise PodSecurityError(detail) from None
            raise InconclusiveError(detail) from None


def _describe(failure: Diagnosis) -> str:
    if failure.user_namespace or not failure.evidence:
        return failure.message
    return f"{failure.message.rstrip('.')} ({failure.evidence})."
