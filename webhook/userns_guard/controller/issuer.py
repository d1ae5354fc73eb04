"""What the webhook's Secret should hold next. No I/O and no clock.

Each certificate has an authority of its own, whose key is thrown away at once. So no stolen key can sign another, and
renewing and rotating are one procedure: stage the new pair, wait until its authority is trusted, then serve it.
"""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from userns_guard.serving import pki

Data = Mapping[str, bytes]


class Slot(NamedTuple):
    """The keys, in the Secret, of a certificate and what goes with it."""

    certificate: str
    key: str
    authority: str


SERVED = Slot("tls.crt", "tls.key", "ca.crt")
STAGED = Slot("next.crt", "next.key", "next-ca.crt")


class Step(NamedTuple):
    what: str
    data: Data


class Issuer(NamedTuple):
    host: str
    lifetime: timedelta

    def next_step(
        self, data: Data, now: datetime, *, rotate: bool, in_use: bool, has_spread: Callable[[bytes], bool]
    ) -> Step | None:
        """`in_use`: the API server trusts some authority, so replicas may be serving even if the Secret is lost."""
        served, staged = self._time_left(data, SERVED, now), self._time_left(data, STAGED, now)
        if not served and not in_use:
            return Step("issued", self._new(SERVED, now))
        if rotate or (not staged and served < self.lifetime / 3):
            return Step("staged", {**data, **self._new(STAGED, now)})
        if staged and has_spread(data[STAGED.authority]):
            return Step("served", {name: data[staged_as] for name, staged_as in zip(SERVED, STAGED, strict=True)})
        return None

    def _new(self, slot: Slot, now: datetime) -> Data:
        authority = pki.new_ca(now, self.lifetime)
        pair = pki.issue(authority, [self.host], now, self.lifetime)
        return {slot.certificate: pair.certificate, slot.key: pair.key, slot.authority: authority.certificate}

    def _time_left(self, data: Data, slot: Slot, now: datetime) -> timedelta:
        """None is left to what the API server would not accept."""
        try:
            certificate = x509.load_pem_x509_certificate(data[slot.certificate])
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(data[slot.authority]))
            key = load_pem_private_key(data[slot.key], None)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (KeyError, TypeError, ValueError, InvalidSignature, UnsupportedAlgorithm, x509.ExtensionNotFound):
            return timedelta()
        if key.public_key() != certificate.public_key() or self.host not in names.get_values_for_type(x509.DNSName):
            return timedelta()
        return max(certificate.not_valid_after_utc - now, timedelta())
