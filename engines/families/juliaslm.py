"""JuliaSLM, dense or with low-rank matrices.

Training reshaped its projections without transposing them. What look like heads are therefore sub-tokens of one
head, and the context falls into separate blocks.
"""

from engines.blueprint import Blueprint
from engines.files.model_files import ModelFiles
from engines.layers import (
    Attention,
    Chain,
    GatedFeedForward,
    KeyValues,
    Layer,
    Linear,
    Matrix,
    Network,
    Projections,
    Residual,
    linear,
    rms_norm,
    rotary,
    stacked,
)
from engines.settings import Sampling

_EPSILON = 1e-6


def build(files: ModelFiles) -> Blueprint:
    config, weights = files.config("config.json"), files.weights
    weights.ignore(r"_hp_\w+|rope\.(cos|sin)_cache")

    def key_of(stem: str) -> str:
        """A matrix is stored whole, under one of two names, or as the factors A and B."""
        return next((stem + end for end in ("", ".A", ".weight") if stem + end in weights), stem)

    def project(stem: str, outputs: int, inputs: int) -> Layer:
        if not (key := key_of(stem)).endswith(".A"):
            return linear(weights.take(key, outputs, inputs))
        _, rank = weights.shape(key, 2)
        return Chain([linear(weights.take(f"{stem}.B", rank, inputs)), linear(weights.take(key, outputs, rank))])

    def project_all(stems: list[str], outputs: int) -> Projections:
        if any(key_of(stem).endswith(".A") for stem in stems):
            return Projections([project(stem, outputs, width) for stem in stems], [outputs] * len(stems))
        return stacked(*(weights.take(key_of(stem), outputs, width) for stem in stems))

    vocab, width = weights.shape("tok_emb.weight", 2)
    (span, _), (inner, _) = (weights.shape(key_of(f"blocks.0.{stem}"), 2) for stem in ("attn.wq", "ffn.w1"))
    if "_hp_head_dim" in weights:
        context, head_dim = config.integer("context_length", 256), weights.integer("_hp_head_dim")
    else:
        context, pairs = weights.shape("rope.cos_cache", 2)
        head_dim = 2 * pairs
        if config.integer("context_length", context) != context:
            raise config.invalid("context_length", f"{context}, as in the checkpoint's rotary table")
    weights.divide(head_dim, 2, "the rotary pairs in a head")
    pieces = weights.divide(span, head_dim, "the number of heads")
    block = weights.divide(context, pieces, "the block length, which is the context length over the heads,")
    depth = weights.count(r"blocks\.(\d+)\.")
    for key, found in (("_hp_n_heads", pieces), ("_hp_n_layers", depth)):
        weights.require(
            key not in weights or weights.integer(key) == found, f"{key} is not {found}, as the tensors say"
        )
    positions = rotary(head_dim, 10_000, pieces=pieces, block=block)

    body: list[Layer] = []
    for at in (f"blocks.{index}" for index in range(depth)):
        projections, history = (
            project_all([f"{at}.attn.w{n}" for n in "qkv"], span),
            KeyValues(1, head_dim, pieces, block),
        )
        attention = Attention(projections, project(f"{at}.attn.wo", width, span), history, positions)
        gate_and_up = project_all([f"{at}.ffn.w1", f"{at}.ffn.v"], inner)
        feed_forward = GatedFeedForward(gate_and_up, project(f"{at}.ffn.w2", width, inner))
        body.append(Residual(rms_norm(weights.take(f"{at}.ln1.weight", width), _EPSILON), [attention]))
        body.append(Residual(rms_norm(weights.take(f"{at}.ln2.weight", width), _EPSILON), [feed_forward]))

    table = Matrix(weights.take("tok_emb.weight", vocab, width))
    factored = any(key.endswith(".A") for key in weights.tensors)
    tokenizer = files.tokenizer("vocab.json", default="LisaMegaWatts/JuliaSLM" if factored else None)
    return Blueprint(
        architecture=f"JuliaSLM ({'low-rank, ' if factored else ''}block attention)",
        network=Network(table, body, [rms_norm(weights.take("ln_f.weight", width), _EPSILON), Linear(table)]),
        context_length=context,
        tokenizer=tokenizer,
        stop_ids=[tokenizer.token_id("<|eos|>")],
        defaults=Sampling(temperature=0.8, top_k=40, top_p=1.0, repetition_penalty=1.0, max_tokens=200),
        notes=(f"It forgets everything at each block boundary, every {block} tokens. It was trained that way.",),
    )
