"""The advice that `check` and `diagnose` share. Each piece is an instruction with no full stop."""

from collections.abc import Sequence

from userns_guard.catalog.storage import filesystems
from userns_guard.engine.mutation import was_injected
from userns_guard.engine.resolve.mounts import Mount
from userns_guard.model import keys
from userns_guard.model.text import shell_words
from userns_guard.model.workload import Owner, Workload

PING_GROUP_RANGE = 'Set it to "0 65535"'
REMOVE_HOST_USERS_TRUE = "Remove hostUsers: true, which is the default anyway"
WIDEN_ID_RANGE = "raise the kubelet's userNamespaces.idsPerPod (drain the node first, or the kubelet will not start)"

_BUILT_IN_GROUPS = ("", "apps", "batch")


def either(*choices: str) -> str:
    """Joins instructions into one, and leaves out those that are empty."""
    first, *others = [choice for choice in choices if choice] or [""]
    return ", or ".join([first, *(other[0].lower() + other[1:] for other in others)])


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


def rehearsal_command(workload: Workload) -> str:
    """Returns the command that starts the workload's pod in a user namespace, and with host users to compare."""
    # A pod under review has no name yet, and one that fails may be gone by the time that someone reads this.
    by_owner = workload.is_pod and workload.top_owner.group in _BUILT_IN_GROUPS
    reference = reference_to(workload.top_owner if by_owner else workload.identity)
    return probe_command("workload", [reference], "-n", workload.namespace)


def way_to_host_users(workload: Workload, needs_exception: bool) -> str:
    way = "remove hostUsers: false" if workload.asks else "leave it on host users"
    if any(container.security_context.proc_mount == "Unmasked" for _, container in workload.spec.all_containers()):
        way = "remove both procMount: Unmasked and hostUsers: false" if workload.asks else "remove procMount: Unmasked"
    elif workload.is_pod and was_injected(workload.meta):  # its template has no hostUsers to remove
        way = f'label its pod template {keys.INJECT}: "false"'
    return f"{way} and get an exception (userns-guard exceptions suggest)" if needs_exception else way


def lower_id(highest: int) -> str:
    return f"Use an ID of at most {highest}"


def replace_mount(mount: Mount) -> str:
    """Says what to use in place of a mount that cannot be idmapped."""
    if mount.host_path and mount.filesystem is filesystems()["devtmpfs"]:
        return "Get the device from a device plugin or the runtime handler's base_runtime_spec instead of a hostPath"
    holds_no_data = mount.host_path or mount.filesystem in (filesystems()["image"], filesystems()["hugetlbfs"])
    return "Do without this mount" if holds_no_data else "Move the data to a block volume"
