"""Keeps the API server's trust in step with the webhook's Secret and, given an issuer, keeps that Secret too."""

import logging
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import to_builtins

from userns_guard.controller.issuer import SERVED, STAGED, Issuer, Step
from userns_guard.controller.trust import Trust, certificates_in
from userns_guard.controller.watched_object import WatchedObject
from userns_guard.kube.client import Client
from userns_guard.kube.errors import ConflictError
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import SECRETS
from userns_guard.model import keys
from userns_guard.model.errors import GuardError
from userns_guard.model.stored import VERSION, why_too_new
from userns_guard.model.wire import Meta, Object

# Whoever creates an object owns its labels, and Helm's server-side apply refuses to change a label that another owns.
_LASTING_LABELS = ("app.kubernetes.io/managed-by", "app.kubernetes.io/instance", "app.kubernetes.io/name")

log = logging.getLogger(__name__)


class _Secret(Object):
    type: str = ""
    data: dict[str, bytes] = {}


class Certificates:
    def __init__(self, client: Client, namespace: str, secret: str, trust: Trust, issuer: Issuer | None) -> None:
        self._client, self._trust, self._issuer = client, trust, issuer
        self._secret = WatchedObject(client, SECRETS, _Secret, secret, namespace)
        self._last_seen = Meta()
        self.reflectors: list[Reflector[Any]] = [self._secret.reflector]
        self.reflectors += [watched.reflector for watched in trust.configurations]

    def reconcile(self, now: datetime) -> None:
        if any(reflector.stale for reflector in self.reflectors):
            return
        secret = self._secret.current
        # Each write is a compare-and-swap, so a conflict only means that a watch has yet to catch up.
        with suppress(ConflictError):
            if secret and (authorities := _authorities_in(secret)):
                self._trust.publish(authorities, now, keep_all=STAGED.certificate in secret.data)
            elif not self._issuer:
                raise GuardError(f"Secret {self._secret.namespace}/{self._secret.name} holds no certificate")
            if self._issuer:
                self._issue(self._issuer, secret, now)

    def _issue(self, issuer: Issuer, secret: _Secret | None, now: datetime) -> None:
        if secret:
            self._last_seen = secret.metadata
        elif not self._trust.is_installed:
            return  # an uninstall is under way, and must leave no key behind
        annotations = secret.metadata.annotations if secret else {}
        if cause := why_too_new(annotations.get(keys.FORMAT)):
            raise GuardError(f"Secret {self._secret.name} is left as it is: {cause}")
        step = issuer.next_step(
            secret.data if secret else {},
            now,
            rotate=keys.ROTATE in annotations,
            in_use=not self._trust.is_empty,
            has_spread=lambda authority: self._trust.has_spread(authority, now),
        )
        if step:
            self._write(step, secret)
            log.info("certificate %s", step.what, extra={"secret": self._secret.name})

    def _write(self, step: Step, secret: _Secret | None) -> None:
        """A Secret that was deleted comes back with the labels and annotations by which Helm owns it."""
        annotations = {key: value for key, value in self._last_seen.annotations.items() if key != keys.ROTATE}
        labels = {key: value for key, value in self._last_seen.labels.items() if secret or key in _LASTING_LABELS}
        metadata = Meta(
            name=self._secret.name,
            namespace=self._secret.namespace,
            resource_version=secret.metadata.resource_version if secret else "",
            labels=labels,
            annotations=annotations | {keys.FORMAT: str(VERSION)},
        )
        body = to_builtins(_Secret(metadata, secret.type if secret else "", dict(step.data)))
        if secret:
            self._client.replace(SECRETS, body)
        else:
            self._client.create(SECRETS, body, self._secret.namespace)


def _authorities_in(secret: _Secret) -> set[bytes]:
    """`kubectl create secret tls` writes no ca.crt; the end of the served chain then stands for the authority."""

    def under(key: str) -> list[bytes]:
        return certificates_in(secret.data.get(key, b""))

    return {*(under(SERVED.authority) or under(SERVED.certificate)[-1:]), *under(STAGED.authority)}
