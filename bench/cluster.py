"""What the hop to a replica costs: the API of `--ray local` with one replica, against one process on the same cores.

It also prints the figures that size a cluster. Everything runs in a network namespace that has only loopback.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx
import psutil

from bench.contenders import STORY
from bench.loopback_only import confined, is_confined, obstacle
from bench.measures import Measure
from bench.report import machine, print_table
from bench.serving import events, page_rate, running_app
from engines import load

_MODEL, _TOKENS = "smollm2-135m", 128
_APP = [str(Path(__file__).parents[1] / "app.py"), "--model", _MODEL]
_STREAMS = (1, 8, 16)
_SETTLE_SECONDS = 1.5  # a woken server first catches up on its timers


@dataclass(frozen=True)
class Turn:
    """Some streams, started together and timed by their client."""

    texts: list[str]
    tokens: int
    seconds: float
    first_token_seconds: float  # of the first stream
    front_cpu_seconds: float


class Server:
    def __init__(self, client: httpx.Client, front: psutil.Process) -> None:
        self.client, self.front = client, front

    def processes(self) -> list[psutil.Process]:
        return [self.front, *self.front.children(recursive=True)]

    def signal_all(self, send: Callable[[psutil.Process], None]) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                send(process)

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Each server is suspended outside its turn, or Ray's idle processes would slow the one process too."""
        self.signal_all(psutil.Process.resume)
        time.sleep(_SETTLE_SECONDS)
        yield
        self.signal_all(psutil.Process.suspend)

    def front_cpu_seconds(self) -> float:
        return sum(self.front.cpu_times()[:2])

    def turn(self, streams: int) -> Turn:
        cpu, started = self.front_cpu_seconds(), time.perf_counter()
        with ThreadPoolExecutor(streams) as threads:
            texts, tokens, firsts = zip(*threads.map(self._reply, range(streams)), strict=True)
        seconds = time.perf_counter() - started
        return Turn(list(texts), sum(tokens), seconds, firsts[0], self.front_cpu_seconds() - cpu)

    def _reply(self, seed: int) -> tuple[str, int, float]:
        body = {"messages": STORY, "max_tokens": _TOKENS, "seed": seed}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        started = time.perf_counter()
        with self.client.stream("POST", "/v1/chat/completions", json=body) as response:
            *chunks, (_, last) = [(time.perf_counter(), event) for event in events(response)]
        pieces = [(at, text) for at, event in chunks if (text := event["choices"][0]["delta"].get("content"))]
        return "".join(text for _, text in pieces), last["usage"]["completion_tokens"], pieces[0][0] - started


def _start(running: ExitStack, *flags: str) -> Server:
    client, front, _ = running.enter_context(running_app([*_APP, *flags]))
    server = Server(client, front)
    with server.awake():
        server.turn(2)  # the load, the kernels and the prompt's prefix
    return server


def _compare(streams: int, turns: list[tuple[Turn, Turn]]) -> Iterator[Measure]:
    if any(ours.texts != reference.texts for ours, reference in turns):
        raise SystemExit("The replica and the one process wrote different texts.")

    def medians(figure: Callable[[Turn], float]) -> tuple[float, float]:
        return median(figure(ours) for ours, _ in turns), median(figure(reference) for _, reference in turns)

    name, target = f"{streams} streams" if streams > 1 else "1 stream", 0.8 if streams == 8 else None
    yield Measure(name, *medians(lambda turn: turn.tokens / turn.seconds), "one process", "tokens/s", target)
    if streams == 1:
        first = medians(lambda turn: 1000 * turn.first_token_seconds)
        yield Measure("first token, prompt cached", *first, "one process", "ms", None)


def _sizing(cluster: Server, fullest: list[Turn]) -> Iterator[list[str]]:
    streams = _STREAMS[-1]
    per_second = median(turn.front_cpu_seconds / turn.seconds / streams for turn in fullest)
    per_token = median(turn.front_cpu_seconds / turn.tokens for turn in fullest)
    yield [
        f"front's CPU, {streams} API streams",
        f"{per_second:.2%} of a core each, or {1000 * per_token:.2f} ms a token",
    ]
    with cluster.awake(), ThreadPoolExecutor(streams) as threads:
        page_rate(cluster.client)
        cpu = cluster.front_cpu_seconds()
        seconds = sum(threads.map(lambda _: _seconds(lambda: page_rate(cluster.client)), range(streams)))
        share = (cluster.front_cpu_seconds() - cpu) / seconds
    yield [f"front's CPU, {streams} page streams", f"{share:.2%} of a core each"]
    memory = {"front": 0, "replica": 0, "Ray's own processes": 0}
    for process in cluster.processes():
        is_replica = "ServeReplica" in " ".join(process.cmdline())
        part = "front" if process == cluster.front else "replica" if is_replica else "Ray's own processes"
        memory[part] += process.memory_info().rss
    yield from ([f"resident memory, {part}", f"{size / 1e6:,.0f} MB"] for part, size in memory.items())


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _measure(rounds: int) -> None:
    with ExitStack() as running:
        alone, cluster = _start(running), _start(running, "--ray", "local")
        turns: dict[int, list[tuple[Turn, Turn]]] = {streams: [] for streams in _STREAMS}
        for _ in range(rounds):
            taken = []
            for server in (cluster, alone):
                with server.awake():
                    taken.append([server.turn(streams) for streams in _STREAMS])
            for streams, ours, reference in zip(_STREAMS, *taken, strict=True):
                turns[streams].append((ours, reference))
        print(f"{machine()}; {_MODEL}, replies of {_TOKENS} tokens, medians of {rounds} rounds\n")
        rows = (measure.cells() for streams in _STREAMS for measure in _compare(streams, turns[streams]))
        print_table(["measure", "one replica", "reference", "ratio", "target", "met"], rows)
        print()
        print_table(["for sizing", "measured"], _sizing(cluster, [ours for ours, _ in turns[_STREAMS[-1]]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if is_confined():
        _measure(rounds)
        return
    if reason := obstacle():
        raise SystemExit(f"This needs Linux's `unshare` and `ip`, to keep Ray off the network: {reason}")
    load(_MODEL).close()  # downloads it while there is a network
    command = confined([sys.executable, "-m", "bench.cluster", *sys.argv[1:]])
    os.execvpe(command[0], command, os.environ | {"HF_HUB_OFFLINE": "1"})


if __name__ == "__main__":
    main()
