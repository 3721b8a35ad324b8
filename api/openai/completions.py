"""POST /v1/completions: raw prompts, and the scoring that evaluation harnesses do through `echo`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from itertools import product

from fastapi import APIRouter, Response

from api.call import ThisCall
from api.errors import ApiError
from api.openai.logprobs import CompletionLogprobs
from api.openai.replies import Kind, check_held_logprobs, respond
from api.openai.requests import CompletionRequest
from api.prompts import RawPrompt, fit_raw
from api.route import Route
from api.streams import Json
from engines import Delta, Engine, Sampling, TokenLogprob, Usage
from hosting.offload import offload

router = APIRouter(route_class=Route)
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

    fit = partial(fit_raw, engine, max_tokens=max_tokens, trim=call.settings.trim_prompts)
    prompts = [await call.offload(partial(fit, prompt)) for prompt in sent]
    if echoed is not None:
        _check_echo_size(sum(len(prompt.ids) for prompt in prompts) * request.n * (echoed + 1))
    if max_tokens != 0:
        check_held_logprobs(call, request, engine.info, samplings * len(prompts))

    def choice(prompt: RawPrompt, sampling: Sampling) -> _Choice:
        deltas = _score(engine, prompt, sampling) if max_tokens == 0 else engine.astream(prompt.content, sampling)
        return _Choice(engine, prompt, request, deltas)

    choices = [await call.offload(partial(choice, *pair)) for pair in product(prompts, samplings)]
    return await respond(call, request, _KIND, choices, truncated=any(prompt.truncated for prompt in prompts))


def _check_echo_size(count: int) -> None:
    if count > MAX_ECHOED_LOGPROBS:
        message = (
            f"This request would echo {count:,} log-probabilities, and the limit is {MAX_ECHOED_LOGPROBS:,}. "
            "Send fewer prompts at a time, or lower `logprobs`."
        )
        raise ApiError(400, message, code="invalid_value", param="logprobs")


async def _score(engine: Engine, prompt: RawPrompt, sampling: Sampling) -> AsyncGenerator[Delta, None]:
    """A reply of no tokens."""
    scores: list[TokenLogprob] = []
    if sampling.prompt_logprobs is not None:
        score = partial(engine.ascore, prompt.content, alternatives=sampling.prompt_logprobs)
        async with aclosing(await offload(score)) as chunks:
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
