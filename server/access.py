"""Who may make a request: the name, the origin, the key or login, and which of Gradio's routes are open.

`check` raises an `ApiError`, or returns an answer of our own, or None to let the request through.
"""

import logging
import re
from collections.abc import Callable
from urllib.parse import parse_qsl, quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from api.errors import ApiError
from api.keys import check_key
from hosting.privacy import is_forwarded
from hosting.public_address import PublicAddress
from hosting.settings import Settings
from server.guard import LOGIN_SECONDS, Guard, cookie_name
from server.headers import check_host, check_origin

log = logging.getLogger(__name__)

# Gradio's own files, which the login page needs too, and the call that Gradio makes to itself as it starts.
_OPEN = re.compile(
    r"/((assets|static|svelte)/.+|theme\.css|favicon\.ico|robots\.txt|manifest\.json|gradio_api/startup-events)"
)
# Every other route is closed, so that none that reads, stores or fetches files is open, in this release or the next.
_USED = re.compile(
    r"/(config|page/.+|gradio_api/(info|openapi\.json|app_id|cancel|reset|component_server|(queue|call|run|api|heartbeat)/.+))?/?"
)
_GRADIO_ENDPOINT = re.compile(r"/gradio_api/(call|run|api)/(v2/)?(chat|complete)/?")
# A second guard, behind escaping, against text that makes browsers fetch things. Gradio evaluates inline scripts.
_CONTENT_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-src 'none'; object-src 'none'; "
    "form-action 'self'"
)
_LOCAL_PAGES = ("'self'", "http://localhost:*", "http://127.0.0.1:*")  # such as a notebook
_NO_CACHE = {"Cache-Control": "no-store"}

#: Takes the query to go on to, the user name to show and what went wrong.
LoginPage = Callable[[str, str, str], str]


class ApiAccess:
    def __init__(self, settings: Settings, guard: Guard) -> None:
        self._settings, self._guard = settings, guard

    def headers(self, request: Request) -> dict[str, str]:
        """What a browser needs to hand a response to a page, if that page may call at all."""
        try:
            check_origin(request.headers, self._settings.allowed_origins)
            origin = request.headers["origin"]
        except (ApiError, KeyError):
            return {}
        return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "Retry-After", "Vary": "Origin"}

    def check(self, request: Request) -> ASGIApp | None:
        if self._settings.private and not self._settings.api_key:  # no outsider's page has the key
            check_host(request.headers)
        check_origin(request.headers, self._settings.allowed_origins)
        if request.method == "OPTIONS" and "access-control-request-method" in request.headers:
            allowed = {
                "Access-Control-Allow-Methods": "GET, POST",
                "Access-Control-Allow-Headers": request.headers.get("access-control-request-headers", ""),
                "Access-Control-Max-Age": "600",
            }
            return Response(status_code=204, headers=allowed)
        if request.scope["path"] != "/health":
            self._guard.check_api(request)
        return None


class PageAccess:
    """Gradio's own `auth` leaves some of its routes open, and cannot be told about our key."""

    def __init__(self, settings: Settings, guard: Guard, address: PublicAddress, login_page: LoginPage) -> None:
        self._settings, self._guard, self._address, self._login_page = settings, guard, address, login_page
        self._told_of_proxy = False

    def headers(self, request: Request) -> dict[str, str]:
        """Only a private page can add models, so only there could a site that frames it gain from a misled click."""
        framing = f"; frame-ancestors {' '.join((*_LOCAL_PAGES, *self._settings.allowed_origins))}"
        return {"Content-Security-Policy": _CONTENT_POLICY + (framing if self._settings.private else "")}

    def check(self, request: Request) -> ASGIApp | None:
        path, headers = request.scope["path"], request.headers
        if self._settings.private:
            check_host(headers)
            self._notice_proxy(request)
        check_origin(headers, self._settings.allowed_origins)
        if _OPEN.fullmatch(path):
            return None
        if path in ("/login", "/logout"):
            if request.method != "POST" or not self._settings.auth:
                return RedirectResponse("./", 303)
            return self._log_in if path == "/login" else self._log_out(request)
        try:
            self._guard.check_page(request)
        except ApiError:
            if path != "/":
                raise
            # Not a 401, which a platform's health check would take for a failed start.
            query = request.scope["query_string"].decode(errors="replace")
            return HTMLResponse(self._login_page(query, "", ""), headers=_NO_CACHE)
        if request.method == "POST" and _GRADIO_ENDPOINT.fullmatch(path):  # through the queue, their handler checks
            check_key(headers, self._settings.api_key)
        if not _USED.fullmatch(path):
            if path.startswith(("/gradio_api/", "/monitoring")):
                raise ApiError(403, "This route of Gradio's is closed.")
            raise ApiError(404, "Not Found")
        if self._address.url and self._address.host in (headers.get("host"), headers.get("x-forwarded-host")):
            request.scope["root_path"] = self._address.url  # or Gradio guesses the scheme, and misses a path prefix
        return None

    def _notice_proxy(self, request: Request) -> None:
        if not self._told_of_proxy and is_forwarded(request.headers):
            self._told_of_proxy = True
            log.warning(
                "A request came through a proxy. Its visitors cannot add models, but the limits for a public server "
                "are off. Start Terrarium with --public-url to turn them on."
            )

    async def _log_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await (request := Request(scope, receive)).body()
        form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        await self._answer_form(request, form)(scope, receive, send)

    def _answer_form(self, request: Request, form: dict[str, str]) -> Response:
        """Our form sends `next`. Gradio's Python client posts here too, and takes a redirect for a failure."""
        user = form.get("username", "").strip()
        try:
            token = self._guard.log_in(request, user, form.get("password", ""))
        except ApiError as refusal:
            page = self._login_page(form.get("next", ""), user, str(refusal))
            return HTMLResponse(page, refusal.status, {**(refusal.headers or {}), **_NO_CACHE})
        response: Response = JSONResponse({"success": True})
        if "next" in form:  # only ever a query, so that the form cannot lead to another site
            response = RedirectResponse(f"./?{quote(form['next'], safe='%&=+')}".removesuffix("?"), 303)
        return self._with_cookie(response, request, token, LOGIN_SECONDS)

    def _log_out(self, request: Request) -> Response:
        self._guard.log_out(request)
        return self._with_cookie(RedirectResponse("./", 303), request, "", 0)

    def _with_cookie(self, response: Response, request: Request, token: str, seconds: int) -> Response:
        secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
        if secure and self._settings.on_space:  # the hub shows a Space in a frame, on another site
            reach = "SameSite=None; Secure; Partitioned"
        else:
            reach = "SameSite=Lax; Secure" if secure else "SameSite=Lax"
        response.headers["Set-Cookie"] = f"{cookie_name(request)}={token}; Max-Age={seconds}; Path=/; HttpOnly; {reach}"
        return response
