"""The exact prompt that a chat would send. No Gradio here."""

import asyncio
from typing import Any

from engines import Engine, ModelPool
from hosting.conversation import Conversation
from hosting.generation import loaded, reply_reserve
from ui.kit.turns import ModelChoice
from ui.playground.tokens import TokenWriter, require_local


async def describe_prompt(
    pool: ModelPool, choice: ModelChoice, conversation: Conversation, message: str
) -> dict[str, Any]:
    """Raises `EngineError` where the chat itself would fail."""
    require_local(pool.catalog[choice.model_id])
    with pool.lease(choice.model_id) as lease:
        engine = await loaded(lease)
        return await asyncio.to_thread(_describe, engine, choice, conversation, message)


def _describe(engine: Engine, choice: ModelChoice, conversation: Conversation, message: str) -> dict[str, Any]:
    info, writer = engine.info, TokenWriter(engine, hide_start=False)
    reserve = reply_reserve(info.context_length, choice.sampling.over(info.defaults).max_tokens)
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
