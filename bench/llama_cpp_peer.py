"""llama.cpp as a contender."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.contenders import Reply, Workload, random_prompts
from engines.decoding.prefix_cache import shared_length
from engines.machine import compute_threads


class LlamaCpp:
    """Timed on its bare decode call, with no sampling and no text, which favours it."""

    def __init__(self, path: Path, flash_attention: bool) -> None:
        self._api = api = quiet_llama_cpp()
        self._model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        self._flash_attention = flash_attention
        self._contexts: dict[int, Any] = {}
        self._replayed: list[int] = []
        self._batch = api.llama_batch_init(2048, 0, 1)

    def rate(self, workload: Workload) -> float:
        context, prompts = self._cleared(workload.streams), random_prompts(workload)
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

    def replay(self, reply: Reply, guesses: int = 0) -> float:
        """The rate at which it writes our reply, with its prompt lookup decoding if it may make `guesses` a step."""
        from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

        text, done = [*reply.prompt, *reply.ids], len(reply.prompt)
        kept = shared_length(np.array(self._replayed), np.array(reply.prompt[:-1]))  # spares reading it again
        context = self._contexts[1] if kept else self._cleared(1)
        lookup, memory = LlamaPromptLookupDecoding(num_pred_tokens=guesses), self._api.llama_get_memory(context)
        self._api.llama_memory_seq_rm(memory, 0, kept, -1)
        self._decode(context, [(0, position, text[position]) for position in range(kept, done)], 1)
        self._replayed = reply.prompt
        start = time.perf_counter()
        while done < len(text) - 1:
            ids = [text[done], *(lookup(np.array(text[: done + 1], np.intc)).tolist() if guesses else ())]
            self._decode(context, [(0, position, token) for position, token in enumerate(ids, done)], len(ids))
            done += shared_length(np.array(ids), np.array(text[done:]))
            self._api.llama_memory_seq_rm(memory, 0, done, -1)
        return (len(reply.ids) - 1) / (time.perf_counter() - start)

    def logits(self, ids: list[int]) -> np.ndarray:
        context, width = self._cleared(1), self._api.llama_vocab_n_tokens(self._api.llama_model_get_vocab(self._model))
        self._decode(context, [(0, position, token) for position, token in enumerate(ids)], len(ids))
        return np.ctypeslib.as_array(self._api.llama_get_logits(context), (len(ids), width)).copy()

    def _cleared(self, streams: int) -> Any:
        api, self._replayed = self._api, []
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
