"""The exact prompt that a chat would send. No Gradio here."""

import asyncio
from typing import Any

from engines import Engine, ModelPool
from ui.conversation import Conversation
from ui.playground.tokens import TokenWriter
from ui.turns import LOAD_POLL_SECONDS, REPLY_SHARE, ModelChoice


async def describe_prompt(
    pool: ModelPool, choice: ModelChoice, conversation: Conversation, message: str
) -> dict[str, Any]:
    """Raises `EngineError` where the chat itself would fail."""
    with pool.lease(choice.model_id) as lease:
        while not lease.ready():
            await asyncio.sleep(LOAD_POLL_SECONDS)
        return await asyncio.to_thread(_describe, lease.engine(), choice, conversation, message)


def _describe(engine: Engine, choice: ModelChoice, conversation: Conversation, message: str) -> dict[str, Any]:
    info, writer = engine.info, TokenWriter(engine, hide_start=False)
    max_tokens = choice.sampling.over(info.defaults).max_tokens
    reserve = max(1, min(max_tokens or info.context_length, int(info.context_length * REPLY_SHARE)))
    fit = engine.fit(conversation.prompt_for(message), reserve, chat_format=choice.chat_format)
    ids = engine.prompt_ids(fit.messages, chat_format=choice.chat_format)
    return {
        "model": choice.model_id,
        "text": engine.decode(ids, keep_special=True),
        "tokens": [writer.write(token) | {"control": writer.is_control(token)} for token in ids],
        "context": info.context_length,
        "dropped_messages": fit.dropped_messages,
        "dropped_characters": fit.dropped_characters,
    }
