"""What a workload could do to its node: whether it runs as the node's root, and what access it has in any case."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from userns_guard.documents.output import JsonRecord
from userns_guard.engine.resolve.mounts import Mount, mounts_of
from userns_guard.engine.rules.device_access import devices_of
from userns_guard.model.cluster import Cluster
from userns_guard.model.pod import PodSpec
from userns_guard.model.storage import HOST_PATH_DRIVER, LOCAL_DRIVER
from userns_guard.model.users import RunsAs, users_of
from userns_guard.model.workload import Workload
from userns_guard.workloads.deployed import DeployedWorkload

# The gravest first
AccessKind = Literal["privileged", "hostPath", "hostNamespace", "device", "capability", "seccomp", "token"]
ACCESS_KINDS: tuple[AccessKind, ...] = get_args(AccessKind)
# Those that a reviewer looks at first. Most pods have a token, and no seccomp profile.
TO_THE_NODE: tuple[AccessKind, ...] = ("privileged", "hostPath", "hostNamespace", "device")

_NODE_PATH_DRIVERS = HOST_PATH_DRIVER, LOCAL_DRIVER
_TOKEN_FOLDER = re.compile(r"(/var)?/run/secrets/kubernetes\.io/serviceaccount(/|/token)?$")


class Access(JsonRecord):
    kind: AccessKind
    detail: str


def container_users(deployed: DeployedWorkload, *, injected: bool) -> list[RunsAs]:
    """As its pods run. Where it has none, as its next pod would; `injected` says that the webhook would inject that."""
    specs = [item.workload.spec for item in deployed.templates_and_pods]
    if all(spec.os.name == "windows" for spec in specs):  # which has no UID 0
        return [user._replace(root=False) for spec in specs for user in users_of(spec)]
    if not deployed.users:
        users = (user for spec in specs for user in users_of(spec))
        return [user._replace(in_user_namespace=user.in_user_namespace or injected) for user in users]
    # The status of a pod that has started speaks for one with the same image that has not.
    known = {(user.container, user.image): user.root for user in deployed.users if user.root is not None}
    return [u._replace(root=known.get((u.container, u.image))) if u.root is None else u for u in deployed.users]


def runs_as_host_root(users: Iterable[RunsAs]) -> bool | None:
    answers = {user.root for user in users if not user.in_user_namespace}
    return True if True in answers else None if None in answers else False


def runs_as_confined_root(users: Iterable[RunsAs]) -> bool:
    return any(user.root and user.in_user_namespace for user in users)


def remaining_access(deployed: DeployedWorkload, cluster: Cluster) -> tuple[Access, ...]:
    """From its templates and its live pods, which show what admission adds."""
    found: dict[Access, None] = {}
    for workload in (*(item.workload for item in deployed.templates_and_pods), *deployed.debugged):
        found |= dict.fromkeys((*_of_containers(workload.spec), *_to_node(workload, cluster)))
        found |= dict.fromkeys(_token(workload.spec, admitted=bool(deployed.users)))
    return tuple(sorted(found, key=lambda access: ACCESS_KINDS.index(access.kind)))


def _of_containers(spec: PodSpec) -> Iterator[Access]:
    for path, container in spec.all_containers():
        kind = "debug container" if path.startswith("ephemeral") else "container"
        context, name = container.security_context, f'{kind} "{container.name}"'
        profile = (context.seccomp_profile or spec.security_context.seccomp_profile or {}).get("type")
        if context.privileged:
            yield Access("privileged", name)
        if context.capabilities.add:
            yield Access("capability", f"{name} adds {', '.join(dict.fromkeys(context.capabilities.add))}")
        if context.privileged or profile == "Unconfined":  # the runtime gives a privileged container no profile
            yield Access("seccomp", f"{name} is unconfined")
        elif not profile and spec.os.name != "windows":
            yield Access("seccomp", "no profile, unless the kubelet has seccompDefault")
        for device in container.volume_devices:
            yield Access("device", f'volume "{device.name}" as a raw block device')


def _to_node(workload: Workload, cluster: Cluster) -> Iterator[Access]:
    spec, containers = workload.spec, workload.spec.all_containers()
    shared = {"hostNetwork": spec.host_network, "hostPID": spec.host_pid, "hostIPC": spec.host_ipc}
    yield from (Access("hostNamespace", field) for field, is_set in shared.items() if is_set)
    yield from (Access("device", device.name) for device in devices_of(spec, cluster))
    paths = {volume.name: volume.host_path.path for volume in spec.volumes if volume.host_path}
    for mount in mounts_of(workload, containers, cluster, ()):
        if mount.volume and mount.volume.backend.driver in _NODE_PATH_DRIVERS and not _is_provisioned(mount):
            paths[mount.name] = f"{mount.volume.location} (PersistentVolume {mount.volume_name})"
    for name, path in paths.items():
        if uses := [use for _, container in containers for use in container.volume_mounts if use.name == name]:
            yield Access("hostPath", f"{path}, {'read-only' if all(use.read_only for use in uses) else 'writable'}")


def _is_provisioned(mount: Mount) -> bool:
    """A provisioner makes a directory for each PVC, and names the PV. One that someone wrote can have any path."""
    provisions = bool(mount.storage_class and mount.storage_class.provisions)
    return mount.volume_name.startswith("pvc-" if provisions else "local-pv-")


def _token(spec: PodSpec, *, admitted: bool) -> Iterator[Access]:
    """A live pod shows the volume. A template leaves it to admission, which also reads the ServiceAccount."""
    mounted, account = spec.mounted_volumes(), f"ServiceAccount {spec.service_account_name or 'default'}"
    projected = (volume.projected for volume in spec.volumes if volume.projected and volume.name in mounted)
    automount = spec.automount_service_account_token
    if automount or any(source.service_account_token for volume in projected for source in volume.sources):
        yield Access("token", account)
    elif automount is None and not admitted:
        yield Access("token", f"{account}, unless that turns it off")
    # We read no Secrets, so only where one is mounted shows that it holds a token.
    uses = (use for _, container in spec.all_containers() for use in container.volume_mounts)
    in_its_place = {use.name for use in uses if _TOKEN_FOLDER.match(use.mount_path)}
    for volume in spec.volumes:
        sources = volume.projected.sources if volume.projected else ()
        if volume.name in in_its_place and (volume.secret or any(source.secret for source in sources)):
            yield Access("token", f'the Secret of volume "{volume.name}"')
