"""How often the shortlist changes a draw: the greedy token, and the sampled distribution, beside the whole head's."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.report import print_table
from engines import Sampling, load
from engines.decoding.sampler import Sampler
from engines.files.text import read_text
from engines.runner import Runner, Segment, Shortlist

MODELS = ["smollm2-135m", "gpt2", "EleutherAI/pythia-160m"]
_GREEDY, _BROAD = Sampling(temperature=0), Sampling(temperature=1, top_k=100, top_p=1)
_WINDOW, _CHUNK = 512, 128


def _rows(runner: Runner, ids: list[int], shortlist: Shortlist | None) -> Iterator[tuple[np.ndarray, float]]:
    """Each position's logits, and the floor from which they are exact."""
    state = runner.new_state()
    state.reserve(len(ids))
    for start in range(0, len(ids), _CHUNK):
        chunk = ids[start : start + _CHUNK]
        logits = runner.step([Segment(state, chunk, len(chunk), shortlist)]).copy()
        yield from zip(logits, shortlist.floors if shortlist else [-np.inf] * len(chunk), strict=True)


def _distribution(runner: Runner, logits: np.ndarray, floor: float, settings: Any) -> dict[int, float]:
    ids = runner.rank(logits, settings.top_k if settings.temperature else 1, floor)
    weights = np.exp((logits[ids].astype(np.float64) - logits[ids[0]]) / (settings.temperature or 1))
    kept = weights.cumsum() - weights < settings.top_p * weights.sum()
    return dict(zip(ids[kept].tolist(), weights[kept] / weights[kept].sum(), strict=True))


def _total_variation(first: dict[int, float], second: dict[int, float]) -> float:
    return sum(abs(first.get(token, 0) - second.get(token, 0)) for token in first | second) / 2


def _row(model: str, text: str, tokens: int) -> list[str]:
    engine: Any = load(model, device="cpu", precision="int8")
    runner, size, ids = engine.scheduler.runner, engine.info.vocab_size, engine.encode(text)[:tokens]
    if len(ids) < tokens or not runner.longest_shortlist:
        raise SystemExit(f"The text has too few tokens, or {model} makes no shortlists on this CPU.")
    cases = [settings.over(engine.info.defaults) for settings in (_GREEDY, Sampling(), _BROAD)]
    shortlists = [Sampler(settings, (), size, runner.rank).shortlist() for settings in cases]
    distances, scored = [], []
    for start in range(0, tokens, _WINDOW):
        runs = [_rows(runner, ids[start : start + _WINDOW], shortlist) for shortlist in (None, *shortlists)]
        for (exact, lowest), *listed in zip(*runs, strict=True):
            wanted = [_distribution(runner, exact[:size], lowest, settings) for settings in cases]
            found = [
                _distribution(runner, row[:size], floor, own) for (row, floor), own in zip(listed, cases, strict=True)
            ]
            distances.append(list(map(_total_variation, wanted, found)))
            scored.append((listed[1][0] == exact).mean())
    greedy, usual, broad = np.mean(distances, axis=0)
    return [model, f"{1 - greedy:.3%}", f"{usual:.1e}", f"{broad:.1e}", f"{np.mean(scored):.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="such as WikiText-2's wiki.test.raw")
    parser.add_argument("--model", action="append", help=f"repeatable; default: {', '.join(MODELS)}")
    parser.add_argument("--tokens", type=int, default=20_480, help="how many, from the start of the text")
    options = parser.parse_args()
    text = read_text(options.text)[: 10 * options.tokens]
    distances = ["mean total variation, default sampling", "at temperature 1 and top-k 100"]
    header = ["model", "same greedy token", *distances, "head scored exactly, default sampling"]
    print_table(header, (_row(model, text, options.tokens) for model in options.model or MODELS))


if __name__ == "__main__":
    main()
