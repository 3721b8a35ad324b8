"""The tokenizer routes of lm-evaluation-harness. They carry no model name, so they live under /models/{id}."""

from fastapi import APIRouter, Response
from pydantic_core import to_json

from api.call import ThisCall
from api.fields import Body, TokenIds
from api.route import Route
from api.streams import Json
from engines import RequestError

router = APIRouter(route_class=Route)


class TokenizeRequest(Body):
    prompt: str
    add_special_tokens: bool = True


class DetokenizeRequest(Body):
    tokens: TokenIds


@router.get("/tokenizer_info")
async def tokenizer_info(call: ThisCall) -> Json:
    engine = await call.tokenizer()
    info = engine.info
    if "tokenizer" not in info.capabilities:
        raise RequestError(f"{call.entry().name} runs on another server, and does not show its tokenizer.")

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
async def tokenize(request: TokenizeRequest, call: ThisCall) -> Response:
    """Text that spells a special token becomes that token."""
    engine = await call.tokenizer()

    def answer() -> Response:
        tokens = engine.encode(request.prompt, add_start=request.add_special_tokens)
        return Response(to_json({"tokens": tokens, "count": len(tokens)}), media_type="application/json")

    return await call.offload(answer)


@router.post("/detokenize")
async def detokenize(request: DetokenizeRequest, call: ThisCall) -> Json:
    """Special tokens are kept."""
    engine = await call.tokenizer()
    return {"prompt": await call.offload(lambda: engine.decode(request.tokens, keep_special=True))}
