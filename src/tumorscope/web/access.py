"""Authorization and load limits, checked from the headers before any upload is read."""

import hmac
import ipaddress
from contextlib import suppress
from dataclasses import dataclass

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LARGE_UPLOAD_BYTES = 8 * 2**20
_MAX_JSON_BYTES = 4 * 2**20
# An upload that sends less than this within `Limits.stall_timeout` has stalled.
_MIN_PROGRESS_BYTES = 16 * 2**10
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Limits:
    """What one request, and all clients together, may use."""

    upload_bytes: int = 2**30
    unpacked_bytes: int = 4 * 2**30
    files: int = 10_000
    requests: int = 32
    large_requests: int = 4
    """Of `requests`, how many may be over 8 MB, so that studies cannot starve slices."""
    stall_timeout: float = 15.0
    """Seconds without progress after which an upload or its response is abandoned."""
    worklist_scans: int = 50_000
    """How many uploaded scans all worklists together may hold."""


def is_loopback(host: str) -> bool:
    """Return whether the name or address `host` is this machine's loopback interface."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AccessMiddleware:
    """Refuses foreign, unauthorized, oversized and excess requests, and ends stalled ones."""

    def __init__(self, app: ASGIApp, limits: Limits, token: str | None) -> None:
        self.app = app
        self.limits = limits
        self.token = token
        self.active_count = 0
        self.large_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        is_upload = scope["method"] == "POST"
        length = headers.get("content-length", "")
        declared_bytes = int(length) if length.isdecimal() else None
        is_large = is_upload and (declared_bytes is None or declared_bytes > _LARGE_UPLOAD_BYTES)
        max_bytes = self.limits.upload_bytes if is_upload else _MAX_JSON_BYTES
        channel = _LimitedChannel(receive, send, max_bytes, self.limits.stall_timeout)
        try:
            self._check_authorization(headers, scope["path"])
            _check_size(declared_bytes or 0, max_bytes)
            if is_upload:
                self._check_capacity(is_large)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            return await response(scope, receive, channel.send)
        self.active_count += is_upload
        self.large_count += is_large
        try:
            with channel.cancel_scope, suppress(ClientDisconnect):
                await self.app(scope, channel.receive, channel.send)
        finally:
            self.active_count -= is_upload
            self.large_count -= is_large

    def _check_capacity(self, is_large: bool) -> None:
        if self.active_count >= self.limits.requests or (
            is_large and self.large_count >= self.limits.large_requests
        ):
            raise HTTPException(
                503, "The server is busy. Try again in a moment.", {"Retry-After": "1"}
            )

    def _check_authorization(self, headers: Headers, path: str) -> None:
        host = headers.get("host", "")
        origin = headers.get("origin")
        host_name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        # Without a token, a foreign Host is how a web page would reach this port by DNS rebinding.
        if self.token is None and not is_loopback(host_name):
            raise HTTPException(403, "The Host header must name this machine.")
        if origin is not None and origin.partition("://")[2] != host:
            raise HTTPException(403, "Requests from other web pages are refused.")
        if self.token is None or not path.startswith("/api/"):
            return
        authorization = headers.get("authorization", "")
        if not hmac.compare_digest(authorization.encode(), f"Bearer {self.token}".encode()):
            problem = "The token is wrong." if authorization else "This server needs its token."
            raise HTTPException(
                401,
                f"{problem} Send it as 'Authorization: Bearer TOKEN'.",
                {"WWW-Authenticate": "Bearer"},
            )


class _LimitedChannel:
    """One request's `receive` and `send`, with the size limit and the stall timeout."""

    def __init__(self, receive: Receive, send: Send, max_bytes: int, stall_timeout: float) -> None:
        self.cancel_scope = anyio.CancelScope()
        self._receive = receive
        self._send = send
        self._max_bytes = max_bytes
        self._stall_timeout = stall_timeout
        self._is_body_complete = False
        self._received_bytes = 0
        self._bytes_at_last_progress = 0
        self._stalled_seconds = 0.0

    async def receive(self) -> Message:
        if self._is_body_complete:
            return await self._receive()
        start_time = anyio.current_time()
        try:
            with anyio.fail_after(self._stall_timeout - self._stalled_seconds):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(
                408,
                f"The upload stalled for {self._stall_timeout:g} seconds.",
                {"Connection": "close"},
            ) from None
        self._is_body_complete = not message.get("more_body", False)
        self._received_bytes += len(message.get("body", b""))
        self._stalled_seconds += anyio.current_time() - start_time
        if self._received_bytes - self._bytes_at_last_progress >= _MIN_PROGRESS_BYTES:
            self._bytes_at_last_progress = self._received_bytes
            self._stalled_seconds = 0.0
        _check_size(self._received_bytes, self._max_bytes)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(_SECURITY_HEADERS)
        # A client that stops reading its response would hold its slot too.
        with anyio.move_on_after(4 * self._stall_timeout) as timeout:
            await self._send(message)
        if timeout.cancelled_caught:
            self.cancel_scope.cancel()


def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(413, f"The upload is past the limit of {max_bytes >> 20} MB.")
