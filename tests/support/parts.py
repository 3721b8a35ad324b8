"""Parts of models, in the many ways that people spell them. A copy of this file is the `model.py` of a test's folder.

`plan.json` beside it lists the layers. Each is a Python expression that makes a module from [1, T, WIDTH] to the same.
"""

import json
import math

import torch
from torch import nn
from torch.nn import functional as F

WIDTH, HEADS, SIZE, VOCAB = 32, 4, 8, 50


def dense(inputs=WIDTH, outputs=WIDTH):
    return nn.Linear(inputs, outputs)


class Formula(nn.Module):
    """Any function of the input, with a matrix and a vector to use."""

    def __init__(self, function):
        super().__init__()
        self.function, self.mix, self.gain = function, dense(), nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x):
        return self.function(self, x)


NORMS = {
    "layer": lambda: nn.LayerNorm(WIDTH),
    "rms": lambda: nn.RMSNorm(WIDTH),
    "by hand": lambda: Formula(lambda m, x: (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt() * m.gain),
    "std": lambda: Formula(lambda m, x: (x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-3)),
    "unit": lambda: Formula(lambda m, x: F.normalize(x, dim=-1) * WIDTH**0.5 * (1 + m.gain)),
    "groups": lambda: Formula(lambda m, x: F.group_norm(x.flatten(0, 1), HEADS, m.gain).view_as(x)),
    "tanh": lambda: Formula(lambda m, x: torch.tanh(0.5 * x) * m.gain),
}
ACTIVATIONS = {
    "gelu": F.gelu,
    "written gelu": lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "nearly gelu": lambda x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3))),
    "swish": lambda x: x * torch.sigmoid(x),
    "squared": lambda x: F.relu(x).square(),
    "mish": F.mish,
    "elu": F.elu,
    "snake": lambda x: x + x.sin() ** 2,
    "clamped": lambda x: torch.where(x > 0.3, x, 0.1 * x).clamp(max=2),
}


def rotated(x, style):
    positions = torch.arange(x.shape[-2])[:, None]
    if style == "partial":
        return torch.cat([rotated(x[..., :4], "halves"), x[..., 4:]], -1)
    angles = positions * 100 ** -torch.linspace(0, 1, x.shape[-1] // 2)
    cos, sin = angles.cos(), angles.sin()
    if style == "halves":
        first, second = x.chunk(2, -1)
        return x * cos.repeat(1, 2) + torch.cat([-second, first], -1) * sin.repeat(1, 2)
    if style == "pairs":
        even, odd = x[..., ::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)
    if style == "complex":
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
        return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)
    return x


