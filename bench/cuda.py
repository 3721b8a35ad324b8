"""Times Terrarium against transformers' `generate` on one card, in turns, and prints medians."""

import argparse
import os
import random
import time
from collections import defaultdict
from statistics import median
from typing import Any

from bench.contenders import Terrarium, Workload
from bench.isolation import Isolated
from bench.report import machine, print_table
from engines import Catalog, ModelInfo

TARGET = 5
WORKLOADS = {"decode": (1, 16), "decode at depth 1,024": (1, 1024), "8 streams, total": (8, 16)}  # streams, prompt


class Ours(Terrarium):
    def __init__(self, model: str, device: str, precision: str, fixed: bool) -> None:
        from engines import backends

        backends.FIXED_STEP_DEVICES = {"cuda", "cpu"} if fixed else set()
        super().__init__(model, device=device, precision=precision, backend="torch")

    def info(self) -> ModelInfo:
        return self.engine.info

    def hardware(self) -> str:
        import torch

        device = torch.device(self.engine.info.device)
        card = torch.cuda.get_device_name(device) if device.type == "cuda" else "no card, so no graph is recorded"
        return f"{card}; {machine()}, torch {torch.__version__}"


class Generate:
    """With our precision and sampling settings, and no text, which favours it. It is its own streamer."""

    def __init__(self, model: str, info: ModelInfo) -> None:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        import torch
        from transformers import AutoModelForCausalLM

        from engines.machine import compute_threads

        torch.set_num_threads(compute_threads())
        torch.backends.cuda.enable_cudnn_sdp(False)  # as we do: it would plan anew for every length
        source, self._tensor = Catalog.read().resolve(model).source, torch.tensor
        self._model = AutoModelForCausalLM.from_pretrained(source, dtype=getattr(torch, info.precision)).to(info.device)
        names = ("temperature", "top_k", "top_p", "repetition_penalty")
        self._sampling = {name: getattr(info.defaults, name) for name in names} if info.defaults.temperature else {}
        self._arrivals: list[float] = []

    def rate(self, workload: Workload) -> float:
        streams, prompt, steps = workload[:3]
        ids = self._tensor([random.choices(range(300, 2000), k=prompt) for _ in range(streams)]).to(self._model.device)
        self._arrivals.clear()
        self._model.generate(
            ids,
            attention_mask=ids.new_ones(ids.shape),
            max_new_tokens=steps + 1,
            do_sample=bool(self._sampling),
            eos_token_id=None,
            pad_token_id=0,
            streamer=self,
            **self._sampling,
        )
        _prompt, first, *later = self._arrivals
        return streams * len(later) / (later[-1] - first)

    def put(self, tokens: Any) -> None:
        """`generate` has already brought them to the host."""
        self._arrivals.append(time.perf_counter())

    def end(self) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--device", default="cuda", help="cpu shows only that the benchmark works")
    parser.add_argument("--precision", default="auto", choices=["auto", "bfloat16", "float32"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=64, help="decode steps to time")
    parser.add_argument("--only", choices=WORKLOADS, action="append", help="a workload to time; repeatable")
    options = parser.parse_args()

    fixed, eager = (Isolated(Ours, options.model, options.device, options.precision, on) for on in (True, False))
    info = fixed.call("info")
    print(f"{options.model} in {info.precision}: {fixed.call('hardware')}", *info.notes, "", sep="\n")
    contenders = [fixed, eager, Isolated(Generate, options.model, info)]
    rates: defaultdict[tuple[str, Isolated], list[float]] = defaultdict(list)
    names = options.only or list(WORKLOADS)
    for _ in range(options.rounds):
        for name in names:
            for contender in contenders:
                rates[name, contender].append(contender.call("rate", Workload(*WORKLOADS[name], options.steps)))

    rows = []
    for name in names:
        figures = [median(rates[name, contender]) for contender in contenders]
        rows.append([name, *(f"{figure:.1f}" for figure in figures), f"{figures[0] / figures[-1]:.2f}"])
    print_table(["tokens a second", "Terrarium", "without graphs", "generate", f"÷ generate (target {TARGET})"], rows)


if __name__ == "__main__":
    main()
