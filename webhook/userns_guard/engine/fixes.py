"""The advice that `check` and `diagnose` share. Each piece is an instruction with no full stop."""

from collections.abc import Sequence

from userns_guard.catalog.storage import filesystems
from userns_guard.engine.mutation import was_injected
from userns_guard.engine.resolve.ids import NUMBER
from userns_guard.engine.resolve.mounts import Mount
from userns_guard.engine.resolve.pod_security import (
    is_root_under_restricted,
    required_scc,
    scc_needs_user_namespace,
    unmasks_proc,
)
from userns_guard.model import keys
from userns_guard.model.cluster import Namespace
from userns_guard.model.text import shell_words
from userns_guard.model.workload import Owner, Workload

PING_GROUP_RANGE = 'Set it to "0 65535"'
REMOVE_HOST_USERS_TRUE = "Remove hostUsers: true, which is the default anyway"

_BUILT_IN_GROUPS = ("", "apps", "batch")


def either(*choices: str) -> str:
    """Joins instructions into one, and leaves out those that are empty."""
    first, *others = [choice for choice in choices if choice] or [""]
    return ", or ".join([first, *(other[0].lower() + other[1:] for other in others)])


def leave_platform(platform: str) -> str:
    """What is left where the node is at fault, and its platform lets nobody change it."""
    return f"Run the pod on a managed node group, as the nodes of {platform} cannot be changed"


def upgrade_node(platform: str) -> str:
    """For a node that ignores hostUsers: false. `platform` is its `managed_by`."""
    return leave_platform(platform) if platform else "Upgrade the node's kubelet and container runtime"


def widen_id_range(platform: str) -> str:
    widen = (
        "Raise the kubelet's userNamespaces.idsPerPod (drain the node first, or the kubelet will not start) "
        "and probe the node, as some kubelets ignore that setting"
    )
    return leave_platform(platform) if platform else widen


def narrow_subordinate_ids(ids_per_pod: int, platform: str) -> str:
    return either(f"Mount an /etc/subuid and /etc/subgid that stay below {ids_per_pod}", widen_id_range(platform))


def probe_words(subject: str, names: Sequence[str] = (), *options: str) -> tuple[str, ...]:
    """The words of a `probe` command, in an order in which no name can be taken for an option."""
    words = (*options, "--", *names) if any(name.startswith("-") for name in names) else (*names, *options)
    return ("userns-guard", "probe", subject, *words)


def probe_command(subject: str, names: Sequence[str] = (), *options: str) -> str:
    """Returns a `probe` command in backticks, for a sentence."""
    return f"`{shell_words(*probe_words(subject, names, *options))}`"


def reference_to(owner: Owner) -> str:
    """Returns the KIND/NAME by which a command takes a workload."""
    kind = owner.kind if owner.group in _BUILT_IN_GROUPS else f"{owner.kind}.{owner.group}"
    return f"{kind.lower()}/{owner.name}"


def probe_workload_command(workload: Workload) -> str:
    """Returns the command that starts the workload's pod in a user namespace, and with host users to compare."""
    # A pod under review has no name yet, and one that fails may be gone by the time that someone reads this.
    by_owner = workload.is_pod and workload.top_owner.group in _BUILT_IN_GROUPS
    reference = reference_to(workload.top_owner if by_owner else workload.identity)
    return probe_command("workload", [reference], "-n", workload.namespace)


def way_to_host_users(workload: Workload, needs_exception: bool, namespace: Namespace) -> str:
    """Names all that must change for the API server, Pod Security and a required SCC to admit it with host users."""
    steps = ["remove hostUsers: false" if workload.asks else "leave it on host users"]
    if unmasks_proc(workload.spec):
        steps = [
            "remove both procMount: Unmasked and hostUsers: false" if workload.asks else "remove procMount: Unmasked"
        ]
    elif workload.is_pod and was_injected(workload.meta):  # its template has no hostUsers to remove
        steps = [f'label its pod template {keys.INJECT}: "false"']
    if workload.asks and is_root_under_restricted(workload.spec, namespace):
        steps.append("run as non-root with runAsNonRoot: true (Pod Security restricted demands that with host users)")
    if scc_needs_user_namespace(workload):
        steps.append(
            f"set {keys.OPENSHIFT_REQUIRED_SCC} to an SCC that allows host users and the pod's IDs, such as "
            f"restricted-v2 ({required_scc(workload)} does not)"
        )
    if needs_exception:
        steps.append("get an exception (userns-guard exceptions suggest)")
    return " and ".join(steps)


def lower_id(highest: int, workload: Workload, namespace: Namespace) -> str:
    """On OpenShift an SCC must allow the new ID too."""
    scc = required_scc(workload) or workload.pod_meta.annotations.get(keys.OPENSHIFT_ADMITTING_SCC)
    id_range = namespace.annotations.get(keys.OPENSHIFT_UID_RANGE, "")
    if scc == "restricted-v3":
        return "Use an ID from 1000 to 65534, as restricted-v3 demands"
    if scc == "restricted-v2" or (id_range and not scc):
        if (start := NUMBER.match(id_range)) and int(start[0]) <= highest:
            return f"Use an ID of at most {highest} from the namespace's range {id_range}"
        return (
            f"Use an ID from 1000 to 65534 and annotate the pod {keys.OPENSHIFT_REQUIRED_SCC}=restricted-v3, "
            "as restricted-v2 allows only the namespace's range"
        )
    return f"Use an ID of at most {highest}"


def replace_mount(mount: Mount) -> str:
    """Says what to use in place of a mount that cannot be idmapped."""
    if mount.host_path and mount.filesystem is filesystems()["devtmpfs"]:
        return "Get the device from a device plugin or the runtime handler's base_runtime_spec instead of a hostPath"
    holds_no_data = mount.host_path or mount.filesystem in (filesystems()["image"], filesystems()["hugetlbfs"])
    return "Do without this mount" if holds_no_data else "Move the data to a block volume"
