"""Who may ask, and how much: checked before a request's body is parsed."""

import hmac
import ipaddress
from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

MAX_BODY_BYTES = 4 * 2**20


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _BoundedRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            too_large = HTTPException(413, f"the body is larger than {MAX_BODY_BYTES:,} bytes")
            if int(self.headers.get("content-length", 0)) > MAX_BODY_BYTES:
                raise too_large
            body = bytearray()
            async for chunk in self.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
            self._body = bytes(body)
        return self._body

    async def json(self) -> Any:
        # Unlike the standard parser, it refuses endless nesting, huge numbers and broken Unicode as plain bad JSON.
        return orjson.loads(await self.body())


def guarded_route(token: str | None) -> type[APIRoute]:
    class GuardedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guarded(request: Request) -> Response:
                if token:
                    scheme, _, given = request.headers.get("authorization", "").partition(" ")
                    if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token.encode()):
                        raise HTTPException(401, "send the bearer token", {"WWW-Authenticate": "Bearer"})
                elif not is_loopback(request.url.hostname or ""):
                    # A web page can reach loopback under a name of its own.
                    raise HTTPException(403, "without a token, only requests to localhost are answered")
                return await handle(_BoundedRequest(request.scope, request.receive))

            return guarded

    return GuardedRoute
