"""The flags that say how much visitors may ask of the server."""

from collections.abc import Mapping
from typing import Any

from cli.options import Option, whole_number
from hosting.limits import Limits

OPTIONS = (
    Option(
        "--message-limit",
        "N",
        whole_number(Limits.history_characters),
        f"most characters in a message or a system prompt (default: {Limits.message_characters})",
    ),
)


def chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Settings` that these flags set."""
    return {"limits": Limits(message_characters=given.get("message_limit", Limits.message_characters))}
