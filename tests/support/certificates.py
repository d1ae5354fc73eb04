"""Certificates for tests: the product makes serving certificates, but has no need to make clients'."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from userns_guard.serving import pki

LIFETIME = timedelta(days=2)


def authority():
    return pki.new_ca(datetime.now(UTC), LIFETIME)


def server(issuer, hosts=("127.0.0.1", "localhost")):
    return pki.issue(issuer, hosts, datetime.now(UTC), LIFETIME)


def client(issuer, user, groups=()):
    key = ec.generate_private_key(ec.SECP256R1())
    signer = serialization.load_pem_private_key(issuer.key, None)
    subject = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    subject.append(x509.NameAttribute(NameOID.COMMON_NAME, user))
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .issuer_name(x509.load_pem_x509_certificate(issuer.certificate).subject)
        .subject_name(x509.Name(subject))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - pki.CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return pki.KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def write(pair, stem):
    """Writes STEM.crt and STEM.key, and returns their paths."""
    paths = stem.with_name(stem.name + ".crt"), stem.with_name(stem.name + ".key")
    for path, pem in zip(paths, pair, strict=True):
        path.write_bytes(pem)
    return paths
