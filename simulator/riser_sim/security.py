"""The certificate authority and the local token, which MinKNOW makes anew on each host."""

import json
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from riser_models.io.outputs import whole_file

VALIDITY = timedelta(days=365)
AUTHORITY = "Simulated MinKNOW CA"


class Security:
    """Writes `ca.crt` and `token.json`. The private keys never leave memory."""

    def __init__(self, directory: Path) -> None:
        self.ca_path = directory / "ca.crt"
        self.token_path = directory / "token.json"
        authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        authority = _certificate(AUTHORITY, authority_key, authority_key, x509.BasicConstraints(True, 0))
        certificate = _certificate(
            "localhost", key, authority_key, x509.SubjectAlternativeName([x509.DNSName("localhost")])
        )
        with whole_file(self.ca_path) as staged:
            staged.write_bytes(authority)
        private_key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        self.server_credentials = grpc.ssl_server_credentials([(private_key, certificate)])
        self.rotate_token()

    def rotate_token(self) -> None:
        token = secrets.token_hex(16)
        expires = (datetime.now(UTC) + VALIDITY).strftime("%Y-%m-%dT%H:%M:%SZ")
        with whole_file(self.token_path) as staged:
            staged.touch(0o600)
            staged.write_text(json.dumps({"token": token, "expires": expires}))
        self.token = token


def _certificate(
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    authority_key: ec.EllipticCurvePrivateKey,
    extension: x509.ExtensionType,
) -> bytes:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(f"CN={AUTHORITY}"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + VALIDITY)
    certificate = builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256())
    return certificate.public_bytes(Encoding.PEM)
