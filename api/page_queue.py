"""Bounds Gradio's queue and sessions, which by themselves keep whatever a client sends and never reads."""

import asyncio
from typing import NoReturn

import gradio as gr

from hosting.admission import Admission

_LONGEST_SESSION_ID = 100  # clients make these up; Gradio's own have up to 36 characters


class PageQueue:
    """It reaches into Gradio, whose version is pinned."""

    def __init__(self, page: gr.Blocks, admission: Admission) -> None:
        self._page, self._queue, self._admission = page, page._queue, admission
        self._oldest_unread: dict[str, object] = {}  # by session, at the last sweep
        limits = admission.limits
        # To Gradio an event in our line is running, and such events must not keep out those that open a page.
        at_gate = limits.running_requests + admission.traffic.waiting_requests
        self._queue.max_thread_count = limits.running_events + at_gate

    @property
    def full(self) -> bool:
        return len(self._queue) >= self._admission.limits.running_events

    async def keep_sweeping(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._admission.limits.stall_seconds)
            await self._drop_unread()
            self._forget_contents()

    async def _drop_unread(self) -> None:
        """End the events of sessions that have read nothing since the last sweep, and drop their answers."""
        mailboxes, events = self._queue.pending_messages_per_session, self._queue.pending_event_ids_session
        before = self._oldest_unread
        self._oldest_unread = {session: box._queue[0] for session, box in mailboxes.items() if not box.empty()}
        unread = [session for session, message in self._oldest_unread.items() if before.get(session) is message]
        for _ in unread:
            self._admission.count_refusal("stall")
        # Gradio keeps the newest 2,000 mailboxes, but every session's list of events.
        evicted = [session for session in events if session not in mailboxes]
        for session in (*unread, *evicted, *filter(_oversized, mailboxes)):
            await self._queue.clean_events(session_hash=session)
            mailboxes.pop(session, None)
            events.pop(session, None)

    def _forget_contents(self) -> None:
        sessions = self._page.state_holder
        for session, state in list(sessions.session_data.items()):
            state.config_values.clear()  # every input and output, copied for deep links, which we do not offer
            if _oversized(session):
                del sessions.session_data[session], sessions.time_last_used[session]
        running = {event.session_hash for job in self._queue.active_jobs for event in job or ()}
        for session in self._page.pending_diff_streams.keys() - running:  # left by calls that skip the queue
            del self._page.pending_diff_streams[session]
        self._queue.event_analytics.clear()
        self._page.app.iterators_to_reset.intersection_update(self._queue.event_ids_to_events)


def _oversized(session: str) -> bool:
    return len(session) > _LONGEST_SESSION_ID
