"""Admission to the models: so many slots, a queue for them, and a share and a rate for each visitor.

It knows nothing of engines. Use it from the event loop only.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from engines import BusyError
from hosting.counters import Counters, Refusal
from hosting.limits import OFF, Limits
from hosting.rates import Rates
from hosting.slots import Slots, Ticket

BUSY_RETRY_SECONDS = 5
WAITING_PER_SLOT = 4  # a visitor's share of the queue, for each slot that they may hold
# Every HTTP request counts too, against a looser rate: one message on the page makes several.
CALLS_PER_REQUEST, FEWEST_CALLS_PER_MINUTE = 10, 600
VISITOR_OPEN_CALLS = 256  # an open page holds two, and a class may share one address
LARGE_BODIES, VISITOR_LARGE_BODIES = 8, 2  # in memory at once; parsed, each may take fifteen times its size


class TooManyRequestsError(BusyError):
    """The visitor is past their own share or rate, whatever room there is for others."""


class Admission:
    def __init__(self, limits: Limits, counters: Counters, *, public: bool) -> None:
        self.limits = limits
        self.traffic = traffic = limits.traffic(public=public)
        self._counters = counters
        slots, queue = limits.running_requests, traffic.waiting_requests
        share, self._most_claims, self._visitor_claims = slots, slots + queue, math.inf
        if traffic.visitor_places:  # never every slot, nor the whole queue
            share = min(traffic.visitor_places, max(1, slots - 1))
            self._visitor_claims = share + min(WAITING_PER_SLOT * traffic.visitor_places, math.ceil(queue / 2))
        self._slots = Slots(slots, share, counters)
        rate = traffic.requests_per_minute
        self._requests = Rates(rate)
        self._calls = Rates(rate and max(rate * CALLS_PER_REQUEST, FEWEST_CALLS_PER_MINUTE))
        self._open_calls: Counter[str] = Counter()
        self._large_bodies = Slots(
            LARGE_BODIES, VISITOR_LARGE_BODIES if traffic.visitor_places else LARGE_BODIES, Counters()
        )
        counters.slots = slots

    def admit(self, visitor: str, count: int = 1) -> list[Ticket]:
        """Tickets for one request's `count` models, all or none. Raises `BusyError`, and then costs nothing."""
        claims = self._slots.claims  # room for one is enough, or a small server could never compare four
        if claims[visitor] >= self._visitor_claims:
            message = "Too many requests from your address are running or waiting. Try again when one has ended."
            raise self._refusal("share", TooManyRequestsError(message, BUSY_RETRY_SECONDS))
        if claims.total() >= self._most_claims:
            raise self._busy("full", "The server is busy, and the queue is full.")
        if seconds := self._requests.charge(visitor):
            raise self._too_fast(f"the limit of {self.traffic.requests_per_minute:,} a minute", seconds)
        return [Ticket(self._slots, visitor, self.traffic.reply_tokens) for _ in range(count)]

    @contextmanager
    def open_call(self, visitor: str, *, free: bool) -> Iterator[None]:
        """For as long as an HTTP request lasts. Raises `TooManyRequestsError`."""
        if self.traffic.visitor_places and self._open_calls[visitor] >= VISITOR_OPEN_CALLS:
            message = "Too many requests from your address are open. Close some pages, and try again."
            raise self._refusal("share", TooManyRequestsError(message, BUSY_RETRY_SECONDS))
        if not free:
            self.count_call(visitor)
        self._open_calls[visitor] += 1
        try:
            yield
        finally:
            self._open_calls[visitor] -= 1
            if not self._open_calls[visitor]:
                del self._open_calls[visitor]

    @asynccontextmanager
    async def large_body(self, visitor: str) -> AsyncIterator[None]:
        """Waits until there is room for one more. Raises `BusyError`."""
        with Ticket(self._large_bodies, visitor, OFF) as ticket:
            async with self.patience():
                await ticket.wait()
            yield

    def count_call(self, visitor: str, cost: float = 1) -> None:
        """Charge an HTTP request, or a part of its body. Raises `TooManyRequestsError`."""
        if seconds := self._calls.charge(visitor, cost):
            raise self._too_fast("this server's limit", seconds)

    @asynccontextmanager
    async def patience(self) -> AsyncIterator[None]:
        """Ends a wait in the queue with `BusyError` when it has gone on for too long."""
        try:
            async with asyncio.timeout(self.traffic.wait_seconds or None):
                yield
        except TimeoutError:
            cause = f"The server is busy, and no slot came free in {_seconds(self.traffic.wait_seconds)}."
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
