"""Aetheris: state-space layers alternating with experts. It has no attention, so its state never grows."""

import torch

from engines.blueprint import Blueprint
from engines.files.model_files import ModelFiles
from engines.layers import (
    Carry,
    Constant,
    Experts,
    FeedForward,
    Layer,
    Linear,
    Matrix,
    Network,
    Residual,
    StateSpace,
    layer_norm,
    linear,
    short_convolution,
    stacked,
)
from engines.settings import Sampling


def build(files: ModelFiles) -> Blueprint:
    config, weights = files.config("config.yaml"), files.weights
    vocab, width = weights.shape("embedding.weight", 2)
    inner, levels = weights.shape("layers.0.A_log", 2)

    def norm(name: str) -> Layer:
        return layer_norm(weights.take(f"{name}.weight", width), weights.take(f"{name}.bias", width), 1e-5)

    def state_space(block: str) -> Layer:
        take = weights.under(f"{block}.")
        signal = take("in_proj.weight", 2 * inner, width)[:inner]  # training never used the other half
        return StateSpace(
            input_and_gate=stacked(signal, take("gate_proj.weight", inner, width)),
            convolution=short_convolution(take("conv_d.weight", inner, 1, 3)),
            step=linear(take("delta_proj.weight", inner, inner), exact=True),
            longest_step=5,
            step_floor=Constant(torch.full([inner], 1e-4)),
            write_and_read=stacked(*(take(f"{name}_proj.weight", levels, inner) for name in "BC"), exact=True),
            decay=Constant(-take("A_log", inner, levels).float().clamp(-10, 2).exp().T),
            skip=Constant(take("D", inner)),
            output=linear(take("out_proj.weight", width, inner)),
            carry=Carry(levels, inner),
        )

    def experts(block: str) -> Layer:
        take = weights.under(f"{block}.")
        (count, _), (hidden, _) = (weights.shape(f"layers.1.{name}.weight", 2) for name in ("gate", "experts.0.w1"))
        if (chosen := config.integer("top_k", 1)) > count:
            raise config.invalid("top_k", f"at most {count}, the number of experts")
        ups = [linear(take(f"experts.{index}.w1.weight", hidden, width)) for index in range(count)]
        downs = [linear(take(f"experts.{index}.w2.weight", width, hidden)) for index in range(count)]
        members = [FeedForward(up, down, "gelu") for up, down in zip(ups, downs, strict=True)]
        return Experts(linear(take("gate.weight", count, width), exact=True), members, chosen, score_limit=10)

    body = [
        Residual(norm(f"layers.{index}.norm"), [(experts if index % 2 else state_space)(f"layers.{index}")])
        for index in range(weights.count(r"layers\.(\d+)\."))
    ]
    table = Matrix(weights.take_tied(["embedding.weight", "lm_head.weight"], vocab, width))
    tokenizer = files.tokenizer("tokenizer.json", default="openai-community/gpt2")
    return Blueprint(
        architecture="Aetheris (state space and experts)",
        network=Network(table, body, [norm("final_norm"), Linear(table)]),
        context_length=config.integer("max_seq_len", 512),
        tokenizer=tokenizer,
        stop_ids=[tokenizer.token_id("<|endoftext|>")],
        defaults=Sampling(temperature=0.8, top_k=0, top_p=0.9, repetition_penalty=1.0, max_tokens=100),
    )
