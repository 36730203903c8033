"""Access control for OPC UA. By default asyncua accepts any client, and `admin` has all rights."""

import hmac
import logging
from datetime import UTC, datetime
from pathlib import Path

from asyncua import Server, ua
from asyncua.common.utils import ServiceError
from asyncua.crypto import uacrypto
from asyncua.crypto.permission_rules import User, UserRole
from cryptography import x509

from linesim.config.connectors import OpcUaSettings
from linesim.config.secrets import OPCUA_PASSWORD, read_secret
from linesim.errors import InputError

log = logging.getLogger(__name__)


class _Authenticator:
    """An asyncua user manager. Without `credentials`, it accepts every client as a plain user."""

    def __init__(
        self, credentials: str | None = None, trusted_certificates: frozenset[bytes] = frozenset()
    ) -> None:
        self._credentials, self._trusted_certificates = credentials, trusted_certificates

    def get_user(
        self,
        iserver: object,
        username: str | None = None,
        password: str | None = None,
        certificate: bytes | None = None,
    ) -> User | None:
        """`certificate` is the secure channel's, so the client has proved that it has the key."""
        if self._credentials is None:
            return User(UserRole.User)
        is_valid = hmac.compare_digest(
            f"{username}\0{password}".encode(), self._credentials.encode()
        )
        if not (is_valid and certificate and certificate in self._trusted_certificates):
            return None
        if not _is_in_date(x509.load_der_x509_certificate(certificate)):
            raise ServiceError(ua.StatusCodes.BadCertificateTimeInvalid)
        return User(UserRole.User)


async def create_server(settings: OpcUaSettings) -> Server:
    """Return a server that requires encryption and a login if `settings` has certificates."""
    if settings.trusted and settings.certificate and settings.private_key:
        server = await _create_secure_server(
            settings, settings.certificate, settings.private_key, settings.trusted
        )
    else:
        server = Server(user_manager=_Authenticator())
        await server.init()
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.AnonymousIdentityToken])
    host = f"[{settings.host}]" if settings.host.version == 6 else settings.host
    server.set_endpoint(f"opc.tcp://{host}:{settings.port}")
    server.set_server_name("linesim")
    return server


async def _create_secure_server(
    settings: OpcUaSettings, certificate_path: Path, key_path: Path, trusted_directory: Path
) -> Server:
    if (password := read_secret(OPCUA_PASSWORD)) is None:
        raise InputError(f"opcua.user has no password; set {OPCUA_PASSWORD}")
    client_paths = [
        path
        for path in trusted_directory.glob("*")
        if path.suffix.lower() in (".der", ".pem", ".crt")
    ]
    if not client_paths:
        raise InputError(
            f"opcua.trusted directory {trusted_directory} contains no certificate; "
            "add each client's certificate as a .der or .pem file"
        )
    client_certificates = frozenset(
        [uacrypto.der_from_x509(await _load_certificate(path)) for path in client_paths]
    )
    server = Server(
        user_manager=_Authenticator(f"{settings.user}\0{password}", client_certificates)
    )
    await server.init()
    server.iserver.certificate = certificate = await _load_certificate(certificate_path)
    try:
        await server.load_private_key(key_path, format=_get_file_format(key_path))
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
    except (OSError, ValueError, TypeError, x509.ExtensionNotFound) as error:
        raise InputError(
            f"cannot use {key_path} with {certificate_path}; the key must have no password, "
            "and the certificate must have exactly one URI"
        ) from error
    await server.set_application_uri(uri)
    server.set_security_policy(
        [
            ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
            ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
        ]
    )
    server.set_identity_tokens([ua.UserNameIdentityToken])
    return server


async def _load_certificate(path: Path) -> x509.Certificate:
    try:
        certificate: x509.Certificate = await uacrypto.load_certificate(
            path, _get_file_format(path)
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read the certificate {path}; use a .der file or PEM format"
        ) from error
    if not _is_in_date(certificate):
        log.warning(
            "the certificate %s is valid only from %s to %s; renew it",
            *(
                path,
                certificate.not_valid_before_utc.date(),
                certificate.not_valid_after_utc.date(),
            ),
        )
    return certificate


def _is_in_date(certificate: x509.Certificate) -> bool:
    return certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc


def _get_file_format(path: Path) -> str:
    return "der" if path.suffix.lower() == ".der" else "pem"
