"""The pod that every probe starts from, and the output of its script. It meets Pod Security `restricted`."""

import posixpath
import secrets
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from userns_guard.model import keys
from userns_guard.model.wire import Json
from userns_guard.policy.policy import DEFAULT_IDS_PER_POD
from userns_guard.probe.result import InconclusiveError, OwnedFile

# Linked statically, so that its programs run inside any other image.
DEFAULT_IMAGE = "busybox:1.37.0-musl"
DEFAULT_TIMEOUT = 180
CONTAINER = "probe"
USER = 65532
ROOT = "/userns-guard"  # where volumes are mounted
TOOLS = f"{ROOT}/tools"
SHELL = f"{TOOLS}/sh"
STARTED_BY = keys.PREFIX + "started-by"
CONTAINER_LISTS = ("initContainers", "containers")

_TOOLS = "userns-guard-tools"
_LAST_LINE = "end"
_TERMINATION_LOG = "/dev/termination-log"


class ProbeOptions(Struct, frozen=True):
    namespace: str
    image: str = DEFAULT_IMAGE
    pull_secrets: tuple[str, ...] = ()
    timeout: int = DEFAULT_TIMEOUT  # seconds, for each pod
    record: bool = True
    started_by: str = "command"


def metadata(options: ProbeOptions) -> Json:
    """We choose the name, so that we can remove the object even if the answer to its creation is lost."""
    return {
        "name": f"userns-guard-probe-{secrets.token_hex(5)}",
        "labels": {keys.PROBE: "true", STARTED_BY: options.started_by, "sidecar.istio.io/inject": "false"},
        "annotations": {"linkerd.io/inject": "disabled"},
    }


def script_command(script: str, arguments: Sequence[str], shell: str = "sh") -> list[str]:
    """Passes the arguments to the shell as arguments, so that they never become part of the script."""
    parts = [Path(__file__).with_name("scripts").joinpath(f"{name}.sh").read_text() for name in ("prelude", script)]
    words = [shell, "-c", "".join([*parts, f"echo {_LAST_LINE}\n"]), "probe", _TERMINATION_LOG, *arguments]
    return [word.replace("$", "$$") for word in words]  # the kubelet expands $(NAME), and turns $$ into $


def container(name: str, image: str, command: list[str], volumes: Sequence[str]) -> Json:
    return {
        "name": name,
        "image": image,
        "command": command,
        "volumeMounts": [{"name": volume, "mountPath": f"{ROOT}/{volume}"} for volume in volumes],
        # A namespace with a quota may demand all four.
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
        },
    }


def probe_pod(options: ProbeOptions, command: list[str], volumes: dict[str, Json], *, user_namespace: bool) -> Json:
    spec = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": options.timeout + 30,  # in case we are killed before we can delete it
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in options.pull_secrets],
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container(CONTAINER, options.image, command, list(volumes))],
        "volumes": [{"name": name, **source} for name, source in volumes.items()],
    }
    if user_namespace:  # else unset: a kubelet with the gate off fails even `true`
        spec["hostUsers"] = False
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata(options), "spec": spec}


def bring_tools(pod: Json, options: ProbeOptions, programs: Sequence[str] = ()) -> Json:
    """Puts BusyBox's shell and these programs in TOOLS, for containers whose own image may hold none."""
    copier = container(_TOOLS, options.image, ["cp", *(f"/bin/{name}" for name in ("sh", *programs)), TOOLS], [])
    copier["securityContext"]["seccompProfile"] = {"type": "RuntimeDefault"}
    spec = pod["spec"]
    spec["initContainers"] = [copier, *spec.get("initContainers", ())]
    spec["volumes"].append({"name": _TOOLS, "emptyDir": {}})
    for each in containers_of(spec):
        each["volumeMounts"].append({"name": _TOOLS, "mountPath": TOOLS})
    return pod


def containers_of(spec: Json) -> list[Json]:
    return [each for field in CONTAINER_LISTS for each in spec.get(field, ())]


def script_containers(spec: Json) -> list[str]:
    """Names the containers that run a script, and so leave a ScriptOutput."""
    return [each["name"] for each in containers_of(spec) if each["name"] != _TOOLS]


def pin(pod: Json, node: str) -> Json:
    """Bypasses the scheduler, so that a cordoned or tainted node can be probed before it takes any work."""
    pod["spec"] |= {"nodeName": node, "tolerations": [{"operator": "Exists"}]}
    return pod


def on_linux(pod: Json) -> Json:
    pod["spec"]["nodeSelector"] = {keys.OS: "linux"}
    return pod


class ScriptOutput:
    """The lines that a script leaves in its termination message, each a key and a value."""

    def __init__(self, message: str) -> None:
        self._lines = [line.partition(" ")[::2] for line in message.split("\n")]
        if lacking := self.all("lacks"):
            raise InconclusiveError(f"the probe's image has no {lacking[0]}.", "Give --image a BusyBox image.")
        if not self.all(_LAST_LINE):
            raise InconclusiveError(" ".join(["the probe's script did not finish.", *self.all("fault")]))

    def all(self, key: str) -> list[str]:
        return [value for found, value in self._lines if found == key]

    def numbers(self, key: str) -> list[int]:
        return [int(word) for value in self.all(key) for word in value.split() if word.isascii() and word.isdigit()]

    def number(self, key: str) -> int:
        if not (found := self.numbers(key)):
            raise InconclusiveError(f'the probe\'s script did not report "{key}".')
        return found[0]

    def files(self, *keys: str) -> list[OwnedFile]:
        lines = (line.split(" ", 2) for key in keys for line in self.all(key))
        return [OwnedFile(posixpath.normpath(path or "/"), int(user), int(group)) for user, group, path in lines]

    @property
    def uid_map(self) -> str:
        return "; ".join(self.all("map")) or "absent"

    @property
    def sees_true_owners(self) -> bool:
        return self.numbers("map") in ([], [0, 0, 2**32 - 1])

    @property
    def ids_per_pod(self) -> int:
        """The size of the pod's own user namespace, or 0 if it had none.

        A kubelet hands out one range, in whole blocks and past the node's own IDs. Any other map is that of a node
        which itself runs in a user namespace, and which its pods share.
        """
        match self.numbers("map"):
            case [0, first, size] if first and not first % DEFAULT_IDS_PER_POD and not size % DEFAULT_IDS_PER_POD:
                return size
            case _:
                return 0
