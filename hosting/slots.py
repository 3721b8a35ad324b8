"""Places for replies and scorings, the line for them, and a request's ticket. Use them from the event loop only."""

import asyncio
import time
from bisect import insort
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from engines import Progress
from hosting.counters import Counters

REPORT_SECONDS = 0.2


@dataclass(frozen=True)
class InLine(Progress):
    position: int = 1  # 1 is next


@dataclass(eq=False)
class _Claim:
    """It is granted, in line, or aside."""

    visitor: str
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    made_at: float = field(default_factory=time.monotonic)
    in_line_since: float = 0.0


class Places:
    """First come, first served, except that a visitor who holds their whole share is passed over."""

    def __init__(self, count: int, share: int, counters: Counters) -> None:
        self._count, self._share, self._counters = count, share, counters
        self.line: list[_Claim] = []
        self.claims: Counter[str] = Counter()  # by visitor
        self._held: Counter[str] = Counter()

    def claim(self, visitor: str) -> _Claim:
        self.claims[visitor] += 1
        self.line_up(claim := _Claim(visitor))
        return claim

    def line_up(self, claim: _Claim) -> None:
        claim.in_line_since = time.monotonic()
        insort(self.line, claim, key=lambda claim: claim.made_at)
        self._grant()

    def set_aside(self, claim: _Claim) -> None:
        if claim.granted.is_set():
            claim.granted.clear()
            self._held -= Counter([claim.visitor])  # which drops a visitor who is down to none
        elif claim in self.line:
            self.line.remove(claim)
        self._grant()

    def give_up(self, claim: _Claim) -> None:
        self.claims -= Counter([claim.visitor])
        self.set_aside(claim)

    def _grant(self) -> None:
        free = self._count - self._held.total()
        for claim in list(self.line):
            if not free:
                break
            if self._held[claim.visitor] < self._share:
                self.line.remove(claim)
                self._held[claim.visitor] += 1
                free -= 1
                claim.granted.set()
                self._counters.count_admission(time.monotonic() - claim.in_line_since)
        taken = self._count - free
        self._counters.places_taken, self._counters.in_line = taken, self.claims.total() - taken


class Ticket:
    """One request's right to run, until it leaves. Also a context manager.

    It has a place, or a position in line, from the start. Each reply or scoring takes a place and gives it back, so a
    request with many of them goes to the back of the line for each, and is never refused halfway.
    """

    def __init__(self, places: Places, visitor: str, reply_tokens: int) -> None:
        self.reply_tokens = reply_tokens  # the most in one reply, or OFF
        self._places, self._visitor = places, visitor
        self._next: _Claim | None = places.claim(visitor)  # for the next reply or scoring
        self._left = False
        self._taking = asyncio.Lock()  # so that a request has one claim in line at a time

    @property
    def progress(self) -> InLine | None:
        """None unless the request is in line."""
        if self._next is None or self._next not in self._places.line:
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

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Let others have the place during a load. Afterwards the request is in line, ahead of later ones."""
        if claim := self._next:
            self._places.set_aside(claim)
        try:
            yield
        finally:
            if claim and not self._left:
                self._places.line_up(claim)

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
