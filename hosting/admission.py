"""The one gate before the models: so many places, a line for them, and a share and a rate for each visitor.

It knows nothing of engines. Use it from the event loop only.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from engines import BusyError, Progress
from hosting.counters import Counters, Refusal
from hosting.limits import Limits
from hosting.rates import Rates

REPORT_SECONDS = 0.2
BUSY_RETRY_SECONDS = 5
WAITING_PER_PLACE = 4  # a visitor's share of the line, for each place that they may hold
# Every HTTP request counts too, against a looser rate: one message on the page makes several.
CALLS_PER_REQUEST, FEWEST_CALLS_PER_MINUTE = 10, 600


class TooManyRequestsError(BusyError):
    """The visitor is past their own share or rate, whatever room there is for others."""


@dataclass(frozen=True)
class InLine(Progress):
    position: int = 1  # 1 is next


@dataclass(eq=False)
class _Claim:
    visitor: str
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    made_at: float = field(default_factory=time.monotonic)


class _Places:
    """First come, first served, except that a visitor who holds their whole share is passed over."""

    def __init__(self, count: int, share: int, counters: Counters) -> None:
        self.count, self.share, self._counters = count, share, counters
        self.line: list[_Claim] = []
        self._held: Counter[str] = Counter()

    def free_for(self, visitor: str) -> int:
        return min(self.count - self._held.total(), self.share - self._held[visitor])

    def claim(self, visitor: str) -> _Claim:
        self.line.append(claim := _Claim(visitor))
        self._grant()
        return claim

    def give_up(self, claim: _Claim) -> None:
        if claim.granted.is_set():
            self._held -= Counter([claim.visitor])  # which drops a visitor who is down to none
        else:
            self.line.remove(claim)
        self._grant()

    def _grant(self) -> None:
        free = self.count - self._held.total()
        for claim in list(self.line):
            if not free:
                break
            if self._held[claim.visitor] < self.share:
                self.line.remove(claim)
                self._held[claim.visitor] += 1
                free -= 1
                claim.granted.set()
                self._counters.count_admission(time.monotonic() - claim.made_at)
        self._counters.places_taken, self._counters.in_line = self.count - free, len(self.line)


class Ticket:
    """One request's right to run, until it leaves. Also a context manager.

    It has a place, or a position in line, from the start. Each reply or scoring takes a place and gives it back, so a
    request with many of them goes to the back of the line for each, and is never refused halfway.
    """

    def __init__(self, places: _Places, visitor: str, reply_tokens: int) -> None:
        self.reply_tokens = reply_tokens  # the most in one reply, or OFF
        self._places, self._visitor = places, visitor
        self._next: _Claim | None = places.claim(visitor)  # for the next reply or scoring
        self._left = False
        self._taking = asyncio.Lock()  # so that a request has one claim in line at a time

    @property
    def progress(self) -> InLine | None:
        """None unless the request is in line."""
        if self._next is None or self._next.granted.is_set():
            return None
        return InLine("waiting", position=self._places.line.index(self._next) + 1)

    async def wait(self, report: Callable[[Progress], None] = lambda progress: None) -> None:
        """Until there is a place for the next reply or scoring. Cancelling this keeps the position in line."""
        while not self._left:
            self._next = claim = self._next or self._places.claim(self._visitor)
            if not (progress := self.progress):
                return
            report(progress)
            with suppress(TimeoutError):
                async with asyncio.timeout(REPORT_SECONDS):
                    await claim.granted.wait()
        raise asyncio.CancelledError  # work that outlives its request must not take a place that nobody gives back

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        async with self._taking:
            await self.wait()
            claim, self._next = self._next, None
        try:
            yield
        finally:
            if claim:
                self._places.give_up(claim)

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work`, and leave when it ends, even if it is cancelled before its first step."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda task: self.leave())
        return task

    def leave(self) -> None:
        claim, self._next, self._left = self._next, None, True
        if claim:
            self._places.give_up(claim)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()


class Admission:
    def __init__(self, limits: Limits, counters: Counters, *, public: bool) -> None:
        self.limits = limits
        self.traffic = traffic = limits.traffic(public=public)
        self._counters = counters
        places, line = limits.running_requests, traffic.waiting_requests
        share, self._line_share = places, math.inf
        if traffic.visitor_places:  # never every place, nor the whole line
            share = min(traffic.visitor_places, max(1, places - 1))
            self._line_share = min(WAITING_PER_PLACE * traffic.visitor_places, max(1, line // 2))
        self._places = _Places(places, share, counters)
        rate = traffic.requests_per_minute
        self._requests = Rates(rate)
        self._calls = Rates(rate and max(rate * CALLS_PER_REQUEST, FEWEST_CALLS_PER_MINUTE))
        counters.places = places

    def admit(self, visitor: str, count: int = 1) -> list[Ticket]:
        """Tickets for one request's `count` models, all or none. Raises `BusyError`, and then costs nothing."""
        line = self._places.line
        if count > self._places.free_for(visitor):
            if sum(claim.visitor == visitor for claim in line) >= self._line_share:
                message = "Too many requests from your address are running or waiting. Try again when one has ended."
                raise self._refusal("share", TooManyRequestsError(message, BUSY_RETRY_SECONDS))
            if len(line) >= self.traffic.waiting_requests:
                raise self._busy("full", "The server is busy, and the line is full.")
        if seconds := self._requests.charge(visitor):
            raise self._too_fast(f"the limit of {self.traffic.requests_per_minute:,} a minute", seconds)
        return [Ticket(self._places, visitor, self.traffic.reply_tokens) for _ in range(count)]

    def count_call(self, visitor: str, cost: float = 1) -> None:
        """Charge an HTTP request, or a part of its body. Raises `TooManyRequestsError`."""
        if seconds := self._calls.charge(visitor, cost):
            raise self._too_fast("this server's limit", seconds)

    @asynccontextmanager
    async def patience(self) -> AsyncIterator[None]:
        """Ends a wait in line with `BusyError` when it has gone on for too long."""
        try:
            async with asyncio.timeout(self.traffic.wait_seconds or None):
                yield
        except TimeoutError:
            cause = f"The server is busy, and no place came free in {_seconds(self.traffic.wait_seconds)}."
            raise self._busy("wait", cause) from None

    def count_refusal(self, reason: Refusal) -> None:
        self._counters.count_refusal(reason)

    def _busy(self, reason: Refusal, cause: str) -> BusyError:
        message = f"{cause} Try again in {_seconds(BUSY_RETRY_SECONDS)}."
        return self._refusal(reason, BusyError(message, BUSY_RETRY_SECONDS))

    def _too_fast(self, limit: str, seconds: float) -> BusyError:
        message = f"Requests from your address have reached {limit}. Try again in {_seconds(seconds)}."
        return self._refusal("rate", TooManyRequestsError(message, seconds))

    def _refusal(self, reason: Refusal, error: BusyError) -> BusyError:
        self.count_refusal(reason)
        return error


@dataclass(frozen=True)
class Visitor:
    """Who sent a request. Its ASGI scope has one under `SCOPE_KEY`."""

    SCOPE_KEY = "terrarium.visitor"

    admission: Admission
    address: str

    def admit(self, count: int = 1) -> list[Ticket]:
        return self.admission.admit(self.address, count)


def free_ticket() -> Ticket:
    """For work that shares the models with nobody, such as a command's."""
    return Admission(Limits(), Counters(), public=False).admit("")[0]


def _seconds(seconds: float) -> str:
    return "a second" if seconds <= 1 else f"{math.ceil(seconds):,} seconds"
