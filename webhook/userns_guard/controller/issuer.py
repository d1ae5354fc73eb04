"""What the webhook's Secret should hold next. No I/O and no clock.

Each certificate has a CA of its own, whose key is thrown away at once. So no stolen key can sign another, and
renewing and rotating are one procedure: stage the new pair, wait until its CA is trusted, then serve it.
"""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from userns_guard.serving import pki

Data = Mapping[str, bytes]


class SecretKeys(NamedTuple):
    """The keys, in the Secret, of a certificate and what goes with it."""

    certificate: str
    key: str
    ca: str


SERVED = SecretKeys("tls.crt", "tls.key", "ca.crt")
STAGED = SecretKeys("next.crt", "next.key", "next-ca.crt")


class SecretUpdate(NamedTuple):
    what: str
    data: Data


class Issuer(NamedTuple):
    host: str
    lifetime: timedelta

    def next_step(
        self, data: Data, now: datetime, *, rotate: bool, in_use: bool, has_propagated: Callable[[bytes], bool]
    ) -> SecretUpdate | None:
        """`in_use` says that a caBundle is set, so replicas may be serving even if the Secret is lost."""
        served, staged = self._time_left(data, SERVED, now), self._time_left(data, STAGED, now)
        if not served and not in_use:
            return SecretUpdate("issued", self._new(SERVED, now))
        if rotate or (not staged and served < self.lifetime / 3):
            return SecretUpdate("staged", {**data, **self._new(STAGED, now)})
        if staged and has_propagated(data[STAGED.ca]):
            return SecretUpdate(
                "served", {name: data[staged_as] for name, staged_as in zip(SERVED, STAGED, strict=True)}
            )
        return None

    def _new(self, keys: SecretKeys, now: datetime) -> Data:
        ca = pki.new_ca(now, self.lifetime)
        pair = pki.issue(ca, [self.host], now, self.lifetime)
        return {keys.certificate: pair.certificate, keys.key: pair.key, keys.ca: ca.certificate}

    def _time_left(self, data: Data, keys: SecretKeys, now: datetime) -> timedelta:
        """A certificate that the API server would not accept has no time left."""
        try:
            certificate = x509.load_pem_x509_certificate(data[keys.certificate])
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(data[keys.ca]))
            key = load_pem_private_key(data[keys.key], None)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (KeyError, TypeError, ValueError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound):
            return timedelta()
        if key.public_key() != certificate.public_key() or self.host not in names.get_values_for_type(x509.DNSName):
            return timedelta()
        return max(certificate.not_valid_after_utc - now, timedelta())
