"""Protects the dashboard: checks the Host header, allows only GET and HEAD, and sets security headers."""

import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    address = _as_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


class Guard:
    """Answers only to known host names, since a website can point its own at this machine (DNS rebinding)."""

    def __init__(self, app: ASGIApp, host: str, allowed_hosts: Iterable[str]) -> None:
        self._app, self._public = app, not is_loopback(host)
        self._names = {name.lower() for name in (host, *allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if not self._allows(Headers(scope=scope).get("host", "")):
            app = PlainTextResponse("Unknown Host. Add it with `swarmnode dashboard --allow-host`.", 400)
        elif scope.get("method") not in ("GET", "HEAD"):
            app = PlainTextResponse("The dashboard is read-only.", 405, {"Allow": "GET, HEAD"})
        await app(scope, receive, send_with_headers)

    def _allows(self, header: str) -> bool:
        # Not Starlette's TrustedHostMiddleware: it takes a list of names, and cannot allow every IP address.
        match = _HOST.fullmatch(header.lower())
        if not match:
            return False
        name = match[1] or match[2]
        return name in self._names or is_loopback(name) or (self._public and _as_address(name) is not None)


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
