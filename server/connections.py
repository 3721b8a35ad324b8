"""Bounds the connections that carry no request. uvicorn keeps one for ever if it never sends or never reads."""

import asyncio
import os
import time
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from hosting.admission import Admission


def most_connections() -> int:
    """With files to spare, so that a model can still load."""
    open_files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return 4096 if open_files < 0 else min(4096, open_files * 3 // 4)


class Connection(H11Protocol):
    """On h11, which unlike httptools limits the size of headers."""

    def __init__(self, admission: Admission, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._admission, self._opened_at = admission, time.perf_counter()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch(None)
        if len(self.connections) > most_connections():
            idle = (other for other in self.connections if isinstance(other, Connection) and other._idle)
            min(idle, key=lambda other: other._opened_at)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    @property
    def _idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete or self.transport.is_closing()

    def _watch(self, before: object) -> None:
        now = (self.cycle, self.transport.get_write_buffer_size()) if self._idle else None
        if now and now == before:
            self._drop()
        else:
            self._timer = self.loop.call_later(self._admission.limits.stall_seconds, self._watch, now)

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()
