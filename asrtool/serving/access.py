"""Who may use the server: programs on this machine, or those with its key, and never a web page."""

import ipaddress
import secrets
import socket
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from asrtool.errors import UserError
from asrtool.serving.errors import error_response
from asrtool.serving.limits import Refusal

HEALTH = "/health"  # needs no key


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, proto=socket.IPPROTO_TCP)[0]
        if not api_key and not _is_loopback(str(address[0])):
            raise UserError(f"other machines can reach {host}, so it needs a key; set ASRTOOL_API_KEY")
        # asyncio turns off the delay of small packets only on a socket that names its protocol.
        return socket.socket(family, kind, protocol, socket.create_server(address, family=family).detach())
    except OSError as error:
        raise UserError(
            f"cannot listen on {host}:{port}: {error.strerror}; change --host or --port"
        ) from None


@dataclass(frozen=True)
class Guard:
    """Middleware that refuses a request or a WebSocket by its headers, before anything else is read."""

    app: ASGIApp
    api_key: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"])
        await (error_response(refusal) if refusal else self.app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> Refusal | None:
        host = headers.get("host", "").lower()
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            return Refusal(403, "origin_not_allowed", "pages from other origins cannot use this server")
        if not self.api_key:
            # A page whose own name has been pointed at this machine (DNS rebinding) has the same origin.
            if _is_loopback(_without_port(host)):
                return None
            message = "without an API key, this server answers only to localhost; use that name, or set a key"
            return Refusal(403, "host_not_allowed", message)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(key.encode("latin-1"), self.api_key.encode())
        if path == HEALTH or (scheme.lower() == "bearer" and is_right):
            return None
        return Refusal(401, "invalid_api_key", "the API key is wrong; send 'Authorization: Bearer KEY'")


def _without_port(host: str) -> str:
    name, _, port = host.rpartition(":")
    return (name if port.isdecimal() else host).strip("[]")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