class Attention(nn.Module):
    def __init__(self, way="fused", keys=HEADS, rotation=None, window=None, slope=0, cap=0, latent=False, maps=1):
        super().__init__()
        self.way, self.rotation, self.window, self.slope, self.cap = way, rotation, window, slope, cap
        self.down = dense(WIDTH, 12) if latent else nn.Identity()
        self.q = nn.ModuleList(dense() for _ in range(maps))
        self.k, self.v = (dense(12 if latent else WIDTH, keys * SIZE) for _ in "kv")
        self.out, self.share = dense(), nn.Parameter(torch.tensor(0.4))

    def forward(self, x):
        k, v = (self.heads(project(self.down(x))) for project in (self.k, self.v))
        k, v = (y.repeat_interleave(HEADS // y.shape[1], 1) for y in (rotated(k, self.rotation), v))
        queries = [rotated(self.heads(project(x)), self.rotation) for project in self.q]
        distance = torch.arange(x.shape[1])[:, None] - torch.arange(x.shape[1])
        hidden = (distance < 0) | (distance >= (self.window or math.inf))
        bias = -self.slope * torch.arange(1, HEADS + 1)[:, None, None] * distance
        if self.way == "fused" and not self.cap and len(queries) == 1:
            mask = bias.float().masked_fill(hidden, -math.inf) if self.slope else ~hidden if self.window else None
            y = F.scaled_dot_product_attention(queries[0], k, v, mask, is_causal=mask is None)
        elif self.way == "each head":
            y = torch.stack(
                [self.weights([q[:, h] for q in queries], k[:, h], hidden, bias[h]) @ v[:, h] for h in range(HEADS)], 1
            )
        else:
            y = torch.einsum("bhts,bhsd->bhtd", self.weights(queries, k, hidden, bias), v)
        return self.out(y.transpose(1, 2).flatten(2))

    def weights(self, queries, k, hidden, bias):
        maps = []
        for q in queries:
            scores = torch.einsum("...td,...sd->...ts", q, k) if self.way == "einsum" else q @ k.transpose(-1, -2)
            scores = scores / math.sqrt(SIZE)
            scores = (self.cap * torch.tanh(scores / self.cap) if self.cap else scores) + bias
            scores = scores - 1e9 * hidden if self.way == "einsum" else scores.masked_fill(hidden, -math.inf)
            maps.append(scores.softmax(-1))
        return maps[0] - self.share * maps[1] if maps[1:] else maps[0]

    @staticmethod
    def heads(x):
        return x.unflatten(2, (-1, SIZE)).transpose(1, 2)


class Encoder(nn.TransformerEncoderLayer):
    def __init__(self):
        super().__init__(WIDTH, HEADS, 48)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return super().forward(x.transpose(0, 1), mask).transpose(0, 1)


def shift(way, lag=1):
    ways = {
        "pad": lambda x: F.pad(x, (0, 0, lag, 0))[:, : x.shape[1]],
        "cat": lambda x: torch.cat([x[:, :1], x[:, :-1]], 1),
        "roll": lambda x: x.roll(1, 1).index_fill(1, torch.tensor([0]), 0),
    }
    return Formula(lambda m, x: m.mix(torch.lerp(x, ways[way](x), m.gain / 2)))


class Convolution(nn.Conv1d):
    def __init__(self, taps=3, dilation=1, groups=1, trimmed=False):
        self.reach = (taps - 1) * dilation
        super().__init__(WIDTH, WIDTH, taps, padding=self.reach * trimmed, dilation=dilation, groups=groups)

    def forward(self, x):
        return super().forward(F.pad(x.mT, (self.reach - self.padding[0], 0)))[..., : x.shape[1]].mT


class Loop(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way, self.project, self.again, self.first = (
            way,
            dense(WIDTH, 3 * WIDTH),
            dense(),
            nn.Parameter(torch.randn(1, WIDTH)),
        )

    def forward(self, x):
        a, b, c = self.project(x).chunk(3, -1)
        state = torch.zeros(1, HEADS, SIZE, SIZE) if self.way == "matrix" else self.first
        out = torch.zeros_like(x)
        for t in range(x.shape[1]):
            if self.way == "matrix":
                k, v, q = (y[:, t].view(1, HEADS, SIZE) for y in (a, b, c))
                state = 0.8 * state + k[..., None] * v[..., None, :]
                out[:, t] = torch.einsum("bhk,bhkv->bhv", q, state).flatten(1) / SIZE
            else:
                recalled = torch.tanh(self.again(state) + b[:, t]) if self.way == "dense" else b[:, t]
                state = a[:, t].sigmoid() * state + (1 - a[:, t].sigmoid()) * recalled
                out[:, t] = state * c[:, t]
        return out


class Recurrent(nn.Module):
    def __init__(self, kind, depth=1):
        super().__init__()
        self.layers = getattr(nn, kind)(WIDTH, WIDTH, depth, batch_first=True)

    def forward(self, x):
        return self.layers(x)[0]


def running(way):
    def in_log_space(m, x):
        kept = F.logsigmoid(m.mix(x)).cumsum(1)
        return (kept + torch.logcumsumexp(-F.softplus(x) - kept, 1)).exp()

    def linear_attention(m, x):
        q, k, v = (Attention.heads(y) for y in (F.elu(x) + 1, F.elu(m.mix(x)) + 1, x * m.gain))
        above = (q[..., None] * (k[..., None] * v[..., None, :]).cumsum(2)).sum(-2)
        return (above / (q * k.cumsum(2)).sum(-1, True)).transpose(1, 2).flatten(2)

    ways = {
        "mean": lambda m, x: m.mix(x).cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None],
        "largest": lambda m, x: m.mix(x).cummax(1).values,
        "log": in_log_space,
        "linear": linear_attention,
    }
    return Formula(ways[way])


class Mlp(nn.Module):
    def __init__(self, activation="gelu", gated=False):
        super().__init__()
        self.activation, self.up, self.down = ACTIVATIONS[activation], dense(WIDTH, 40), dense(40)
        self.gate = dense(WIDTH, 40) if gated else None

    def forward(self, x):
        return self.down(self.activation(self.up(x)) * (self.gate(x) if self.gate else 1))


class Experts(nn.Module):
    def __init__(self, way, count=4, chosen=2):
        super().__init__()
        self.way, self.chosen, self.router = way, chosen, dense(WIDTH, count)
        self.experts = nn.ModuleList(Mlp("swish", True) for _ in range(count))
        self.stacked = nn.Parameter(torch.randn(count, WIDTH, WIDTH) / WIDTH**0.5)

    def forward(self, x):
        rows = x.flatten(0, 1)
        weights, choices = self.router(rows).softmax(-1).topk(self.chosen)
        if self.way == "all":
            gates = torch.zeros(len(rows), len(self.experts)).scatter(1, choices, weights)
            return sum(gates[:, n, None] * expert(rows) for n, expert in enumerate(self.experts)).view_as(x)
        if self.way == "stacked":
            return (torch.einsum("ti,tkoi->tko", rows, self.stacked[choices]) * weights[..., None]).sum(1).view_as(x)
        out = torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            if self.way == "where":
                tokens, slots = torch.where(choices == number)
                out.index_add_(0, tokens, expert(rows[tokens]) * weights[tokens, slots, None])
            elif (mask := (choices == number).any(-1)).any():
                out[mask] += expert(rows[mask]) * (weights * (choices == number)).sum(-1, True)[mask]
        return out.view_as(x)


class Model(nn.Module):
    def __init__(self, layers, norm="layer", positions=None, tied=False, skips=False, rounds=1, context=64):
        super().__init__()
        self.context_length, self.positions, self.skips, self.rounds = context, positions, skips, rounds
        self.embedding, self.table, self.head = (
            nn.Embedding(VOCAB, WIDTH),
            nn.Embedding(context, WIDTH),
            dense(WIDTH, VOCAB),
        )
        self.head.weight = self.embedding.weight if tied else self.head.weight
        self.layers = nn.ModuleList(nn.Sequential(NORMS[norm](), eval(layer)) for layer in layers)
        self.norm = NORMS[norm]()

    def forward(self, ids):
        x, places = self.embedding(ids), torch.arange(ids.shape[1])
        if self.positions:
            x = x + (
                self.table(places)
                if self.positions == "learned"
                else (places[:, None] / torch.arange(1, WIDTH + 1)).sin()
            )
        earlier = [x]
        for layer in [*self.layers] * self.rounds:
            x = x + layer(x) + (0.3 * earlier[len(earlier) // 2] if self.skips else 0)
            earlier.append(x)
        return self.head(self.norm(x))


def build(folder):
    return Model(**json.loads((folder / "plan.json").read_text()))
