"""What `static/chat_library.js` asks of the server. Nothing is kept here: the browser stores the chats."""

import base64
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from evaluation.user_files import UserFileError
from hosting.conversation import Conversation, Text
from hosting.limits import LimitError, Limits
from ui.chat.files import read_chats
from ui.kit.turn_view import TurnView


class _File(BaseModel):
    name: Text
    data: str  # base64. An upload would put the file in Gradio's cache, which is served to whoever knows the path.


def saved_chat_functions(limits: Limits) -> list[Callable[..., Any]]:
    """Gradio runs each in a thread. A failure is answered with {"refusal"}."""

    def draw_turns(record: Any) -> dict[str, Any]:
        try:
            conversation = Conversation.model_validate(record)
            # Its last turn may have taken a chat past the limit, and it can still be read.
            limits.check_history(Conversation(turns=conversation.turns[:-1]).characters())
        except LimitError as error:
            return {"refusal": str(error)}
        except ValueError:
            return {"refusal": "This chat is damaged, or was saved by a newer release. Export all still includes it."}
        return {"turns": [TurnView(turn).render() for turn in conversation.turns]}

    def import_chats(file: Any) -> dict[str, Any]:
        try:
            sent = _File.model_validate(file)
            chats = read_chats(base64.b64decode(sent.data), sent.name[:100], limits)
        except UserFileError as error:
            return {"refusal": str(error)}
        except ValueError:
            return {"refusal": "The file did not arrive whole. Try again."}
        return {
            "chats": [
                {"title": chat.title, "setup": chat.setup, "turns": chat.conversation.model_dump(mode="json")["turns"]}
                for chat in chats
            ],
            "joined": sum(chat.joined_messages for chat in chats),
        }

    return [draw_turns, import_chats]
