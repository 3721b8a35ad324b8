"""Makes a blueprint from a model of the user's own code, inferring what `terrarium.toml` leaves out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from engines.blueprint import Blueprint
from engines.errors import CheckpointError, UnsupportedError
from engines.files import transformers_layout as layout
from engines.files.checkpoint_names import is_checkpoint
from engines.files.model_files import ModelFiles
from engines.files.stamps import require_unchanged, stamp
from engines.finding.context import find_context
from engines.finding.fitting import SHAPES, Fit
from engines.finding.questions import plain_settings
from engines.finding.search import Found
from engines.finding.start_token import start_as_training_did
from engines.finding.tokenizer import find_own_tokenizer
from engines.foreign import keras_model, torch_module, user_code
from engines.foreign.calling import calling, is_causal
from engines.foreign.model import ForeignModel
from engines.foreign.undrawn import build_undrawn
from engines.protocol import Origin

Room = Callable[[int], torch.device]  # makes room for so many bytes, and says on which device
_END_TOKENS = (
    *("<|endoftext|>", "<|im_end|>", "<|eos|>", "<eos>", "</s>", "[EOS]", "<EOS>"),
    *("<|end_of_text|>", "<|eot_id|>", "<|assistant_end|>"),
)


def built_blueprint(files: ModelFiles, code: ModuleType, room: Room, precision: str) -> Blueprint:
    """From `build(folder)`."""
    files.source.fetch_small_files()
    folder = files.source.path(user_code.NAME).parent
    if files.loads_checkpoint:
        files.fetch_checkpoint()
        built = _unmapped(build_undrawn(partial(code.build, folder)))
    else:
        stamps = [stamp(files.source.root / name) for name in files.source.names if is_checkpoint(name)]
        built = _unmapped(code.build(folder))
        require_unchanged(stamps)
    if not isinstance(built, torch.nn.Module) and not keras_model.is_keras(built):
        raise UnsupportedError(f"build() returned {type(built).__name__}. Return a torch module or a Keras model.")
    step = getattr(built, "step", None) or getattr(code, "step", None)
    step, (window, context) = step if callable(step) else None, find_context(files, built, None)
    origin = Origin("Code", type(built).__name__, f"build() of {files.source.describe(user_code.NAME)}")

    if keras_model.is_keras(built):
        model = keras_model.adapt(built, step, folder, window)
        if files.loads_checkpoint:
            keras_model.load_weights(built, files)
            require_unchanged(files.stamps)  # Keras reads the file again
    else:
        if files.loads_checkpoint:
            torch_module.load_weights(built, files.weights)
        model, origin = _adapted(built, step, folder, window, room, precision, origin)
    if not files.loads_checkpoint and not files.manifest.loads_itself:
        _refuse_random_weights(files, built, code, folder, model)
        files.notes.append("No checkpoint was found, so it has whatever weights build() gave it.")
    return _blueprint(files, built, model, (origin, context), has_build=True)


def found_blueprint(files: ModelFiles, found: Found, room: Room, precision: str) -> Blueprint:
    module, fit = found.module, found.fit
    window, context = find_context(files, module, fit)
    if fit:
        file = files.source.describe(fit.maker.candidate.file)
        origin = Origin("Code", fit.maker.candidate.name, file, inferred=not files.manifest.model)
    else:
        origin = Origin("Code", type(module).__name__, f"the model pickled in {files.weights.name}")
    model, origin = _adapted(module, None, files.source.root, window, room, precision, origin)
    model.fit = fit
    files.doubts += found.doubts
    if not is_causal(model.on_tensors, torch.device(model.device)):
        files.doubts.append("Its predictions depend on later tokens, so it may need a mask that was not given to it.")
    return _blueprint(files, module, model, (origin, *(_sizes(fit) if fit else ()), context), has_build=False)


def _unmapped(built: Any) -> Any:
    """If `build` mapped a file, saving over that would change the model or kill the process."""
    for module in built.modules() if isinstance(built, torch.nn.Module) else ():
        for x in tree_leaves(vars(module)):
            if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.untyped_storage().resizable():
                x.data = x.data.clone()
    return built


def _adapted(
    module: torch.nn.Module, step: Any, folder: Path, window: int, room: Room, precision: str, origin: Origin
) -> tuple[ForeignModel, Origin]:
    precision = "bfloat16" if precision == "bfloat16" else "float32"
    # Not `to(dtype)`, which would drop the imaginary part of a complex rotary table.
    module = module.bfloat16() if precision == "bfloat16" else module.float()
    device = room(sum(parameter.nbytes for parameter in module.parameters()))
    call, time_major = calling(module.to(device).eval())
    origin = replace(origin, value=f"{origin.value}, which takes ids as [T, B]") if time_major else origin
    return torch_module.adapt(module, call, step, folder, window, device, precision), origin


def _blueprint(
    files: ModelFiles, built: Any, model: ForeignModel, origins: tuple[Origin, ...], has_build: bool
) -> Blueprint:
    model.inspect()
    tokenizer = find_own_tokenizer(files, model.vocab_size, has_build=has_build)
    architecture = f"{type(built).__name__} (own {'Keras' if model.framework == 'keras' else 'torch'} code)"
    ends = [tokenizer.end_id, *map(tokenizer.token_id, _END_TOKENS)]
    if "tokenizer_config.json" in files.source.names or layout.read_template(files):
        blueprint = layout.blueprint(files, architecture, model, model.window, tokenizer)
        start_as_training_did(files, tokenizer)
        start_id = next(iter(tokenizer.start), blueprint.start_id)
        return replace(blueprint, stop_ids=[*blueprint.stop_ids, *ends], start_id=start_id, origins=origins)
    return Blueprint(
        architecture=architecture,
        network=model,
        context_length=model.window,
        tokenizer=tokenizer,
        stop_ids=[*ends, *tokenizer.start[:1]],  # where documents are not ended, the next one's start ends them
        start_id=next(iter(tokenizer.start), None),
        origins=origins,
    )


def _sizes(fit: Fit) -> Iterator[Origin]:
    """One line for each source."""
    settings = plain_settings(fit)
    for source in dict.fromkeys(each.source for each in settings.values()):
        own = {name: each for name, each in settings.items() if each.source == source}
        inferred = source in (SHAPES, fit.default_source) or any(each.overridable for each in own.values())
        yield Origin("Sizes", ", ".join(f"{name}={each.value!s:.40}" for name, each in own.items()), source, inferred)


def _refuse_random_weights(files: ModelFiles, built: Any, code: ModuleType, folder: Path, model: ForeignModel) -> None:
    """With no checkpoint in sight, `build` may have loaded weights itself. If so, a second call gives the same ones."""
    again = code.build(folder)
    if model.framework == "keras":
        keras_model.adapt(again, None, folder, model.window)
        same = all(map(np.array_equal, built.get_weights(), again.get_weights()))
    else:
        pairs = zip(built.parameters(), again.parameters(), strict=True)
        same = all(torch.equal(first, second.to(first)) for first, second in pairs)
    if not same:
        raise CheckpointError(
            f"{files.source.label} has no checkpoint, and build() returns untrained, random weights. "
            "Put the checkpoint in the folder, or load it in build()."
        )
