"""Finds the workloads on which the rest of a cluster depends: those that serve admission webhooks or ingress."""

import re
from contextlib import suppress

from userns_guard.kube.resources import INGRESS_CLASSES, SERVICES, WEBHOOK_CONFIGURATIONS
from userns_guard.model.errors import InputError
from userns_guard.model.resource import Resource
from userns_guard.model.webhooks import WebhookConfiguration
from userns_guard.model.wire import Object, Wire
from userns_guard.model.workload import Workload
from userns_guard.sources.source import Source, T

ADMISSION, INGRESS = "admission webhooks", "ingress"

_INSTANCE = "app.kubernetes.io/instance"
_GATEWAY_LABELS = "gateway.networking.k8s.io/gateway-name", "gateway.envoyproxy.io/owning-gateway-name"
_INGRESS_NAMES = re.compile(r"\b(ingress(gateway)?|traefik|contour|emissary|kong|apisix|envoy-gateway)\b")
_ADMISSION_NAMES = re.compile(r"\b(webhook|admission|istiod|gatekeeper|kyverno|cert-manager|userns-guard)\b")


class _ServiceSpec(Wire):
    selector: dict[str, str] = {}


class _Service(Object):
    spec: _ServiceSpec = _ServiceSpec()


class ClusterServices:
    """Follows each webhook to its Service's pods. Names decide where no webhook can be read, as in a snapshot."""

    def __init__(self, source: Source) -> None:
        found = [each for kind in WEBHOOK_CONFIGURATIONS for each in _read(source, kind, WebhookConfiguration)]
        called = [hook.client_config.service for each in found for hook in each.webhooks]
        wanted = {(service.namespace, service.name) for service in called}
        services = _read(source, SERVICES, _Service) if wanted else []
        self._knows_webhooks = bool(services)
        self._webhooks = [
            each for each in services if each.spec.selector and (each.metadata.namespace, each.metadata.name) in wanted
        ]
        classes = _read(source, INGRESS_CLASSES, Object)
        self._ingress_releases = {each.metadata.labels.get(_INSTANCE) for each in classes} - {None}

    def served_by(self, workload: Workload) -> str:
        """What the workload serves to others, or "" if neither."""
        labels = workload.pod_meta.labels
        images = [container.image.partition(":")[0] for container in workload.spec.containers[:1]]
        names = " ".join([workload.name, labels.get("app.kubernetes.io/name", ""), *images])
        if (
            _INGRESS_NAMES.search(names)
            or labels.get(_INSTANCE) in self._ingress_releases
            or any(label in labels for label in _GATEWAY_LABELS)
        ):
            return INGRESS
        own = (each.spec.selector for each in self._webhooks if each.metadata.namespace == workload.namespace)
        if any(selector.items() <= labels.items() for selector in own):
            return ADMISSION
        return ADMISSION if not self._knows_webhooks and _ADMISSION_NAMES.search(names) else ""


def _read(source: Source, resource: Resource, shape: type[T]) -> list[T]:
    """These objects only refine an order, so one that is malformed stops no plan."""
    with suppress(InputError):
        return list(source.objects(resource, shape))
    return []
