"""The exact prompt that a chat would send. No Gradio here."""

from typing import Any

from engines import Engine
from hosting.conversation import Conversation
from hosting.generation import reply_reserve
from ui.kit.turns import ModelChoice, fit_turn
from ui.playground.tokens import TokenWriter


def describe_prompt(
    engine: Engine, choice: ModelChoice, conversation: Conversation, message: str, prefix: str = ""
) -> dict[str, Any]:
    """Raises `EngineError` where the chat would."""
    info, writer = engine.info, TokenWriter(engine, hide_start=False)
    reserve = reply_reserve(info.context_length, choice.sampling.over(info.defaults).max_tokens)
    options = choice.options(info, prefix)
    fit = fit_turn(engine, conversation.prompt_for(message), prefix, reserve, options)
    ids = engine.prompt_ids(fit.messages, **options)
    return {
        "model": choice.model_id,
        "text": engine.decode(ids, keep_special=True),
        "tokens": [writer.write(token) | {"control": writer.is_control(token)} for token in ids],
        "context": info.context_length,
        "dropped_messages": fit.dropped_messages,
        "dropped_characters": fit.dropped_characters,
    }
