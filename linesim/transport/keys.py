"""CURVE keys: one pair per stage. The public keys in a host's key directory are its allowlist."""

import contextlib
import logging
import re
from pathlib import Path

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator

from linesim.config.stages import STAGES, get_stage
from linesim.errors import InputError

log = logging.getLogger(__name__)

AUXILIARY_KEY_NAME = "follower"
"""The key pair that the console and the connectors share."""
_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def generate_keys(directory: Path) -> list[str]:
    """Write all key pairs to `directory`, and return their names."""
    names = [*STAGES, AUXILIARY_KEY_NAME]
    if any(directory.glob("*.key*")):
        raise InputError(f"{directory} already contains keys; specify a new directory")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in names:
        (directory / f"{name}.key_secret").touch(0o600)
        zmq.auth.create_certificates(directory, name)
    return names


class Keyring:
    """Applies the keys of one service to its TCP sockets."""

    def __init__(self, directory: Path, service: str) -> None:
        self._directory = directory
        key_name = stage if (stage := get_stage(service)) in STAGES else AUXILIARY_KEY_NAME
        self._key_pair = _load_keys(directory / f"{key_name}.key_secret")
        self._authenticator: ThreadAuthenticator | None = None

    def configure_server(self, socket: zmq.Socket[bytes]) -> None:
        """Secure `socket` before it binds. Without an authenticator, CURVE accepts any key."""
        if self._authenticator is None:
            self._authenticator = ThreadAuthenticator(socket.context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback(
                credentials_provider=_Allowlist(self._directory)
            )
        socket.curve_publickey, socket.curve_secretkey = self._key_pair
        socket.curve_server = True

    def configure_client(self, socket: zmq.Socket[bytes], server: str) -> None:
        """Secure `socket` before it connects to the service `server`."""
        socket.curve_publickey, socket.curve_secretkey = self._key_pair
        socket.curve_serverkey = _load_keys(self._directory / f"{get_stage(server)}.key")[0]

    def close(self) -> None:
        if self._authenticator:
            self._authenticator.stop()


class _Allowlist:
    """The valid public keys in a directory. pyzmq's own loader drops all if one file is invalid."""

    def __init__(self, directory: Path) -> None:
        self._keys: set[bytes] = set()
        for path in sorted(directory.glob("*.key")):
            try:
                self._keys.add(_load_keys(path)[0])
            except InputError as error:
                log.warning("%s, or delete it. Until then, its owner cannot connect", error)

    def callback(self, _domain: str, key: bytes) -> bool:
        """Return whether a client with `key` may connect. pyzmq requires this name."""
        return key in self._keys


def _load_keys(path: Path) -> tuple[bytes, bytes]:
    """Return the public key and the secret key, which is empty for a `.key` file."""
    with contextlib.suppress(OSError, ValueError):
        public, secret = zmq.auth.load_certificate(path)
        is_secret_valid = path.suffix == ".key" or _Z85_KEY.fullmatch(secret or b"")
        if _Z85_KEY.fullmatch(public) and is_secret_valid:
            return public, secret or b""
    raise InputError(
        f"{path} is missing or not a valid key; copy it from the output of `linesim keys`"
    )
