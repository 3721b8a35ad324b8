"""A family of one's own: each layer mixes by a short convolution, then by a gated feed-forward."""

from engines import Sampling
from engines.blueprint import Blueprint
from engines.files.model_files import ModelFiles
from engines.layers import (
    GatedFeedForward,
    Layer,
    Linear,
    Matrix,
    Network,
    Residual,
    linear,
    rms_norm,
    short_convolution,
    stacked,
)


def family(files: ModelFiles) -> Blueprint:
    weights = files.weights
    vocab, width = weights.shape("embed.weight", 2)
    inner, _ = weights.shape("layers.0.up.weight", 2)
    *_, taps = weights.shape("layers.0.conv.weight", 3)

    body: list[Layer] = []
    for index in range(weights.count(r"layers\.(\d+)\.")):
        take = weights.under(f"layers.{index}.")
        convolution = short_convolution(take("conv.weight", width, 1, taps))
        gate_and_up = stacked(take("gate.weight", inner, width), take("up.weight", inner, width))
        feed_forward = GatedFeedForward(gate_and_up, linear(take("down.weight", width, inner)))
        body.append(Residual(rms_norm(take("norm1.weight", width), 1e-6), [convolution]))
        body.append(Residual(rms_norm(take("norm2.weight", width), 1e-6), [feed_forward]))

    table = Matrix(weights.take("embed.weight", vocab, width))
    head = [rms_norm(weights.take("norm.weight", width), 1e-6), Linear(table)]
    return Blueprint(
        architecture="Gated convolutions",
        network=Network(table, body, head),
        context_length=files.config("config.json").integer("context_length", 256),
        tokenizer=files.tokenizer(),
        defaults=Sampling(temperature=0.7),
    )
