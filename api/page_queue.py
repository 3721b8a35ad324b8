"""Bounds Gradio's queue, which by itself takes any number of events and keeps their answers until they are read."""

import asyncio
from typing import NoReturn

import gradio as gr

from hosting.admission import Admission


class PageQueue:
    def __init__(self, page: gr.Blocks, admission: Admission) -> None:
        limits = admission.limits
        self._queue, self._admission, self._limits = page._queue, admission, limits
        # To Gradio an event in our line is running, and such events must not keep out those that open a page.
        at_gate = limits.running_requests + admission.traffic.waiting_requests
        self._queue.max_thread_count = limits.running_events + at_gate

    @property
    def full(self) -> bool:
        return len(self._queue) >= self._limits.running_events

    async def drop_unread(self) -> NoReturn:
        """End the events of sessions that have read nothing for a while, and forget their answers."""
        mailboxes, oldest = self._queue.pending_messages_per_session, dict[str, object]()
        while True:
            await asyncio.sleep(self._limits.stall_seconds)
            before = oldest
            oldest = {session: box._queue[0] for session, box in list(mailboxes.items()) if not box.empty()}
            unread = [session for session, message in oldest.items() if before.get(session) is message]
            # Gradio keeps the newest 2,000 mailboxes, but every session's list of events.
            evicted = [session for session in self._queue.pending_event_ids_session if session not in mailboxes]
            for session in (*unread, *evicted):
                await self._queue.clean_events(session_hash=session)
                mailboxes.pop(session, None)
                self._queue.pending_event_ids_session.pop(session, None)
            for _ in unread:
                self._admission.count_refusal("stall")
