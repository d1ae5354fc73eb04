"""The pod that every probe starts from. It meets Pod Security `restricted`."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from userns_guard.model import keys
from userns_guard.probe.report import LAST_LINE

Json = dict[str, Any]

# Linked statically, so that `probe image` can run its shell inside any other image.
DEFAULT_IMAGE = "busybox:1.37.0-musl"
DEFAULT_TIMEOUT = 180
CONTAINER = "probe"
USER = 65532
ROOT = "/userns-guard"  # where volumes are mounted
STARTED_BY = keys.PREFIX + "started-by"

_TERMINATION_LOG = "/dev/termination-log"


class Options(Struct, frozen=True):
    namespace: str
    image: str = DEFAULT_IMAGE
    pull_secrets: tuple[str, ...] = ()
    timeout: int = DEFAULT_TIMEOUT  # seconds, for each pod
    record: bool = True
    started_by: str = "command"


def metadata(options: Options) -> Json:
    """We choose the name, so that we can remove the object even if the answer to its creation is lost."""
    return {
        "name": f"userns-guard-probe-{secrets.token_hex(5)}",
        "labels": {keys.PROBE: "true", STARTED_BY: options.started_by, "sidecar.istio.io/inject": "false"},
        "annotations": {"linkerd.io/inject": "disabled"},
    }


def script_command(script: str, arguments: Sequence[str], shell: str = "sh") -> list[str]:
    """Arguments stay arguments, and never become part of the script."""
    parts = [Path(__file__).with_name("scripts").joinpath(f"{name}.sh").read_text() for name in ("prelude", script)]
    words = [shell, "-c", "".join([*parts, f"echo {LAST_LINE}\n"]), "probe", _TERMINATION_LOG, *arguments]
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


def probe_pod(options: Options, command: list[str], volumes: dict[str, Json], *, user_namespace: bool) -> Json:
    spec = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": options.timeout + 30,  # should we be killed outright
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


def pin(pod: Json, node: str) -> Json:
    """Past the scheduler, so that a cordoned or tainted node can be probed before it takes any work."""
    pod["spec"] |= {"nodeName": node, "tolerations": [{"operator": "Exists"}]}
    return pod


def on_linux(pod: Json) -> Json:
    pod["spec"]["nodeSelector"] = {keys.OS: "linux"}
    return pod
