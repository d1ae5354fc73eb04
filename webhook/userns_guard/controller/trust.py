"""Keeps the caBundle of the chart's webhook configurations: which authorities the API server trusts."""

import logging
import re
from collections.abc import Sequence, Set
from datetime import datetime, timedelta

from msgspec import to_builtins

from userns_guard.controller.watched_object import WatchedObject
from userns_guard.kube.client import Client
from userns_guard.kube.resources import Resource
from userns_guard.model.wire import Object, Wire

_RESOURCES = [
    Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
]
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
# Each API server learns of a new bundle by a watch of its own, and none tells us when it has.
_LONGEST_SPREAD = timedelta(seconds=15)

log = logging.getLogger(__name__)


class _ClientConfig(Wire):
    ca_bundle: bytes = b""


class _Entry(Wire):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()


class _Configuration(Object):
    webhooks: tuple[_Entry, ...] = ()


def certificates_in(pem: bytes) -> list[bytes]:
    return _CERTIFICATE.findall(pem)


class Trust:
    """An authority stays for `overlap` after it was last wanted, since a replica may still serve what it signed.

    The times are kept in memory. A restart begins each wait anew, which is always safe.
    """

    def __init__(self, client: Client, name: str, overlap: timedelta) -> None:
        self.configurations = [WatchedObject(client, resource, _Configuration, name) for resource in _RESOURCES]
        self._client, self._overlap = client, overlap
        self._last_wanted: dict[bytes, datetime] = {}
        self._everywhere_since: dict[bytes, datetime] = {}

    @property
    def is_installed(self) -> bool:
        return any(watched.current for watched in self.configurations)

    @property
    def is_empty(self) -> bool:
        return not any(self._bundles())

    def has_spread(self, authority: bytes, now: datetime) -> bool:
        """Whether every API server can be taken to trust it by now."""
        wait = min(_LONGEST_SPREAD, self._overlap / 2)
        return all(now - self._everywhere_since.get(each, now) >= wait for each in certificates_in(authority))

    def publish(self, wanted: Set[bytes], now: datetime, *, keep_all: bool) -> None:
        """`keep_all` is for while the replicas have nothing newer to serve, whatever became of the Secret."""
        bundles = self._bundles()
        present = {authority for bundle in bundles for authority in bundle}
        self._everywhere_since = {
            authority: self._everywhere_since.get(authority, now)
            for authority in wanted
            if all(authority in bundle for bundle in bundles)
        }
        still_needed = {*wanted, *present} if keep_all else wanted
        last_wanted = dict.fromkeys(present, now) | self._last_wanted | dict.fromkeys(still_needed, now)
        trusted = {authority for authority, time in last_wanted.items() if now - time < self._overlap}
        self._last_wanted = {authority: last_wanted[authority] for authority in trusted | present}
        for watched in self.configurations:
            self._write(watched, sorted(trusted))

    def _bundles(self) -> list[list[bytes]]:
        found = filter(None, [watched.current for watched in self.configurations])
        return [certificates_in(entry.client_config.ca_bundle) for each in found for entry in each.webhooks]

    def _write(self, watched: WatchedObject[_Configuration], authorities: Sequence[bytes]) -> None:
        config, configuration = _ClientConfig(b"\n".join([*authorities, b""])), watched.current
        if configuration is None or all(entry.client_config == config for entry in configuration.webhooks):
            return
        patch = {
            "metadata": {"resourceVersion": configuration.metadata.resource_version},
            "webhooks": [to_builtins(_Entry(entry.name, config)) for entry in configuration.webhooks],
        }
        self._client.patch(watched.resource, watched.name, "", patch, kind="strategic-merge")
        log.info("caBundle written", extra={"kind": watched.resource.kind, "authorities": len(authorities)})
