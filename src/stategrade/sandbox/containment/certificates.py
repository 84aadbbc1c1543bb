"""Issue the certificates with which stand-ins answer at a service's own address."""

import ipaddress
import os
import ssl
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from stategrade.sandbox.containment.addresses import LOOPBACK, is_ip_address

_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "DENO_CERT",
)
_ISSUER = x509.Name.from_rfc4514_string("CN=stategrade stand-ins")


class Authority:
    """This is one run's certificate authority. Its key never leaves memory, and only that run's code trusts it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._bundles: dict[str | None, str] = {}
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(_ISSUER, self._key, x509.BasicConstraints(True, 0), signs_certificates)

    def get_context(self, host: str) -> ssl.SSLContext:
        """Return a server's context for the host, and for loopback."""
        if host not in self._contexts:
            key = ec.generate_private_key(ec.SECP256R1())
            names = x509.SubjectAlternativeName(
                x509.IPAddress(ipaddress.ip_address(name)) if is_ip_address(name) else x509.DNSName(name)
                for name in {host, "localhost", LOOPBACK, "::1"}
            )
            usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile(dir=self._folder, buffering=0) as file:
                file.write(self._sign(x509.Name.from_rfc4514_string("CN=stand-in"), key, names, usage).encode())
                file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
                context.load_cert_chain(file.name)
            self._contexts[host] = context
        return self._contexts[host]

    def make_variables(self, env: Mapping[str, str], cwd: Path) -> dict[str, str]:
        """Return the variables that make the usual clients trust this authority, besides those that they did."""
        usual = env.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile
        given = {name: env.get(name) or usual for name in _BUNDLE_VARIABLES}
        return {name: self._extend_bundle(file and os.path.join(cwd, file)) for name, file in given.items()}

    def _extend_bundle(self, original: str | None) -> str:
        if original not in self._bundles:
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".pem", delete=False) as bundle:
                bundle.write(self.certificate.encode())
                with suppress(OSError):
                    bundle.write(Path(original).read_bytes() if original else b"")
            self._bundles[original] = bundle.name
        return self._bundles[original]

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        # A client may judge the dates by the suite's clock.
        start, end = datetime(1970, 1, 2, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)
        builder = x509.CertificateBuilder(_ISSUER, subject, key.public_key(), x509.random_serial_number(), start, end)
        own_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuers_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own_id, issuers_id):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
