"""Finds the cluster and its credentials as kubectl does, else from inside a pod."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes.client import Configuration
from kubernetes.config import ConfigException, kube_config, load_incluster_config

from userns_guard.kube.errors import ClusterError

_SERVICE_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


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
    return _SERVICE_ACCOUNT_NAMESPACE.read_text().strip() if _SERVICE_ACCOUNT_NAMESPACE.exists() else None


def find_cluster(kubeconfig: str | None, context: str | None) -> Connection:
    named = kubeconfig or os.environ.get("KUBECONFIG")
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep) if path]
    if any(path.exists() for path in paths):
        return _from_kubeconfig(os.pathsep.join(map(str, paths)), context)
    if named:
        raise ClusterError(f"kubeconfig {named} does not exist")
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise ClusterError("no cluster is configured: set KUBECONFIG or --kubeconfig, or read files with --from")
    configuration = Configuration()
    try:
        load_incluster_config(configuration)
    except ConfigException as error:
        raise ClusterError(f"the pod's service account cannot be used: {error}") from None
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
    except Exception as error:  # a damaged file raises whatever the library happens to trip over
        raise ClusterError(f"kubeconfig {paths} cannot be used: {' '.join(str(error).split())}") from None
    finally:
        logging.getLogger().removeHandler(complaints)
    return Connection(configuration, namespace or "default", complaints.text)
