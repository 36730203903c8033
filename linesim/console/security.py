"""Authentication, origin checks and size limits for the console's requests.

A page of another site must not control the line through its visitor's browser. So a request's Host
must name this machine, which prevents DNS rebinding, and the request must be same-origin.
"""

import contextlib
import hashlib
import hmac
import socket
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 20 * 10**6
MAX_BODY_BYTES = 10**5
_PUBLIC_PATHS = ("/metrics", "/healthz")  # as on every service
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
        "frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def derive_cookie(token: str) -> tuple[str, str]:
    """Return the session cookie's name and value, neither of which reveals `token`.

    The name depends on the token, because all ports of a host share their cookies.
    """
    digest = hashlib.sha256(token.encode()).hexdigest()
    return f"linesim-{digest[:6]}", digest[6:]


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, host_names: Sequence[str], token: str | None) -> None:
        self._app = app
        self._token = token
        self._allowed_hosts = {
            name.lower() for name in ("localhost", socket.gethostname(), *host_names)
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        rejection = self._check_request(Request(scope))
        app = JSONResponse({"detail": rejection[1]}, rejection[0]) if rejection else self._app
        await app(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> tuple[int, str] | None:
        """Return the status code and message with which to reject `request`, or None."""
        headers, path = request.headers, request.scope["path"]
        if path in _PUBLIC_PATHS and request.method == "GET":
            return None
        if not self._is_allowed_host(host := headers.get("host", "")):
            return 403, "the Host header is not an allowed host name; add it to console.names"
        origin = headers.get("origin", f"http://{host}").partition("://")[2]
        is_cross_origin = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if origin != host or (is_cross_origin and headers.get("sec-fetch-dest") != "document"):
            return 403, "cross-origin requests are not allowed"
        if path.startswith("/api/") and not self._has_token(request):
            return 401, "missing or invalid token; send `Authorization: Bearer TOKEN`"
        if "transfer-encoding" in headers:
            return 411, "a request body requires a Content-Length header"
        limit = MAX_UPLOAD_BYTES if path == "/api/search" else MAX_BODY_BYTES
        if int(headers.get("content-length", 0)) > limit:
            return 413, f"the request body is over the limit of {limit / 1e6:g} MB"
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Accept the configured names and any IP address, which is immune to DNS rebinding."""
        with contextlib.suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._allowed_hosts or bool(ip_address(name))
        return False

    def _has_token(self, request: Request) -> bool:
        if self._token is None:
            return True
        scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
        name, expected_value = derive_cookie(self._token)
        credential = (
            derive_cookie(bearer_token)[1]
            if scheme.lower() == "bearer"
            else request.cookies.get(name, "")
        )
        return hmac.compare_digest(credential.encode(), expected_value.encode())
