"""A Content-Security-Policy header: a second guard, behind escaping, against text that makes browsers fetch things."""

from collections.abc import Collection

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "  # Gradio evaluates inline scripts
    "frame-src 'none'; object-src 'none'; form-action 'self'"
)
_LOCAL_PAGES = ("'self'", "http://localhost:*", "http://127.0.0.1:*")  # such as a notebook


class ContentPolicy:
    """ASGI middleware. The page may ask nothing of another server."""

    def __init__(self, app: ASGIApp, *, private: bool, allowed_origins: Collection[str]) -> None:
        self._app = app
        # Only a private page can add models, so only there could a site that frames it gain from a misled click.
        framing = f"; frame-ancestors {' '.join((*_LOCAL_PAGES, *allowed_origins))}" if private else ""
        self._header = (b"content-security-policy", (_POLICY + framing).encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), self._header]
            await send(message)

        await self._app(scope, receive, send_with_policy)
