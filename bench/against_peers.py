"""The library beside llama.cpp, transformers and the memory's own limit."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from bench.contenders import (
    DECODE,
    PREFILL,
    LlamaCpp,
    Terrarium,
    Transformers,
    Workload,
    quiet_llama_cpp,
    read_bandwidth,
)
from bench.gguf_export import export
from bench.isolation import Isolated
from bench.measures import Measure, in_turns

_RATE = "tokens/s"


def llama_cpp_build() -> str:
    from engines.backends.native.target import FEATURES

    api = quiet_llama_cpp()
    build = api.llama_print_system_info().decode().strip()
    if "avx2" in FEATURES and "AVX2 = 1" not in build:
        raise SystemExit(f"This llama.cpp does not use AVX2 ({build}). Build llama-cpp-python from source.")
    return f"llama-cpp-python {api.__version__}, {build}"


class _Field:
    """Everyone that runs one model. llama.cpp enters twice for each format, and its better figure counts."""

    def __init__(self, stack: ExitStack, model: str, formats: list[str], rounds: int) -> None:
        quiet_llama_cpp()
        self._rounds, self._stack = rounds, stack
        self._files = export(model, Path(stack.enter_context(tempfile.TemporaryDirectory())), formats)
        self._entrants = {"ours": self._start(Terrarium, model)}
        for name, path in self._files.items():
            self._entrants |= {f"{name} {flash}": self._start(LlamaCpp, path, flash) for flash in (False, True)}

    def add_transformers(self, model: str) -> None:
        self._entrants["transformers"] = self._start(Transformers, model)

    def race(self, workload: Workload, *who: str) -> dict[str, float]:
        """Each one's rate, and under "limit" the rate at which memory can deliver our weights."""
        chosen = {name: entrant for name, entrant in self._entrants.items() if name.split()[0] in ("ours", *who)}
        takers = {name: partial(entrant.call, "rate", workload) for name, entrant in chosen.items()}
        weights = self._entrants["ours"].call("weight_bytes")
        rates = in_turns(self._rounds, {**takers, "limit": lambda: read_bandwidth() / weights})
        return rates | {name: max(rates[f"{name} False"], rates[f"{name} True"]) for name in who if name in self._files}

    def _start(self, kind: type, *arguments: object) -> Isolated:
        return self._stack.enter_context(closing(Isolated(kind, *arguments)))


def _one_stream(size: str, rates: dict[str, float]) -> Iterator[Measure]:
    yield Measure(f"decode, {size}", rates["ours"], rates["Q8_0"], "llama.cpp Q8_0", _RATE, 1.6)
    yield Measure(f"decode, {size}", rates["ours"], rates["limit"], "bandwidth ÷ weight bytes", _RATE, 0.8)


def small_model(rounds: int) -> Iterator[Measure]:
    with ExitStack() as stack:
        field = _Field(stack, "smollm2-135m", ["Q8_0", "Q4_0", "F16"], rounds)
        field.add_transformers("smollm2-135m")
        yield from _one_stream("135M", field.race(DECODE, "Q8_0"))
        rates = field.race(Workload(1, 16, 16), "transformers")
        yield Measure("decode, 135M", rates["ours"], rates["transformers"], "transformers float32", _RATE, None)
        for name, workload in (("decode at depth 1,024", Workload(1, 1024, 48)), ("8 streams", Workload(8, 16, 24))):
            rates = field.race(workload, "Q8_0")
            yield Measure(name, rates["ours"], rates["Q8_0"], "llama.cpp Q8_0", _RATE, 2)
        rates = field.race(PREFILL, *(peers := ("Q8_0", "Q4_0", "F16", "transformers")))
        best = max(peers, key=rates.__getitem__)
        label = "transformers float32" if best == "transformers" else f"llama.cpp {best}"
        yield Measure("prefill of 512", rates["ours"], rates[best], f"{label}, the fastest peer", _RATE, 1.3)


def larger_model(rounds: int) -> Iterator[Measure]:
    with ExitStack() as stack:
        yield from _one_stream("360M", _Field(stack, "smollm2-360m", ["Q8_0"], rounds).race(DECODE, "Q8_0"))


def against_itself(rounds: int) -> Iterator[Measure]:
    with closing(Isolated(Terrarium, "smollm2-135m")) as ours:
        seconds = in_turns(rounds, {turn: partial(ours.call, "first_token", turn) for turn in ("cold", "follow-up")})
        name = "first token of a follow-up after 1,000 tokens"
        yield Measure(name, seconds["follow-up"], seconds["cold"], "cold", "s", 0.1, at_most=True)

        def beside_a_busy_process() -> float:
            with subprocess.Popen(
                [sys.executable, "-c", "print(flush=True)\nwhile 1: pass"], stdout=subprocess.PIPE
            ) as busy:
                try:
                    assert busy.stdout is not None
                    busy.stdout.readline()
                    return ours.call("rate", DECODE)
                finally:
                    busy.kill()

        rates = in_turns(rounds, {"busy": beside_a_busy_process, "quiet": partial(ours.call, "rate", DECODE)})
        yield Measure("decode with one core taken", rates["busy"], rates["quiet"], "quiet", _RATE, 0.55)
