"""Who may call the service: the bearer token, and keeping other sites' pages out."""

import base64
import hmac
import ipaddress
import secrets
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from deployments.api.answers import Refused

# Basic is offered so that a browser asks for the token, as a password.
_CHALLENGES = Headers(
    raw=[(b"www-authenticate", b'%s realm="evalfleet"' % way) for way in (b"Bearer", b"Basic")]
)


@dataclass(frozen=True)
class TokenCheck:
    """Recognises the token without holding it, so that Ray is never given the token itself."""

    salt: str
    digest: str

    @classmethod
    def of(cls, token: str) -> Self:
        salt = secrets.token_hex(16)
        return cls(salt, _digest(salt, token))

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(self.digest, _digest(self.salt, token))


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessControl:
    """Middleware in front of everything but /healthz."""

    def __init__(self, app: ASGIApp, token: TokenCheck | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] != "http" or scope["path"] == "/healthz"
        refusal = None if is_open else self._refusal(scope["method"], Headers(scope=scope))
        await (refusal.answer() if refusal else self._app)(scope, receive, send)

    def _refusal(self, method: str, headers: Headers) -> Refused | None:
        if method not in ("GET", "HEAD") and _is_from_another_site(headers):
            return Refused(403, "A page on another site cannot submit, cancel or resume runs.")
        if self._token is None:
            # A site can point its own name at 127.0.0.1, and its pages then count as ours.
            if not is_loopback(_host_name(headers.get("host", "localhost"))):
                return Refused(403, "With no token set, call the service as localhost or 127.0.0.1.")
        elif not self._token.accepts(_token_in(headers.get("authorization", ""))):
            return Refused(401, "Send the service's token as `Authorization: Bearer TOKEN`.", _CHALLENGES)
        return None


def _digest(salt: str, token: str) -> str:
    return hmac.new(salt.encode(), token.encode(errors="replace"), "sha256").hexdigest()


def _token_in(authorization: str) -> str:
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            return ""
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers send one of these headers with every POST. Other clients send neither."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
