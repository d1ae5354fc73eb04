from collections.abc import Iterator

from userns_guard.catalog.platforms import nested_runtime_in, parse_runtime
from userns_guard.engine import fixes
from userns_guard.engine.rules.rule import Problem, Rule, Subject
from userns_guard.model.pod import Container
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD

# useradd gives an image's first user 65,536 subordinate IDs from here.
_FIRST_SUBORDINATE_ID = 100_000
_IDS_NEEDED = _FIRST_SUBORDINATE_ID + 65_536


def check(subject: Subject) -> Iterator[Problem]:
    for path, container in subject.containers:
        if not (runtime := nested_runtime_in(container.image, container.security_context.privileged)):
            # Without hostUsers: false such a pod is invalid, so a risk must not keep it from being injected.
            if container.security_context.proc_mount == "Unmasked" and subject.workload.asks:
                message = (
                    f'container "{container.name}" has procMount: Unmasked, which serves to nest a sandbox or '
                    "containers. Those can fail after the pod has started, for lack of IDs or a writable cgroup."
                )
                fix = "Test a real job, then waive this rule with an exception"
                yield Problem(subject.at(f"{path}.securityContext.procMount"), message, fix)
            continue
        if "rootless" in container.image and not _subordinate_ids_fit(container, subject):
            message = (
                f'container "{container.name}" runs rootless {runtime}, whose subordinate IDs start at '
                f'{_FIRST_SUBORDINATE_ID}, beyond the pod\'s range. Expect "newuidmap: write to uid_map failed".'
            )
            fix = fixes.narrow_subordinate_ids(DEFAULT_IDS_PER_POD, subject.placement.managed_by)
        else:
            message = (
                f'container "{container.name}" runs {runtime}, which can start and then fail to run containers: '
                "in a user namespace it cannot write its cgroup, even when privileged."
            )
            fix = f"{_how_to_get_a_writable_cgroup(subject)}, and test a real job"
        yield Problem(subject.at(f"{path}.image"), message, fix)


def _how_to_get_a_writable_cgroup(subject: Subject) -> str:
    placement = subject.placement
    if platform := placement.managed_by:
        return fixes.leave_platform(platform)
    by_runtime = placement.support.nodes.grouped(
        "runtime", lambda node: [parse_runtime(node.traits.info.container_runtime_version)[0]]
    )
    if placement.candidates and not placement.candidates & ~by_runtime.get("cri-o", 0):
        return 'Annotate the pod io.kubernetes.cri-o.cgroup2-mount-hierarchy-rw: "true", which its handler must allow'
    return "Use a RuntimeClass whose handler sets cgroup_writable = true (containerd 2.1)"


def _subordinate_ids_fit(container: Container, subject: Subject) -> bool:
    if any(mount.mount_path == "/etc/subuid" for mount in container.volume_mounts):
        return True
    placement = subject.placement
    return min(placement.support.id_ranges(placement.after_steering, subject.policy.ids_per_pod)) >= _IDS_NEEDED


RULE = Rule(
    name="nested-runtime",
    level="risk",
    summary="A container runs containers of its own, as Docker-in-Docker, BuildKit, Podman and Buildah do.",
    explanation="""
These gain the most from a user namespace, and are the commonest pods to start in one and then break. Under cgroup v2
even a privileged container cannot write its cgroup, unless its runtime handler sets `cgroup_writable` (containerd 2.1).
Rootless images name subordinate IDs from 100000: mount a narrower `/etc/subuid` and `/etc/subgid`, or drain the node
and raise its kubelet's `idsPerPod`.

It is found by the image's name, or by `procMount: Unmasked` whatever the image is called. The API does not show a
handler's settings: once a real job has passed, waive the rule with an exception.
""",
    bad="""
containers: [{name: builder, image: "moby/buildkit:v0.24.0-rootless"}]
""",
    good="""
containers: [{name: client, image: "docker:28-cli"}]
""",
    check=check,
)
