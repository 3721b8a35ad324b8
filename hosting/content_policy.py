"""A Content-Security-Policy header: a second guard, behind escaping, against text that makes browsers fetch things."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

GRADIO_BUCKET = "https://gradio.s3-us-west-2.amazonaws.com"  # where a shared page gets Gradio's own files


class ContentPolicy:
    """ASGI middleware. Scripts are left alone, because Gradio evaluates inline ones."""

    def __init__(self, app: ASGIApp, *, shared: bool) -> None:
        self._app = app
        sources = "'self' data: blob:" + (f" {GRADIO_BUCKET}" if shared else "")
        policy = f"img-src {sources}; media-src {sources}; frame-src 'none'; object-src 'none'; form-action 'self'"
        self._header = (b"content-security-policy", policy.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), self._header]
            await send(message)

        await self._app(scope, receive, send_with_policy)
