"""The load run's clients: what each asks, and how each answer is judged."""

import asyncio
import json
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import httpx

Outcome = Literal["answered", "left", "refused", "wrong text", "error"]
REFUSALS = (413, 429, 503)
REPLY_TOKENS = 8
LEFT_REPLY_TOKENS = 64  # what a client that leaves asks for, so that it is gone long before the end
_PIECES_BEFORE_LEAVING = 3
_TOPICS = ("rivers", "bread", "music", "winter", "trains", "bees", "chess", "paper", "owls", "salt", "maps", "glass")


@dataclass(frozen=True)
class Case:
    """A seeded request, and the text that it gets alone."""

    model: str
    path: str
    body: dict[str, Any]
    reference: str = ""


@dataclass(frozen=True)
class Result:
    model: str
    outcome: Outcome
    seconds: float
    detail: str = ""


def draft_case(model: str, number: int, *, chats: bool) -> Case:
    """Prompts share their starts, so that the prefix cache has every chance to mix them up."""
    text = f"Note {number // len(_TOPICS)} is about {_TOPICS[number % len(_TOPICS)]}, and"
    body = {"model": model, "seed": number, "temperature": 1.2, "top_k": 40, "max_tokens": REPLY_TOKENS}
    if chats:
        messages = [{"role": "system", "content": "Go on."}, {"role": "user", "content": text}]
        return Case(model, "/v1/chat/completions", {**body, "messages": messages})
    return Case(model, "/v1/completions", {**body, "prompt": text})


def text_of(reply: dict[str, Any]) -> str:
    """Of a whole reply or a chunk, on either route."""
    (choice,) = reply["choices"]
    return choice.get("text") or (choice.get("message") or choice.get("delta") or {}).get("content") or ""


async def ask(http: httpx.AsyncClient, case: Case, *, streams: bool, leaves: bool) -> tuple[Result, float]:
    """Also returns how many seconds the server asked the client to stay away."""
    started, pause = time.monotonic(), 0.0
    body = {**case.body, "stream": streams or leaves, **({"max_tokens": LEFT_REPLY_TOKENS} if leaves else {})}
    outcome: Outcome
    try:
        async with http.stream("POST", case.path, json=body) as response:
            if response.status_code in REFUSALS:
                pause = float(response.headers["Retry-After"])
                outcome, detail = (
                    "refused",
                    f"{response.status_code} {json.loads(await response.aread())['error']['code']}",
                )
            elif response.status_code != 200:
                outcome, detail = "error", f"{response.status_code} {(await response.aread())[:200]!r}"
            elif body["stream"]:
                outcome, detail = await _read_stream(response, case.reference, leaves=leaves)
            else:
                outcome, detail = _judge(text_of(json.loads(await response.aread())), case.reference)
    except (httpx.HTTPError, LookupError, ValueError) as error:  # a broken connection, or a reply of the wrong shape
        outcome, detail = "error", f"{error!r} after {time.monotonic() - started:.2f} s"
    return Result(case.model, outcome, time.monotonic() - started, detail), pause


async def _read_stream(response: httpx.Response, reference: str, *, leaves: bool) -> tuple[Outcome, str]:
    pieces: list[str] = []
    finished = False
    async for line in response.aiter_lines():
        if line == "data: [DONE]" and finished:
            return _judge("".join(pieces), reference, whole=not leaves)
        if line.startswith("data: {"):
            if "error" in (event := json.loads(line[6:])):
                return "error", f"in the stream: {event['error']}"
            pieces += filter(None, [text_of(event)])
            finished = event["choices"][0]["finish_reason"] is not None
            if leaves and len(pieces) >= _PIECES_BEFORE_LEAVING and not finished:
                outcome, detail = _judge("".join(pieces), reference, whole=False)
                return "left" if outcome == "answered" else outcome, detail
    return "error", "the stream broke off"


def _judge(text: str, reference: str, *, whole: bool = True) -> tuple[Outcome, str]:
    """A part may be shorter than the reference, or longer. A reference may end in half a character."""
    shared = min(len(text), len(reference.rstrip("\ufffd")))
    if text == reference if whole else text and text[:shared] == reference[:shared]:
        return "answered", ""
    return "wrong text", f"{text!r}, where alone it was {reference!r}"


async def run_clients(
    clients: Sequence[httpx.AsyncClient], cases: Sequence[Case], count: int, results: list[Result], draw: random.Random
) -> None:
    """Send `count` requests: a third left in mid-reply, a third streamed to the end, and a third not streamed."""
    tickets = iter(range(count))

    async def visit(number: int) -> None:
        pause = 0.0
        for ticket in tickets:
            await asyncio.sleep(pause)
            case = draw.choice(cases)
            result, pause = await ask(clients[number], case, streams=ticket % 3 == 1, leaves=ticket % 3 == 0)
            results.append(result)

    async with asyncio.TaskGroup() as group:
        for number in range(len(clients)):
            group.create_task(visit(number))
