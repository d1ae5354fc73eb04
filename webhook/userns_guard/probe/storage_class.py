"""`probe class`: tests whether a StorageClass's volumes work in a user namespace, and keep their data and owners."""

from collections.abc import Sequence

from msgspec import Struct

from userns_guard.catalog.platforms import parse_version
from userns_guard.engine.resolve.candidates import allowed_by_spec, selected_by
from userns_guard.engine.resolve.node_support import support_of
from userns_guard.model import keys
from userns_guard.model.cluster import CLAIMS, STORAGE_CLASSES, VOLUMES, Scheduling
from userns_guard.model.errors import GuardError
from userns_guard.model.node import NodeInfo, node_record
from userns_guard.model.node_index import NodeIndex
from userns_guard.model.pod import PodSpec
from userns_guard.model.probe import USUAL_ACCESS
from userns_guard.model.storage import (
    ClaimObject,
    PersistentVolumeObject,
    PersistentVolumeSpec,
    StorageClass,
    StorageClassObject,
    storage_class_record,
    volume_record,
)
from userns_guard.model.text import listed, shell_words
from userns_guard.model.wire import Json, Wire
from userns_guard.policy.policy import NodeSettings
from userns_guard.probe.node import ObservedNode, linux_nodes
from userns_guard.probe.pods import ROOT, USER, metadata, on_linux, probe_pod, script_command
from userns_guard.probe.records import save_record
from userns_guard.probe.result import InconclusiveError, ProbeFailedError, ProbeResult, StoppedError, probing
from userns_guard.probe.runner import PodRun, ProbeRunner

_MOST_NODES_NAMED = 200
_REMOVE = "-"
_FAILS_ANYWAY = "the volume fails without a user namespace too"
_FIX = "Keep host users for workloads on this StorageClass, or move their data to another."


class ScratchClaim(Struct, frozen=True):
    """The options for the temporary PVC that the probe writes to."""

    size: str = "1Gi"
    access_mode: str = USUAL_ACCESS
    node: str = ""
    allow_existing_volume: bool = False


class _ObservedVolumeSpec(PersistentVolumeSpec):
    persistent_volume_reclaim_policy: str = ""


class _VolumePhase(Wire):
    phase: str = ""


class _ObservedVolume(PersistentVolumeObject):
    spec: _ObservedVolumeSpec = _ObservedVolumeSpec()
    status: _VolumePhase = _VolumePhase()


def probe_class(runner: ProbeRunner, name: str, scratch: ScratchClaim) -> ProbeResult:
    found = runner.client.get(STORAGE_CLASSES, name, shape=StorageClassObject) if name else None
    if found is None:
        raise GuardError(f'there is no StorageClass "{name}"')
    kernel = ""
    with probing("class", name) as result:
        _check_volumes(runner, storage_class_record(found), scratch)
        nodes, leftovers = _usable_nodes(runner, scratch.node, runner.installed_policy().nodes), []
        try:
            with runner.temporary(CLAIMS, _claim(runner, name, scratch)) as claim:
                test = _VolumeTest(runner, name, claim)
                try:
                    result.detail = test.run(nodes, scratch.node, result.notes)
                    kernel = test.oldest_kernel
                finally:
                    leftovers = test.leftovers()
                    result.notes += leftovers
        except (StoppedError, GuardError):  # no result will be there to name them
            for leftover in leftovers:
                runner.warn(leftover)
            raise
    info = NodeInfo(kernel_version=kernel)
    save_record(runner, STORAGE_CLASSES, found.metadata, result, info, access_mode=scratch.access_mode)
    return result


def _check_volumes(runner: ProbeRunner, storage_class: StorageClass, scratch: ScratchClaim) -> None:
    """Kubernetes prefers a free PV to a new one, and deleting our PVC would release or even delete it."""
    if scratch.allow_existing_volume and storage_class.provisions:
        return
    free = [
        volume.metadata.name
        for volume in runner.client.items(VOLUMES, shape=_ObservedVolume)
        if volume_record(volume).storage_class == storage_class.name
        and volume.status.phase in ("", "Pending", "Available")
    ]
    if not free and not storage_class.provisions:
        raise InconclusiveError(
            "it has no provisioner and no free PersistentVolume, so a scratch PVC would never be bound.",
            "Create a PersistentVolume of this StorageClass that may be written to, and give --allow-existing-volume. "
            f"Or try one of its volumes in a user namespace, then annotate the StorageClass {keys.IDMAP}=supported.",
        )
    if free and not scratch.allow_existing_volume:
        raise InconclusiveError(
            f"a scratch PVC could bind a PersistentVolume that exists already ({listed(free)}).",
            "If any of them may be written to, then released under its reclaim policy, give --allow-existing-volume.",
        )


def _usable_nodes(runner: ProbeRunner, wanted: str, settings: NodeSettings) -> dict[str, ObservedNode | None]:
    """Returns the Linux nodes by name. An incompatible one is None: a failure there says nothing about storage."""
    nodes = {
        node.metadata.name: node if support_of(node_record(node), settings).status != "incompatible" else None
        for node in linux_nodes(runner.client)
    }
    if wanted and wanted not in nodes:
        raise GuardError(f'there is no Linux node "{wanted}"')
    if not (nodes[wanted] if wanted else any(nodes.values())):
        raise InconclusiveError(f"{f'node {wanted} cannot' if wanted else 'no node can'} run a user namespace.")
    return nodes


