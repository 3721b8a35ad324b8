"""What `static/chat_library.js` asks of the server. Nothing is kept here: the browser stores the chats."""

import base64
import json
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

from engines import RequestError
from hosting.conversation import Conversation, Text
from hosting.limits import Limits
from ui.chat.files import read_chats
from ui.kit.calls import heavy_call
from ui.kit.markup import Budget
from ui.kit.turn_view import TurnView

MARKDOWN_STEPS = 400_000  # for a whole chat: about three times what a million characters of prose take


class _File(BaseModel):
    name: Text
    data: str  # base64. An upload would put the file in Gradio's cache, which is served to whoever knows the path.


def saved_chat_functions(limits: Limits) -> list[Callable[..., Any]]:
    def draw_turns(record: object) -> Iterator[str]:
        try:
            turns = Conversation.model_validate(record).turns
        except ValueError:
            damaged = "This chat is damaged, or was saved by a newer release. Export all still includes it."
            raise RequestError(damaged) from None
        # Its last turn may have taken a chat past the limit, and it can still be read.
        limits.check_history(Conversation(turns=turns[:-1]).characters())
        budget = Budget(MARKDOWN_STEPS)
        yield '{"turns": ['
        for index, turn in enumerate(turns):
            yield "," * bool(index) + json.dumps(TurnView(budget).render(turn), ensure_ascii=False)
        yield "]}"

    def import_chats(file: object) -> Iterator[str]:
        try:
            sent = _File.model_validate(file)
            data = base64.b64decode(sent.data)
        except ValueError:
            raise RequestError("The file did not arrive whole. Try again.") from None
        joined = 0
        yield '{"chats": ['
        for index, chat in enumerate(read_chats(data, sent.name[:100], limits)):
            joined += chat.joined_messages
            yield "," * bool(index) + chat.model_dump_json(include={"title", "setup", "turns"})
        yield f'], "joined": {joined}}}'

    return [heavy_call(draw_turns), heavy_call(import_chats)]
