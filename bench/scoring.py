"""Whether scoring takes time in proportion to the text, and no more memory: `python -m bench.scoring [MODEL]`.

Each size runs `terrarium score` in a process of its own. CPU time is measured, so other work on the machine matters
little, and the cost of starting and loading, taken from a run on one line, is subtracted.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
TIME_RATIOS = (7, 13)
MEMORY_SLACK = 4 << 20  # for the allocator
_WORDS = ("the", "fern", "grows", "slowly", "under", "glass,", "and", "a", "café", "猫", "snail", "sleeps.\n")


class Cost(NamedTuple):
    size: int
    seconds: float
    peak_bytes: int


def measure(model: str, size: int) -> Cost:
    with tempfile.NamedTemporaryFile() as text:
        draw = random.Random(0)
        while text.tell() < size:
            text.write(f"{draw.choice(_WORDS)} ".encode())
        text.flush()
        command = [sys.executable, "app.py", "score", text.name, "--model", model, "--threads", "1", "--json"]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
            assert process.stdout
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{model} could not score the text.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(json.loads(output)["scores"][0]["bytes"], usage.ru_utime + usage.ru_stime, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=str(ROOT / "tests/golden/qed"))
    parser.add_argument("--bytes", type=int, default=300_000, help="the smaller size; it should fill several windows")
    arguments = parser.parse_args()
    measure(arguments.model, 50)  # compiles the kernels, if they are not cached
    start, small, large = (measure(arguments.model, size) for size in (50, arguments.bytes, 10 * arguments.bytes))
    for cost in (small, large):
        print(
            f"{cost.size:>12,} bytes {cost.seconds - start.seconds:8.1f} s {cost.peak_bytes / 2**20:8.1f} MiB at most"
        )
    ratio = (large.seconds - start.seconds) / (small.seconds - start.seconds)
    growth = large.peak_bytes - small.peak_bytes
    print(f"Ten times the text: {ratio:.1f} times the CPU time, {growth / 2**20:+.1f} MiB of memory.")
    if not TIME_RATIOS[0] <= ratio <= TIME_RATIOS[1] or growth > MEMORY_SLACK:
        sys.exit("That is outside the expected range.")


if __name__ == "__main__":
    main()
