"""GPT-2: learned positions, layer norms and biases throughout. Its matrices are stored [in, out]."""

from dataclasses import replace

from engines.blueprint import Blueprint
from engines.files import transformers_layout as layout
from engines.files.model_files import ModelFiles
from engines.layers import (
    AddPositions,
    Attention,
    FeedForward,
    KeyValues,
    Layer,
    Matrix,
    Network,
    Norm,
    Projections,
    Residual,
    layer_norm,
    linear,
    split_table,
)

_IMPLEMENTED = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}


def build(files: ModelFiles) -> Blueprint:
    config = files.config("config.json", required=True)
    width, heads, depth = config.integer("n_embd"), config.integer("n_head"), config.integer("n_layer")
    vocab, context = config.integer("vocab_size"), config.integer("n_positions")
    inner, epsilon = config.integer("n_inner", 4 * width), config.number("layer_norm_epsilon", 1e-5)
    layout.refuse_features(config, _IMPLEMENTED)
    activation = layout.read_activation(config, "activation_function", "gelu_new")

    weights = files.weights
    head_dim = weights.divide(width, heads, "a head's width")
    weights.rename(lambda key: key.removeprefix("transformer."))
    weights.ignore(r"h\.\d+\.attn\.(masked_)?bias")  # the causal mask

    def norm(name: str) -> Norm:
        return layer_norm(weights.take(f"{name}.weight", width), weights.take(f"{name}.bias", width), epsilon)

    def project(name: str, inputs: int, outputs: int) -> Layer:
        return linear(weights.take(f"{name}.weight", inputs, outputs).T, bias=weights.take(f"{name}.bias", outputs))

    body: list[Layer] = [AddPositions(Matrix(weights.take("wpe.weight", context, width), exact=True))]
    for block in (f"h.{index}" for index in range(depth)):
        projections = Projections([project(f"{block}.attn.c_attn", width, 3 * width)], [width] * 3)
        output = project(f"{block}.attn.c_proj", width, width)
        up, down = project(f"{block}.mlp.c_fc", width, inner), project(f"{block}.mlp.c_proj", inner, width)
        body.append(Residual(norm(f"{block}.ln_1"), [Attention(projections, output, KeyValues(heads, head_dim))]))
        body.append(Residual(norm(f"{block}.ln_2"), [FeedForward(up, down, activation)]))

    tables = layout.read_tables(weights, "wte", config.flag("tie_word_embeddings", True), vocab, width)
    final_norm = norm("ln_f")
    head, loud_columns = split_table(tables[-1], loudness=final_norm.weight.tensor)
    embedding, first = (head.quiet, [loud_columns]) if len(tables) == 1 else (Matrix(tables[0]), [])
    blueprint = layout.blueprint(files, "GPT-2", Network(embedding, [*first, *body], [final_norm, head]), context)
    return replace(blueprint, empty_prompt_id=blueprint.start_id)
