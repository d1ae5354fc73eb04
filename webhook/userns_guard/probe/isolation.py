"""`probe isolation`: measures which user IDs of its node each running pod really has."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import combinations, product

from msgspec import Struct, field
from msgspec.structs import replace

from userns_guard.kube.resources import PODS
from userns_guard.model import keys
from userns_guard.model.isolation import IdRange, MeasuredPod, PodIsolation
from userns_guard.model.status import ContainerState
from userns_guard.model.text import counted, listed
from userns_guard.model.wire import Object, Wire
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD
from userns_guard.probe.node import ObservedNode
from userns_guard.probe.pods import ScriptOutput, pin, probe_pod, script_command
from userns_guard.probe.result import InconclusiveError, ProbeFailedError, ProbeResult, probing
from userns_guard.probe.runner import PodSecurityError, ProbeRunner

# The script answers in a termination message, which holds 4 KiB. A node with more pods gets several probe pods in turn.
_PODS_AT_ONCE = 120
_CONTAINER_ID = re.compile(r"://([0-9a-f]{12})[0-9a-f]{52}$")
_UNSEEN = "none of its processes can be seen from the node, as in a gVisor or Kata sandbox"
_OWN_MAKING = "its first process has made a user namespace of its own"

_UidMap = tuple[int, ...]  # the numbers of a uid_map: inside, outside and size, for each of its lines


class _StartedContainer(Wire):
    container_id: str = field(default="", name="containerID")
    state: ContainerState = ContainerState()


class _StartedStatus(Wire):
    init_container_statuses: tuple[_StartedContainer, ...] = ()
    container_statuses: tuple[_StartedContainer, ...] = ()


class _UsersSpec(Wire):
    host_users: bool | None = None


class _PodOnNode(Object):
    spec: _UsersSpec = _UsersSpec()
    status: _StartedStatus = _StartedStatus()

    @property
    def running(self) -> list[str]:
        """The IDs of its containers that run, as `runtime://ID`."""
        containers = (*self.status.init_container_statuses, *self.status.container_statuses)
        return [container.container_id for container in containers if container.state.running]

    @property
    def short_ids(self) -> str:
        return ",".join(found[1] for found in map(_CONTAINER_ID.search, self.running) if found) or "-"


class _NodeProbe(Struct):
    runner: ProbeRunner
    node: str

    def running_pods(self) -> list[_PodOnNode]:
        pods = self.runner.client.items(PODS, shape=_PodOnNode, query={"fieldSelector": f"spec.nodeName={self.node}"})
        return [pod for pod in pods if pod.running]

    def measure(self, pods: Sequence[_PodOnNode]) -> list[MeasuredPod]:
        batches = (pods[start : start + _PODS_AT_ONCE] for start in range(0, len(pods), _PODS_AT_ONCE))
        found = [measured for batch in batches for measured in self._measure_batch(batch)]
        if any(each.detail == _UNSEEN for each in found):  # some may simply have ended
            left = {container for pod in self.running_pods() for container in pod.running}
            ended = {pod.metadata.uid for pod in pods if left.isdisjoint(pod.running)}
            found = [each for each in found if each.detail != _UNSEEN or each.uid not in ended]
        return _with_shared_ranges_marked(found)

    def record(
        self, pod: _PodOnNode, isolation: PodIsolation, detail: str = "", host_ids: tuple[IdRange, ...] = ()
    ) -> MeasuredPod:
        return MeasuredPod(
            namespace=pod.metadata.namespace,
            name=pod.metadata.name,
            uid=pod.metadata.uid,
            node=self.node,
            asks=pod.spec.host_users is False,
            isolation=isolation,
            host_ids=host_ids,
            detail=detail,
            time=datetime.now(UTC).replace(microsecond=0),
        )

    def _measure_batch(self, pods: Sequence[_PodOnNode]) -> Iterator[MeasuredPod]:
        output = self._run_script([pod.short_ids for pod in pods])
        # With hostPID the probe has the node's own map. On a rootless node that is not the identity.
        if not (own := tuple(output.numbers("map"))):
            raise InconclusiveError("the probe's pod did not report the node's own uid_map.")
        maps: dict[int, list[_UidMap]] = defaultdict(list)
        for line in output.all("pod"):
            if re.fullmatch(r"[0-9]+( [0-9]+ [0-9]+ [0-9]+)+", line):
                number, *numbers = map(int, line.split())
                maps[number].append(tuple(numbers))
        for number, pod in enumerate(pods, 1):
            if own in maps[number]:
                yield self.record(pod, "host-users")
            elif given := sorted(filter(_is_a_pods_range, maps[number])):
                yield self.record(pod, "isolated", host_ids=tuple(ids for each in given for ids in _host_ids(each)))
            else:
                yield self.record(pod, "not-measured", _OWN_MAKING if maps[number] else _UNSEEN)

    def _run_script(self, pods: Sequence[str]) -> ScriptOutput:
        options = self.runner.options
        pod = probe_pod(options, script_command("isolation", ["/proc", *pods]), {}, user_namespace=False)
        # With no grace period the pod goes at once, even if its node has stopped answering.
        pod["spec"] |= {"hostPID": True, "terminationGracePeriodSeconds": 0}
        try:
            run = self.runner.run(pin(pod, self.node), f"node {self.node}: measuring {counted(len(pods), 'pod')}")
        except PodSecurityError as error:
            fix = f"It needs hostPID. Name with -n a namespace where {keys.POD_SECURITY} is privileged."
            raise InconclusiveError(error.detail, fix) from None
        if not run.output:
            raise InconclusiveError(f"the probe's pod did not start: {run.problem}")
        return run.output


def probe_isolation(runner: ProbeRunner, nodes: Sequence[ObservedNode], at_once: int) -> list[ProbeResult]:
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda node: _probe_node(runner, node), nodes))


def _probe_node(runner: ProbeRunner, node: ObservedNode) -> ProbeResult:
    probe = _NodeProbe(runner, node.metadata.name)
    pods = probe.running_pods()
    with probing("isolation", probe.node) as result:
        # These stay if the node cannot be reached.
        result.pods = [probe.record(pod, "not-measured", f"node {probe.node} could not be probed") for pod in pods]
        node.require_reachable()
        result.pods = probe.measure(pods)
        result.detail = _conclusion(result.pods, node)
    return result


def _conclusion(pods: Sequence[MeasuredPod], node: ObservedNode) -> str:
    """Raises unless every pod that asks for a user namespace was seen to have one to itself."""
    found: list[str] = [pod.isolation for pod in pods]
    isolated, on_host, unseen = map(found.count, ("isolated", "host-users", "not-measured"))
    totals = f"of {counted(len(pods), 'running pod')}, {isolated:,} isolated, {on_host:,} with host users"
    totals += f", {unseen:,} not measured." if unseen else "."
    if ignored := [pod.title for pod in pods if pod.asks and pod.isolation == "host-users"]:
        fix = f"{node.how_to_upgrade}, then replace those pods."
        raise ProbeFailedError(f"hostUsers: false has no effect on {listed(ignored)}; {totals}", fix)
    if sharing := [pod.title for pod in pods if pod.isolation == "shared-range"]:
        fix = "Replace those pods. If the kubelet's range of IDs was changed, drain the node."
        raise ProbeFailedError(f"{listed(sharing)} share host IDs; {totals}", fix)
    if unproven := [pod.title for pod in pods if pod.asks and pod.isolation == "not-measured"]:
        raise InconclusiveError(f"hostUsers: false could not be confirmed for {listed(unproven)}; {totals}")
    return totals


def _host_ids(uid_map: _UidMap) -> list[IdRange]:
    return [IdRange(first, first + size - 1) for first, size in zip(uid_map[1::3], uid_map[2::3], strict=True)]


def _is_a_pods_range(uid_map: _UidMap) -> bool:
    """A process that makes a user namespace for itself can map only IDs that it had, and usually maps one."""
    return min(uid_map[1::3]) >= DEFAULT_IDS_PER_POD and sum(uid_map[2::3]) >= DEFAULT_IDS_PER_POD


def _with_shared_ranges_marked(pods: Sequence[MeasuredPod]) -> list[MeasuredPod]:
    others = defaultdict(list)
    for one, other in combinations(pods, 2):
        if any(a.first <= b.last and b.first <= a.last for a, b in product(one.host_ids, other.host_ids)):
            others[one.uid].append(other.title)
            others[other.uid].append(one.title)
    return [
        replace(pod, isolation="shared-range", detail=f"shared with {listed(others[pod.uid])}")
        if others[pod.uid]
        else pod
        for pod in pods
    ]
