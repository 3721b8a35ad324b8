"""Hub architectures that have no family here, run by `transformers` with its own cache."""

import inspect
import logging
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from engines.backends import float_precision
from engines.blueprint import Blueprint
from engines.errors import LoadError, UnsupportedError
from engines.files import transformers_layout as layout
from engines.files.model_files import ModelFiles
from engines.foreign import torch_module
from engines.scripts.blame import blamed

_DEFAULT_WINDOW = 2048  # for recurrent models, whose configuration names none


def transformers_blueprint(
    files: ModelFiles, device: torch.device, precision: str, reserve: Callable[[int], None]
) -> Blueprint:
    config = files.config("config.json")
    model_type, needs_code = config.get("model_type"), config.get("auto_map") is not None
    if find_spec("transformers") is None:
        raise UnsupportedError(
            f"{config.name} has the model_type {model_type!r}, which runs through transformers. "
            'In Terrarium\'s folder, run: pip install ".[transformers]"'
        )
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    if model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not (needs_code and files.entry.trusted):
        way = "It brings its own code: if you trust it, add --trust-code." if needs_code else "Write a model.py for it."
        raise UnsupportedError(f"{config.name} has the model_type {model_type!r}, which transformers cannot run. {way}")
    if files.entry.trusted:
        for name in filter(lambda name: name.endswith(".py"), files.source.names):
            files.source.path(name)
    layout.refuse_features(config, {"auto_map": config.get("auto_map")})
    numbers = sum(tensor.numel() for tensor in files.weights.tensors.values())
    folder = files.source.path("config.json").parent
    precision = float_precision(precision, device)
    reserve(numbers * getattr(torch, precision).itemsize)
    transformers.logging.disable_progress_bar()
    logging.getLogger("transformers.modeling_utils").addFilter(_is_no_load_report)
    with blamed(folder, LoadError):
        module, report = _loader(files, folder, runs_code=needs_code and files.entry.trusted)(
            dtype=getattr(torch, precision),
            local_files_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are listed below
        )
    masks = {
        key for key, tensor in files.weights.tensors.items() if key in report["unexpected_keys"] and _is_mask(tensor)
    }
    report["unexpected_keys"] = set(report["unexpected_keys"]) - masks
    misfits = [f"{key} is {kind}" for kind in ("missing", "unexpected") for key in sorted(report[f"{kind}_keys"])]
    if misfits := misfits + [f"{key} has another shape" for key, *_ in report["mismatched_keys"]]:
        raise files.weights.refusal(misfits)
    last_only = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(module.forward).parameters else {}

    def step(ids: torch.Tensor, cache: Any) -> tuple[Any, Any]:
        output = module(ids, cache=cache, use_cache=True, **last_only)
        return output, output.cache

    window = getattr(module.config.get_text_config(), "max_position_embeddings", None) or _DEFAULT_WINDOW
    model = torch_module.adapt(
        module, lambda ids: module(ids, use_cache=False), step, folder, window, device, precision
    )
    model.framework = "transformers"
    return layout.blueprint(files, type(module).__name__.removesuffix("ForCausalLM"), model, window)


def _loader(files: ModelFiles, folder: Path, runs_code: bool) -> Callable[..., Any]:
    """It is given our tensors. From a folder it would map the usual file, whichever was chosen, and merge nothing."""
    import transformers

    stated = files.config("config.json").values
    changed = {key: stated[key] for key in ("vocab_size", "tie_word_embeddings") if key in stated}  # by an adapter
    config = transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=runs_code, local_files_only=True, **changed
    )
    if runs_code and (own := stated["auto_map"].get("AutoModelForCausalLM")):
        kind = transformers.dynamic_module_utils.get_class_from_dynamic_module(own, folder, local_files_only=True)
    else:
        kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    if kind.config_class is config.sub_configs.get("text_config", ...):  # the language model within a larger one
        config = config.get_text_config()
    return partial(kind.from_pretrained, None, config=config, state_dict=dict(files.weights.tensors))


def _is_mask(tensor: torch.Tensor) -> bool:
    """Older releases of transformers saved the causal mask, and the number that it fills in."""
    if tensor.numel() == 1:
        return float(tensor) <= -1e4
    return tensor.dim() == 4 and torch.equal(tensor, (tensor != 0).tril().to(tensor.dtype))


def _is_no_load_report(record: logging.LogRecord) -> bool:
    """The report alarms about stored masks, and real misfits get a refusal of our own."""
    text = record.getMessage()
    return "LOAD REPORT" not in text or "CONVERSION" in text  # that error points to the report
