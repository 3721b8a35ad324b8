"""How much a visitor may ask of the server. The browser's checks can be skipped, so handlers apply these."""

from dataclasses import dataclass


class LimitError(ValueError):
    """A request is past a limit. The message is written for the visitor."""


@dataclass(frozen=True)
class Limits:
    message_characters: int = 20_000
    history_characters: int = 1_000_000
    upload_bytes: int = 2_000_000  # an imported conversation, a text to score, a prompt set
    body_bytes: int = 2_000_000  # of an API request
    running_events: int = 256  # replies and other page events in progress, over all visitors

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
