"""Where other people reach this server, if the server knows."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit


@dataclass
class PublicAddress:
    """A share link opens, and may close, while the server runs. So keep this object, and not its `url`."""

    url: str | None = None  # with no closing slash
    state: Literal["settled", "opening", "failed"] = "settled"

    @property
    def host(self) -> str | None:
        """As in a Host header."""
        return urlsplit(self.url).netloc if self.url else None
