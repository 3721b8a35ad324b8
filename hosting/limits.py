"""How much a visitor may ask of the server. The browser's checks can be skipped, so handlers apply these."""

from dataclasses import dataclass, replace

OFF = 0


class LimitError(ValueError):
    """A request is past a limit. The message is written for the visitor."""


@dataclass(frozen=True)
class Traffic:
    """The limits whose defaults depend on whether strangers can reach the server."""

    waiting_requests: int  # 0: there is no queue
    # Each of these may be OFF.
    reply_tokens: int
    wait_seconds: int  # of an API request, whose client cannot see the queue
    visitor_places: int  # of the running ones
    requests_per_minute: int  # of one visitor


# A share link's relay gives up on a response whose headers take 60 seconds.
PUBLIC = Traffic(waiting_requests=64, reply_tokens=2048, wait_seconds=45, visitor_places=4, requests_per_minute=60)
PRIVATE = Traffic(waiting_requests=512, reply_tokens=OFF, wait_seconds=OFF, visitor_places=OFF, requests_per_minute=OFF)


@dataclass(frozen=True)
class Limits:
    message_characters: int = 20_000
    history_characters: int = 1_000_000
    upload_bytes: int = 2_000_000  # an imported conversation, a text to score, a prompt set
    body_bytes: int = 2_000_000  # of an API request
    running_events: int = 256  # page events in progress, besides those that have a slot or wait for one
    page_sessions: int = 2_000  # open pages whose state Gradio remembers
    running_requests: int = 16  # slots: replies and scorings in progress, over all models
    stall_seconds: float = 30  # how long a client may keep the server waiting, to send or to read
    # As in `Traffic`. None takes the default for a public server or a private one.
    waiting_requests: int | None = None
    reply_tokens: int | None = None
    wait_seconds: int | None = None
    visitor_places: int | None = None
    requests_per_minute: int | None = None

    @property
    def page_body_bytes(self) -> int:
        """A file travels inside a page's request, as base64."""
        return self.body_bytes + 2 * self.upload_bytes

    def traffic(self, *, public: bool) -> Traffic:
        chosen = {name: value for name in vars(PUBLIC) if (value := getattr(self, name)) is not None}
        return replace(PUBLIC if public else PRIVATE, **chosen)

    def check_message(self, text: str, what: str = "message") -> None:
        if len(text) > self.message_characters:
            raise LimitError(
                f"This {what} has {len(text):,} characters, and the limit is {self.message_characters:,}. "
                "Shorten it and send again."
            )

    def check_history(self, characters: int) -> None:
        if characters > self.history_characters:
            raise LimitError(
                f"This conversation has passed the limit of {self.history_characters:,} characters. Start a new chat."
            )
