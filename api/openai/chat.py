"""POST /v1/chat/completions."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from functools import partial

from fastapi import APIRouter, Response

from api.call import ThisCall
from api.openai.logprobs import ChatLogprobs
from api.openai.replies import Kind, check_held_logprobs, respond
from api.openai.requests import ChatRequest
from api.prompts import fit_conversation
from api.route import Route
from api.streams import Json
from engines import Delta

router = APIRouter(route_class=Route)
_KIND = Kind("chatcmpl", "chat.completion", "chat.completion.chunk")


@router.post("/v1/chat/completions")
async def create_chat_completion(request: ChatRequest, call: ThisCall) -> Response:
    max_tokens, chat_format = request.max_completion_tokens or request.max_tokens, request.chat_format
    samplings = request.samplings(max_tokens=max_tokens, logprobs=request.alternatives())
    engine = await call.engine(request.model, whole=not request.stream)

    check_held_logprobs(call, request, engine.info, samplings)
    fit = partial(fit_conversation, engine, request.messages, max_tokens, chat_format, trim=call.settings.trim_prompts)
    messages, truncated = await call.offload(fit)
    starts_text = (chat_format or engine.info.chat_formats[0]) != "continue"
    choices = [
        _Choice(
            await call.offload(partial(engine.astream, messages, sampling, chat_format=chat_format)),
            ChatLogprobs(engine, starts_text=starts_text) if request.logprobs else None,
        )
        for sampling in samplings
    ]
    return await respond(call, request, _KIND, choices, truncated=truncated)


@dataclass
class _Choice:
    deltas: AsyncGenerator[Delta, None]
    logprobs: ChatLogprobs | None

    def whole(self, deltas: Sequence[Delta]) -> Json:
        tokens = (token for delta in deltas for token in delta.logprobs)
        return {
            "message": {"role": "assistant", "content": "".join(delta.text for delta in deltas), "refusal": None},
            "logprobs": self.logprobs.describe(tokens) if self.logprobs else None,
            "finish_reason": deltas[-1].finish_reason,
        }

    def opening(self) -> list[Json]:
        return [_chunk({"role": "assistant", "content": ""})]

    def chunks(self, delta: Delta) -> list[Json]:
        """The finish reason has a chunk of its own, since some clients ignore text that comes with it."""
        logprobs = self.logprobs.describe(delta.logprobs) if self.logprobs else None
        chunks = [_chunk({"content": delta.text}, logprobs)] if delta.text or (logprobs and logprobs["content"]) else []
        return [*chunks, _chunk({}, finish_reason=delta.finish_reason)] if delta.finish_reason else chunks


def _chunk(delta: Json, logprobs: Json | None = None, finish_reason: str | None = None) -> Json:
    return {"delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
