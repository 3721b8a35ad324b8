"""Makes a model ready to step: memory for it, a backend, and a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from engines.backends import Placement, choose_placement
from engines.compiler.refusal import Refusal
from engines.compiler.subject import Subject
from engines.decoding.loop import ComputeLoop
from engines.decoding.scheduler import Scheduler
from engines.decoding.state_budget import ORDINARY_TOKENS, Footprint
from engines.errors import NotEnoughMemoryError
from engines.foreign.cache_check import find_cache_fault
from engines.foreign.model import ForeignModel
from engines.foreign.runner import ForeignRunner
from engines.layers import Wiring
from engines.load_options import LoadOptions
from engines.loading.cache_size import default_cache_memory, estimate_footprint
from engines.machine import format_bytes, return_memory
from engines.pool.room import OverBudgetError
from engines.protocol import Capability, Progress

LESS_MEMORY = "Close other programs, or choose a smaller model or a lower precision."
_CAPABILITIES: tuple[Capability, ...] = ("tokenizer", "logits", "logprobs", "json_schema", "prefill", "tools")


@dataclass(frozen=True)
class Running:
    """A model that is ready to step, and the fields of `ModelInfo` that say how."""

    scheduler: Scheduler
    notes: tuple[str, ...]
    details: dict[str, Any]
    short_context: int | None = None  # if it cannot be given all of its own
    bound_by: str = ""  # what holds only that much
    window: int = 0  # if a reply may run past the context: how many of its last tokens the model sees


@dataclass(frozen=True)
class Starter:
    name: str
    options: LoadOptions
    report: Callable[[Progress], None]
    reserve: Callable[[int], None]

    def network(self, network: Wiring, context_length: int, parameters: int, placement: Placement) -> Running:
        size = placement.weight_bytes(network)
        estimate = estimate_footprint(network, placement.backend, placement.precision)
        cache, bound_by = self.options.cache_memory, "The server's --cache-memory"
        cache = default_cache_memory(estimate, context_length, size) if cache is None else cache
        try:
            self.reserve(size + cache)
        except OverBudgetError as error:
            cache = error.budget - size  # a default gives way, as long as an ordinary conversation fits
            if self.options.cache_memory is not None or cache < estimate.of(min(context_length, ORDINARY_TOKENS)):
                raise
            self.reserve(error.budget)
            bound_by = "The GPU's memory" if error.on_gpu else "The server's --memory-budget"
        if size > (free := placement.free_bytes()):
            raise NotEnoughMemoryError(
                f"{self.name} needs {format_bytes(size)} at {placement.precision}, "
                f"but only {format_bytes(free)} of memory is free. {LESS_MEMORY}"
            )
        self.report(Progress("compiling", "kernels") if placement.backend == "native" else Progress("loading"))
        runner = placement.place(network, context_length)
        footprint = Footprint.measure(runner)
        if not (longest := footprint.longest(cache, context_length)):
            raise NotEnoughMemoryError(
                f"{self.name} needs {footprint.of(1):,} bytes for the shortest conversation, "
                f"but its cache memory is {cache:,}. Raise --cache-memory."
            )
        guessing = placement.backend == "native"  # on torch, a row's last bits depend on the other rows
        scheduler = Scheduler(runner, prefix_budget=cache, cache_memory=cache, footprint=footprint, guessing=guessing)
        details: dict[str, Any] = {"device": str(placement.device), "precision": placement.precision}
        details |= {"backend": placement.backend, "parameters": parameters, "memory_bytes": size}
        details["capabilities"] = (*_CAPABILITIES, "prefix_reuse")
        short_context = longest if longest < context_length else None
        return Running(scheduler, tuple(placement.notes), details, short_context, bound_by)

    def compiled(self, model: ForeignModel, subject: Subject) -> Running:
        """Raises `Refusal`."""
        from engines.compiler.precision import SMALL_DRIFT, Rounding  # a model with a family never needs the compiler
        from engines.foreign.compiling import compile_or_refuse

        self.reserve(model.memory_bytes)
        program = compile_or_refuse(
            subject, lambda share: self.report(Progress("compiling", f"the model, {share:.0%}"))
        )
        longest, chosen = program.context_length, choose_placement(self.options, model.parameters, measured=True)
        rounding = Rounding(program.logits, subject.text[:longest], subject.device)
        for network, precision in rounding.candidates(chosen.precision, self.options.precision == "auto"):
            running = None  # frees the weights of the one before
            return_memory()
            placement = replace(chosen, precision=precision, notes=list(chosen.notes))
            running = self.network(network, longest, model.parameters, placement)
            if (drift := rounding.drift(running.scheduler.runner)) <= SMALL_DRIFT:
                break
        assert running is not None
        notes = list(running.notes)
        if not drift <= SMALL_DRIFT:
            if precision == "float32":
                raise Refusal(f"the compiled program failed its check on the {chosen.backend} backend")
            notes.append(
                f"At {precision} it drifts from float32 by {drift:.2g} nats a token, which can change replies."
            )
        elif precision != chosen.precision:
            notes.append(f"It runs at {precision}, since {chosen.precision} moved its predictions too far.")
        if longest < model.window and not running.short_context:
            running = replace(running, short_context=longest, bound_by="Its compiled program")
        window = 0 if running.short_context else model.window
        return replace(running, notes=tuple(notes), details=running.details | {"compiled": True}, window=window)

    def foreign(self, model: ForeignModel) -> Running:
        self.reserve(model.memory_bytes)
        notes = [f"It was not compiled: {model.refusal}."] if model.refusal else []
        if model.step:
            model.cache_fault = find_cache_fault(model)
        if model.step and not model.cache_fault:
            notes.append("It runs on its own code and its own cache, which matched its plain forward pass.")
        else:
            notes.append(f"It runs its own code uncached, over a window of {model.window:,} tokens, so it is slower.")
        if model.cache_fault:
            notes.append(
                "Its cached step did not match its plain forward pass, so it is not used. The checkup says more."
            )
        if (asked := self.options.precision) not in ("auto", model.precision):
            notes.append(f"Foreign code cannot be run at {asked} here, so it runs at {model.precision}.")
        details = {"device": model.device, "precision": model.precision, "backend": model.framework}
        sizes = {"parameters": model.parameters, "memory_bytes": model.memory_bytes}
        # A loop of its own, so that it cannot hold up other models; one request a call, so that each fails alone.
        scheduler = Scheduler(
            ForeignRunner(model), chunk=model.window, prefix_budget=0, batched=False, loop=ComputeLoop()
        )
        return Running(
            scheduler, tuple(notes), {**details, **sizes, "capabilities": _CAPABILITIES}, window=model.window
        )
