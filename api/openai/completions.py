"""POST /v1/completions: raw prompts, and the scoring that evaluation harnesses do through `echo`."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from fastapi import APIRouter, Response

from api.call import ThisCall
from api.errors import ApiError
from api.openai.logprobs import CompletionLogprobs
from api.openai.replies import Kind, respond
from api.openai.requests import CompletionRequest
from api.prompts import RawPrompt, fit_raw
from api.streams import Json
from engines import Delta, Engine, Sampling, TokenLogprob, Usage

router = APIRouter()
_KIND = Kind("cmpl", "text_completion", "text_completion")
MAX_ECHOED_LOGPROBS = 300_000


@router.post("/v1/completions")
async def create_completion(request: CompletionRequest, call: ThisCall) -> Response:
    sent, max_tokens = request.prompts(), request.max_completion_tokens or request.max_tokens
    if max_tokens == 0 and not request.echo:
        raise ApiError(400, "max_tokens may be 0 only with `echo`.", code="invalid_value", param="max_tokens")
    echoed = request.logprobs if request.echo else None
    samplings = request.samplings(max_tokens=max_tokens or None, logprobs=request.logprobs, prompt_logprobs=echoed)
    engine = await call.engine(request.model, whole=not request.stream)

    def prepare() -> tuple[list[_Choice], bool]:
        prompts = [fit_raw(engine, prompt, max_tokens, trim=call.settings.trim_prompts) for prompt in sent]
        if echoed is not None:
            _check_echo_size(sum(len(prompt.ids) for prompt in prompts) * request.n * (echoed + 1))
        start = _score if max_tokens == 0 else _generate
        choices = [
            _Choice(engine, prompt, request, start(engine, prompt, sampling))
            for prompt in prompts
            for sampling in samplings
        ]
        return choices, any(prompt.truncated for prompt in prompts)

    choices, truncated = await asyncio.to_thread(prepare)
    return await respond(call, request, _KIND, choices, truncated=truncated)


def _check_echo_size(count: int) -> None:
    if count > MAX_ECHOED_LOGPROBS:
        message = (
            f"This request would echo {count:,} log-probabilities, and the limit is {MAX_ECHOED_LOGPROBS:,}. "
            "Send fewer prompts at a time, or lower `logprobs`."
        )
        raise ApiError(400, message, code="invalid_value", param="logprobs")


def _generate(engine: Engine, prompt: RawPrompt, sampling: Sampling) -> AsyncGenerator[Delta, None]:
    return engine.astream(prompt.content, sampling)


async def _score(engine: Engine, prompt: RawPrompt, sampling: Sampling) -> AsyncGenerator[Delta, None]:
    """A reply of no tokens."""
    scores: list[TokenLogprob] = []
    if sampling.prompt_logprobs is not None:
        async with aclosing(engine.ascore(prompt.content, alternatives=sampling.prompt_logprobs)) as chunks:
            async for chunk in chunks:
                scores += chunk
    yield Delta("", (), "length", Usage(len(prompt.ids), 0, 0), prompt_logprobs=tuple(scores))


class _Choice:
    def __init__(
        self, engine: Engine, prompt: RawPrompt, request: CompletionRequest, deltas: AsyncGenerator[Delta, None]
    ) -> None:
        self.deltas = deltas
        self._text = engine.decode(prompt.ids, keep_special=True) if prompt.text is None else prompt.text
        self._logprobs = None if request.logprobs is None else CompletionLogprobs(engine, prompt.ids, self._text)
        self._echo_due = request.echo

    def whole(self, deltas: Sequence[Delta]) -> Json:
        echo, self._echo_due = self._echo_due, False
        tokens = [token for delta in deltas for token in delta.logprobs]
        echoed = deltas[0].prompt_logprobs if echo else None
        return {
            "text": (self._text if echo else "") + "".join(delta.text for delta in deltas),
            "logprobs": self._logprobs.describe(tokens, echoed) if self._logprobs else None,
            "finish_reason": deltas[-1].finish_reason,
        }

    def opening(self) -> list[Json]:
        return []

    def chunks(self, delta: Delta) -> list[Json]:
        chunk = self.whole([delta])
        return [chunk] if any(chunk.values()) else []
