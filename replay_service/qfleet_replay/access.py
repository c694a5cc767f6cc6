"""What a caller needs to reach a run's shards: a token, and a certificate where traffic is encrypted."""

import datetime
import secrets
from dataclasses import dataclass, field
from typing import Self

TLS_NAME = "qfleet-replay"


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    certificate: bytes | None = None
    private_key: bytes | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.token:
            raise ValueError("the token is empty")

    @classmethod
    def generate(cls, *, tls: bool = False) -> Self:
        return cls(secrets.token_urlsafe(32), *(_self_signed() if tls else ()))

    @property
    def header(self) -> tuple[str, str]:
        return "authorization", f"Bearer {self.token}"


def _self_signed() -> tuple[bytes, bytes]:
    """A certificate and its key, as PEM. Clients trust it alone, whatever address a shard has."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, TLS_NAME)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + 3650 * day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(TLS_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
