"""A small character-level transformer with rotary positions, and a cached step."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

Cache = tuple[Tensor, Tensor]


def rotate(x: Tensor, start: int) -> Tensor:
    half = x.shape[-1] // 2
    positions = torch.arange(start, start + x.shape[-2], device=x.device)
    angles = positions[:, None] * 1000 ** (-torch.arange(half, device=x.device) / half)
    cos, sin, (first, second) = angles.cos().to(x), angles.sin().to(x), x.split(half, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_in = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mix = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width))

    def forward(self, x: Tensor, past: Cache | None) -> tuple[Tensor, Cache]:
        start = past[0].shape[2] if past else 0
        queries, keys, values = self.attention_in(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys = rotate(queries, start), rotate(keys, start)
        if past:  # then there is one new token, which may see everything
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=not past)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        return x + functional.dropout(self.mix(x), 0.05, training=self.training), (keys, values)


class Fern(nn.Module):
    context_length = 64

    def __init__(self, vocab_size: int, width: int = 64, heads: int = 4, depth: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.head = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, vocab_size))

    def forward(self, ids: Tensor) -> Tensor:
        return self.step(ids, None)[0]

    def step(self, ids: Tensor, state: list[Cache] | None) -> tuple[Tensor, list[Cache]]:
        x, caches = self.embedding(ids), []
        for index, block in enumerate(self.blocks):
            x, cache = block(x, state[index] if state else None)
            caches.append(cache)
        return self.head(x), caches


def build(folder: Path) -> nn.Module:
    return Fern(vocab_size=len(json.loads((folder / "chars.json").read_text("utf-8"))))
