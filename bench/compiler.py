"""Compiled models beside the hand-written families, transformers, and their own code."""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from threading import Event, Thread
from typing import Any

import psutil

from bench.contenders import DECODE, PREFILL, Terrarium, Transformers, Workload
from bench.isolation import Isolated, new_process
from bench.measures import Measure, in_turns
from bench.report import machine, print_table
from engines.machine import return_memory, use_one_heap

FAMILIES = {"SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct", "GPT-2": "openai-community/gpt2"}
_SMALL = {
    "a 10M nanoGPT": {"model_type": "gpt2", "n_embd": 384, "n_layer": 5, "n_head": 6},
    "a 10M Mamba in a Python loop": {"model_type": "mamba", "n_embd": 384, "n_layer": 9},
}
_DESCRIPTIONS = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"}
_SMALL_VOCABULARY, _SMALL_CONTEXT = 2048, 256
_PYTHIA, _RATE = "EleutherAI/pythia-160m", "tokens/s"


def _write_plain(repository: str, folder: Path) -> None:
    from safetensors.torch import load_file, save_file

    from engines.files.hub import Repository

    source = Repository(repository, lambda progress: None)
    for name in _DESCRIPTIONS.intersection(source.names):
        shutil.copy(source.path(name), folder)
    tensors = load_file(source.path("model.safetensors"))
    # GPT-2 stores its masks, and its matrices as [in, out].
    tensors = {
        key: x.T.contiguous() if ".c_" in key and x.dim() == 2 else x for key, x in tensors.items() if x.dim() < 4
    }
    save_file(tensors, folder / "model.safetensors")
    shutil.copy(Path(__file__).with_name("plain_models.py"), folder / "model.py")


def _write_small(config: dict[str, Any], folder: Path) -> None:
    import torch

    from bench.plain_models import build

    shutil.copy(Path(__file__).with_name("plain_models.py"), folder / "model.py")
    sizes = {"vocab_size": _SMALL_VOCABULARY, "n_positions": _SMALL_CONTEXT}
    (folder / "config.json").write_text(json.dumps(config | sizes), "utf-8")
    (folder / "chars.json").write_text(json.dumps([chr(0x4E00 + n) for n in range(_SMALL_VOCABULARY)]), "utf-8")
    torch.manual_seed(0)
    torch.save(build(folder).state_dict(), folder / "model.pt")


def _load(source: str, compiled: bool) -> dict[str, float]:
    """Seconds and bytes, from a process that has imported the engine and loaded nothing."""
    use_one_heap()  # as the server does
    import engines.loading.assembly  # noqa: F401
    from engines.backends.native.team import team

    team()
    memory, loaded = psutil.Process().memory_info, Event()
    seen = [memory().rss]

    def watch() -> None:
        while not loaded.wait(0.005):
            seen.append(memory().rss)

    Thread(target=watch).start()
    start = time.perf_counter()
    try:
        ours = Terrarium(source, trust_code=True)
    finally:
        loaded.set()
    seconds, info = time.perf_counter() - start, ours.engine.info
    if info.compiled != compiled:
        raise SystemExit(f"{source} was not loaded as expected. {' '.join(info.notes)}")
    ours.rate(DECODE)
    return_memory()
    return {"seconds": seconds, "peak": max(seen) - seen[0], "resident": memory().rss, "weights": 4 * info.parameters}


def _alone(function: Any, *arguments: Any) -> Any:
    with new_process() as process:
        return process.submit(function, *arguments).result()


def _race(
    rounds: int, workload: Workload, ours: Isolated, other: Isolated, method: str = "rate"
) -> tuple[float, float]:
    takers = {"ours": partial(ours.call, "rate", workload), "other": partial(other.call, method, workload)}
    rates = in_turns(rounds, takers)
    return rates["ours"], rates["other"]


def _start(stack: ExitStack, source: str | Path, **options: Any) -> Isolated:
    return stack.enter_context(closing(Isolated(partial(Terrarium, trust_code=True, **options), str(source))))


def _loading(rounds: int, name: str, plain: Path, family: str) -> Iterator[Measure]:
    _alone(_load, str(plain), True)  # so that the kernels are compiled, which happens once for each machine
    taken: dict[str, list[dict[str, float]]] = {"first": [], "again": [], "family": []}
    for _ in range(rounds):
        shutil.rmtree(os.environ["HF_ASSETS_CACHE"])
        for turn, figures in taken.items():
            figures.append(_alone(_load, family if turn == "family" else str(plain), turn != "family"))
    first, again, own = ({key: median(row[key] for row in rows) for key in rows[0]} for rows in taken.values())
    yield Measure(f"compiling {name}", first["seconds"], 20, "the limit", "s", 1, at_most=True)
    yield Measure("its peak memory", first["peak"] / 1e6, first["weights"] / 1e6, "float32 weights", "MB", 2, True)
    yield Measure("loading it again", again["seconds"], own["seconds"] + 3, "its family, plus 3 s", "s", 1, True)
    yield Measure("resident afterwards", first["resident"] / 1e6, own["resident"] / 1e6, "its family", "MB", 1.2, True)


def against_families(rounds: int) -> Iterator[Measure]:
    for name, family in FAMILIES.items():
        with ExitStack() as stack:
            plain = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            _alone(_write_plain, family, plain)
            if name == "SmolLM2-135M":
                yield from _loading(min(rounds, 3), name, plain, family)
            ours, theirs = _start(stack, plain), _start(stack, family)
            for what, workload in (("decode", DECODE), ("8 streams", Workload(8, 16, 24)), ("prefill of 512", PREFILL)):
                yield Measure(f"{what}, {name}", *_race(rounds, workload, ours, theirs), "its family", _RATE, 0.9)


def against_generate(rounds: int) -> Iterator[Measure]:
    with ExitStack() as stack:
        ours, theirs = _start(stack, _PYTHIA), stack.enter_context(closing(Isolated(Transformers, _PYTHIA)))
        rates = _race(rounds, DECODE, ours, theirs, "generate_rate")
        yield Measure("decode, Pythia-160M", *rates, "transformers' generate", _RATE, 8)


def against_uncached(rounds: int) -> Iterator[Measure]:
    for name, config in _SMALL.items():
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            _alone(_write_small, config, folder)
            rates = _race(rounds, Workload(1, 120, 16), _start(stack, folder), _start(stack, folder, compile=False))
            yield Measure(f"decode at depth 128, {name}", *rates, "uncached", _RATE, 20)


PARTS = {"families": against_families, "generate": against_generate, "uncached": against_uncached}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=PARTS, action="append", help="a part to measure; repeatable")
    parser.add_argument("--write", type=Path, help="only write the plain models into this folder, for bench.drift")
    options = parser.parse_args()
    if options.write:
        for name, family in FAMILIES.items():
            (options.write / name).mkdir(parents=True)
            _write_plain(family, options.write / name)
        return
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as os.environ["HF_ASSETS_CACHE"]:
        measures = (measure for part in options.only or PARTS for measure in PARTS[part](options.rounds))
        print_table(["measure", "compiled", "reference", "ratio", "target", "met"], (x.cells() for x in measures))


if __name__ == "__main__":
    main()
