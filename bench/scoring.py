"""Whether scoring takes time in proportion to the text, and no more memory: `python -m bench.scoring [MODEL]`.

Each size runs `terrarium score` in a process of its own, after a run on one line that pays for imports and kernels.
CPU time is measured, so other work on the machine matters little.
"""

import argparse
import io
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import cli

ROOT = Path(__file__).parents[1]
TIME_RATIOS = (7, 13)
MEMORY_SLACK = 4 << 20  # for the allocator
_WORDS = ("the", "fern", "grows", "slowly", "under", "glass,", "and", "a", "café", "猫", "snail", "sleeps.\n")


class Cost(NamedTuple):
    size: int
    seconds: float
    peak_bytes: int


def score(model: str, size: int) -> Cost:
    with tempfile.NamedTemporaryFile() as text:
        draw = random.Random(0)
        while text.tell() < size:
            text.write(f"{draw.choice(_WORDS)} ".encode())
        text.flush()
        started = time.process_time()
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
            status = cli.main(["score", text.name, "--model", model, "--threads", "1", "--json"])
    if status:
        sys.exit(errors.getvalue())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(json.loads(output.getvalue())["scores"][0]["bytes"], time.process_time() - started, peak)


def measure(model: str, size: int) -> Cost:
    with ProcessPoolExecutor(1) as process:
        _, loading, cost = process.map(score, [model] * 3, [50, 50, size])
    return cost._replace(seconds=cost.seconds - loading.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=str(ROOT / "tests/golden/qed"))
    parser.add_argument("--bytes", type=int, default=100_000, help="the smaller size; it should fill several windows")
    arguments = parser.parse_args()
    small, large = (measure(arguments.model, size) for size in (arguments.bytes, 10 * arguments.bytes))
    for cost in (small, large):
        print(f"{cost.size:>12,} bytes {cost.seconds:8.1f} s {cost.peak_bytes / 2**20:8.1f} MiB at most")
    ratio = large.seconds / small.seconds
    growth = large.peak_bytes - small.peak_bytes
    print(f"Ten times the text: {ratio:.1f} times the CPU time, {growth / 2**20:+.1f} MiB of memory.")
    if not TIME_RATIOS[0] <= ratio <= TIME_RATIOS[1] or growth > MEMORY_SLACK:
        sys.exit("That is outside the expected range.")


if __name__ == "__main__":
    main()
