"""Checks the key and the password, remembers logins, and slows down whoever guesses."""

import base64
import hmac
import math
import secrets
import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping

from starlette.requests import Request

from api.errors import ApiError
from api.keys import check_key, digest, has_key, offered_keys
from hosting.settings import Settings
from server.addresses import visitor_at
from server.headers import is_own_page

LOGIN_SECONDS = 7 * 24 * 3600
WRONG_PASSWORDS, WRONG_PASSWORD_SECONDS = 10, 60  # from one visitor
_MOST_REMEMBERED = 10_000  # logins, and visitors who were wrong; past it the oldest are forgotten


class Guard:
    """One for the page and the API together. Call it on the event loop only. A refusal is an `ApiError`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._logins: OrderedDict[bytes, float] = OrderedDict()  # a token's digest: when it expires
        self._mistakes: OrderedDict[str, deque[float]] = OrderedDict()  # a visitor: when they were last wrong

    def check_api(self, request: Request) -> None:
        """The key if there is one, and otherwise whatever opens the page."""
        if self._settings.api_key:
            check_key(request.headers, self._settings.api_key)
        else:
            self.check_page(request)

    def check_page(self, request: Request) -> None:
        """The key is good here too, since Gradio's clients reach their endpoints through the page's routes."""
        key = self._settings.api_key
        if self._settings.auth is None or self._is_logged_in(request) or (key and has_key(request.headers, key)):
            return
        if not (offered := _offered_passwords(request.headers)):
            raise _unauthorised(
                "This server needs a login. Send USER:PASSWORD as the API key, or as Basic credentials."
            )
        self._check_password(request, offered)

    def log_in(self, request: Request, user: str, password: str) -> str:
        """A token for the cookie."""
        self._check_password(request, [f"{user}:{password}"])
        token = secrets.token_urlsafe(32)
        self._logins[digest(token)] = time.time() + LOGIN_SECONDS
        if len(self._logins) > _MOST_REMEMBERED:
            self._logins.popitem(last=False)
        return token

    def log_out(self, request: Request) -> None:
        self._logins.pop(digest(request.cookies.get(cookie_name(request), "")), None)

    def _is_logged_in(self, request: Request) -> bool:
        """A browser may add the cookie to what another page sends, so it counts only from ours."""
        expiry = self._logins.get(digest(request.cookies.get(cookie_name(request), "")), 0)
        return time.time() < expiry and is_own_page(request.headers)

    def _check_password(self, request: Request, offered: Iterable[str]) -> None:
        """Past the limit nothing is compared: a right guess that got through would make the wait pointless."""
        visitor, now = visitor_at(request.client.host if request.client else ""), time.monotonic()
        mistakes = self._mistakes.get(visitor) or deque(maxlen=WRONG_PASSWORDS)
        if len(mistakes) == WRONG_PASSWORDS and (wait := math.ceil(mistakes[0] + WRONG_PASSWORD_SECONDS - now)) > 0:
            message = f"Too many wrong passwords. Try again in {wait} s."
            raise ApiError(429, message, code="rate_limit_exceeded", headers={"Retry-After": str(wait)})
        right = digest(":".join(self._settings.auth or ()))
        if any(hmac.compare_digest(digest(text), right) for text in offered):
            return
        mistakes.append(now)
        self._mistakes[visitor] = mistakes
        self._mistakes.move_to_end(visitor)
        if len(self._mistakes) > _MOST_REMEMBERED:
            self._mistakes.popitem(last=False)
        raise _unauthorised("The user name or the password is wrong.")


def cookie_name(request: Request) -> str:
    """Browsers share a machine's cookies between its ports, so two servers need two names."""
    return f"terrarium-login-{request.scope['server'][1]}"


def _offered_passwords(headers: Mapping[str, str]) -> list[str]:
    """Each as USER:PASSWORD. Anything else, such as a client's placeholder key, is no guess."""
    offered = [_text(key.encode("latin-1")) for key in offered_keys(headers)]
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            offered.append(_text(base64.b64decode(token)))
        except ValueError:
            raise _unauthorised("The Basic credentials are not valid Base64.") from None
    return [text for text in offered if ":" in text]


def _text(credentials: bytes) -> str:
    """Browsers and curl send UTF-8, and `requests` Latin-1."""
    try:
        return credentials.decode()
    except UnicodeDecodeError:
        return credentials.decode("latin-1")


def _unauthorised(message: str) -> ApiError:
    return ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
