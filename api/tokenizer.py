"""The tokenizer routes of lm-evaluation-harness. They carry no model name, so they live under /models/{id}."""

import asyncio

from fastapi import APIRouter

from api.call import ThisCall
from api.fields import Body, TokenIds
from api.streams import Json

router = APIRouter()


class TokenizeRequest(Body):
    prompt: str
    add_special_tokens: bool = True


class DetokenizeRequest(Body):
    tokens: TokenIds


@router.get("/tokenizer_info")
async def tokenizer_info(call: ThisCall) -> Json:
    engine = await call.engine()
    info = engine.info

    def spelling(token_id: int | None) -> str | None:
        return None if token_id is None else engine.decode([token_id], keep_special=True)

    return {
        "eos_token": spelling(info.end_token_id),
        "bos_token": spelling(info.start_token_id),
        "pad_token": None,
        "chat_template": info.chat_template,
        "model_max_length": info.context_length,
    }


@router.post("/tokenize")
async def tokenize(request: TokenizeRequest, call: ThisCall) -> Json:
    """Text that spells a special token becomes that token."""
    engine = await call.engine()
    tokens = await asyncio.to_thread(engine.encode, request.prompt, add_start=request.add_special_tokens)
    return {"tokens": tokens, "count": len(tokens)}


@router.post("/detokenize")
async def detokenize(request: DetokenizeRequest, call: ThisCall) -> Json:
    """Special tokens are kept."""
    engine = await call.engine()
    return {"prompt": await asyncio.to_thread(engine.decode, request.tokens, keep_special=True)}
