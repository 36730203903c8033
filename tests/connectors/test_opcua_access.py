import asyncio
import shutil
from datetime import UTC, datetime

from asyncua import Client, ua
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from linesim.config.connectors import OpcUaSettings
from linesim.config.secrets import OPCUA_PASSWORD
from linesim.connectors.opcua_access import create_server
from tests.helpers.builders import find_free_port
from tests.helpers.servers import PASSWORD, create_certificate


def set_validity(key_pair, first_year, last_year):
    """Sign the certificate of `key_pair` again, with another validity period."""
    old = x509.load_pem_x509_certificate(key_pair[0].read_bytes())
    period = (datetime(year, 1, 1, tzinfo=UTC) for year in (first_year, last_year))
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 1, *period, list(old.extensions)
    )
    key = serialization.load_pem_private_key(key_pair[1].read_bytes(), None)
    new = builder.sign(key, hashes.SHA256())
    key_pair[0].write_bytes(new.public_bytes(serialization.Encoding.PEM))


def test_the_documented_certificate_is_for_an_application_and_not_a_ca(tmp_path):
    path, _ = create_certificate(tmp_path, "server")
    get_extension = x509.load_pem_x509_certificate(
        path.read_bytes()
    ).extensions.get_extension_for_class
    assert not get_extension(x509.BasicConstraints).value.ca
    assert x509.ExtendedKeyUsageOID.SERVER_AUTH in get_extension(x509.ExtendedKeyUsage).value


def test_a_secure_server_accepts_only_the_configured_user_on_a_trusted_client(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv(OPCUA_PASSWORD, PASSWORD)
    (trusted_directory := tmp_path / "clients").mkdir()
    certificate, key = create_certificate(tmp_path, "server")
    key_pairs = {
        name: create_certificate(tmp_path, name)
        for name in ("mes", "expired", "future", "untrusted")
    }
    set_validity(key_pairs["expired"], 2019, 2020)
    set_validity(key_pairs["future"], 2998, 2999)
    for name in ("mes", "expired", "future"):
        shutil.copy(key_pairs[name][0], trusted_directory)
    settings = OpcUaSettings(
        port=find_free_port(),
        certificate=certificate,
        private_key=key,
        trusted=trusted_directory,
        user="mes",
    )

    async def can_connect(client_name, user, password):
        client = Client(f"opc.tcp://127.0.0.1:{settings.port}", timeout=30)
        if client_name:
            client.application_uri = f"urn:linesim:{client_name}"
            files = ",".join(str(path) for path in (*key_pairs[client_name], certificate))
            await client.set_security_string(f"Basic256Sha256,SignAndEncrypt,{files}")
        if user:
            client.set_user(user)
            client.set_password(password)
        try:
            async with client:
                return bool(await client.nodes.server.read_browse_name())
        except ua.UaError, ConnectionError:
            return False

    async def try_logins():
        async with await create_server(settings):
            return [
                await can_connect("mes", "mes", PASSWORD),
                await can_connect("mes", "mes", "wrong"),
                await can_connect("mes", "admin", PASSWORD),
                await can_connect("mes", None, None),
                await can_connect("untrusted", "mes", PASSWORD),
                await can_connect("expired", "mes", PASSWORD),
                await can_connect("future", "mes", PASSWORD),
                await can_connect(None, "mes", PASSWORD),
                await can_connect(None, None, None),
            ]

    assert asyncio.run(try_logins()) == [True, *[False] * 8]
    assert "expired.pem is valid only from 2019-01-01 to 2020-01-01" in caplog.text
