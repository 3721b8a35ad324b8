"""GPT-2: learned positions, layer norms and biases throughout. It stores matrices [in, out]; nanoGPT, [out, in]."""

from dataclasses import replace

from torch import Tensor

from engines.blueprint import Blueprint
from engines.files import transformers_layout as layout
from engines.files.config import Config
from engines.files.model_files import ModelFiles
from engines.files.weights import Weights
from engines.finding.tokenizer import find_own_tokenizer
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
from engines.protocol import Origin

_IMPLEMENTED = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}


def build(files: ModelFiles) -> Blueprint:
    weights = files.weights
    nano = "model_args" in weights.extras
    config = _nanogpt_config(weights) if nano else files.config("config.json", required=True)
    width, heads, depth = config.integer("n_embd"), config.integer("n_head"), config.integer("n_layer")
    vocab, context = config.integer("vocab_size"), config.integer("n_positions")
    inner, epsilon = config.integer("n_inner", 4 * width), config.number("layer_norm_epsilon", 1e-5)
    layout.refuse_features(config, _IMPLEMENTED)
    activation = layout.read_activation(config, "activation_function", "gelu_new")
    head_dim, biased = weights.divide(width, heads, "a head's width"), config.flag("bias", True)
    weights.rename(lambda key: key.removeprefix("transformer."))
    weights.ignore(r"h\.\d+\.attn\.(masked_)?bias")  # the causal mask

    def bias(name: str, size: int) -> Tensor | None:
        return weights.take(f"{name}.bias", size) if biased else None

    def norm(name: str) -> Norm:
        return layer_norm(weights.take(f"{name}.weight", width), bias(name, width), epsilon)

    def project(name: str, inputs: int, outputs: int) -> Layer:
        key = f"{name}.weight"
        matrix = weights.take(key, outputs, inputs) if nano else weights.take(key, inputs, outputs).T
        return linear(matrix, bias=bias(name, outputs))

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
    network = Network(embedding, [*first, *body[:-1]], [body[-1], final_norm, head])  # no state needs body[-1]
    blueprint = _nanogpt(files, network, context) if nano else layout.blueprint(files, "GPT-2", network, context)
    return replace(blueprint, empty_prompt_id=blueprint.start_id)


def _nanogpt_config(weights: Weights) -> Config:
    arguments = Config(weights.name, weights.extras).section("model_args")
    ours = {"n_positions": arguments.integer("block_size"), "activation_function": "gelu"}
    return Config(arguments.name, arguments.values | ours)


def _nanogpt(files: ModelFiles, network: Network, context: int) -> Blueprint:
    tokenizer = find_own_tokenizer(files, network.vocab_size)
    end = tokenizer.token_id("<|endoftext|>")
    return Blueprint(
        architecture="GPT-2 (nanoGPT)",
        network=network,
        context_length=context,
        tokenizer=tokenizer,
        stop_ids=[end],
        start_id=end,
        origins=(Origin("Context", f"{context:,} tokens", f"`model_args` in {files.weights.name}"),),
    )
