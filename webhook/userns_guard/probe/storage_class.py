"""Does a new volume of this class work in a user namespace, and keep its data and owners?"""

from collections.abc import Sequence

from msgspec import Struct

from userns_guard.engine.resolve.candidates import allowed_by_spec, selected_by
from userns_guard.engine.resolve.node_support import support_of
from userns_guard.kube.resources import resource_of
from userns_guard.model import keys
from userns_guard.model.cluster import CLAIMS, STORAGE_CLASSES, VOLUMES, Scheduling
from userns_guard.model.errors import GuardError
from userns_guard.model.node import node_record
from userns_guard.model.node_index import NodeIndex
from userns_guard.model.pod import PodSpec
from userns_guard.model.probe import USUAL_ACCESS
from userns_guard.model.status import PodStatus
from userns_guard.model.storage import ClaimObject, PersistentVolumeObject, PersistentVolumeSpec, volume_record
from userns_guard.model.text import listed
from userns_guard.model.wire import Object
from userns_guard.policy.policy import NodeSettings
from userns_guard.probe.node import ObservedNode, linux_nodes
from userns_guard.probe.pods import ROOT, USER, Json, metadata, on_linux, probe_pod, script_command
from userns_guard.probe.record import record
from userns_guard.probe.result import InconclusiveError, Result, StoppedError
from userns_guard.probe.runner import Run, Runner

_MOST_NODES_NAMED = 200
_REMOVE = "-"


class Scratch(Struct, frozen=True):
    size: str = "1Gi"
    access_mode: str = USUAL_ACCESS
    node: str = ""
    allow_existing_volume: bool = False


class _VolumeSpec(PersistentVolumeSpec):
    persistent_volume_reclaim_policy: str = ""


class _Volume(PersistentVolumeObject):
    spec: _VolumeSpec = _VolumeSpec()
    status: PodStatus = PodStatus()


class _FailedError(Exception):
    """A fault that only a pod in a user namespace has."""


def probe_class(runner: Runner, name: str, scratch: Scratch) -> Result:
    found = runner.client.get(resource_of(STORAGE_CLASSES), name, shape=Object) if name else None
    if found is None:
        raise GuardError(f'there is no StorageClass "{name}"')
    result, leftovers = Result("class", name, "passed", ""), []
    try:
        if not scratch.allow_existing_volume:
            _refuse_existing_volumes(runner, name)
        nodes = _fit_nodes(runner, scratch.node)
        with runner.temporary(resource_of(CLAIMS), _claim(runner, name, scratch)) as claim:
            trial = _Trial(runner, name, claim)
            try:
                result.detail = trial.run(nodes, scratch.node, result.notes)
            finally:
                leftovers = trial.leftovers()
    except _FailedError as error:
        result.result, result.detail = "failed", str(error)
        result.fix = "Keep host users for workloads on this class, or move their data to another."
    except InconclusiveError as error:
        result.result, result.detail, result.fix = "inconclusive", error.detail, error.fix
    except (StoppedError, GuardError):  # no result will be there to name them
        for leftover in leftovers:
            runner.warn(leftover)
        raise
    result.notes += leftovers
    if runner.options.record:
        record(runner.client, resource_of(STORAGE_CLASSES), found.metadata, result, access_mode=scratch.access_mode)
    return result


def _refuse_existing_volumes(runner: Runner, name: str) -> None:
    """Kubernetes prefers a free volume to a new one, and the end of our claim would release or even delete it."""
    free = [
        volume.metadata.name
        for volume in runner.client.items(resource_of(VOLUMES), shape=_Volume)
        if volume_record(volume).storage_class == name and volume.status.phase in ("", "Pending", "Available")
    ]
    if free:
        raise InconclusiveError(
            f"a scratch claim could take a volume that exists already ({listed(free)}).",
            "If any of them may be written to, then released under its reclaim policy, give --allow-existing-volume.",
        )


def _fit_nodes(runner: Runner, wanted: str) -> dict[str, ObservedNode | None]:
    """By name; None for a node on which a failure would say nothing of the class."""
    nodes = {
        node.metadata.name: node if support_of(node_record(node), NodeSettings()).status != "incompatible" else None
        for node in linux_nodes(runner.client)
    }
    if wanted and wanted not in nodes:
        raise GuardError(f'there is no Linux node "{wanted}"')
    if not (nodes[wanted] if wanted else any(nodes.values())):
        raise InconclusiveError(f"{f'node {wanted} cannot' if wanted else 'no node can'} run a user namespace.")
    return nodes


def _claim(runner: Runner, name: str, scratch: Scratch) -> Json:
    resources = {"requests": {"storage": scratch.size}}
    spec = {"storageClassName": name, "accessModes": [scratch.access_mode], "resources": resources}
    return {"metadata": metadata(runner.options), "spec": spec}


