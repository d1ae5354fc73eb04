"""The serving certificate. A new pair gets a context of its own: a mismatched one would spoil the live context."""

import base64
import logging
import ssl
import tempfile
import threading
from collections.abc import Set
from datetime import UTC, datetime, timedelta
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge

from userns_guard.kube.client import Client
from userns_guard.kube.reflector import Reflector
from userns_guard.kube.resources import SECRETS
from userns_guard.model.errors import GuardError, InputError
from userns_guard.model.wire import Object
from userns_guard.serving import pki
from userns_guard.serving.ops import export_cache_metrics
from userns_guard.serving.process import repeat

_OWN_LIFETIME = timedelta(days=365)

log = logging.getLogger(__name__)


class _Secret(Object):
    data: dict[str, str] = {}


class ServingCertificate:
    """`context` is None until there is a good pair. With `client_ca`, callers need a certificate that it signed."""

    def __init__(self, client_ca: Path | None, registry: CollectorRegistry) -> None:
        self.context: ssl.SSLContext | None = None
        self._client_ca, self._registry = client_ca, registry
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

    def from_secret(self, client: Client, namespace: str, name: str, stop: threading.Event) -> None:
        """Through the API, since a mounted Secret lags a minute or more behind the bundle."""
        self._source = f"Secret {namespace}/{name}"
        reflector = Reflector(client, SECRETS, _Secret, self, namespace, {"fieldSelector": f"metadata.name={name}"})
        # A replica that misses a rotation fails every call once the old authority is dropped.
        export_cache_metrics([reflector], self._registry)
        reflector.start(stop)

    def of_its_own(self, host: str) -> bytes:
        """Returns the authority's certificate, by which callers can trust it."""
        now = datetime.now(UTC)
        authority = pki.new_ca(now, _OWN_LIFETIME)
        self._pair = pki.issue(
            authority, list(dict.fromkeys(["localhost", "127.0.0.1", "::1", host])), now, _OWN_LIFETIME
        )
        self._refresh()
        return authority.certificate

    def start(self, stop: threading.Event) -> None:
        repeat("reloading the certificate", self._refresh, 1, stop)

    def put(self, item: _Secret, *, listed: bool) -> None:
        if item.data.get("tls.crt") and item.data.get("tls.key"):
            self._pair = pki.KeyPair(base64.b64decode(item.data["tls.crt"]), base64.b64decode(item.data["tls.key"]))
            try:
                self._refresh()
            except GuardError as error:
                log.error("the last good certificate stays", extra={"cause": str(error)})

    def remove(self, key: str) -> None:
        """The last certificate is better than none."""

    def keep_only(self, keys: Set[str]) -> None:
        pass

    def _refresh(self) -> None:
        with self._lock:
            pair = pki.KeyPair(*map(_read, self._files)) if self._files else self._pair
            callers = _read(self._client_ca) if self._client_ca else None
            if pair is None or (pair, callers) == self._tried:
                return
            self._tried = pair, callers
            context = _new_context(callers, self._client_ca)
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


def _new_context(callers: bytes | None, source: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    if callers is not None:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(cadata=callers.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise InputError(str(source), None, "holds no PEM certificate") from None
    return context


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(str(path), None, f"cannot be read: {error.strerror}") from None
