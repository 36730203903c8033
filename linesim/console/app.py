"""The web application: the REST API under /api, and the static page."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

import prometheus_client
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from linesim.archive.database import UNAVAILABLE_ERRORS, DataError, describe_error
from linesim.console.context import ConsoleContext
from linesim.console.routes import alarms, defects, labels, line, maps, reels, winder
from linesim.console.security import SecurityMiddleware, derive_cookie
from linesim.errors import InputError, LineError, NotFoundError
from linesim.util.writing import replace_unprintable

_STATUS_CODES: dict[type[Exception], int] = {
    InputError: 400,
    DataError: 400,  # PostgreSQL rejects NUL in text
    NotFoundError: 404,
    LineError: 409,
    RequestValidationError: 422,
    **dict.fromkeys(UNAVAILABLE_ERRORS, 503),
}
_COOKIE_MAX_AGE_S = 400 * 86_400  # the browsers' maximum, so that a wall display stays logged in


def create_app(context: ConsoleContext, token: str | None) -> SecurityMiddleware:
    """Return the ASGI application. Unless `token` is None, the API requires it."""
    # FastAPI's documentation pages are disabled because they load scripts from the network.
    app = FastAPI(title="linesim", version=version("linesim"), docs_url=None, redoc_url=None)
    app.state.context = context
    for module in (line, alarms, defects, labels, maps, reels, winder):
        app.include_router(module.router, prefix="/api")
    for error_type, status_code in _STATUS_CODES.items():
        app.add_exception_handler(error_type, partial(_build_error_response, status_code))

    @app.post("/api/session", status_code=204, tags=["line"])
    def open_session(response: Response) -> None:
        """Exchange the token for a cookie, which a browser sends for images and event streams."""
        if token:
            response.set_cookie(
                *derive_cookie(token), _COOKIE_MAX_AGE_S, httponly=True, samesite="strict"
            )

    @app.get("/healthz", include_in_schema=False)
    async def check_health() -> Response:
        return Response()

    @app.get("/metrics", include_in_schema=False)
    def get_metrics() -> Response:
        context.update_repeat_metrics()
        return Response(
            prometheus_client.generate_latest(context.metrics.registry),
            media_type="text/plain; version=0.0.4",
        )

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return SecurityMiddleware(app, context.settings.console.names, token)


def _build_error_response(status_code: int, _request: Request, error: Exception) -> Response:
    """Return `error` as one line of text under the key `detail`."""
    detail = (
        describe_error(error) if isinstance(error, (*UNAVAILABLE_ERRORS, DataError)) else str(error)
    )
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc'][1:] or first['loc']))}: {first['msg']}"
    return JSONResponse({"detail": replace_unprintable(detail)}, status_code)