class _Trial:
    """A control pod writes first. Each later pod reads all that was written before it, and adds a file."""

    def __init__(self, runner: Runner, name: str, claim: str) -> None:
        self._runner, self._name, self._claim = runner, name, claim
        self._written: list[str] = []
        self._owner = ""

    def run(self, nodes: dict[str, ObservedNode | None], wanted: str, notes: list[str]) -> str:
        unfit = [name for name, node in nodes.items() if node is None][:_MOST_NODES_NAMED]
        control = self._pod("provisioning a volume, and writing with host users", "control", wanted, unfit=unfit)
        if control.report is None or control.trouble:
            raise InconclusiveError(f"the volume fails without a user namespace too: {control.trouble}")
        self._written, first = ["control"], control.node
        self._owner = "".join(control.report.all("owner")).partition(" ")[2]

        self._in_user_namespace("writing in a user namespace", "first", first)
        self._in_user_namespace("reading it back in a new pod", "restarted", first)
        if second := self._second_node(nodes, first):
            self._in_user_namespace("reading it back on another node", "moved", second)
        else:
            notes.append("It was tried on one node only: no other that is ready can take the volume.")
        last = self._pod("reading it back with host users", _REMOVE, second or first)
        if last.trouble:
            raise InconclusiveError(f"the volume fails without a user namespace too: {last.trouble}")
        if wrong := self._wrong_owner(last):
            raise _FailedError(f"with host users again, {wrong}")
        return (
            f"data and owners survived a restart in a user namespace on {' and '.join(filter(None, (first, second)))}."
        )

    def leftovers(self) -> list[str]:
        volume = self._volume()
        if volume is None or volume.spec.persistent_volume_reclaim_policy == "Delete":
            return []
        return [f"PersistentVolume {volume.metadata.name} is retained, as its reclaim policy says. Delete it yourself."]

    def _in_user_namespace(self, step: str, file: str, node: str, *, again: bool = False) -> None:
        run = self._pod(step, file, node, user_namespace=True)
        if run.failure and run.failure.cause == "volume-no-idmap" and run.failure.volume == "data":
            raise _FailedError(f"its volume cannot be idmapped on node {node}, and works with host users.")
        if run.report is None or not run.report.ids_per_pod:
            why = run.trouble or "the pod started without one."
            fix = f"Run `userns-guard probe node {node}`, or choose another with --node."
            raise InconclusiveError(f"node {node} did not run the pod in a user namespace: {why}", fix)
        if not (trouble := run.trouble or self._wrong_owner(run)):
            self._written.append(file)
            return
        if again:
            raise _FailedError(f"in a user namespace on node {node}, and not with host users, {trouble}")
        control = self._pod("that failed; trying with host users", f"{file}-control", node)
        if trouble := control.trouble or self._wrong_owner(control):
            raise InconclusiveError(f"the volume fails without a user namespace too: {trouble}")
        self._in_user_namespace("the control pod ran; trying once more", f"{file}-again", node, again=True)

    def _wrong_owner(self, run: Run) -> str:
        """Every pod is the same user, so every file should belong to whoever the control pod's did."""
        for line in run.report.all("owner") if run.report else ():
            file, _, owner = line.partition(" ")
            if owner != self._owner:
                return f'file "{file}" belongs to {owner} and not to {self._owner}.'
        return ""

    def _pod(self, step: str, file: str, node: str, *, user_namespace: bool = False, unfit: Sequence[str] = ()) -> Run:
        command = script_command("class", [f"{ROOT}/data", self._claim, file, *self._written])
        volumes = {"data": {"persistentVolumeClaim": {"claimName": self._claim}}}
        pod = on_linux(probe_pod(self._runner.options, command, volumes, user_namespace=user_namespace))
        # With Always, the kubelet would mend each file's group before we could see it.
        pod["spec"]["securityContext"] |= {"fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"}
        # Through the scheduler, as only it gets a volume provisioned for a class that waits for its first consumer.
        if node:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            pod["spec"]["tolerations"] = [{"operator": "Exists"}]
        else:
            term = {
                "matchExpressions": [{"key": keys.STATUS, "operator": "NotIn", "values": ["incompatible"]}],
                "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in unfit],
            }
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["spec"]["affinity"] = {"nodeAffinity": required}
        return self._runner.run(pod, f"class {self._name}: {step}")

    def _volume(self) -> _Volume | None:
        client = self._runner.client
        claim = client.get(resource_of(CLAIMS), self._claim, self._runner.options.namespace, shape=ClaimObject)
        name = claim.spec.volume_name if claim else ""
        return client.get(resource_of(VOLUMES), name, shape=_Volume) if name else None

    def _second_node(self, nodes: dict[str, ObservedNode | None], first: str) -> str:
        volume, others = self._volume(), NodeIndex()
        if volume is None or volume.spec.host_path:  # elsewhere, a hostPath is another directory
            return ""
        for name, node in nodes.items():
            if node and node.is_ready and name != first and node.metadata.labels.get(keys.STATUS) != "incompatible":
                others[name] = node_record(node)
        reach = allowed_by_spec(PodSpec(), Scheduling(), others)
        if required := volume.spec.node_affinity.required:
            reach &= selected_by(required, others)
        return min(others.names(reach), default="")
