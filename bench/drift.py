"""How far each lower precision moves a model's predictions from float32, on a text of your choice."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.report import print_table
from engines import load
from engines.decoding.sampler import divergence
from engines.files.text import read_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="such as WikiText-2's wiki.test.raw")
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--trust-code", action="store_true", help="let the model's own code run")
    parser.add_argument("--tokens", type=int, default=4096, help="how many, from the start of the text")
    parser.add_argument("--window", type=int, default=512, help="tokens read as one sequence")
    parser.add_argument("--precision", action="append", help="repeatable; default: auto, int8 and bfloat16")
    parser.add_argument("--llama-cpp", action="store_true", help="also measure llama.cpp's Q8_0")
    options = parser.parse_args()

    exact = load(options.model, precision="float32", trust_code=options.trust_code)
    ids = exact.encode(read_text(options.text)[: 20 * options.tokens])[: options.tokens]
    if len(ids) < options.tokens:
        raise SystemExit(f"{options.text} has only {len(ids)} tokens.")
    rivals: dict[str, Callable[[list[int]], np.ndarray]] = {}
    for precision in options.precision or ("auto", "int8", "bfloat16"):
        engine = load(options.model, precision=precision, trust_code=options.trust_code)
        rivals[f"auto, which is {engine.info.precision}" if precision == "auto" else precision] = engine.logits
    with tempfile.TemporaryDirectory() as folder:
        if options.llama_cpp:
            from bench.gguf_export import export
            from bench.llama_cpp_peer import LlamaCpp, quiet_llama_cpp

            quiet_llama_cpp()
            rivals["llama.cpp Q8_0"] = LlamaCpp(export(options.model, Path(folder), ["Q8_0"])["Q8_0"], False).logits
        results: dict[str, list[tuple[float, bool]]] = {name: [] for name in rivals}
        for start in range(0, len(ids), options.window):
            window = ids[start : start + options.window]
            reference = exact.logits(window)
            for name, logits_of in rivals.items():
                pairs = zip(reference, logits_of(window), strict=True)
                results[name] += [(float(divergence(a, b)), a.argmax() == b.argmax()) for a, b in pairs]

    print(f"{options.model}, {len(ids):,} tokens in windows of {options.window:,}\n")
    means = {name: np.mean(rows, axis=0) for name, rows in results.items()}
    rows = [[name, f"{kl:.5f}", f"{same:.1%}"] for name, (kl, same) in means.items()]
    print_table(["precision", "mean KL from float32", "same top token"], rows)


if __name__ == "__main__":
    main()
