"""The conventions of a folder saved by `transformers`: tokenizer, template, stop tokens, defaults, rotary scaling."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from engines.blueprint import Blueprint
from engines.errors import CheckpointError, RequestError, UnsupportedError
from engines.files.config import Config
from engines.files.model_files import ModelFiles
from engines.files.text import read_text
from engines.files.weights import Weights
from engines.layers import Activation, Constant, Network, Rotary
from engines.layers.positions import frequencies, llama3_frequencies, yarn_amplitude, yarn_frequencies
from engines.settings import Sampling
from engines.text.chat_formats import Template
from engines.text.hub_tokenizer import HubTokenizer
from engines.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from engines.foreign.model import ForeignModel

_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_ROTARY_KEYS = {
    "default": set(),
    "linear": {"factor"},
    "divided": {"divisors"},  # not transformers' own: a GGUF file has a divisor for each frequency
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"},
}
_COMMON_ROTARY_KEYS = {"type", "rope_type", "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"}
# Some chat models name only the end of a document as their end token, and would talk past their turn.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<|end|>")


def unsupported(config: Config, key: str) -> UnsupportedError:
    return UnsupportedError(
        f"{config.name} sets `{key}` to {config.get(key)!r:.80}, which is not implemented. Ignoring it would give "
        "wrong answers, so use a model without it."
    )


def refuse_features(config: Config, harmless: Mapping[str, Any]) -> None:
    """Refuse any of these keys unless it is absent or has the given value."""
    for key, value in {"quantization_config": None, "auto_map": None, **harmless}.items():
        if config.get(key, value) != value:
            raise unsupported(config, key)


def read_activation(config: Config, key: str, default: str) -> Activation:
    if (name := str(config.get(key, default))) not in _ACTIVATIONS:
        raise unsupported(config, key)
    return _ACTIVATIONS[name]


def read_tables(weights: Weights, embedding: str, tied: bool, vocab: int, width: int) -> list[Tensor]:
    """The embedding, and then the head unless they are tied."""
    keys = f"{embedding}.weight", "lm_head.weight"
    return [weights.take_tied(keys, vocab, width)] if tied else [weights.take(key, vocab, width) for key in keys]


def read_rotary(config: Config, head_dim: int, context: int) -> Rotary:
    scaling = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    kind_key = "rope_type" if scaling.get("rope_type") else "type"
    if (kind := str(scaling.get(kind_key, "default"))) not in _ROTARY_KEYS:
        raise unsupported(scaling, kind_key)
    for key in scaling.values.keys() - _ROTARY_KEYS[kind] - _COMMON_ROTARY_KEYS:
        raise unsupported(scaling, key)
    for holder in (config, scaling):
        refuse_features(holder, {"partial_rotary_factor": 1, "rope_interleaved": False})
    theta = scaling.number("rope_theta", config.number("rope_theta", 10_000))
    trained = scaling.integer("original_max_position_embeddings", context)
    trained = config.integer("original_max_position_embeddings", trained)
    turns, amplitude = frequencies(head_dim, theta), 1.0
    if kind == "linear":
        turns = turns / scaling.number("factor")
    elif kind == "divided":
        turns = turns / turns.new_tensor(scaling.get("divisors"))
    elif kind == "llama3":
        low, high = scaling.number("low_freq_factor"), scaling.number("high_freq_factor")
        turns = llama3_frequencies(turns, scaling.number("factor"), trained, low, high)
    elif kind == "yarn":
        factor = scaling.number("factor", context / trained)
        slow, fast = scaling.number("beta_slow", 1), scaling.number("beta_fast", 32)
        turns = yarn_frequencies(head_dim, theta, factor, trained, slow, fast, scaling.flag("truncate", True))
        amplitude = yarn_amplitude(factor)
        if scaling.get("mscale") and scaling.get("mscale_all_dim"):
            over, under = (yarn_amplitude(factor, scaling.number(key)) for key in ("mscale", "mscale_all_dim"))
            amplitude = over / under
        amplitude = scaling.number("attention_factor", amplitude)
    return Rotary(Constant(turns), amplitude)


def blueprint(
    files: ModelFiles, architecture: str, network: "Network | ForeignModel", context_length: int
) -> Blueprint:
    """Complete a network with what the folder says about text."""
    config, generation = files.config("config.json"), files.config("generation_config.json")
    settings = files.config("tokenizer_config.json")
    add_start = settings.flag("add_bos_token", True)
    tokenizer = files.tokenizer("tokenizer.json", "tokenizer.model", "vocab.json", add_start=add_start)
    _complete_tokenizer(files, settings, tokenizer)
    template = read_template(files)
    source = template.source if template else ""
    ends = [end_token(files), *(end for end in _TURN_ENDS if end in source)]
    return Blueprint(
        architecture=architecture,
        network=network,
        context_length=context_length,
        tokenizer=tokenizer,
        stop_ids=[*config.token_ids("eos_token_id"), *generation.token_ids("eos_token_id")]
        + [tokenizer.token_id(end) for end in ends],
        template=template,
        start_id=_start_id(tokenizer, config, source),
        defaults=_read_defaults(generation),
        reasoning_markers=("<think>", "</think>") if "</think>" in source else None,
    )


def _complete_tokenizer(files: ModelFiles, settings: Config, tokenizer: Tokenizer) -> None:
    """Some of a tokenizer's behaviour lies in the files beside it."""
    added = [*settings.section("added_tokens_decoder").values, *files.config("added_tokens.json").values.values()]
    lacks_tokens = any(str(token).isdecimal() and int(token) >= tokenizer.size for token in added)
    is_qwen = "Qwen" in str(settings.get("tokenizer_class"))  # which splits text by rules of its own
    if "tokenizer.json" not in tokenizer.name and (lacks_tokens or is_qwen):
        raise UnsupportedError(
            f"{tokenizer.name} is only part of this model's tokenizer. Write a whole tokenizer.json with transformers: "
            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)."
        )
    if isinstance(tokenizer, HubTokenizer) and settings.get("legacy") is False:
        tokenizer.space_only_at_the_start()


