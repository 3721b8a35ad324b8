"""Puts an engine together: files, family, checks, memory, backend."""

from collections.abc import Callable

from engines.backends import choose_placement
from engines.backends.quantize import weight_bytes
from engines.blueprint import Blueprint
from engines.catalog import CatalogEntry
from engines.decoding.scheduler import PREFIX_BUDGET, is_out_of_memory
from engines.errors import CheckpointError, EngineError, NotEnoughMemoryError
from engines.families import USUAL_NAMES, builder, detect
from engines.files.model_files import ModelFiles
from engines.loading import LoadOptions
from engines.local import LocalEngine
from engines.machine import format_bytes
from engines.protocol import ModelInfo, Progress
from engines.settings import BASE_DEFAULTS
from engines.text.prompts import Prompter


def assemble(
    entry: CatalogEntry, options: LoadOptions, report: Callable[[Progress], None], reserve: Callable[[int], None]
) -> LocalEngine:
    try:
        return _assemble(entry, options, report, reserve)
    except Exception as error:
        if isinstance(error, EngineError) or not is_out_of_memory(error):
            raise
        raise NotEnoughMemoryError(f"Memory ran out while {entry.name} loaded. {_LESS_MEMORY}") from error


_LESS_MEMORY = "Close other programs, or choose a smaller model or a lower precision."


def _assemble(
    entry: CatalogEntry, options: LoadOptions, report: Callable[[Progress], None], reserve: Callable[[int], None]
) -> LocalEngine:
    files = ModelFiles(entry, USUAL_NAMES, report)
    family = detect(files, entry.family)
    blueprint = builder(family)(files)
    files.weights.verify()
    _check_vocabulary(blueprint, files)
    parameters, notes = files.weights.parameters, (*blueprint.notes, *files.notes)
    del files  # each tensor now lives only until the backend has converted it

    placement = choose_placement(options, parameters)
    size = weight_bytes(blueprint.network, placement.precision)
    prefix_budget = min(PREFIX_BUDGET, max(size, PREFIX_BUDGET // 8))
    reserve(size + prefix_budget)
    if size > (free := placement.free_bytes()):
        raise NotEnoughMemoryError(
            f"{entry.name} needs {format_bytes(size)} at {placement.precision}, "
            f"but only {format_bytes(free)} of memory is free. {_LESS_MEMORY}"
        )
    report(Progress("compiling" if placement.backend == "native" else "loading"))
    runner = placement.place(blueprint.network, blueprint.context_length)

    tokenizer, formats = blueprint.tokenizer, blueprint.chat_formats
    markers = entry.reasoning_markers or blueprint.reasoning_markers
    tokenizer.show(markers or ())
    stop_ids = [token for token in blueprint.stop_ids if token is not None and 0 <= token < tokenizer.size]
    info = ModelInfo(
        id=entry.id,
        family=family,
        architecture=blueprint.architecture,
        parameters=parameters,
        context_length=blueprint.context_length,
        vocab_size=tokenizer.size,
        kind="chat" if blueprint.template else "base",
        chat_formats=tuple(formats),
        reasoning_markers=markers,
        defaults=entry.sampling.over(blueprint.defaults.over(BASE_DEFAULTS)),
        device=str(placement.device),
        precision=placement.precision,
        backend=placement.backend,
        memory_bytes=size,
        capabilities=("tokenizer", "logits", "logprobs", "prefix_reuse", "json_schema"),
        notes=(*notes, *placement.notes),
        start_token_id=blueprint.start_id,
        end_token_id=next(iter(stop_ids), None),
        chat_template=blueprint.template.source if blueprint.template else None,
    )
    width = blueprint.network.vocab_size
    prompter = Prompter(tokenizer, formats, blueprint.context_length, width, blueprint.empty_prompt_id)
    return LocalEngine(info, prompter, stop_ids, runner, prefix_budget=prefix_budget)


def _check_vocabulary(blueprint: Blueprint, files: ModelFiles) -> None:
    tokenizer, rows = blueprint.tokenizer, blueprint.network.vocab_size
    if tokenizer.size > rows:
        raise CheckpointError(
            f"The tokenizer {tokenizer.name} is too large: it has {tokenizer.size:,} tokens, and {files.checkpoint} "
            f"has room for {rows:,}. Put the tokenizer that the model was trained with beside the checkpoint."
        )
