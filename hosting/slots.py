"""Slots for replies and scorings, the queue for them, and a request's ticket. Use them from the event loop only."""

import asyncio
import time
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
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
    """It is granted, in the queue, or aside."""

    visitor: str
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    made_at: float = field(default_factory=time.monotonic)
    queued_at: float = 0.0


class Slots:
    """First come, first served, except that a visitor who holds their whole share is passed over."""

    def __init__(self, count: int, share: int, counters: Counters) -> None:
        self._count, self._share, self._counters = count, share, counters
        self.queue: list[_Claim] = []
        self.claims: Counter[str] = Counter()  # by visitor
        self.rations = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(max(1, count // 4)))  # by model
        self._held: Counter[str] = Counter()

    def claim(self, visitor: str) -> _Claim:
        self.claims[visitor] += 1
        self.enqueue(claim := _Claim(visitor))
        return claim

    def enqueue(self, claim: _Claim) -> None:
        claim.queued_at = time.monotonic()
        insort(self.queue, claim, key=lambda claim: claim.made_at)
        self._grant()

    def set_aside(self, claim: _Claim) -> None:
        if claim.granted.is_set():
            claim.granted.clear()
            self._held -= Counter([claim.visitor])  # which drops a visitor who is down to none
        elif claim in self.queue:
            self.queue.remove(claim)
        self._grant()

    def give_up(self, claim: _Claim) -> None:
        self.claims -= Counter([claim.visitor])
        self.set_aside(claim)

    def _grant(self) -> None:
        free = self._count - self._held.total()
        for claim in list(self.queue):
            if not free:
                break
            if self._held[claim.visitor] < self._share:
                self.queue.remove(claim)
                self._held[claim.visitor] += 1
                free -= 1
                claim.granted.set()
                self._counters.count_admission(time.monotonic() - claim.queued_at)
        taken = self._count - free
        self._counters.slots_taken, self._counters.queued = taken, self.claims.total() - taken


class Ticket:
    """One request's right to run, until it leaves. Also a context manager.

    It has a slot, or a position in the queue, from the start. Each reply or scoring takes a slot and gives it back,
    so a request with many of them goes to the back of the queue for each, and is never refused halfway.
    """

    def __init__(self, slots: Slots, visitor: str, reply_tokens: int) -> None:
        self.reply_tokens = reply_tokens  # the most in one reply, or OFF
        self._slots, self._visitor = slots, visitor
        self._next: _Claim | None = slots.claim(visitor)  # for the next reply or scoring
        self._left = False
        self._taking = asyncio.Lock()  # so that a request has one claim in the queue at a time

    @property
    def progress(self) -> InLine | None:
        """None unless the request is in the queue."""
        if self._next is None or self._next not in self._slots.queue:
            return None
        return InLine("waiting", position=self._slots.queue.index(self._next) + 1)

    async def wait(self, report: Callable[[Progress], None] = lambda progress: None) -> None:
        """Until there is a slot for the next reply or scoring. Cancelling this keeps the position in the queue."""
        while not self._left:
            self._next = claim = self._next or self._slots.claim(self._visitor)
            if not (progress := self.progress):
                return
            report(progress)
            with suppress(TimeoutError):
                async with asyncio.timeout(REPORT_SECONDS):
                    await claim.granted.wait()
        raise asyncio.CancelledError  # work that outlives its request must not take a slot that nobody gives back

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Let others have the slot during a load. Afterwards the request is in the queue, ahead of later ones."""
        if claim := self._next:
            self._slots.set_aside(claim)
        try:
            yield
        finally:
            if claim and not self._left:
                self._slots.enqueue(claim)

    @asynccontextmanager
    async def slot(self, rationed_model: str | None = None) -> AsyncIterator[None]:
        """The requests for a rationed model hold a quarter of the slots at most, and the others wait aside."""
        async with AsyncExitStack() as held:
            async with self._taking:
                if rationed_model is not None:
                    ration = self._slots.rations[rationed_model]
                    with self.aside() if ration.locked() else nullcontext():
                        await held.enter_async_context(ration)
                await self.wait()
                claim, self._next = self._next, None
            assert claim is not None
            held.callback(self._slots.give_up, claim)
            yield

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work`, and leave when it ends, even if it is cancelled before its first step."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda task: self.leave())
        return task

    def leave(self) -> None:
        claim, self._next, self._left = self._next, None, True
        if claim:
            self._slots.give_up(claim)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()