def _claim(runner: ProbeRunner, name: str, scratch: ScratchClaim) -> Json:
    resources = {"requests": {"storage": scratch.size}}
    spec = {"storageClassName": name, "accessModes": [scratch.access_mode], "resources": resources}
    return {"metadata": metadata(runner.options), "spec": spec}


class _VolumeTest:
    """A control pod writes first. Each later pod reads all that was written before it, and adds a file."""

    def __init__(self, runner: ProbeRunner, name: str, claim: str) -> None:
        self._runner, self._name, self._claim = runner, name, claim
        self._written: list[str] = []
        self._owner = self.oldest_kernel = ""

    def run(self, nodes: dict[str, ObservedNode | None], wanted: str, notes: list[str]) -> str:
        avoid = [name for name, node in nodes.items() if node is None][:_MOST_NODES_NAMED]
        control = self._pod("provisioning a volume, and writing with host users", "control", wanted, avoid=avoid)
        if control.output is None or control.problem:
            raise InconclusiveError(f"{_FAILS_ANYWAY}: {control.problem}")
        self._written, first = ["control"], control.node
        self._owner = "".join(control.output.all("owner")).partition(" ")[2]

        self._in_user_namespace("writing in a user namespace", "first", first)
        self._in_user_namespace("reading it back in a new pod", "restarted", first)
        if second := self._second_node(nodes, first):
            self._in_user_namespace("reading it back on another node", "moved", second)
        else:
            notes.append("It was tried on one node only: no other that is ready can take the volume.")
        kernels = (node.status.node_info.kernel_version for name in (first, second) if (node := nodes.get(name)))
        self.oldest_kernel = min(kernels, key=lambda each: parse_version(each) or (), default="")
        last = self._pod("reading it back with host users", _REMOVE, second or first)
        if last.problem:
            raise InconclusiveError(f"{_FAILS_ANYWAY}: {last.problem}")
        if wrong := self._wrong_owner(last):
            raise ProbeFailedError(f"with host users again, {wrong}", _FIX)
        where = f"{first} and {second}" if second else first
        return f"data and owners survived a restart in a user namespace on {where}."

    def leftovers(self) -> list[str]:
        volume = self._volume()
        if volume is None or volume.spec.persistent_volume_reclaim_policy == "Delete":
            return []
        return [f"PersistentVolume {volume.metadata.name} is retained, as its reclaim policy says. Delete it yourself."]

    def _in_user_namespace(self, step: str, file: str, node: str, *, again: bool = False) -> None:
        run = self._pod(step, file, node, user_namespace=True)
        if run.failure and run.failure.cause == "volume-no-idmap" and run.failure.volume == "data":
            raise ProbeFailedError(f"its volume cannot be idmapped on node {node}, and works with host users.", _FIX)
        if run.output is None or not run.output.ids_per_pod:
            why = run.problem or "the pod started without one."
            fix = f"Run `userns-guard probe node {shell_words(node)}`, or choose another with --node."
            raise InconclusiveError(f"node {node} did not run the pod in a user namespace: {why}", fix)
        if not (problem := run.problem or self._wrong_owner(run)):
            self._written.append(file)
            return
        if again:
            raise ProbeFailedError(f"in a user namespace on node {node}, and not with host users, {problem}", _FIX)
        control = self._pod("that failed; trying with host users", f"{file}-control", node)
        if problem := control.problem or self._wrong_owner(control):
            raise InconclusiveError(f"{_FAILS_ANYWAY}: {problem}")
        self._in_user_namespace("the control pod ran; trying once more", f"{file}-again", node, again=True)

    def _wrong_owner(self, run: PodRun) -> str:
        """Every pod is the same user, so every file should belong to whoever the control pod's did."""
        for line in run.output.all("owner") if run.output else ():
            file, _, owner = line.partition(" ")
            if owner != self._owner:
                return f'file "{file}" belongs to {owner} and not to {self._owner}.'
        return ""

    def _pod(
        self, step: str, file: str, node: str, *, user_namespace: bool = False, avoid: Sequence[str] = ()
    ) -> PodRun:
        command = script_command("class", [f"{ROOT}/data", self._claim, file, *self._written])
        volumes = {"data": {"persistentVolumeClaim": {"claimName": self._claim}}}
        pod = on_linux(probe_pod(self._runner.options, command, volumes, user_namespace=user_namespace))
        # With Always, the kubelet would fix each file's group before we could see it.
        pod["spec"]["securityContext"] |= {"fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch"}
        # Through the scheduler, as only it gets a volume provisioned for a class that waits for its first consumer.
        if node:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            pod["spec"]["tolerations"] = [{"operator": "Exists"}]
        else:
            term = {
                "matchExpressions": [{"key": keys.STATUS, "operator": "NotIn", "values": ["incompatible"]}],
                "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in avoid],
            }
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["spec"]["affinity"] = {"nodeAffinity": required}
        return self._runner.run(pod, f"class {self._name}: {step}")

    def _volume(self) -> _ObservedVolume | None:
        client = self._runner.client
        claim = client.get(CLAIMS, self._claim, self._runner.options.namespace, shape=ClaimObject)
        name = claim.spec.volume_name if claim else ""
        return client.get(VOLUMES, name, shape=_ObservedVolume) if name else None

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
