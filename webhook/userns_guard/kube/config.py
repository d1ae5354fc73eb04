"""Finds the cluster and its credentials as kubectl does, else from inside a pod."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes.client import Configuration
from kubernetes.config import ConfigException, incluster_config, kube_config

from userns_guard.kube.errors import ClusterError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Connection(NamedTuple):
    configuration: Any
    namespace: str = "default"  # of the kubeconfig's context, or of the pod
    credential_trouble: str = ""


class _Complaints(logging.Handler):
    """The library only logs a credential plugin's failure. We keep it, to explain the 401 that follows."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()


def own_namespace() -> str | None:
    """The namespace of the pod that we run in, if we do."""
    if namespace := os.environ.get("POD_NAMESPACE"):
        return namespace
    file = SERVICE_ACCOUNT / "namespace"
    return file.read_text().strip() if file.exists() else None


def find_cluster(kubeconfig: str | None, context: str | None) -> Connection:
    named = kubeconfig or os.environ.get("KUBECONFIG")
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep) if path]
    if any(path.exists() for path in paths):
        return _from_kubeconfig(os.pathsep.join(map(str, paths)), context)
    if named:
        raise ClusterError(f"kubeconfig {named} does not exist")
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise ClusterError("no cluster is configured: set KUBECONFIG or --kubeconfig, or read files with --from")
    configuration, token = Configuration(), SERVICE_ACCOUNT / "token"
    try:
        incluster_config.InClusterConfigLoader(str(token), str(SERVICE_ACCOUNT / "ca.crt")).load_and_set(configuration)
    except ConfigException as error:
        raise ClusterError(f"the pod's service account cannot be used: {error}") from None
    _follow_token_file(configuration, token)
    configuration.proxy = None  # a proxy that was injected for outbound traffic must not capture API calls
    return Connection(configuration, own_namespace() or "default")


def _from_kubeconfig(paths: str, context: str | None) -> Connection:
    configuration, complaints = Configuration(), _Complaints(logging.ERROR)
    logging.getLogger().addHandler(complaints)
    try:
        merged = kube_config.KubeConfigMerger(paths).config
        if merged is None:
            raise ValueError("it is empty")
        loader = kube_config.KubeConfigLoader(merged, context, config_base_path=None)
        loader.load_and_set(configuration)
        namespace = loader.current_context["context"].get("namespace")
        if (user := loader._user) and "tokenFile" in user and "token" not in user:
            _follow_token_file(configuration, Path(user.path).absolute().parent / user["tokenFile"])
    except Exception as error:  # a damaged file raises whatever the library happens to trip over
        raise ClusterError(f"kubeconfig {paths} cannot be used: {' '.join(str(error).split())}") from None
    finally:
        logging.getLogger().removeHandler(complaints)
    return Connection(configuration, namespace or "default", complaints.text)


def _follow_token_file(configuration: Any, path: Path) -> None:
    """Reads it for every request. The library reads a kubeconfig's once and a pod's once a minute, even after a 401."""

    def refresh(_: object) -> None:
        with suppress(OSError, UnicodeError):  # in the middle of a swap, the last token is the best that we have
            if token := path.read_text().strip():
                configuration.api_key["BearerToken"] = f"Bearer {token}"

    configuration.refresh_api_key_hook = refresh
