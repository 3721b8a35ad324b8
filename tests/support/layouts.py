"""A small transformer, and the pieces from which tests write the folders that training leaves."""

import textwrap
from pathlib import Path

import numpy as np
import torch

from engines import load

IDS = [5, 9, 2, 7, 7, 1, 30, 4]
# Its heads and its rotary base leave no trace in its shapes.
LAYERS = """
import torch
from torch import nn
from torch.nn import functional as F

class Block(nn.Module):
    def __init__(self, width, heads, base):
        super().__init__()
        assert width % (2 * heads) == 0
        self.heads, self.base = heads, base
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        half = q.shape[3] // 2
        angles = torch.arange(x.shape[1])[:, None] * self.base ** (-torch.arange(half) / half)
        q, k = (t * angles.cos().repeat(1, 2) + t.roll(half, 3) * angles.sin().repeat(1, 2) for t in (q, k))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + F.gelu(self.out(mixed.transpose(1, 2).flatten(2)))
"""
NET = """
class Net(nn.Module):
    def __init__({parameters}):
        super().__init__()
        {unpack}
        self.embed = nn.Embedding(vocab, width)
        self.blocks = nn.ModuleList(Block(width, heads, base) for _ in range(depth))
        self.head = nn.Linear(width, vocab)

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x)
"""
NAMES = ("vocab", "width", "depth", "heads", "base")
DEFAULTS = "vocab=256, width=32, depth=1, heads=4, base=10000.0"
SIZES = {"vocab": 256, "width": 16, "depth": 2, "heads": 2, "base": 50.0}
CONFIG = f"""
from dataclasses import dataclass

@dataclass
class Config:
{"".join(f"    {pair.replace('=', ': float = ')}{chr(10)}" for pair in DEFAULTS.split(", "))}"""
#: What a script without a guard ends in. It leaves a file behind if any of it runs.
TRAINING = """
import package_for_training_only
open(__file__ + ".ran", "w")
for step in range(10**9):
    model(batch()).sum().backward()
"""


def net(parameters=DEFAULTS, read=None):
    """The model's source. `read` spells a setting of its configuration, as in "cfg.{}"."""
    unpack = f"{', '.join(NAMES)} = {', '.join(map(read.format, NAMES))}" if read else "pass"
    return LAYERS + NET.format(parameters=f"self, {parameters}", unpack=unpack)


def keywords(sizes=SIZES):
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def trained_net(seed=0, **changes):
    names = {}
    exec(net(), names)
    torch.manual_seed(seed)
    module = names["Net"](**SIZES | changes).eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter.normal_(0, 0.4)
    return module


def write(folder, files):
    """Text and bytes as they are, and anything else through `torch.save`."""
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        else:
            torch.save(content, path)
    return folder


def opened(source):
    return load(source, trust_code=True, compile=False)


def assert_predicts_as(engine, module):
    np.testing.assert_allclose(engine.logits(IDS), module(torch.tensor([IDS]))[0], atol=1e-4)


def origin(engine, part):
    return "; ".join(str(each) for each in engine.info.origins if each.part == part)
