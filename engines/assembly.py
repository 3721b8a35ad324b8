"""Puts an engine together: files, family, checks, memory, backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from engines.backends import choose_device, choose_placement
from engines.backends.quantize import weight_bytes
from engines.blueprint import Blueprint
from engines.cache_size import default_cache_memory, estimate_footprint
from engines.catalog import CatalogEntry
from engines.decoding.loop import ComputeLoop
from engines.decoding.scheduler import Scheduler, is_out_of_memory
from engines.decoding.state_budget import ORDINARY_TOKENS, Footprint
from engines.errors import EngineError, NotEnoughMemoryError, UnsupportedError
from engines.families import THROUGH_TRANSFORMERS, USUAL_NAMES, builder, detect
from engines.files.model_files import ModelFiles
from engines.foreign import user_code
from engines.foreign.cache_check import find_cache_fault
from engines.foreign.model import ForeignModel
from engines.foreign.own import own_blueprint
from engines.foreign.runner import ForeignRunner
from engines.foreign.transformers_model import transformers_blueprint
from engines.layers import Network
from engines.loading import LoadOptions
from engines.local import LocalEngine
from engines.machine import compute_threads, format_bytes
from engines.protocol import Capability, ModelInfo, Progress
from engines.room import OverBudgetError
from engines.settings import BASE_DEFAULTS
from engines.text.prompts import Prompter

_LESS_MEMORY = "Close other programs, or choose a smaller model or a lower precision."
_CAPABILITIES: tuple[Capability, ...] = ("tokenizer", "logits", "logprobs", "json_schema")


@dataclass(frozen=True)
class _Running:
    """A model that is ready to step, and the fields of `ModelInfo` that say how."""

    scheduler: Scheduler
    notes: tuple[str, ...]
    details: dict[str, Any]
    short_context: int | None = None  # if the cache memory cannot hold the model's own
    bound_by: str = ""  # the flag that would lengthen a short context


def assemble(
    entry: CatalogEntry, options: LoadOptions, report: Callable[[Progress], None], reserve: Callable[[int], None]
) -> LocalEngine:
    torch.set_num_threads(min(torch.get_num_threads(), compute_threads()))
    try:
        files = ModelFiles(entry, USUAL_NAMES, report)
        family, blueprint = _draft(files, options, reserve)
        if isinstance(network := blueprint.network, ForeignModel):
            network.inspect()
        blueprint = blueprint.completed(files)
        if isinstance(network, ForeignModel):
            running = _start_foreign(network, options, reserve)
        else:
            files.weights.verify()
            parameters = files.weights.parameters
            del files  # each tensor now lives only until the backend has converted it
            running = _start_network(entry, network, blueprint.context_length, parameters, options, report, reserve)
        return _engine(entry, family, blueprint, running)
    except Exception as error:
        if isinstance(error, EngineError) or not is_out_of_memory(error):
            raise
        raise NotEnoughMemoryError(f"Memory ran out while {entry.name} loaded. {_LESS_MEMORY}") from error


def _draft(files: ModelFiles, options: LoadOptions, reserve: Callable[[int], None]) -> tuple[str, Blueprint]:
    if entry_point := user_code.entry_point(files):
        with user_code.imported(files) as code:
            if entry_point == "build":
                return "own", own_blueprint(files, code, choose_device(options.device), options.precision)
            if not isinstance(blueprint := code.family(files), Blueprint):
                raise UnsupportedError(f"family() returned {type(blueprint).__name__}. Return a Blueprint.")
            return "own", blueprint
    if (family := detect(files, files.entry.family)) == THROUGH_TRANSFORMERS:
        return family, transformers_blueprint(files, choose_device(options.device), options.precision, reserve)
    return family, builder(family)(files)


def _start_network(
    entry: CatalogEntry,
    network: Network,
    context_length: int,
    parameters: int,
    options: LoadOptions,
    report: Callable[[Progress], None],
    reserve: Callable[[int], None],
) -> _Running:
    placement = choose_placement(options, parameters)
    size = weight_bytes(network, placement.precision)
    estimate = estimate_footprint(network, placement.backend, placement.precision)
    cache = (
        default_cache_memory(estimate, context_length, size) if options.cache_memory is None else options.cache_memory
    )
    bound_by = "--cache-memory"
    try:
        reserve(size + cache)
    except OverBudgetError as error:
        cache = error.budget - size  # a default gives way, as long as an ordinary conversation fits
        if options.cache_memory is not None or cache < estimate.of(min(context_length, ORDINARY_TOKENS)):
            raise
        reserve(error.budget)
        bound_by = "--memory-budget"
    if size > (free := placement.free_bytes()):
        raise NotEnoughMemoryError(
            f"{entry.name} needs {format_bytes(size)} at {placement.precision}, "
            f"but only {format_bytes(free)} of memory is free. {_LESS_MEMORY}"
        )
    report(Progress("compiling" if placement.backend == "native" else "loading"))
    runner = placement.place(network, context_length)
    footprint = Footprint.measure(runner)
    if not (longest := footprint.longest(cache, context_length)):
        raise NotEnoughMemoryError(
            f"{entry.name} needs {footprint.of(1):,} bytes for the shortest conversation, "
            f"but its cache memory is {cache:,}. Raise --cache-memory."
        )
    scheduler = Scheduler(runner, prefix_budget=cache, cache_memory=cache, footprint=footprint)
    details: dict[str, Any] = {"device": str(placement.device), "precision": placement.precision}
    details |= {"backend": placement.backend, "parameters": parameters, "memory_bytes": size}
    details["capabilities"] = (*_CAPABILITIES, "prefix_reuse")
    short_context = longest if longest < context_length else None
    return _Running(scheduler, tuple(placement.notes), details, short_context, bound_by)


def _start_foreign(model: ForeignModel, options: LoadOptions, reserve: Callable[[int], None]) -> _Running:
    reserve(model.memory_bytes)
    notes = []
    if model.step:
        model.cache_fault = find_cache_fault(model)
    if model.step and not model.cache_fault:
        notes.append("It runs on its own code and its own cache, which matched its plain forward pass.")
    else:
        notes.append(f"It runs its own code uncached, over a window of {model.window:,} tokens, so it is slower.")
    if model.cache_fault:
        notes.append("Its cached step did not match its plain forward pass, so it is not used. The checkup says more.")
    if options.precision not in ("auto", model.precision):
        notes.append(f"Foreign code cannot be run at {options.precision} here, so it runs at {model.precision}.")
    details = {"device": model.device, "precision": model.precision, "backend": model.framework}
    sizes = {"parameters": model.parameters, "memory_bytes": model.memory_bytes}
    # A loop of its own, so that it cannot hold up other models; one request a call, so that each fails alone.
    scheduler = Scheduler(ForeignRunner(model), chunk=model.window, prefix_budget=0, batched=False, loop=ComputeLoop())
    return _Running(scheduler, tuple(notes), {**details, **sizes, "capabilities": (*_CAPABILITIES, "sliding_window")})


def _engine(entry: CatalogEntry, family: str, blueprint: Blueprint, running: _Running) -> LocalEngine:
    tokenizer, formats = blueprint.tokenizer, blueprint.chat_formats
    context_length, notes, context_note = blueprint.context_length, (*blueprint.notes, *running.notes), ""
    if running.short_context:
        context_note = (
            f"The server's {running.bound_by} holds {running.short_context:,} of the {context_length:,} tokens "
            "that this model could read."
        )
        context_length, notes = running.short_context, (*notes, context_note)
    markers = entry.reasoning_markers or blueprint.reasoning_markers
    tokenizer.show(markers or ())
    stop_ids = [token for token in blueprint.stop_ids if token is not None and 0 <= token < tokenizer.size]
    info = ModelInfo(
        id=entry.id,
        family=family,
        architecture=blueprint.architecture,
        context_length=context_length,
        vocab_size=tokenizer.size,
        kind="chat" if blueprint.template else "base",
        chat_formats=tuple(formats),
        reasoning_markers=markers,
        defaults=entry.sampling.over(blueprint.defaults.over(BASE_DEFAULTS)),
        notes=notes,
        start_token_id=blueprint.start_id,
        end_token_id=next(iter(stop_ids), None),
        chat_template=blueprint.template.source if blueprint.template else None,
        **running.details,
    )
    width = blueprint.network.vocab_size
    prompter = Prompter(
        tokenizer, formats, context_length, width, blueprint.empty_prompt_id, blueprint.stop_strings, context_note
    )
    return LocalEngine(info, prompter, stop_ids, running.scheduler)
