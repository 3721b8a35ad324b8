"""SymbioGPT, whose layers blend four mixers, and VocabFusion, the same body behind a borrowed vocabulary."""

import math
import re

import torch

from engines.blueprint import Blueprint
from engines.files.model_files import ModelFiles
from engines.files.weights import Weights, listed
from engines.layers import (
    Attention,
    Constant,
    GatedFeedForward,
    History,
    HistoryMixer,
    KeyValues,
    Layer,
    Linear,
    Matrix,
    Network,
    Residual,
    linear,
    monarch_matrix,
    rms_norm,
    rotary,
    stacked,
    taps_by_lag,
)
from engines.settings import Sampling

_EPSILON = 1e-6
_BODY_KEY = re.compile(r"(blocks\.\d+\..+|ln_f\.weight|rope\.(cos|sin)_cache)$")
_MIXERS = "seq_mixer.organelle_modules"
_INFERRED = (
    "Its vocabulary wrapper is inferred from the parameter count, as the source is not public. "
    "Treat it as unverified until you have seen it write sensible text."
)


def build(files: ModelFiles) -> Blueprint:
    weights = files.weights
    weights.rename(lambda key: match[0] if (match := _BODY_KEY.search(key)) else key)
    (width,) = weights.shape("ln_f.weight", 1)
    *_, context = weights.shape(f"blocks.0.{_MIXERS}.long_conv.kernel", 3)
    body, norm = _body(weights, width, context), rms_norm(weights.take("ln_f.weight", width), _EPSILON)
    outer = {key: tuple(tensor.shape) for key, tensor in weights.tensors.items() if not _BODY_KEY.search(key)}
    own = [
        key for key, shape in outer.items() if key.endswith(("tok_emb.weight", "head.weight")) and shape[1:] == (width,)
    ]

    if fused := len(own) < len(outer):
        weights.ignore("|".join(map(re.escape, own)))
        table, way_in, way_back = _wrapper(weights, {key: outer[key] for key in outer if key not in own}, width)
        network = Network(table, [way_in, *body], [norm, way_back, Linear(table)])
        home = "LisaMegaWatts/VocabFusion-SymbioGPT-10M"
        tokenizer = files.tokenizer("tokenizer/tokenizer.json", "tokenizer.json", default=home)
    else:
        embedding = next((key for key in own if key.endswith("tok_emb.weight")), "tok_emb.weight")
        vocab, _ = weights.shape(embedding, 2)
        table = Matrix(weights.take(embedding, vocab, width))
        untied = next((key for key in own if key.endswith("head.weight")), None)
        network = Network(table, body, [norm, linear(weights.take(untied, vocab, width)) if untied else Linear(table)])
        tokenizer = files.tokenizer("vocab.json")
    return Blueprint(
        architecture=f"{'VocabFusion' if fused else 'SymbioGPT'} (four gated mixers)",
        network=network,
        context_length=context,
        tokenizer=tokenizer,
        stop_ids=[0 if fused else tokenizer.token_id("<|eos|>")],
        defaults=Sampling(temperature=0.8, top_k=40, top_p=1.0, repetition_penalty=1.0, max_tokens=200),
        start_id=0 if fused else None,
        empty_prompt_id=0 if fused else None,
        notes=(_INFERRED,) if fused else (),
    )


def _body(weights: Weights, width: int, context: int) -> list[Layer]:
    """The gates and skip scales do not depend on the input, so they are multiplied into the weights."""
    weights.ignore(r"rope\.(cos|sin)_cache|.+\.monarch_causal_mask")
    head_dim = 2 * weights.shape("rope.cos_cache", 2)[1] if "rope.cos_cache" in weights else 64
    (span, _), (inner, _) = (
        weights.shape(f"blocks.0.{key}.weight", 2) for key in (f"{_MIXERS}.attention.wq", "ffn.w1")
    )
    *_, short = weights.shape(f"blocks.0.{_MIXERS}.causal_conv.weight", 3)
    heads, positions = weights.divide(span, head_dim, "the number of heads"), rotary(head_dim, 10_000)
    side, monarchs = math.isqrt(context), weights.count(rf"blocks\.0\.{_MIXERS}\.monarch\.(\d+)\.")
    weights.require(side * side == context, f"the long kernel's length, {context}, is not a square")
    weights.divide(width, monarchs, "the width of a Monarch head")

    body: list[Layer] = []
    for index in range(weights.count(r"blocks\.(\d+)\.")):
        take, mixer = weights.under(f"blocks.{index}."), weights.under(f"blocks.{index}.{_MIXERS}.")
        temperature = take("seq_mixer.gate.temperature", 1).float().clamp(min=0.01)
        gates = (take("seq_mixer.gate.logits", 4, width) / temperature).softmax(0) * take("skip1.scale", 1)
        taps = gates[2] * taps_by_lag(mixer("long_conv.kernel", width, 1, context))
        taps[:short] += gates[0] * taps_by_lag(mixer("causal_conv.weight", width, 1, short))[:context]
        factors = [[mixer(f"monarch.{head}.L{n}", side, side, side) for n in (1, 2)] for head in range(monarchs)]
        mixing = torch.stack([monarch_matrix(*pair) for pair in factors])
        fixed = HistoryMixer(Constant(taps), Constant(mixing), Constant(gates[1]), History(width))
        projections = stacked(*(mixer(f"attention.w{name}.weight", span, width) for name in "qkv"))
        output = linear(gates[3, :, None] * mixer("attention.wo.weight", width, span))
        attention = Attention(projections, output, KeyValues(heads, head_dim), positions)
        gate_and_up = stacked(*(take(f"ffn.{name}.weight", inner, width) for name in ("w1", "v")))
        down = linear(take("skip2.scale", 1).float() * take("ffn.w2.weight", width, inner))
        body.append(Residual(rms_norm(take("ln1.weight", width), _EPSILON), [fixed, attention]))
        body.append(Residual(rms_norm(take("ln2.weight", width), _EPSILON), [GatedFeedForward(gate_and_up, down)]))
    return body


def _wrapper(weights: Weights, shapes: dict[str, tuple[int, ...]], width: int) -> tuple[Matrix, Layer, Layer]:
    """The donor table and the ways into and out of the body, found by shape. Any other tensor gets the file refused."""
    vocab, donor = max((shape for shape in shapes.values() if len(shape) == 2), default=(0, 0))
    tables, junctions, backs = (
        [key for key in shapes if shapes[key] == shape] for shape in ((vocab, donor), (width, donor), (donor, width))
    )
    backs = [key for key in backs if key not in junctions]
    if len(junctions) != 1 or len(backs) > 1 or vocab == width:
        found = listed([weights.describe(key) for key in shapes])
        raise weights.refusal([f"beside the body it has {found}, not a donor table and one junction of {width} rows"])
    junction, bias = weights.take(junctions[0], width, donor), junctions[0].rpartition(".")[0] + ".bias"
    way_in = linear(junction, bias=weights.take(bias, width) if bias in shapes else None, exact=True)
    way_back = linear(weights.take(backs[0], donor, width) if backs else junction.T, exact=True)
    return Matrix(weights.take_tied(tables, vocab, donor)), way_in, way_back