def end_token(files: ModelFiles) -> str:
    return _named_tokens(files.config("tokenizer_config.json")).get("eos_token", "")


def _start_id(tokenizer: Tokenizer, config: Config, template: str) -> int | None:
    """The token that the tokenizer adds, or else the one between documents."""
    if added := tokenizer.encode(""):
        return added[0]
    named = [token for token in config.token_ids("bos_token_id") if token in tokenizer.special.values()]
    # SmolLM2 calls the opening of a chat turn its start token.
    if named and tokenizer.decode(named, keep_special=True) not in template:
        return named[0]
    return tokenizer.special.get("<|endoftext|>")


def _named_tokens(settings: Config) -> dict[str, str]:
    return {
        key: value.get("content", "") if isinstance(value, dict) else value
        for key, value in settings.values.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }


def read_template(files: ModelFiles) -> Template | None:
    settings = files.config("tokenizer_config.json")
    named = _named_tokens(settings)
    if (name := "chat_template.jinja") in files.source.names:
        return Template(files.source.read(name, read_text), files.source.describe(name), named)
    source = settings.get("chat_template")
    if isinstance(source, list):
        choices = {item.get("name"): item.get("template") for item in source if isinstance(item, dict)}
        source = choices.get("default", source)
    if source is not None and not isinstance(source, str):
        raise settings.invalid("chat_template", "a template, or a list with one named default")
    return Template(source, settings.name, named) if source else None


def _read_defaults(generation: Config) -> Sampling:
    given = {key: generation.get(key) for key in ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")}
    if generation.get("do_sample") is False:
        given["temperature"] = 0
    if given["top_k"] == -1:  # vLLM's way to turn it off
        given["top_k"] = 0
    try:
        return Sampling(**given)
    except RequestError as error:
        raise CheckpointError(f"In {generation.name}, {error} Correct it.") from error
