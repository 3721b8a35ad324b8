"""Continuous batching for one model: choose rows, run them, hand out the logits."""

import logging
import sys
import threading
from collections import deque

from engines.decoding.guessing import MOST_GUESSES, choose_guesses
from engines.decoding.jobs import Job
from engines.decoding.loop import SHARED_LOOP, ComputeLoop
from engines.decoding.prefix_cache import PrefixCache
from engines.decoding.state_budget import Footprint, StateBudget, is_long
from engines.errors import EngineError, GenerationError, NotEnoughMemoryError, UnloadedError
from engines.machine import is_out_of_memory
from engines.runner import MAX_ROWS, Runner, Segment

log = logging.getLogger(__name__)
MAX_RUNNING = 16
CHUNK = MAX_ROWS - MAX_RUNNING
SHARED_CHUNK = 48  # beside replies in progress, which wait for the whole step
_CLOSING_SECONDS = 2
PREFIX_BUDGET = 256 << 20
_WEIGHTLESS = Footprint()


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
        cache_memory: int = sys.maxsize,
        footprint: Footprint = _WEIGHTLESS,
        guessing: bool = False,
    ) -> None:
        """`cache_memory` bounds running sequences and the prefix cache together.

        `guessing` needs a runner whose rows do not depend on their step, and whose History is cut back by its `length`.
        """
        self._runner: Runner | None = runner
        self.chunk, self.loop, self._batched, self.guessing = chunk, loop, batched, guessing
        self.prefixes = PrefixCache(prefix_budget, runner.rewinds)
        self.memory = StateBudget(cache_memory, footprint, self.prefixes)
        self._rewinds = runner.rewinds
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self._suspects: set[Job] = set()  # were in a step that failed, and now run alone
        self._closed = False
        self._steps = 0
        self._thread: int | None = None  # during a step
        self._stepping, self._submitting = threading.Lock(), threading.Lock()

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            raise UnloadedError()
        return self._runner

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def current_step(self) -> tuple[int, int] | None:
        """See `BaseEngine`. A step of a model on its own code makes several passes, and each is progress."""
        passes = getattr(getattr(self._runner, "model", None), "passes", 0)
        return (thread, self._steps + passes) if (thread := self._thread) else None

    def submit(self, *jobs: Job) -> None:
        with self._submitting:
            if self._closed:
                raise UnloadedError()
            self.waiting.extend(jobs)

    def step(self, *, shared: bool = False) -> None:
        """Run a chunk of prefill and a token or more of every reply. `shared`: other models wait meanwhile."""
        with self._stepping:
            self._steps, self._thread = self._steps + 1, threading.get_ident()
            try:
                self._step(shared)
            except BaseException as error:  # a fault that no one job can be blamed for; the model goes on
                self._fail(list(self.running), error)
            self._thread = None
            if self._closed:
                self._release()

    def _step(self, shared: bool) -> None:
        for job in [job for job in self.running if job.cancelled or len(job.ids) > job.room]:
            if not job.cancelled:
                self._grow(job)
            elif job in self.running:
                self._retire(job)
        if self.waiting:
            self._admit()
        chosen = self._choose(shared)
        if self._suspects or not self._batched:
            alone = [item for item in chosen if item[0] in self._suspects or not self._batched]
            chosen = [item for item in chosen if item not in alone]
            for item in alone:
                if not self._closed:  # as after a hang, which the next one could repeat
                    self._run([item])
        if chosen:
            self._run(chosen)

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
            self._drop_state(job)
            job.fail(UnloadedError())
        self.running.clear()
        self.waiting.clear()
        self._suspects.clear()
        self.prefixes.clear()

    def _admit(self) -> None:
        """In order of arrival, but a long sequence that waits for other long ones lets ordinary ones pass."""
        passing = False
        for job in self.waiting.copy():
            if job.cancelled:
                self._suspects.discard(job)
            elif len(self.running) >= MAX_RUNNING:
                return
            elif is_long(job) and (passing or self.memory.has_enough_long_ones_for(job)):
                passing = True
                continue
            elif self.memory.take(job):
                self._start(job)
            elif self.running:
                return
            else:
                job.fail(NotEnoughMemoryError("This request does not fit the model's cache memory. Shorten it."))
            with self._submitting:
                self.waiting.remove(job)

    def _start(self, job: Job) -> None:
        self.running.append(job)  # before it leaves the queue, so that `busy` never reads false
        try:
            resumed = self.prefixes.resume(job.ids[: job.logits_from]) if job.uses_prefixes else None
            self.memory.trim()  # only now, or it might drop the very prefix
            job.state = resumed or self.runner.new_state()
            if not job.restarted:
                job.cached_tokens = job.state.length
        except Exception as error:
            self._fail([job], error)

    def _grow(self, job: Job) -> None:
        """When memory is short the newest sequence gives way, so the oldest always gets to its end."""
        while job in self.running and not self.memory.take(job):
            self._restart(self.memory.newest)
        self.memory.trim()

    def _restart(self, job: Job) -> None:
        """Back to the head of the queue. It keeps its tokens and its sampler, and only its state is computed again."""
        job.restart()
        job.restarted = True
        self.waiting.appendleft(job)
        self.running.remove(job)
        self._drop_state(job)

    def _choose(self, shared: bool) -> list[tuple[Job, Segment]]:
        decoding = [job for job in self.running if job.pending == 1]
        prefilling = [job for job in self.running if job.pending > 1]
        chosen = [(job, 1) for job in decoding]
        room = min(self.chunk, SHARED_CHUNK) if (decoding or shared) and self._batched else self.chunk
        for job in prefilling:
            if count := min(room, job.pending - self._takes_snapshot(job)):
                chosen.append((job, count))
                room -= count
                # To the back, so that a long prompt takes turns with short ones.
                self.running = [other for other in self.running if other is not job] + [job]
        guesses = self._guess(decoding) if self.guessing and not prefilling else {}
        batch = []
        for job, count in chosen:
            start, guessed = job.state.length, guesses.get(job, [])
            try:
                if self._takes_snapshot(job) and start == job.prompt_length - 1:
                    self.memory.keep(job.ids, job.state.fork(start))
                if guessed:
                    job.expect(guessed, rewinds=self._rewinds)
                job.state.reserve(start + count + len(guessed))
            except Exception as error:
                self._fail([job], error)
                continue
            outputs = max(0, start + count - max(start, job.logits_from)) + len(guessed)
            batch.append((job, Segment(job.state, job.ids[start : start + count] + guessed, outputs, job.shortlist)))
        return batch

    def _guess(self, decoding: list[Job]) -> dict[Job, list[int]]:
        if not 0 < len(decoding) <= MOST_GUESSES:
            return {}
        offers = [job.guesses() for job in decoding]
        return dict(zip(decoding, choose_guesses(offers, rewinds=self._rewinds), strict=True))

    def _takes_snapshot(self, job: Job) -> bool:
        """Carry cannot be rewound for a retry, so it is saved just before the prompt's last token."""
        return not self._rewinds and job.uses_prefixes and len(job.ids) == job.prompt_length

    def _run(self, batch: list[tuple[Job, Segment]]) -> None:
        try:
            logits = self.runner.step([segment for _, segment in batch])
        except Exception as error:
            self._find_culprit(batch, error)
            return
        row = 0
        for job, (_, _, outputs, _) in batch:
            if outputs:
                row += outputs
                try:
                    job.accept(logits[row - outputs : row])
                except BaseException as error:  # a panic in a Rust library is no Exception
                    self._fail([job], error)
                else:
                    if not job.pending:
                        self._retire(job)

    def _find_culprit(self, batch: list[tuple[Job, Segment]], error: Exception) -> None:
        """Each job of a failed batch starts again alone, and fails only if its own step does."""
        if len(batch) == 1:
            self._fail([batch[0][0]], error)
            return
        log.warning("A step of %d sequences failed (%s), so each is tried alone", len(batch), type(error).__name__)
        if is_out_of_memory(error):
            self.prefixes.clear()
        for job, _ in reversed(batch):
            self._suspects.add(job)
            self._restart(job)

    def _retire(self, job: Job) -> None:
        self.memory.give_back(job)
        if job.uses_prefixes:
            self.memory.keep(job.ids, job.state)
        self._remove(job)

    def _remove(self, job: Job) -> None:
        self._drop_state(job)
        self._suspects.discard(job)
        self.running.remove(job)

    def _drop_state(self, job: Job) -> None:
        self.memory.give_back(job)
        vars(job).pop("state", None)  # its reader may keep the job, or leave it to the garbage collector

    def _fail(self, jobs: list[Job], error: BaseException) -> None:
        """Their state may be half written, so none of it is kept."""
        if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
            raise error  # elsewhere it is no Ctrl-C, but something that the model raised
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
