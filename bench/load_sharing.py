"""What a reply loses to someone else's long prompt or scoring job, on the same model and on another."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from bench.report import machine, print_table
from engines import Engine, Sampling, load

_LONG = 2000  # tokens


def beside(engine: Engine, work: Callable[[], object]) -> list[str]:
    """The rate and the longest pause of a reply, for as long as `work` lasts."""
    endless = Sampling(max_tokens=4000, logit_bias={engine.info.end_token_id or 0: -1e9}, seed=0)
    stream = engine.stream("Once upon a time", endless)
    next(stream)
    times = [time.perf_counter()]
    with ThreadPoolExecutor(1) as neighbour:
        working = neighbour.submit(work)
        while not working.done() and next(stream, None):
            times.append(time.perf_counter())
        stream.close()
        working.result()
    seconds, pause = times[-1] - times[0], max(later - earlier for earlier, later in pairwise(times))
    return [f"{(len(times) - 1) / seconds:.0f}", f"{pause:.2f} s", f"{seconds:.1f} s"]


def main() -> None:
    ours, other, one_token = load("smollm2-135m"), load("smollm2-135m"), Sampling(max_tokens=1)
    neighbours: dict[str, Callable[[], object]] = {
        "nothing": lambda: time.sleep(2),
        "a prompt, on the same model": lambda: list(ours.stream([11] * _LONG, one_token)),
        "scoring, on the same model": lambda: ours.score([12] * _LONG),
        "a prompt, on another model": lambda: list(other.stream([13] * _LONG, one_token)),
        "scoring, on another model": lambda: other.score([14] * _LONG),
    }
    print(machine(), end="\n\n")
    rows = ([name, *beside(ours, work)] for name, work in neighbours.items())
    print_table(("beside", "tokens/s", "longest pause", "lasting"), rows)


if __name__ == "__main__":
    main()
