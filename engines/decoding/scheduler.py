"""Continuous batching for one model: choose rows, run them, hand out the logits."""

import logging
import threading
from collections import deque

from engines.decoding.jobs import Job
from engines.decoding.loop import SHARED_LOOP, ComputeLoop
from engines.decoding.prefix_cache import PrefixCache
from engines.errors import EngineError, GenerationError, NotEnoughMemoryError
from engines.runner import MAX_ROWS, Runner, Segment

log = logging.getLogger(__name__)
MAX_RUNNING = 16
CHUNK = MAX_ROWS - MAX_RUNNING
SHARED_CHUNK = 48  # beside replies in progress, which wait for the whole step
_CLOSING_SECONDS = 2
PREFIX_BUDGET = 256 << 20


class Scheduler:
    """`submit` and `close` may come from any thread. Whoever calls `step` does the work."""

    def __init__(
        self,
        runner: Runner,
        *,
        chunk: int = CHUNK,
        prefix_budget: int = PREFIX_BUDGET,
        batched: bool = True,
        loop: ComputeLoop = SHARED_LOOP,
    ) -> None:
        self._runner: Runner | None = runner
        self.chunk, self.loop, self._batched = chunk, loop, batched
        self.prefixes = PrefixCache(prefix_budget, runner.rewinds)
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self._closed = False
        self._stepping, self._submitting = threading.Lock(), threading.Lock()

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            raise _unloaded()
        return self._runner

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def submit(self, *jobs: Job) -> None:
        with self._submitting:
            if self._closed:
                raise _unloaded()
            self.waiting.extend(jobs)

    def step(self) -> None:
        """Run a chunk of prefill and one token of every reply in progress, as one batch."""
        with self._stepping:
            for job in [job for job in self.running if job.cancelled]:
                self._retire(job)
            self._admit()
            if chosen := self._choose():
                for batch in [chosen] if self._batched else [[item] for item in chosen]:
                    self._run(batch)
            if self._closed:
                self._release()

    def close(self) -> None:
        """A step of foreign code may never end, so a long one is left to do this when it does."""
        with self._submitting:
            self._closed = True
        if self._stepping.acquire(timeout=_CLOSING_SECONDS):
            try:
                self._release()
            finally:
                self._stepping.release()

    def _release(self) -> None:
        self._runner = None
        for job in (*self.running, *self.waiting):
            job.fail(_unloaded())
        self.running.clear()
        self.waiting.clear()
        self.prefixes.clear()

    def _admit(self) -> None:
        while self.waiting and len(self.running) < MAX_RUNNING:
            job = self.waiting[0]
            if not job.cancelled:
                self.running.append(job)  # before it leaves the queue, so that `busy` never reads false
                try:
                    resumed = self.prefixes.resume(job.ids[: job.logits_from]) if job.uses_prefixes else None
                    job.state = resumed or self.runner.new_state()
                    job.cached_tokens = job.state.length
                except Exception as error:
                    self._fail([job], error)
            self.waiting.popleft()

    def _choose(self) -> list[tuple[Job, Segment]]:
        decoding = [job for job in self.running if job.pending == 1]
        prefilling = [job for job in self.running if job.pending > 1]
        chosen = [(job, 1) for job in decoding]
        room = min(self.chunk, SHARED_CHUNK) if decoding and self._batched else self.chunk
        for job in prefilling:
            if count := min(room, job.pending - self._takes_snapshot(job)):
                chosen.append((job, count))
                room -= count
                # To the back, so that a long prompt takes turns with short ones.
                self.running = [other for other in self.running if other is not job] + [job]
        batch = []
        for job, count in chosen:
            start = job.state.length
            try:
                if self._takes_snapshot(job) and start == job.prompt_length - 1:
                    self.prefixes.keep(job.ids, job.state.fork(start))
                job.state.reserve(start + count)
            except Exception as error:
                self._fail([job], error)
                continue
            outputs = max(0, start + count - max(start, job.logits_from))
            batch.append((job, Segment(job.state, job.ids[start : start + count], outputs)))
        return batch

    def _takes_snapshot(self, job: Job) -> bool:
        """Carry cannot be rewound for a retry, so it is saved just before the prompt's last token."""
        return not self.runner.rewinds and job.uses_prefixes

    def _run(self, batch: list[tuple[Job, Segment]]) -> None:
        try:
            logits = self.runner.step([segment for _, segment in batch])
        except Exception as error:
            self._fail([job for job, _ in batch], error)
            return
        row = 0
        for job, (_, _, outputs) in batch:
            if outputs:
                row += outputs
                try:
                    job.accept(logits[row - outputs : row])
                except KeyboardInterrupt:
                    raise
                except BaseException as error:  # a panic in a Rust library is no Exception
                    self._fail([job], error)
                else:
                    if not job.pending:
                        self._retire(job)

    def _retire(self, job: Job) -> None:
        if job.uses_prefixes:
            self.prefixes.keep(job.ids, job.state)
        self._remove(job)

    def _remove(self, job: Job) -> None:
        self.running.remove(job)
        vars(job).pop("state", None)  # its reader may keep the job, or leave it to the garbage collector

    def _fail(self, jobs: list[Job], error: BaseException) -> None:
        """Their state may be half written, so none of it is kept."""
        if isinstance(error, EngineError):
            failure = error
        elif is_out_of_memory(error):
            self.prefixes.clear()
            failure = NotEnoughMemoryError("Memory ran out during this reply. Try again, or shorten the conversation.")
        else:
            log.error("A step failed", exc_info=error)
            failure = GenerationError(f"The model failed ({type(error).__name__}). The server's log has the details.")
        for job in jobs:
            self._remove(job)
            job.fail(failure)


def is_out_of_memory(error: BaseException) -> bool:
    """Torch reports it as a RuntimeError, and mmap as an OSError."""
    text = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text


def _unloaded() -> GenerationError:
    return GenerationError("The model has been unloaded, or the server is stopping. Try again in a moment.")
