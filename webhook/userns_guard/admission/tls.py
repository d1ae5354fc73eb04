"""The serving certificate. A new pair gets a context of its own: a mismatched one would spoil the live context."""

import logging
import ssl
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge

from userns_guard.model.errors import GuardError, InputError
from userns_guard.serving import pki

_OWN_LIFETIME = timedelta(days=365)

log = logging.getLogger(__name__)


class ServingCertificate:
    """`context` is None until there is a good pair. With `client_ca`, callers need a certificate that it signed."""

    def __init__(
        self, source: str, read: Callable[[], pki.KeyPair | None], client_ca: Path | None, registry: CollectorRegistry
    ) -> None:
        self.context: ssl.SSLContext | None = None
        self._source, self._read_pair, self._client_ca = source, read, client_ca
        self._pair: pki.KeyPair | None = None
        self._tried: object = None
        name, meaning = "userns_guard_certificate_expiry_timestamp_seconds", "When the certificate being served expires"
        self._expiry = Gauge(name, meaning, registry=registry)
        self._expiry.set(float("nan"))
        if client_ca:
            _new_context(_read(client_ca), client_ca)
        self.reload()

    def reload(self) -> None:
        """If the Secret is emptied or deleted, or the new pair is bad, the last good certificate stays."""
        pair = self._pair = self._read_pair() or self._pair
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
            raise GuardError(f"{self._source}: not a certificate and its unencrypted key, as PEM ({cause})") from None
        except OSError as error:
            self._tried = None  # the pair may be good, so it gets another try
            raise GuardError(f"{self._source}: no temporary file to load it from: {error}") from None
        self.context = context
        self._expiry.set(expiry.timestamp())
        log.info("certificate loaded", extra={"expires": expiry.isoformat()})


def pair_in_files(certificate: Path, key: Path) -> pki.KeyPair:
    return pki.KeyPair(_read(certificate), _read(key))


def pair_in_secret(secret: pki.TlsSecret | None) -> pki.KeyPair | None:
    data = secret.data if secret else {}
    return pki.KeyPair(data["tls.crt"], data["tls.key"]) if data.get("tls.crt") and data.get("tls.key") else None


def self_signed(host: str, ca_out: Path | None) -> pki.KeyPair:
    """Issues a certificate from a new CA, and writes that CA's certificate to `ca_out`."""
    now = datetime.now(UTC)
    ca = pki.new_ca(now, _OWN_LIFETIME)
    try:
        if ca_out:
            ca_out.write_bytes(ca.certificate)
    except OSError as error:
        raise InputError(str(ca_out), None, f"cannot be written: {error.strerror}") from None
    return pki.issue(ca, list(dict.fromkeys(["localhost", "127.0.0.1", "::1", host])), now, _OWN_LIFETIME)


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
