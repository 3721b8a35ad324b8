"""A GGUF file's network as transformers would have saved it: its `config.json`, and its tensors' names and layout."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Kind
from gguf import ReaderTensor as Stored
from torch import Tensor

from engines.errors import UnsupportedError
from engines.files.config import Config
from engines.files.weights import Weights

Read = Callable[[Stored], np.ndarray]
_LLAMA = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "model.layers.{}.input_layernorm",
    "attn_output": "model.layers.{}.self_attn.o_proj",
    "ffn_norm": "model.layers.{}.post_attention_layernorm",
    **{f"attn_{name}": f"model.layers.{{}}.self_attn.{name}_proj" for name in "qkv"},
    **{f"attn_{name}_norm": f"model.layers.{{}}.self_attn.{name}_norm" for name in "qk"},
    **{f"ffn_{name}": f"model.layers.{{}}.mlp.{name}_proj" for name in ("gate", "up", "down")},
}
_GPT2 = {
    "token_embd": "wte",
    "position_embd": "wpe",
    "output_norm": "ln_f",
    "output": "lm_head",
    "attn_norm": "h.{}.ln_1",
    "attn_qkv": "h.{}.attn.c_attn",
    "attn_output": "h.{}.attn.c_proj",
    "ffn_norm": "h.{}.ln_2",
    "ffn_up": "h.{}.mlp.c_fc",
    "ffn_down": "h.{}.mlp.c_proj",
}
_MODULES = {"llama": _LLAMA, "qwen2": _LLAMA, "qwen3": _LLAMA, "gpt2": _GPT2}  # Mistral's files say llama
_TENSOR = re.compile(r"(?:blk\.(?P<block>\d+)\.)?(?P<module>\w+)\.(?P<part>weight|bias)")
_DIVISORS = "rope_freqs.weight"  # how Llama 3's rotary scaling is stored: what each frequency is divided by
_YARN = {
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_truncate": "truncate",
}
_UNDERSTOOD = {
    *("block_count", "context_length", "embedding_length", "feed_forward_length", "vocab_size"),
    *("attention.head_count", "attention.head_count_kv", "attention.layer_norm_epsilon"),
    *("attention.layer_norm_rms_epsilon", "attention.key_length", "rope.freq_base", "rope.scaling.factor"),
    *("rope.scaling.type", "rope.scaling.finetuned", "rope.scale_linear", *_YARN),
}
_PLAIN = {Kind.F32: torch.float32, Kind.F16: torch.float16, Kind.BF16: torch.bfloat16}
_ROWS_AT_ONCE = 2048  # of a quantised matrix, which the package expands to float32


class GgufNetwork:
    def __init__(self, name: str, metadata: Mapping[str, Any], tensors: Sequence[Stored], read: Read) -> None:
        self._name, self._read, self._stored = name, read, {tensor.name: tensor for tensor in tensors}
        self._architecture = architecture = str(metadata.get("general.architecture"))
        if metadata.get("general.type") == "adapter":
            raise UnsupportedError(f"{name} is a LoRA adapter. Load the PEFT folder that it was converted from.")
        if architecture not in _MODULES:
            raise UnsupportedError(
                f"{name} has the architecture {architecture!r}, and GGUF files are read only for "
                f"{', '.join(_MODULES)}. Load the model that it was converted from."
            )
        own = {key.partition(".")[2]: value for key, value in metadata.items() if key.startswith(f"{architecture}.")}
        self._settings = settings = Config(name, own)
        self._head_dim = settings.integer(
            "attention.key_length", settings.integer("embedding_length") // settings.integer("attention.head_count")
        )
        harmless = {"attention.causal": True, "expert_count": 0, "expert_used_count": 0}
        harmless |= {"attention.value_length": self._head_dim, "rope.dimension_count": self._head_dim}
        for key in sorted(own.keys() - _UNDERSTOOD):
            if own[key] != harmless.get(key):
                raise self._unsupported(key)

    def config(self) -> dict[str, Any]:
        settings, stored = self._settings, self._stored
        if "token_embd.weight" not in stored:
            raise UnsupportedError(f"{self._name} has no embedding, so it is not a whole model. Name another file.")
        sizes = ("embedding_length", "feed_forward_length", "block_count", "attention.head_count", "context_length")
        width, inner, depth, heads, context = map(settings.integer, sizes)
        common = {
            "model_type": self._architecture,
            "vocab_size": int(stored["token_embd.weight"].shape[-1]),
            "tie_word_embeddings": "output.weight" not in stored,
        }
        if self._architecture == "gpt2":
            gpt2 = {"n_embd": width, "n_inner": inner, "n_layer": depth, "n_head": heads, "n_positions": context}
            return common | gpt2 | {"layer_norm_epsilon": settings.number("attention.layer_norm_epsilon")}
        return common | {
            "hidden_size": width,
            "intermediate_size": inner,
            "num_hidden_layers": depth,
            "num_attention_heads": heads,
            "num_key_value_heads": settings.integer("attention.head_count_kv", heads),
            "head_dim": self._head_dim,
            "max_position_embeddings": context,
            "rms_norm_eps": settings.number("attention.layer_norm_rms_epsilon"),
            "attention_bias": "blk.0.attn_output.bias" in stored,
            "mlp_bias": "blk.0.ffn_down.bias" in stored,
            "rope_theta": settings.number("rope.freq_base", 10_000),
            "rope_scaling": self._rotary_scaling(),
        }

    @property
    def expanded_bytes(self) -> int:
        """What `tensors` allocates."""
        return sum(x.n_bytes if x.tensor_type in _PLAIN else 2 * x.n_elements for x in self._stored.values())

    def tensors(self) -> dict[str, Tensor]:
        """One that has no name in transformers keeps its own, and the family then refuses it."""
        tensors, modules = {}, _MODULES[self._architecture]
        for name, stored in self._stored.items():
            if name == _DIVISORS:
                continue
            tensor, match = self._values(stored), _TENSOR.fullmatch(name)
            if match and match["module"] in modules:
                name = f"{modules[match['module']].format(match['block'])}.{match['part']}"
                if self._architecture == "gpt2" and match["block"] and tensor.dim() == 2:
                    tensor = tensor.T
                rotated = self._architecture == "llama" and match["module"] in ("attn_q", "attn_k")
                if rotated and len(tensor) % self._head_dim == self._head_dim % 2 == 0:  # else the family says why not
                    # llama.cpp rotates a head's neighbouring rows together, and transformers its two halves.
                    tensor = tensor.unflatten(0, (-1, self._head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)
            tensors[name] = tensor
        return tensors

    def _rotary_scaling(self) -> dict[str, Any] | None:
        settings = self._settings
        kind = settings.get("rope.scaling.type", "linear")
        factor = settings.get("rope.scaling.factor") or settings.get("rope.scale_linear") or 1
        if kind not in ("none", "linear", "yarn") or (kind == "yarn" and _DIVISORS in self._stored):
            raise self._unsupported("rope.scaling.type")
        if kind == "yarn":
            given = {ours: settings.get(key) for key, ours in _YARN.items()}
            return {"rope_type": "yarn", "factor": factor, **given}
        factor = 1 if kind == "none" else factor
        if _DIVISORS not in self._stored:
            return None if factor == 1 else {"rope_type": "linear", "factor": factor}
        divisors = self._values(self._stored[_DIVISORS]) * factor
        if divisors.shape != (self._head_dim // 2,):
            raise Weights(self._name, {}, {}).refusal([f"{_DIVISORS} is {list(divisors.shape)}"])
        return {"rope_type": "divided", "divisors": divisors.tolist()}

    def _values(self, stored: Stored) -> Tensor:
        """Quantised weights become float16, in half the memory. That rounding is far finer than their own."""
        if stored.tensor_type in _PLAIN:
            return torch.from_numpy(self._read(stored)).view(_PLAIN[stored.tensor_type])
        values = torch.empty(stored.shape.tolist()[::-1], dtype=torch.float16)
        rows, blocks = values.view(-1, values.shape[-1]), self._read(stored).reshape(-1, stored.data.shape[-1])
        try:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                part = slice(start, start + _ROWS_AT_ONCE)
                rows[part] = torch.from_numpy(gguf.dequantize(blocks[part], stored.tensor_type))
        except NotImplementedError as error:
            raise UnsupportedError(
                f"{self._name} stores {stored.name} as {stored.tensor_type.name}, which the gguf package cannot "
                "expand. Use another file of this model, such as its Q8_0."
            ) from error
        return values

    def _unsupported(self, key: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self._name} sets `{self._architecture}.{key}` to {self._settings.get(key)!r:.80}, which is not "
            "implemented. Ignoring it would give wrong answers, so load the model that it was converted from."
        )
