"""The serving certificate. A new pair gets a context of its own: a mismatched one would spoil the live context."""

import logging
import ssl
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge

from userns_guard.kube.client import Client
from userns_guard.kube.reflector import Reflector, WatchedObject
from userns_guard.kube.resources import SECRETS
from userns_guard.model.errors import GuardError, InputError
from userns_guard.serving import pki
from userns_guard.serving.process import repeat

_OWN_LIFETIME = timedelta(days=365)

log = logging.getLogger(__name__)


class ServingCertificate:
    """`context` is None until there is a good pair. With `client_ca`, callers need a certificate that it signed."""

    def __init__(self, client_ca: Path | None, registry: CollectorRegistry) -> None:
        self.context: ssl.SSLContext | None = None
        self.reflectors: list[Reflector[pki.TlsSecret]] = []
        self._client_ca = client_ca
        self._pair: pki.KeyPair | None = None
        self._files: tuple[Path, Path] | None = None
        self._source = ""
        self._tried: object = None
        self._lock = threading.Lock()
        name, meaning = "userns_guard_certificate_expiry_timestamp_seconds", "When the certificate being served expires"
        self._expiry = Gauge(name, meaning, registry=registry)
        self._expiry.set(float("nan"))
        if client_ca:
            _new_context(_read(client_ca), client_ca)

    def from_files(self, certificate: Path, key: Path) -> None:
        self._files, self._source = (certificate, key), f"{certificate} and {key}"
        self._refresh()

    def from_secret(self, client: Client, namespace: str, name: str) -> None:
        """Watches it through the API, since a mounted Secret lags a minute or more behind the caBundle."""
        self._source = f"Secret {namespace}/{name}"
        self.reflectors.append(
            WatchedObject(client, SECRETS, pki.TlsSecret, name, namespace, self._on_secret).reflector
        )

    def self_signed(self, host: str) -> bytes:
        """Issues a certificate from a new CA, and returns that CA's certificate."""
        now = datetime.now(UTC)
        ca = pki.new_ca(now, _OWN_LIFETIME)
        self._pair = pki.issue(ca, list(dict.fromkeys(["localhost", "127.0.0.1", "::1", host])), now, _OWN_LIFETIME)
        self._refresh()
        return ca.certificate

    def start(self, stop: threading.Event) -> None:
        for reflector in self.reflectors:
            reflector.start(stop)
        repeat("reloading the certificate", self._refresh, 1, stop)

    def _on_secret(self, secret: pki.TlsSecret) -> None:
        """If the Secret is emptied or deleted, the last certificate is better than none."""
        if secret.data.get("tls.crt") and secret.data.get("tls.key"):
            self._pair = pki.KeyPair(secret.data["tls.crt"], secret.data["tls.key"])
            try:
                self._refresh()
            except GuardError as error:
                log.error("the last good certificate stays", extra={"cause": str(error)})

    def _refresh(self) -> None:
        with self._lock:
            pair = pki.KeyPair(*map(_read, self._files)) if self._files else self._pair
            client_ca = _read(self._client_ca) if self._client_ca else None
            if pair is None or (pair, client_ca) == self._tried:
                return
            self._tried = pair, client_ca
            context = _new_context(client_ca, self._client_ca)
            try:
                with tempfile.NamedTemporaryFile() as file:  # OpenSSL loads keys only from files
                    file.write(pair.certificate + b"\n" + pair.key)
                    file.flush()
                    context.load_cert_chain(file.name, password="")
                expiry = pki.expiry(pair.certificate)
            except (ssl.SSLError, ValueError) as error:
                cause = getattr(error, "reason", None) or error
                raise GuardError(
                    f"{self._source}: not a certificate and its unencrypted key, as PEM ({cause})"
                ) from None
            except OSError as error:
                self._tried = None  # the pair may be good, so it gets another try
                raise GuardError(f"{self._source}: no temporary file to load it from: {error}") from None
            self.context = context
            self._expiry.set(expiry.timestamp())
            log.info("certificate loaded", extra={"expires": expiry.isoformat()})


def _new_context(client_ca: bytes | None, source: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    if client_ca is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(cadata=client_ca.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError(str(source), None, "holds no PEM certificate") from None
    return context


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(str(path), None, f"cannot be read: {error.strerror}") from None
