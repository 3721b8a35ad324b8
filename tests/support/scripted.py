"""The real engine, scheduler and tokenizer over a network that says what it is told to."""

import time

import numpy as np
import tokenizers

from engines import BASE_DEFAULTS, ModelInfo, Sampling
from engines.decoding.scheduler import Scheduler
from engines.local import LocalEngine
from engines.runner import rank
from engines.text.chat_formats import Continuation, Template, Transcript
from engines.text.hub_tokenizer import HubTokenizer
from engines.text.prompts import Prompter

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
START, END = 256, 257


def byte_tokenizer():
    """Each byte is the token of that number; <|im_start|> and <|im_end|> follow."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    printable = {character: ord(character) for character in alphabet if ord(character) < 256}
    others = [byte for byte in range(256) if byte not in printable.values()]
    vocab = printable | dict(zip(alphabet[len(printable) :], others, strict=True))
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return inner


class ScriptedState:
    def __init__(self, ids=()):
        self.ids, self.script = list(ids), None
        self.length = len(self.ids)

    @property
    def nbytes(self):
        return self.length

    def reserve(self, length):
        pass

    def fork(self, length):
        return ScriptedState(self.ids[:length])


class ScriptedRunner:
    """`respond` maps a prompt's ids to the reply's: each an id to insist on, a row of logits, or None for NaN."""

    rewinds = True
    rank = staticmethod(rank)

    def __init__(self, respond, width, end, seconds_per_step=0.0):
        self.respond, self.width, self.end, self.seconds_per_step = respond, width, end, seconds_per_step
        self.steps = 0

    def new_state(self):
        return ScriptedState()

    def step(self, segments):
        self.steps += 1
        time.sleep(self.seconds_per_step)
        rows = []
        for state, ids, outputs, _ in segments:
            state.ids += ids
            state.length += len(ids)
            if outputs:
                state.script = state.script or iter(self.respond(state.ids.copy()))
                rows += [self._logits(next(state.script, self.end)) for _ in range(outputs)]
        return np.array(rows, np.float32).reshape(-1, self.width)

    def _logits(self, wanted):
        if wanted is None:
            return np.full(self.width, np.nan)
        return np.where(np.arange(self.width) == wanted, 1000, 0) if isinstance(wanted, int) else wanted


def engine_over(runner, tokenizer, formats, *, width, stop_ids=(), context_length=2048, **details):
    described = {
        "id": "scripted",
        "kind": "chat" if "template" in formats else "base",
        "reasoning_markers": None,
        "thinking": formats["template"].thinking if "template" in formats else None,
        "chat_template": formats["template"].source if "template" in formats else None,
        "defaults": BASE_DEFAULTS,
        "memory_bytes": 1_000_000,
        **details,
    }
    info = ModelInfo(
        family="scripted",
        architecture="Scripted",
        parameters=1_000_000,
        context_length=context_length,
        vocab_size=tokenizer.size,
        chat_formats=tuple(formats),
        device="cpu",
        precision="float32",
        backend="scripted",
        capabilities=("tokenizer", "logits", "logprobs", "prefix_reuse", "json_schema", "prefill", "tools"),
        end_token_id=next(iter(stop_ids), None),
        **described,
    )
    return LocalEngine(info, Prompter(tokenizer, formats, context_length, width), stop_ids, Scheduler(runner))


def scripted_engine(
    model_id,
    reply,
    *,
    context_length=2048,
    seconds_per_step=0.0,
    kind="chat",
    reasoning_markers=None,
    defaults=None,
    template=CHATML,
):
    """Says `reply`, a string or a function of the prompt's text, a byte at a time. NUL in it gives NaN logits."""
    tokenizer = HubTokenizer("bytes", byte_tokenizer())

    def respond(ids):
        prompt = b"".join(map(tokenizer.token_bytes, ids)).decode(errors="replace")
        return [byte or None for byte in (reply(prompt) if callable(reply) else reply).encode()]

    chat, base = {"template": Template(template, "test")}, {"continue": Continuation(), "transcript": Transcript()}
    if reasoning_markers:
        chat["template"].reasoning_markers = reasoning_markers
    return engine_over(
        ScriptedRunner(respond, tokenizer.size, END, seconds_per_step),
        tokenizer,
        chat if kind == "chat" else base,
        width=tokenizer.size,
        stop_ids={END},
        context_length=context_length,
        id=model_id,
        reasoning_markers=reasoning_markers,
        defaults=(defaults or Sampling()).over(BASE_DEFAULTS),
    )
