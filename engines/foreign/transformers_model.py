"""Hub architectures that have no family here, run by `transformers` with its own cache."""

from importlib.util import find_spec
from typing import Any

import torch

from engines.blueprint import Blueprint
from engines.errors import CheckpointError, UnsupportedError
from engines.files import transformers_layout as layout
from engines.files.model_files import ModelFiles
from engines.files.weights import listed
from engines.foreign import torch_module

_DEFAULT_WINDOW = 2048  # for recurrent models, whose configuration names none


def transformers_blueprint(files: ModelFiles, device: torch.device, precision: str) -> Blueprint:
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
    files.weights  # noqa: B018  (fetches them, and names a damaged file as such)
    folder = files.source.path("config.json").parent
    if precision != "bfloat16":
        precision = "bfloat16" if (precision, device.type) == ("auto", "cuda") else "float32"
    transformers.logging.disable_progress_bar()
    module, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=getattr(torch, precision),
        trust_remote_code=files.entry.trusted,
        local_files_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are listed below
    )
    if misfits := [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]:
        raise CheckpointError(f"In {files.weights.name} these are missing or misshapen: {listed(sorted(misfits))}.")

    def step(ids: torch.Tensor, cache: Any) -> tuple[Any, Any]:
        output = module(ids, cache=cache, use_cache=True)
        return output, output.cache

    window = getattr(module.config.get_text_config(), "max_position_embeddings", None) or _DEFAULT_WINDOW
    model = torch_module.adapt(
        module, lambda ids: module(ids, use_cache=False), step, folder, window, device, precision
    )
    model.framework = "transformers"
    return layout.blueprint(files, type(module).__name__.removesuffix("ForCausalLM"), model, window)
