"""Lets in only the browser that was given the token, and tells it what a page may do."""

import re
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_COOKIE = "vft-token"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""Any port will do, since a tunnel may end at another than the server's."""
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
"""plotly.js adds empty style elements, and fills them through the CSSOM."""
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self';"
        " media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    """The secrets of one server."""

    token: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    root: str = field(default_factory=lambda: f"/{secrets.token_hex(8)}")
    """The path below which all links lead, and to which the cookie is tied.

    A browser sends a cookie of 127.0.0.1 to every port there, but only with a request for the cookie's path.
    Another user's server cannot guess this one, so it never sees the token.
    """

    def accepts(self, token: str | None) -> bool:
        return secrets.compare_digest((token or "").encode(errors="replace"), self.token.encode())


class Guard:
    """Middleware that stands before every route and file."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, access = HTTPConnection(scope), self._access
        is_below_root = scope["path"].startswith(f"{access.root}/")
        brings_token = access.accepts(request.query_params.get("token"))
        has_cookie = is_below_root and access.accepts(request.cookies.get(_COOKIE))
        refusal = _refusal(request, is_known=brings_token or has_cookie)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if brings_token and not refusal:
                    cookie = f"{_COOKIE}={access.token}; Path={access.root}/; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app({**scope, "root_path": access.root if is_below_root else ""}, receive, send_with_headers)


def _refusal(request: HTTPConnection, *, is_known: bool) -> str | None:
    host = request.headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):
        return "vft ui answers only as 127.0.0.1 or localhost."
    if request.headers.get("origin") not in {None, f"http://{host}"}:
        return "vft ui answers only its own pages."
    if not is_known:
        return "Open the address that vft ui printed, with its token. Each start prints a new one."
    return None
