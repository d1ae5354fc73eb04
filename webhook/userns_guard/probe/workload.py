"""`probe workload`: starts a copy of a workload's pod in a user namespace, beside a control pod with host users."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from userns_guard.catalog.node_errors import node_errors
from userns_guard.catalog.platforms import managed_by
from userns_guard.engine import fixes
from userns_guard.engine.rules.capability_void import void_capabilities
from userns_guard.model import keys, wire
from userns_guard.model.errors import GuardError
from userns_guard.model.pod import PodSpec
from userns_guard.model.text import counted, listed
from userns_guard.model.wire import Json
from userns_guard.policy.policy import Policy
from userns_guard.probe.image import high_ids
from userns_guard.probe.pod_copy import OVERFLOW_ID, left_out, pod_copy
from userns_guard.probe.pods import ScriptOutput, containers_of
from userns_guard.probe.real_pods import RealPod
from userns_guard.probe.result import InconclusiveError, ProbeFailedError, ProbeResult, probing
from userns_guard.probe.runner import InvalidPodError, PodRun, ProbeRunner

_BYPASS = "Run it where a pod with host users is admitted, or with the ClusterRole userns-guard-prober."


class _Defect(NamedTuple):
    detail: str
    fix: str = ""


class _InjectedError(InconclusiveError):
    """Admission would put the control pod in a user namespace."""


def probe_workloads(runner: ProbeRunner, pods: Sequence[RealPod], policy: Policy, at_once: int) -> list[ProbeResult]:
    """Gives a result for each pod. Pods of one namespace that differ in nothing that is copied share a probe."""
    keyed = [(_spec_key(runner, pod, policy), pod) for pod in pods]
    runs: dict[bytes, Future[ProbeResult]] = {}
    with ThreadPoolExecutor(at_once) as pool:
        for key, pod in keyed:
            if key not in runs:
                runs[key] = pool.submit(probe_workload, runner, pod, policy)
    results = {}
    for key, pod in keyed:
        result = runs[key].result()
        if result.name != pod.name:
            result = replace(result, name=pod.name, notes=[*result.notes, f"Its pod is that of {result.name}."])
        results[key, pod.name] = result
    return list(results.values())


def _spec_key(runner: ProbeRunner, real: RealPod, policy: Policy) -> bytes:
    pod = pod_copy(real._replace(node=""), runner.options, policy.nodes.label, policy.ids_per_pod, control=False)
    return msgspec.json.encode((real.namespace, pod["metadata"]["annotations"], pod["spec"], left_out(real)))


def probe_workload(runner: ProbeRunner, real: RealPod, policy: Policy) -> ProbeResult:
    with probing("workload", real.name) as result:
        try:
            faults = _WorkloadProbe(runner.within(real.namespace), real, policy, result).run()
        except InvalidPodError as error:
            faults = [_Defect(f"the API server refuses its pod: {error.detail}")]
        except GuardError as error:  # one namespace's trouble must not end the probes of the others
            raise InconclusiveError(f"{error}.") from None
        if faults:
            fix = " ".join(dict.fromkeys(fault.fix for fault in faults if fault.fix))
            raise ProbeFailedError(" Also, ".join(fault.detail for fault in faults), fix)
        if untried := left_out(real):
            result.notes.append(f"Not tested: {listed(untried)}. See `userns-guard report` and `probe claim`.")
        if powers := list(dict.fromkeys(_lost_powers(real))):
            result.notes.append(
                f"The application was not run, so test yourself that it works without {listed(powers)}."
            )
    return result


def _lost_powers(real: RealPod) -> Iterator[str]:
    for _, container in wire.convert(real.spec, PodSpec).all_containers():
        yield from void_capabilities(container)
        if container.security_context.privileged:
            yield "power over the node"


class _WorkloadProbe:
    """The pods run one after another, so that they need only one of a scarce device."""

    def __init__(self, runner: ProbeRunner, real: RealPod, policy: Policy, result: ProbeResult) -> None:
        self._runner, self._real, self._node_label, self._ids = runner, real, policy.nodes.label, policy.ids_per_pod
        self._containers = {each["name"]: each for each in containers_of(real.spec)}
        self._result, self._why_no_control = result, ""

    def run(self) -> list[_Defect]:
        if self._real.spec.get("nodeSelector", {}).get(keys.OS) == "windows":
            raise InconclusiveError("it runs on Windows.")
        trial = self._run(self._pod(control=False), "starting its pod in a user namespace")
        self._real = self._real._replace(node=trial.node)
        if trial.output:
            self._ids = trial.output.ids_per_pod
            if not self._ids:
                detail = f"node {trial.node} started it without a user namespace (uid_map {trial.output.uid_map})."
                return [_Defect(detail, f"{fixes.upgrade_node(self._platform())}.")]
        control = self._control()
        if control and control.failure:
            raise InconclusiveError(f"with host users it does not start: {control.problem}")
        if control and trial.failure and not trial.failure.user_namespace:
            # An error that we do not know counts only if it repeats.
            first, trial = trial, self._run(self._pod(control=False), "the control pod ran; trying once more")
            if not trial.failure:
                raise InconclusiveError(f"it started only at the second try. The first failed as {first.problem}")
            trial.require_same_problem(first)
        faults = list(self._start_faults(trial, control))
        for name, output in (control or trial).outputs.items():
            faults += self._subordinate_ids(name, output)
            faults += self._files(name, output, certain=control is not None)
        started = counted(len(self._containers), "container")
        self._result.detail = f"{started} started in a user namespace of {self._ids:,} IDs on node {trial.node}."
        return faults

    def _pod(self, *, control: bool) -> Json:
        return pod_copy(self._real, self._runner.options, self._node_label, self._ids, control=control)

    def _run(self, pod: Json, step: str) -> PodRun:
        def check(admitted: Json) -> None:
            if admitted.get("hostUsers") is False and pod["spec"].get("hostUsers") is not False:
                raise _InjectedError("admission would put it in a user namespace too.")

        return self._runner.run(pod, f"workload {self._real.name}: {step}", check)

    def _control(self) -> PodRun | None:
        """Returns None if no pod with host users can be tried, as in a namespace that requires a user namespace."""
        pod, step = self._pod(control=True), "starting a control pod with host users"
        try:
            try:
                return self._run(pod, step)
            except _InjectedError:
                pod["spec"]["hostUsers"] = True
                return self._run(pod, step)
        except InconclusiveError as error:
            self._why_no_control = error.detail
            self._result.notes.append(f"No control pod ran: {error.detail}")
            return None

    def _start_faults(self, trial: PodRun, control: PodRun | None) -> Iterator[_Defect]:
        if not (failure := trial.failure):
            return
        if not failure.user_namespace:
            if control is None:
                raise InconclusiveError(f"{trial.problem} No control pod ran: {self._why_no_control}", _BYPASS)
            yield _Defect(f"on node {trial.node} it starts only with host users: {trial.problem}")
            return
        blames = node_errors()[failure.cause].blames
        if blames == "moment":
            raise InconclusiveError(trial.problem, failure.fix)
        # The runtime's error names one ID at most. The control pod shows them all, and where each comes from.
        outputs = control.outputs if control and failure.cause == "image-id-out-of-range" else {}
        high = {name: found for name, output in outputs.items() if (found := high_ids(output, self._ids))}
        for name, fault in high.items():
            yield _Defect(f"{self._image(name)}: {fault.detail}", fault.fix)
        if not high:
            yield _Defect(f"on node {trial.node}, {trial.problem}" if blames == "node" else trial.problem, failure.fix)

    def _subordinate_ids(self, name: str, output: ScriptOutput) -> Iterator[_Defect]:
        mounted = {mount["mountPath"] for mount in self._containers[name].get("volumeMounts", ())}
        lines = (line.split() for line in output.all("subordinate"))
        if not (ranges := [f"{first}-{last} in {file}" for file, first, last in lines if file not in mounted]):
            return
        detail = f"{self._image(name)} gives its user subordinate IDs beyond {self._ids - 1} ({', '.join(ranges)})"
        # RPM distributions ship newuidmap together with useradd, so there it says nothing by itself.
        if output.all("newuidmap") and (output.all("runtime") or not output.all("packages")):
            fix = fixes.narrow_subordinate_ids(self._ids, self._platform())
            yield _Defect(f"{detail}, so newuidmap fails.", f"{fix}.")
        else:  # useradd gives every new user a range
            lacks = "known container runtime" if output.all("newuidmap") else "newuidmap"
            self._result.notes.append(f"The {detail}, but has no {lacks} to use them with.")

    def _files(self, name: str, output: ScriptOutput, *, certain: bool) -> Iterator[_Defect]:
        outside, lost = output.number("outside"), output.number("lost")
        files = f"{self._image(name)} has {counted(outside, 'file or folder', 'files and folders')}"
        if lost and not certain:
            raise InconclusiveError(
                f"{files} shown as {OVERFLOW_ID}, as any unmapped owner is. Only a control pod can tell the true "
                f"owners, and none ran: {self._why_no_control}",
                _BYPASS,
            )
        if not outside or not certain:
            return
        self._result.files_outside += outside
        self._result.files += output.files("lost-file", "file")
        files += f" whose owner or group lies outside 0-{self._ids - 1}"
        if lost:
            fix = "Rebuild the image with lower owners, as with COPY --chown or tar --no-same-owner."
            yield _Defect(f"{files}, and the container could no longer read or write {lost:,} of them.", fix)
        else:
            self._result.notes.append(f"The {files}. The container keeps the access to them that it has now.")

    def _platform(self) -> str:
        return managed_by(self._runner.node(self._real.node))

    def _image(self, container: str) -> str:
        return f'image {self._containers[container]["image"]} of container "{container}"'
