"""Speed, memory and int8 drift of each research family at its real size, with random weights."""

import argparse
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from bench.contenders import Terrarium, Workload, read_bandwidth
from bench.isolation import Isolated, new_process
from bench.measures import Measure, in_turns
from bench.report import machine, print_table
from engines import Engine, Sampling, format_bytes, load
from engines.decoding.sampler import divergence

_STEPS = 32
SMALL_GPT2 = "30M GPT-2"
# A token uses one of the four experts in each of Aetheris's 12 expert layers; each has two int8 matrices.
UNREAD_BYTES = {SMALL_GPT2: 0, "qed-base-v2": 0, "aetheris": 12 * 3 * 2 * 768 * 2304 * (1 + 2 / 64)}


def _write(model: str, folder: Path) -> None:
    from bench.random_models import REAL_SIZES, small_gpt2

    {**REAL_SIZES, SMALL_GPT2: small_gpt2}[model](folder)


def _ids(engine: Engine, count: int) -> list[int]:
    return random.Random(count).choices(range(engine.info.vocab_size), k=count)


def _step_seconds(engine: Engine, depth: int) -> list[float]:
    arrivals = [time.perf_counter() for _ in engine.stream(_ids(engine, depth), Sampling(max_tokens=_STEPS))]
    return [later - earlier for earlier, later in pairwise(arrivals)]


def _speed_and_memory(folder: Path) -> list[str]:
    engine: Any = load(folder)
    engine.scheduler.guessing = False  # so that a token is a step
    info, early, late = engine.info, [], []
    for _ in range(5):
        early += _step_seconds(engine, 8)
        late += _step_seconds(engine, info.context_length - _STEPS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    rates = [f"{1 / median(seconds):,.0f}" for seconds in (early, late)]
    memory = [format_bytes(size) for size in (psutil.Process().memory_info().rss, peak)]
    return [f"{info.parameters / 1e6:.1f}M", f"{info.context_length:,}", info.precision, *rates, *memory]


def _drift(folder: Path) -> str:
    exact = load(folder, precision="float32")
    ids = _ids(exact, 256)
    return f"{divergence(exact.logits(ids), load(folder, precision='int8').logits(ids)).mean():.5f}"


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that peak memory is one model's own."""
    with new_process() as process:
        return process.submit(function, *arguments).result()


@contextmanager
def random_model(model: str) -> Iterator[str]:
    """A temporary folder that holds the family at its real size."""
    with tempfile.TemporaryDirectory() as name:
        _in_new_process(_write, model, Path(name))
        yield name


def _row(model: str) -> list[str]:
    with random_model(model) as name:
        return [model, *_in_new_process(_speed_and_memory, Path(name)), _in_new_process(_drift, Path(name))]


class _OnTorch(Terrarium):
    def __init__(self, model: str) -> None:
        super().__init__(model, device="cpu", backend="torch")


def against_limits(rounds: int) -> Iterator[Measure]:
    for model in ("qed-base-v2", "aetheris", "juliaslm", "symbiogpt"):
        with random_model(model) as name, closing(Isolated(Terrarium, name)) as ours:
            yield _against_limit(model, name, ours, rounds)


def _against_limit(model: str, folder: str, ours: Isolated, rounds: int) -> Measure:
    decode, name = partial(ours.call, "rate", Workload(1, 16, 112)), f"decode, {model}"
    if model in UNREAD_BYTES:
        read = ours.call("bytes_read") - UNREAD_BYTES[model]
        rates = in_turns(rounds, {"ours": decode, "limit": lambda: read_bandwidth() / read})
        return Measure(name, rates["ours"], rates["limit"], "bandwidth ÷ bytes read", "tokens/s", 0.7)
    with closing(Isolated(_OnTorch, folder)) as plain:
        plain.call("uncached_rate")
        rates = in_turns(rounds, {"ours": decode, "uncached": partial(plain.call, "uncached_rate")})
    return Measure(name, rates["ours"], rates["uncached"], "our torch pass over 128 tokens", "tokens/s", 15)


def _models() -> list[str]:
    from bench.random_models import REAL_SIZES

    return list(REAL_SIZES)


def main() -> None:
    models = _in_new_process(_models)  # a child starts with its parent's peak, so torch is not imported here
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=models, action="append", help="repeatable; default: all")
    chosen = parser.parse_args().model or models
    print(machine(), "\n")
    speeds = ["tokens/s at the start", "at the end of the context"]
    header = ["model", "parameters", "context", "precision", *speeds, "resident", "peak", "int8 KL"]
    print_table(header, map(_row, chosen))


if __name__ == "__main__":
    main()
