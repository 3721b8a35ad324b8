"""Times Terrarium, llama.cpp and transformers on the same weights, in turns, and prints medians."""

import argparse
import multiprocessing
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from bench.contenders import LlamaCpp, Terrarium, Transformers, Workload, quiet_llama_cpp, read_bandwidth
from bench.gguf_export import export
from bench.report import machine, print_table

WORKLOADS = {
    "decode": Workload(streams=1, prompt=16, steps=64),
    "decode at depth 1,024": Workload(streams=1, prompt=1024, steps=48),
    "8 streams, total": Workload(streams=8, prompt=16, steps=24),
    "prefill of 512": Workload(streams=1, prompt=512, steps=0),
}
_contender: Any = None


def _start(kind: type, *arguments: Any) -> None:
    global _contender
    _contender = kind(*arguments)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_contender, method)(*arguments)


class Isolated:
    """A contender in a process of its own, so that no thread pool or runtime is shared."""

    def __init__(self, kind: type, *arguments: Any) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_start, kind, *arguments).result()
        self.call("rate", Workload(1, 16, 4))

    def call(self, method: str, *arguments: Any) -> Any:
        result = self._process.submit(_call, method, *arguments).result()
        time.sleep(0.1)  # lets its threads stop spinning before the next turn
        return result


def llama_cpp_build() -> str:
    from engines.backends.native.target import FEATURES

    api = quiet_llama_cpp()
    build = api.llama_print_system_info().decode().strip()
    if "avx2" in FEATURES and "AVX2 = 1" not in build:
        raise SystemExit(f"This llama.cpp does not use AVX2 ({build}). Build llama-cpp-python from source.")
    return f"llama-cpp-python {api.__version__}, {build}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=WORKLOADS, action="append", help="a workload to time; repeatable")
    options = parser.parse_args()
    print(f"{options.model} on {machine()}\n{llama_cpp_build()}\n")

    with tempfile.TemporaryDirectory() as folder:
        q8 = export(options.model, Path(folder), ["Q8_0"])["Q8_0"]
        contenders = {
            "ours": Isolated(Terrarium, options.model),
            "plain": Isolated(LlamaCpp, q8, False),
            "flash": Isolated(LlamaCpp, q8, True),
            "transformers": Isolated(Transformers, options.model),
        }
        rates: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        bandwidths, names = [], options.only or list(WORKLOADS)
        for _ in range(options.rounds):
            bandwidths.append(read_bandwidth())
            for name in names:
                for who, contender in contenders.items():
                    rates[name, who].append(contender.call("rate", WORKLOADS[name]))
        limit = median(bandwidths) / contenders["ours"].call("weight_bytes")

    rows = []
    for name in names:
        ours, plain, flash, transformers = figures = [median(rates[name, who]) for who in contenders]
        ratios = [f"{ours / max(plain, flash):.2f}", f"{ours / transformers:.2f}"]
        rows.append([name, *(f"{figure:.0f}" for figure in figures), *ratios])
    peers = ["llama.cpp Q8_0", "the same, flash attention", "transformers float32"]
    print_table(["tokens a second", "Terrarium", *peers, "÷ better llama.cpp", "÷ transformers"], rows)
    print(
        f"\nMemory reads at {median(bandwidths) / 1e9:.1f} GB/s, which allows one stream {limit:.0f} tokens a second."
    )


if __name__ == "__main__":
    main()
