"""Many clients and some troublemakers, on three models that do not fit in memory together. Exits with 1 on a fault."""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import httpx
import psutil

from bench import random_models
from bench.load_checks import Observations, checks, print_report
from bench.load_clients import Case, ask, draft_case, run_clients
from bench.load_heavy import Troublemakers, write_hung_models
from bench.load_watch import Watch
from bench.serving import running_app
from engines import Sampling, load
from engines.local import LocalEngine

_APP = str(Path(__file__).parents[1] / "app.py")
_CACHE_MEMORY = 48_000_000  # small, so that sequences wait for it and the prefix caches fill early
_CASES = 48  # for each model
_TURNED_AWAY = 2  # clients for whom the queue is too short
_SLOTS = 16
_STUCK_SECONDS = 20  # so that the run sees each hung model given up, and tried again
# httpx and uvicorn both drop an idle connection after 5 s, and a request sent at that moment would be reset.
_KEEP_ALIVE = httpx.Limits(keepalive_expiry=2)


def prepare(source: str, count: int) -> tuple[list[Case], int]:
    """A model's cases, and its share of the memory budget. The references come from the library, with no server."""
    engine = load(source, device="cpu", backend="native")
    assert isinstance(engine, LocalEngine)
    cases: dict[str, Case] = {}  # by reference, since two that are alike would hide a swap
    for number in range(2 * count):
        case = draft_case(engine.info.id, number, chats=engine.info.kind == "chat")
        sampling = Sampling(**{name: case.body[name] for name in ("seed", "temperature", "top_k", "max_tokens")})
        engine.scheduler.prefixes.clear()
        deltas = list(engine.stream(case.body.get("messages") or case.body["prompt"], sampling))
        if deltas[-1].finish_reason == "length" and (text := "".join(delta.text for delta in deltas)):
            cases.setdefault(text, replace(case, reference=text))
        if len(cases) == count:
            engine.close()
            return list(cases.values()), engine.info.memory_bytes + _CACHE_MEMORY
    raise SystemExit(f"{source} does not write {count} different replies, so a swap could go unseen.")


async def drive(
    url: str, server: psutil.Process, cases: Sequence[Case], seen: Observations, sizes: argparse.Namespace
) -> None:
    draw = random.Random(0)
    async with AsyncExitStack() as stack:

        async def client(number: int) -> httpx.AsyncClient:
            # As a proxy would name them, so that each is a visitor of its own.
            headers = {"X-Forwarded-For": f"192.0.2.{number}"}
            http = httpx.AsyncClient(base_url=url, headers=headers, timeout=300, limits=_KEEP_ALIVE, trust_env=False)
            return await stack.enter_async_context(http)

        clients = [await client(number) for number in range(sizes.clients)]
        watch = Watch(await client(255), server)
        trouble = Troublemakers(seen.models[-1], seen.heavy)
        visitors = {kind: await client(254 - number) for number, kind in enumerate(trouble.kinds)}
        for count, kinds in ((sizes.early, ()), (sizes.requests - sizes.early, visitors)):
            async with watch.sampling(seen), asyncio.TaskGroup() as group:
                troubling = [group.create_task(trouble.repeat(kind, visitors[kind])) for kind in kinds]
                await run_clients(clients, cases, count, seen.results, draw)
                for task in troubling:
                    task.cancel()
            seen.left_running += await watch.wait_until_idle()
            for number, case in enumerate(cases):  # leaves the same models loaded, with the same prefixes
                result, _ = await ask(clients[number % len(clients)], case, streams=False, leaves=False)
                seen.settling.append(result)
            seen.levels.append(await watch.level())
            print(f"{len(seen.results):,} requests", file=sys.stderr)
        seen.metrics = await watch.metrics()


def run(sources: Sequence[str], hung: Sequence[str], sizes: argparse.Namespace) -> Observations:
    prepared = [prepare(source, sizes.cases) for source in sources]
    cases = [case for own, _ in prepared for case in own]
    shares = sorted(share for _, share in prepared)
    seen = Observations([own[0].model for own, _ in prepared], sizes.requests, budget=sum(shares[1:]))
    flags = {
        "--host": "127.0.0.1",
        "--trusted-proxy": "127.0.0.1",  # which makes it a public server
        "--device": "cpu",
        "--backend": "native",  # where a seed gives the same text under any load
        "--memory-budget": f"{seen.budget / 1e6 + 1:.0f}MB",
        "--cache-memory": f"{_CACHE_MEMORY // 10**6}MB",
        "--stuck-seconds": _STUCK_SECONDS,
        "--running-limit": _SLOTS,
        "--waiting-limit": max(1, sizes.clients - _SLOTS - _TURNED_AWAY),
    }
    arguments = [
        _APP,
        *(f"--model={source}" for source in (*sources, *hung)),
        "--trust-code",
        "--no-compile",  # or the hang would be compiled away
        *(f"{flag}={value}" for flag, value in flags.items()),
    ]
    with running_app(arguments) as (http, server, _):
        started = time.monotonic()
        try:
            asyncio.run(asyncio.wait_for(drive(str(http.base_url), server, cases, seen, sizes), 60 * sizes.minutes))
        except TimeoutError:
            raise SystemExit(f"Only {len(seen.results):,} requests ended in {sizes.minutes} minutes.") from None
        seen.seconds = time.monotonic() - started
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", help="three times (default: random SymbioGPT, gpt2, smollm2-135m)")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--early", type=int, default=200, help="requests before memory is first measured")
    parser.add_argument("--cases", type=int, default=_CASES, help="different requests for each model")
    parser.add_argument("--minutes", type=float, default=30, help="after which the run fails")
    sizes = parser.parse_args()
    if len(sizes.model or "abc") != 3 or not (0 < sizes.clients <= 240 and 0 < sizes.early < sizes.requests):
        parser.error("give three models or none, 1 to 240 clients, and more --requests than --early")
    with tempfile.TemporaryDirectory() as scratch:
        if not (sources := sizes.model):
            (folder := Path(scratch) / "random-symbiogpt").mkdir()
            random_models.REAL_SIZES["symbiogpt"](folder)
            sources = [str(folder), "gpt2", "smollm2-135m"]
        seen = run(sources, write_hung_models(Path(scratch)), sizes)
    print_report(seen)
    sys.exit(0 if all(check.passed for check in checks(seen)) else 1)


if __name__ == "__main__":
    main()
