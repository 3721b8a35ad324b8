"""The programs that are timed. Each turns a workload into tokens a second."""

import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import psutil

from bench.prompts import QUESTIONS
from engines import Catalog, Message, Sampling, load
from engines.machine import compute_threads

STORY = [{"role": "user", "content": "Write a long, detailed essay on the history of gardening."}]


class Workload(NamedTuple):
    streams: int
    prompt: int  # tokens
    steps: int  # decode steps to time; with 0, the prefill is timed instead
    ordinary: bool = False  # whether a chat model is asked questions of about that length, and not given random tokens


class Reply(NamedTuple):
    prompt: list[int]
    ids: list[int]
    rate: float


DECODE = Workload(streams=1, prompt=16, steps=64)
PREFILL = Workload(streams=1, prompt=512, steps=0)


def random_prompts(workload: Workload) -> list[list[int]]:
    """Fresh each time, so that no cache helps."""
    return [random.choices(range(300, 2000), k=workload.prompt) for _ in range(workload.streams)]


class Terrarium:
    """Timed by the reader of the stream, with the model's default sampling and its text."""

    def __init__(self, model: str, **options: Any) -> None:
        self.engine: Any = load(model, **options)
        self._history: list[int] = []

    def rate(self, workload: Workload) -> float:
        """With no guessed tokens: random prompts make a model repeat itself, which would flatter them."""
        with patch.object(self.engine.scheduler, "guessing", False, create=True):
            for _ in range(20):
                if rate := self._attempt(workload):
                    return rate
        raise SystemExit("The model keeps ending its reply before the timed steps are over.")

    def reply(self, messages: Sequence[Message], tokens: int, seed: int) -> Reply:
        """Timed from its first token to its last."""
        ids: list[int] = []
        arrivals = []
        for delta in self.engine.stream(messages, Sampling(max_tokens=tokens, seed=seed)):
            ids += delta.token_ids
            arrivals.append(time.perf_counter())
        return Reply(self.engine.prompt_ids(messages), ids, (len(ids) - 1) / (arrivals[-1] - arrivals[0]))

    def conversation(self, questions: Sequence[str], tokens: int) -> list[Message]:
        """The model's own answers to the questions, until they come to about that many tokens."""
        messages: list[Message] = []
        for question in questions:
            asked: list[Message] = [*messages, {"role": "user", "content": question}]
            if (room := tokens - len(self.engine.prompt_ids(asked))) <= 0:
                break
            deltas = self.engine.stream(asked, Sampling(max_tokens=min(room, 200)))
            messages = [*asked, {"role": "assistant", "content": "".join(delta.text for delta in deltas)}]
        return messages

    def chat_rate(self, tokens: int, settings: Mapping[str, Any] = {}) -> float:
        arrivals = [time.perf_counter() for _ in self.engine.stream(STORY, Sampling(max_tokens=tokens, **settings))]
        return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])

    def first_token(self, turn: str) -> float:
        """Seconds, for a cold prompt of 1,000 tokens and a message, or for the next message after that."""
        self._history = random_prompts(Workload(1, 1000, 0))[0] if turn == "cold" else self._history
        self._history += random_prompts(Workload(1, 24, 0))[0]
        start = time.perf_counter()
        (delta,) = self.engine.stream(self._history, Sampling(max_tokens=1))
        self._history += delta.token_ids
        return time.perf_counter() - start

    def uncached_rate(self) -> float:
        """If every token took a whole pass over 128, as it does in a server with no cache."""
        return self.rate(Workload(1, 128, 0)) / 128

    def bytes_read(self) -> float:
        """Of the weights, for a token. Of a head with a 4-bit copy, it reads one or the other."""
        info, rough = self.engine.info, self.engine.scheduler.runner.rough_head
        unread = 0 if rough is None else (rough.exact.data if info.defaults.top_k else rough.weights).nbytes
        return info.memory_bytes - unread

    def resident_megabytes(self) -> float:
        return psutil.Process().memory_info().rss / 1e6

    def _attempt(self, workload: Workload) -> float | None:
        streams, _, steps, ordinary = workload
        questions = [[{"role": "user", "content": text}] for text in random.sample(QUESTIONS, streams * ordinary)]
        prompts, start = questions or random_prompts(workload), time.perf_counter()
        if streams == 1:
            stream = self.engine.stream(prompts[0], Sampling(max_tokens=steps + 1))
            arrivals = [(0, time.perf_counter()) for _ in stream]
        else:  # the first streams get a head start while the last are prefilled
            many = self.engine.stream_many(prompts, Sampling(max_tokens=steps + 2 * streams))
            arrivals = [(index, time.perf_counter()) for index, _ in many]
        if not steps:
            return workload.prompt / (arrivals[0][1] - start)
        order = [index for index, _ in arrivals]
        everyone_in = max(order.index(index) for index in range(streams))
        timed = arrivals[everyone_in : everyone_in + streams * steps + 1]
        if any([index for index, _ in timed[1:]].count(index) != steps for index in range(streams)):
            return None
        return streams * steps / (timed[-1][1] - timed[0][1])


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
        output = self._model(self._tensor(random_prompts(workload)), logits_to_keep=1)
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
        ids, count = self._tensor(random_prompts(workload)), workload.steps + 1
        options = {"min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
        self._model.generate(ids, attention_mask=ids > 0, streamer=clock, **options)
        return workload.steps / (arrivals[-1] - arrivals[-count])


@cache
def _blocks() -> list[np.ndarray]:
    """Kept, since a virtual machine hands freed memory back to its host seconds later, and stalls whoever runs then."""
    return [np.ones((1 << 29) // 32 // compute_threads() * 4, np.int64) for _ in range(compute_threads())]


@cache
def _reader() -> Callable[[np.ndarray], int]:
    """Through four streams, as the kernels read their weights. One stream gets a tenth to a third less."""
    import numba

    @numba.njit("int64(int64[::1])", nogil=True)
    def read(block: np.ndarray) -> int:
        total, (first, second, third, fourth) = 0, block.reshape(4, -1)
        for index in range(len(first)):
            total += first[index] + second[index] + third[index] + fourth[index]
        return total

    return read


def read_bandwidth() -> float:
    """Bytes a second that the compute threads can read from memory together: the best of a few passes."""
    blocks, seconds, read = _blocks(), [], _reader()
    with ThreadPoolExecutor(len(blocks)) as threads:
        for _ in range(5):
            start = time.perf_counter()
            list(threads.map(read, blocks))
            seconds.append(time.perf_counter() - start)
    return sum(block.nbytes for block in blocks) / min(seconds)
