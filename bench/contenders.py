"""The programs that are timed. Each turns a workload into tokens a second."""

import os
import random
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from engines import Catalog, Sampling, load
from engines.machine import compute_threads

STORY = [{"role": "user", "content": "Write a long, detailed essay on the history of gardening."}]


class Workload(NamedTuple):
    streams: int
    prompt: int  # tokens
    steps: int  # decode steps to time; with 0, the prefill is timed instead


DECODE = Workload(streams=1, prompt=16, steps=64)
PREFILL = Workload(streams=1, prompt=512, steps=0)


def _prompts(workload: Workload) -> list[list[int]]:
    """Fresh each time, so that no cache helps."""
    return [random.choices(range(300, 2000), k=workload.prompt) for _ in range(workload.streams)]


class Terrarium:
    """Timed by the reader of the stream, with the model's default sampling and its text."""

    def __init__(self, model: str, **options: Any) -> None:
        self.engine = load(model, **options)
        self._history: list[int] = []

    def rate(self, workload: Workload) -> float:
        for _ in range(20):
            if rate := self._attempt(workload):
                return rate
        raise SystemExit("The model keeps ending its reply before the timed steps are over.")

    def chat_rate(self, tokens: int, settings: Mapping[str, Any] = {}) -> float:
        arrivals = [time.perf_counter() for _ in self.engine.stream(STORY, Sampling(max_tokens=tokens, **settings))]
        return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])

    def first_token(self, turn: str) -> float:
        """Seconds, for a cold prompt of 1,000 tokens and a message, or for the next message after that."""
        self._history = _prompts(Workload(1, 1000, 0))[0] if turn == "cold" else self._history
        self._history += _prompts(Workload(1, 24, 0))[0]
        start = time.perf_counter()
        (delta,) = self.engine.stream(self._history, Sampling(max_tokens=1))
        self._history += delta.token_ids
        return time.perf_counter() - start

    def uncached_rate(self) -> float:
        """If every token took a whole pass over 128, as it does in a server with no cache."""
        return self.rate(Workload(1, 128, 0)) / 128

    def weight_bytes(self) -> int:
        return self.engine.info.memory_bytes

    def _attempt(self, workload: Workload) -> float | None:
        streams, _, steps = workload
        prompts, start = _prompts(workload), time.perf_counter()
        if streams == 1:
            stream = self.engine.stream(prompts[0], Sampling(max_tokens=steps + 1))
            arrivals = [(0, time.perf_counter()) for _ in stream]
        else:  # the first streams get a head start while the last are prefilled
            many = self.engine.stream_many(prompts, Sampling(max_tokens=steps + streams))
            arrivals = [(index, time.perf_counter()) for index, _ in many]
        if not steps:
            return workload.prompt / (arrivals[0][1] - start)
        order = [index for index, _ in arrivals]
        everyone_in = max(order.index(index) for index in range(streams))
        timed = arrivals[everyone_in : everyone_in + streams * steps + 1]
        if any([index for index, _ in timed[1:]].count(index) != steps for index in range(streams)):
            return None
        return streams * steps / (timed[-1][1] - timed[0][1])


