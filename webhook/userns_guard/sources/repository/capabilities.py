"""What a chart is told of the cluster: its version, and the APIs that it serves."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from userns_guard.sources.repository.job import RenderContext
from userns_guard.sources.repository.lines import Snippet

# Without a cluster, Helm knows these APIs but not their kinds, and charts ask for both.
_BUILT_IN = {
    "v1": "ConfigMap Endpoints LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate "
    "ReplicationController ResourceQuota Secret Service ServiceAccount",
    "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingAdmissionPolicy "
    "ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apiregistration.k8s.io/v1": "APIService",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v1": "HorizontalPodAutoscaler",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "certificates.k8s.io/v1": "CertificateSigningRequest",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "events.k8s.io/v1": "Event",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io/v1": "Ingress IngressClass NetworkPolicy",
    "node.k8s.io/v1": "RuntimeClass",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment",
}
# Charts ask for these before they make a ServiceMonitor or the like, and some fail without.
_USUAL = _BUILT_IN | {"monitoring.coreos.com/v1": "PodMonitor PrometheusRule ServiceMonitor"}
_ASSUMED = tuple(name for api, kinds in _USUAL.items() for name in (api, *(f"{api}/{kind}" for kind in kinds.split())))
_API_VERSION = re.compile(r"\w[\w./-]*")


class HelmCapabilities(NamedTuple):
    """What a deployer says of the cluster. Where it says nothing, the cluster's own count."""

    kube_version: str = ""
    api_versions: Sequence[str] = ()

    def or_else(self, written: Snippet) -> "HelmCapabilities":
        """Argo CD and Kustomize use the same two keys."""
        return HelmCapabilities(
            self.kube_version or written.text("kubeVersion"), self.api_versions or written.texts("apiVersions")
        )

    def flags(self, context: RenderContext) -> list[str]:
        cluster = context.options.cluster
        version = self.kube_version or cluster.version
        apis = self.api_versions or (*(cluster.api_versions or _ASSUMED), *context.api_versions)
        flags = [f"--api-versions={name}" for name in dict.fromkeys(apis) if _API_VERSION.fullmatch(name)]
        return [f"--kube-version={version}", *flags] if version else flags
