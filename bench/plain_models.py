"""Models as a user writes them: a forward pass and no cache. A copy of this file is each folder's `model.py`."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def _by_head(x: Tensor, size: int) -> Tensor:
    return x.unflatten(2, (-1, size)).transpose(1, 2)


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def _named(**modules: nn.Module) -> Any:
    return nn.ModuleDict(modules)


class LlamaBlock(nn.Module):
    def __init__(self, width: int, inner: int, head: int, shared: int, epsilon: float) -> None:
        super().__init__()
        sizes = {"q_proj": width, "k_proj": shared, "v_proj": shared, "o_proj": width}
        self.self_attn = _named(**{name: nn.Linear(width, size, False) for name, size in sizes.items()})
        self.mlp = _named(**{name: nn.Linear(width, inner, False) for name in ("gate_proj", "up_proj")})
        self.mlp.down_proj, self.head = nn.Linear(inner, width, False), head
        self.input_layernorm, self.post_attention_layernorm = nn.RMSNorm(width, epsilon), nn.RMSNorm(width, epsilon)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        normed = self.input_layernorm(x)
        q, k, v = (_by_head(self.self_attn[f"{name}_proj"](normed), self.head) for name in "qkv")
        q, k = _rotated(q, angles), _rotated(k, angles)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.self_attn.o_proj(attended.transpose(1, 2).flatten(2))
        normed = self.post_attention_layernorm(x)
        return x + self.mlp.down_proj(functional.silu(self.mlp.gate_proj(normed)) * self.mlp.up_proj(normed))


class Llama(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, epsilon = config["hidden_size"], config["rms_norm_eps"]
        head = width // config["num_attention_heads"]
        sizes = width, config["intermediate_size"], head, head * config["num_key_value_heads"], epsilon
        layers = nn.ModuleList(LlamaBlock(*sizes) for _ in range(config["num_hidden_layers"]))
        self.model = _named(embed_tokens=nn.Embedding(config["vocab_size"], width), layers=layers)
        self.model.norm = nn.RMSNorm(width, epsilon)
        self.frequencies = (config["rope_theta"] ** (-torch.arange(0, head, 2) / head)).repeat(2)

    def forward(self, ids: Tensor) -> Tensor:
        x, angles = self.model.embed_tokens(ids), torch.arange(ids.shape[1])[:, None] * self.frequencies
        for layer in self.model.layers:
            x = layer(x, angles)
        return self.model.norm(x) @ self.model.embed_tokens.weight.T


class GptBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.ln_1, self.ln_2, self.head = nn.LayerNorm(width), nn.LayerNorm(width), width // heads
        self.attn = _named(c_attn=nn.Linear(width, 3 * width), c_proj=nn.Linear(width, width))
        self.mlp = _named(c_fc=nn.Linear(width, 4 * width), c_proj=nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (_by_head(part, self.head) for part in self.attn.c_attn(self.ln_1(x)).chunk(3, -1))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attn.c_proj(attended.transpose(1, 2).flatten(2))
        return x + self.mlp.c_proj(functional.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width = config["n_embd"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(config["n_positions"], width)
        self.h = nn.Sequential(*(GptBlock(width, config["n_head"]) for _ in range(config["n_layer"])))
        self.ln_f = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        return self.ln_f(self.h(self.wte(ids) + self.wpe.weight[: ids.shape[1]])) @ self.wte.weight.T


class MambaBlock(nn.Module):
    def __init__(self, width: int, size: int = 16) -> None:
        super().__init__()
        inner, self.sizes = 2 * width, [width // 16, size, size]
        self.norm, self.widen, self.narrow = nn.RMSNorm(width), nn.Linear(width, 2 * inner), nn.Linear(inner, width)
        self.convolution = nn.Conv1d(inner, inner, 4, padding=3, groups=inner)
        self.select, self.pace = nn.Linear(inner, sum(self.sizes)), nn.Linear(self.sizes[0], inner)
        self.decay = nn.Parameter(torch.arange(1.0, size + 1).log().repeat(inner, 1))

    def forward(self, residual: Tensor) -> Tensor:
        x, gate = self.widen(self.norm(residual)).chunk(2, -1)
        x = functional.silu(self.convolution(x.mT)[..., : x.shape[1]].mT)
        step, write, read = self.select(x).split(self.sizes, -1)
        step = functional.softplus(self.pace(step))[..., None]
        kept, added = (step * -self.decay.exp()).exp(), step * x[..., None] * write[:, :, None]
        state, rows = torch.zeros_like(added[:, 0]), []
        for t in range(x.shape[1]):
            state = kept[:, t] * state + added[:, t]
            rows.append((state @ read[:, t, :, None])[..., 0])
        return residual + self.narrow((torch.stack(rows, 1) + x) * functional.silu(gate))


def _mamba(config: dict[str, Any]) -> nn.Module:
    width, vocab = config["n_embd"], config["vocab_size"]
    blocks = (MambaBlock(width) for _ in range(config["n_layer"]))
    return nn.Sequential(nn.Embedding(vocab, width), *blocks, nn.RMSNorm(width), nn.Linear(width, vocab))


def build(folder: Path) -> nn.Module:
    config = json.loads((folder / "config.json").read_text("utf-8"))
    return {"llama": Llama, "gpt2": Gpt, "mamba": _mamba}[config["model_type"]](config)
