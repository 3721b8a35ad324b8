"""QED: a transformer with grouped-query attention, a tied head and a SentencePiece tokenizer."""

from engines.blueprint import Blueprint
from engines.files.model_files import ModelFiles
from engines.layers import (
    Attention,
    GatedFeedForward,
    KeyValues,
    Layer,
    Linear,
    Matrix,
    Network,
    Residual,
    linear,
    rms_norm,
    rotary,
    stacked,
)
from engines.settings import Sampling


def build(files: ModelFiles) -> Blueprint:
    config, weights = files.config("config.json"), files.weights
    tables = ["embed_tokens.weight", "lm_head.weight"]
    vocab, width = weights.shape(tables[1] if tables[0] not in weights and tables[1] in weights else tables[0], 2)
    heads, epsilon = config.integer("num_heads", 12), config.number("rms_eps", 1e-6)
    head_dim = weights.divide(width, heads, "a head's width (set num_heads in config.json)")
    kv_width, _ = weights.shape("layers.0.attention.k_proj.weight", 2)
    kv_heads = weights.divide(kv_width, head_dim, "the number of key heads (set num_heads in config.json)")
    weights.divide(heads, kv_heads, "the query heads for each key head")
    weights.divide(head_dim, 2, "the rotary pairs in a head")
    inner, _ = weights.shape("layers.0.ffn.gate_proj.weight", 2)
    positions = rotary(head_dim, config.number("rope_theta", 10_000))

    body: list[Layer] = []
    for index in range(weights.count(r"layers\.(\d+)\.")):
        take = weights.under(f"layers.{index}.")
        sizes = {"q": width, "k": kv_width, "v": kv_width}
        projections = stacked(*(take(f"attention.{name}_proj.weight", rows, width) for name, rows in sizes.items()))
        output = linear(take("attention.o_proj.weight", width, width))
        attention = Attention(projections, output, KeyValues(kv_heads, head_dim), positions)
        gate_and_up = stacked(*(take(f"ffn.{name}_proj.weight", inner, width) for name in ("gate", "up")))
        feed_forward = GatedFeedForward(gate_and_up, linear(take("ffn.down_proj.weight", width, inner)))
        body.append(Residual(rms_norm(take("attn_norm.weight", width), epsilon), [attention]))
        body.append(Residual(rms_norm(take("ffn_norm.weight", width), epsilon), [feed_forward]))

    table = Matrix(weights.take_tied(tables, vocab, width))
    tokenizer = files.tokenizer("tok.model")
    return Blueprint(
        architecture="QED (grouped-query transformer)",
        network=Network(table, body, [rms_norm(weights.take("final_norm.weight", width), epsilon), Linear(table)]),
        context_length=config.integer("max_seq_len", 2048),
        tokenizer=tokenizer,
        stop_ids=[tokenizer.end_id],
        defaults=Sampling(temperature=0.8, top_k=50, top_p=0.95, repetition_penalty=1.15, max_tokens=200),
    )