class LlamaCpp:
    """Timed on its bare decode call, with no sampling and no text, which favours it."""

    def __init__(self, path: Path, flash_attention: bool) -> None:
        self._api = api = quiet_llama_cpp()
        self._model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        self._flash_attention = flash_attention
        self._contexts: dict[int, Any] = {}
        self._batch = api.llama_batch_init(2048, 0, 1)

    def rate(self, workload: Workload) -> float:
        context, prompts = self._cleared(workload.streams), _prompts(workload)
        start = time.perf_counter()
        for stream, prompt in enumerate(prompts):
            self._decode(context, [(stream, position, token) for position, token in enumerate(prompt)], 1)
        prefilled = time.perf_counter()
        if not workload.steps:
            return workload.prompt / (prefilled - start)
        for position in range(workload.prompt, workload.prompt + workload.steps):
            rows = [(stream, position, prompt[position % len(prompt)]) for stream, prompt in enumerate(prompts)]
            self._decode(context, rows, len(rows))
        return workload.streams * workload.steps / (time.perf_counter() - prefilled)

    def logits(self, ids: list[int]) -> np.ndarray:
        context, width = self._cleared(1), self._api.llama_vocab_n_tokens(self._api.llama_model_get_vocab(self._model))
        self._decode(context, [(0, position, token) for position, token in enumerate(ids)], len(ids))
        return np.ctypeslib.as_array(self._api.llama_get_logits(context), (len(ids), width)).copy()

    def _cleared(self, streams: int) -> Any:
        api = self._api
        if streams not in self._contexts:
            settings = api.llama_context_default_params()
            settings.n_ctx, settings.n_seq_max = 2048, streams
            settings.n_threads = settings.n_threads_batch = compute_threads()
            settings.flash_attn_type = int(self._flash_attention)
            self._contexts[streams] = api.llama_init_from_model(self._model, settings)
        api.llama_memory_clear(api.llama_get_memory(self._contexts[streams]), True)
        return self._contexts[streams]

    def _decode(self, context: Any, rows: list[tuple[int, int, int]], outputs: int) -> None:
        batch = self._batch
        batch.n_tokens = len(rows)
        for row, (stream, position, token) in enumerate(rows):
            batch.seq_id[row][0], batch.pos[row], batch.token[row] = stream, position, token
            batch.n_seq_id[row], batch.logits[row] = 1, row >= len(rows) - outputs
        if status := self._api.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode returned {status}.")


def quiet_llama_cpp() -> Any:
    import logging

    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    llama_cpp.llama_backend_init()
    return llama_cpp


class Transformers:
    """Timed on the cached forward pass at float32, without `generate`, which favours it."""

    def __init__(self, model: str) -> None:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        import torch
        from transformers import AutoModelForCausalLM

        torch.set_num_threads(compute_threads())
        torch.set_grad_enabled(False)
        self._tensor = torch.tensor
        self._model = AutoModelForCausalLM.from_pretrained(Catalog.read().resolve(model).source, dtype=torch.float32)

    def rate(self, workload: Workload) -> float:
        start = time.perf_counter()
        output = self._model(self._tensor(_prompts(workload)), logits_to_keep=1)
        prefilled = time.perf_counter()
        if not workload.steps:
            return workload.prompt / (prefilled - start)
        for _ in range(workload.steps):
            output = self._model(output.logits.argmax(-1), cache=output.cache)
        return workload.streams * workload.steps / (time.perf_counter() - prefilled)

    def generate_rate(self, workload: Workload) -> float:
        """Through `generate`, greedy, from its first token on."""
        arrivals: list[float] = []
        clock = SimpleNamespace(put=lambda _: arrivals.append(time.perf_counter()), end=lambda: None)
        ids, count = self._tensor(_prompts(workload)), workload.steps + 1
        options = {"min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
        self._model.generate(ids, attention_mask=ids > 0, streamer=clock, **options)
        return workload.steps / (arrivals[-1] - arrivals[-count])


@cache
def _blocks() -> list[np.ndarray]:
    """Kept, since a virtual machine hands freed memory back to its host seconds later, and stalls whoever runs then."""
    return [np.ones((1 << 29) // 8 // compute_threads(), np.int64) for _ in range(compute_threads())]


def read_bandwidth() -> float:
    """Bytes a second that the compute threads can read from memory together: the best of a few passes."""
    blocks, seconds = _blocks(), []
    with ThreadPoolExecutor(len(blocks)) as threads:
        for _ in range(5):
            start = time.perf_counter()
            list(threads.map(np.max, blocks))
            seconds.append(time.perf_counter() - start)
    return sum(block.nbytes for block in blocks) / min(seconds)
