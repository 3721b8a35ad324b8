"""What DRY costs: decode speed with it against without, and its own time as a share of the steps that it runs in."""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any
from unittest.mock import patch

from bench.contenders import STORY
from bench.report import machine, print_table
from engines import Engine, Prompt, Sampling, load
from engines.decoding.dry import Dry

_STEPS = 24
_USUAL = Sampling(dry_multiplier=0.8, seed=0, max_tokens=256)
# A penalty too small to end the loop, which keeps every earlier turn of it a match: the most work that DRY can have.
_FEEBLE = Sampling(dry_multiplier=1e-6, dry_base=1, temperature=0, max_tokens=_STEPS)


def _step_seconds(engine: Engine, prompt: Prompt, sampling: Sampling) -> float:
    """The median, so that a step which lost its core to another program does not count."""
    arrivals = [time.perf_counter() for _ in engine.stream(prompt, sampling)]
    return median(later - earlier for earlier, later in pairwise(arrivals))


def _timed(method: Callable[..., None], seconds: list[float]) -> Callable[..., None]:
    def timed(*arguments: Any) -> None:
        start = time.thread_time()
        method(*arguments)
        seconds.append(time.thread_time() - start)

    return timed


def _row(engine: Engine, name: str, prompt: Prompt, sampling: Sampling, rounds: int) -> list[str]:
    on, off = (partial(_step_seconds, engine, prompt, each) for each in (sampling, replace(sampling, dry_multiplier=0)))
    on()  # fills the prefix cache
    steps = [(off(), on()) if turn % 2 else (on(), off())[::-1] for turn in range(rounds)]
    taken: dict[str, list[float]] = {"__init__": [], "penalise": [], "add": []}
    timed: dict[str, Any] = {method: _timed(getattr(Dry, method), seconds) for method, seconds in taken.items()}
    with patch.multiple(Dry, **timed):
        for _ in range(3):
            on()
    own, step = sum(taken["penalise"] + taken["add"]) / len(taken["add"]), min(without for without, _ in steps)
    ratio = median(without / with_dry for without, with_dry in steps)
    figures = f"{step * 1e3:.1f} ms", f"{ratio:.3f}", f"{own * 1e6:.0f} µs", f"{own / step:.1%}"
    return [name, *figures, f"{median(taken['__init__']) * 1e3:.1f} ms"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    engine: Any = load(options.model)
    engine.scheduler.guessing = False  # so that a token is a step
    cases: list[tuple[str, Prompt, Sampling]] = [("a chat reply", STORY, _USUAL)]
    for length in (1000, min(8000, engine.info.context_length - _STEPS)):
        for name, loop in (("a sentence", " The fern grows in the shade of the old wall."), ("one token", " ha")):
            ids = engine.encode(loop * length)[:length]
            held = replace(_FEEBLE, logit_bias=dict.fromkeys(ids, 100))  # or the model may leave the loop
            cases.append((f"{name}, looped for {length:,} tokens", ids, held))
    print(f"{machine()}\n{engine.info.id}, {engine.info.precision}\n")
    header = ["text", "fastest step", "speed with ÷ without", "DRY a token", "share of a step", "reading the prompt"]
    print_table(header, (_row(engine, *case, options.rounds) for case in cases))


if __name__ == "__main__":
    main()
