"""Puts an engine together: files, family or compiler, checks, memory, backend."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from engines.backends import choose_device, choose_placement, float_precision
from engines.blueprint import Blueprint
from engines.compiler.refusal import Refusal
from engines.decoding.loop import ComputeLoop
from engines.entry import CatalogEntry
from engines.errors import CheckpointError, EngineError, LoadError, NotEnoughMemoryError, UnsupportedError
from engines.families import THROUGH_TRANSFORMERS, USUAL_NAMES, builder, detect
from engines.files.model_files import ModelFiles
from engines.files.opening import open_files
from engines.files.sources import unreadable
from engines.finding.own import built_blueprint, found_blueprint
from engines.finding.search import CodeNotUsed, find_model
from engines.foreign import user_code
from engines.foreign.model import ForeignModel
from engines.foreign.transformers_model import transformers_blueprint
from engines.load_options import LoadOptions
from engines.loading.origins import describe
from engines.loading.starting import LESS_MEMORY, Running, Starter
from engines.local import LocalEngine
from engines.machine import compute_threads, is_out_of_memory, return_memory
from engines.protocol import ModelInfo, Progress
from engines.scripts.blame import blamed
from engines.settings import BASE_DEFAULTS
from engines.text.prompts import Prompter

log = logging.getLogger(__name__)


def assemble(
    entry: CatalogEntry, options: LoadOptions, report: Callable[[Progress], None], reserve: Callable[[int], None]
) -> LocalEngine:
    torch.set_num_threads(min(torch.get_num_threads(), compute_threads()))
    try:
        with blamed(Path(entry.source), LoadError, passing=Exception):  # the search and the compiler catch no more
            engine = _assemble(entry, Starter(entry.name, options, report, reserve))
    except Exception as error:
        if isinstance(error, FileNotFoundError) and error.filename:
            raise unreadable(f"{Path(error.filename).name} of {entry.name}", error) from error
        if isinstance(error, EngineError) or not is_out_of_memory(error):
            raise
        raise NotEnoughMemoryError(f"Memory ran out while {entry.name} loaded. {LESS_MEMORY}") from error
    if engine.info.compiled or (engine.info.family == "own" and engine.info.memory_bytes > 10**7):
        gc.collect()  # the checkpoint and a compiled model's own weights, which reference cycles hold
    return_memory()
    return engine


def _assemble(entry: CatalogEntry, starter: Starter, refusal: str = "") -> LocalEngine:
    files, options = open_files(entry, USUAL_NAMES, starter.report), starter.options
    options = replace(options, device=str(choose_device(options.device, files.notes)))
    compiles = options.compile and files.manifest.compile and not refusal
    family, blueprint = draft(files, replace(options, precision="float32") if compiles else options, starter.reserve)
    network = blueprint.network
    finish = partial(_engine, entry, family, blueprint, describe(files, family, blueprint))
    if not isinstance(network, ForeignModel):
        files.weights.verify()
        parameters = files.weights.parameters
        del files  # each tensor now lives only until the backend has converted it
        placement = choose_placement(options, parameters)
        running = starter.network(network, blueprint.context_length, parameters, placement)
        if (family, placement.backend) == ("own", "torch"):  # each step calls the user's layers, which may hang
            running.scheduler.loop = ComputeLoop()
        return finish(running)
    network.fit = None  # it holds the checkpoint
    del files
    if compiles and network.module is not None:
        from engines.foreign.compiling import subject_of

        try:
            return finish(starter.compiled(network, subject_of(network, blueprint.tokenizer)))
        except Refusal as error:
            refusal = str(error)
            details = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
            log.warning("%s is not compiled, so it runs more slowly: %s.%s", entry.name, refusal, details)
        if float_precision(options.precision, torch.device(network.device)) == "bfloat16":
            del network, blueprint, finish  # it was built in float32 for the compiler
            return _assemble(entry, starter, refusal)
    network.refusal = refusal
    return finish(starter.foreign(network))


def draft(files: ModelFiles, options: LoadOptions, reserve: Callable[[int], None]) -> tuple[str, Blueprint]:
    """The name of its family, and all that is known of the model before a backend gets it."""
    family, blueprint = _read(files, options, reserve)
    if isinstance(blueprint.network, ForeignModel):
        blueprint.network.inspect()
    return family, blueprint.completed(files)


def _read(files: ModelFiles, options: LoadOptions, reserve: Callable[[int], None]) -> tuple[str, Blueprint]:
    def room(size: int) -> torch.device:
        if (device := choose_device(options.device)).type == "cuda":  # on the CPU the weights are already in place
            reserve(size)
        return device

    if entry_point := user_code.entry_point(files):
        with user_code.imported(files) as code:
            if entry_point == "build":
                return "own", built_blueprint(files, code, room, options.precision)
            if not isinstance(blueprint := code.family(files), Blueprint):
                raise UnsupportedError(f"family() returned {type(blueprint).__name__}. Return a Blueprint.")
            return "own", blueprint
    try:
        if found := find_model(files):
            return "own", found_blueprint(files, found, room, options.precision)
    except CodeNotUsed as unused:
        try:
            family, blueprint = _known(files, options, reserve)
            if not isinstance(blueprint.network, ForeignModel):
                files.weights.verify()
        except (CheckpointError, UnsupportedError):
            raise unused.error from None
        files.doubts.append(unused.doubt)
        return family, blueprint
    return _known(files, options, reserve)


def _known(files: ModelFiles, options: LoadOptions, reserve: Callable[[int], None]) -> tuple[str, Blueprint]:
    if (family := detect(files, files.entry.family)) == THROUGH_TRANSFORMERS:
        return family, transformers_blueprint(files, choose_device(options.device), options.precision, reserve)
    files.reads_late = True
    return family, builder(family)(files)


def _engine(
    entry: CatalogEntry, family: str, blueprint: Blueprint, described: dict[str, Any], running: Running
) -> LocalEngine:
    tokenizer, formats = blueprint.tokenizer, blueprint.chat_formats
    context_length, notes, context_note = (
        blueprint.context_length,
        (*blueprint.notes, *described["doubts"], *running.notes),
        "",
    )
    if running.short_context and running.short_context < context_length:
        context_note = (
            f"{running.bound_by} holds {running.short_context:,} of the {context_length:,} tokens "
            "that this model could read."
        )
        context_length, notes = running.short_context, (*notes, context_note)
    markers = entry.reasoning_markers or blueprint.reasoning_markers
    tokenizer.show(markers or ())
    if blueprint.template and markers:
        blueprint.template.reasoning_markers = markers
    stop_ids = [token for token in blueprint.stop_ids if token is not None and 0 <= token < tokenizer.size]
    details = dict(running.details)
    details["capabilities"] += ("sliding_window",) if running.window else ()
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
        thinking=blueprint.template.thinking if blueprint.template else None,
        **details,
        **described,
    )
    width = blueprint.network.vocab_size
    prompter = Prompter(
        tokenizer, formats, context_length, width, blueprint.empty_prompt_id, blueprint.stop_strings, context_note
    )
    return LocalEngine(info, prompter, stop_ids, running.scheduler, running.window)
