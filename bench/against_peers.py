"""The library beside an earlier release, llama.cpp, transformers and the memory's own limit."""

import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import harmonic_mean
from typing import Any

from bench.contenders import DECODE, PREFILL, Terrarium, Transformers, Workload, read_bandwidth
from bench.families import SMALL_GPT2, random_model
from bench.gguf_export import export
from bench.isolation import Isolated
from bench.llama_cpp_peer import LlamaCpp, quiet_llama_cpp
from bench.measures import Measure, in_turns
from bench.prompts import EARLIER_QUESTIONS, QUESTIONS, REWRITES
from bench.release import released
from engines import Message

_RATE = "tokens/s"
_REPLY_TOKENS = 128
_LOOKUP_GUESSES = 2, 10  # a step; llama-cpp-python advises the first for a CPU, and the second is its default


def llama_cpp_build() -> str:
    from engines.backends.native.target import FEATURES

    api = quiet_llama_cpp()
    build = api.llama_print_system_info().decode().strip()
    if "avx2" in FEATURES and "AVX2 = 1" not in build:
        raise SystemExit(f"This llama.cpp does not use AVX2 ({build}). Build llama-cpp-python from source.")
    return f"llama-cpp-python {api.__version__}, {build}"


class _Field:
    """Everyone that runs one model. llama.cpp enters twice for each format, and its better figure counts."""

    def __init__(self, stack: ExitStack, model: str, formats: list[str], rounds: int, release: Path | None) -> None:
        quiet_llama_cpp()
        self._rounds, self._stack = rounds, stack
        files = export(model, Path(stack.enter_context(tempfile.TemporaryDirectory())), formats) if formats else {}
        self.ours = self._start(Terrarium, model)
        self._entrants = {"ours": self.ours} | ({"release": self._start(released, release, model)} if release else {})
        for name, path in files.items():
            self._entrants |= {f"{name} {flash}": self._start(LlamaCpp, path, flash) for flash in (False, True)}

    def add_transformers(self, model: str) -> None:
        self._entrants["transformers"] = self._start(Transformers, model)

    def race(self, workload: Workload, *who: str) -> dict[str, float]:
        """Each one's rate, and under "limit" the rate at which memory can deliver our weights."""
        takers = {name: partial(entrant.call, "rate", workload) for name, entrant in self._among("ours", *who).items()}
        weights = self.ours.call("bytes_read")
        return _best_entries(in_turns(self._rounds, {**takers, "limit": lambda: read_bandwidth() / weights}))

    def converse(
        self, questions: Sequence[str], earlier: Sequence[Message] = (), guesses: Sequence[int] = ()
    ) -> dict[str, float]:
        """Each one's rate over all the replies. llama.cpp writes our text, and under "lookup" it makes `guesses`."""
        rates = defaultdict(list)
        for question in questions:
            request = [*earlier, {"role": "user", "content": question}], _REPLY_TOKENS, random.getrandbits(32)
            replies = {
                name: entrant.call("reply", *request) for name, entrant in self._among("ours", "release").items()
            }
            for name, reply in replies.items():
                rates[name].append(reply.rate)
            for name, entrant in self._among("Q8_0").items():
                for count in (0, *guesses):
                    label = f"lookup {count} {name}" if count else name
                    rates[label].append(entrant.call("replay", replies["ours"], count))
        return _best_entries({name: harmonic_mean(own) for name, own in rates.items()})

    def _among(self, *who: str) -> dict[str, Isolated]:
        return {name: entrant for name, entrant in self._entrants.items() if name.split()[0] in who}

    def _start(self, kind: Callable[..., object], *arguments: object) -> Isolated:
        return self._stack.enter_context(closing(Isolated(kind, *arguments)))


def _best_entries(rates: Mapping[str, float]) -> dict[str, float]:
    """By the first word of their names."""
    return {name.split()[0]: rate for name, rate in sorted(rates.items(), key=lambda item: item[1])}


_NAMES = {name: f"llama.cpp {name}" for name in ("Q8_0", "Q4_0", "F16")} | {
    "release": "release",
    "lookup": "llama.cpp Q8_0 with lookup decoding",
    "transformers": "transformers float32",
    "limit": "bandwidth ÷ bytes read",
}


def _beside(name: str, rates: Mapping[str, float], **targets: float | None) -> Iterator[Measure]:
    for who, target in targets.items():
        if who in rates:
            yield Measure(name, rates["ours"], rates[who], _NAMES[who], _RATE, target)


def small_model(rounds: int, release: Path | None) -> Iterator[Measure]:
    with ExitStack() as stack:
        field = _Field(stack, "smollm2-135m", ["Q8_0", "Q4_0", "F16"], rounds, release)
        field.add_transformers("smollm2-135m")
        yield from _beside("decode, 135M", field.converse(QUESTIONS), release=1.2, Q8_0=2)
        deep = field.converse(QUESTIONS, field.ours.call("conversation", EARLIER_QUESTIONS, 1000))
        yield from _beside("decode at depth 1,024", deep, release=1.25, Q8_0=2.5)
        yield from _beside(
            "without guesses, 135M", field.race(DECODE, "release", "Q8_0"), release=None, Q8_0=None, limit=0.8
        )
        yield from _beside("without guesses, 135M", field.race(Workload(1, 16, 16), "transformers"), transformers=None)
        yield from _beside(
            "8 streams", field.race(Workload(8, 48, 24, ordinary=True), "release", "Q8_0"), release=1, Q8_0=2
        )
        rates = field.race(PREFILL, "release", *(peers := ("Q8_0", "Q4_0", "F16", "transformers")))
        yield from _beside("prefill of 512", rates, **{"release": 1, max(peers, key=rates.__getitem__): 1.3})


def larger_model(rounds: int, release: Path | None) -> Iterator[Measure]:
    with ExitStack() as stack:
        field = _Field(stack, "smollm2-360m", ["Q8_0"], rounds, release)
        yield from _beside("decode, 360M", field.converse(QUESTIONS), release=1.15, Q8_0=2)
        rates = field.converse(REWRITES, guesses=_LOOKUP_GUESSES)
        yield from _beside("rewriting a text, 360M", rates, release=1.5, Q8_0=None, lookup=None)
        yield from _beside(
            "without guesses, 360M", field.race(DECODE, "release", "Q8_0"), release=None, Q8_0=None, limit=0.8
        )


def tiny_model(rounds: int, release: Path | None) -> Iterator[Measure]:
    if release:
        with ExitStack() as stack:
            field = _Field(stack, stack.enter_context(random_model(SMALL_GPT2)), [], rounds, release)
            yield from _beside("without guesses, 30M", field.race(Workload(1, 16, 128), "release"), release=1.3)


def resident_memory(rounds: int, release: Path | None) -> Iterator[Measure]:
    def megabytes(*contender: Any) -> float:
        with closing(Isolated(*contender)) as started:
            return started.call("resident_megabytes")

    with random_model(SMALL_GPT2) as tiny:
        for name, model in {"135M": "smollm2-135m", "360M": "smollm2-360m", "30M": tiny}.items() if release else ():
            takers = {
                "ours": partial(megabytes, Terrarium, model),
                "release": partial(megabytes, released, release, model),
            }
            in_turns(1, takers)  # a first load may compile kernels, which takes memory
            sizes = in_turns(rounds, takers)
            yield Measure(f"resident memory, {name}", sizes["ours"], sizes["release"], "release", "MB", 1.05, True)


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
