"""Writes a checkpoint of each research family with random weights, at any size. The defaults are the real sizes."""

import io
import json
from collections.abc import Callable
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

import h5py
import numpy as np
import sentencepiece
import tokenizers
import torch
from torch import Tensor

Shapes = dict[str, tuple[int, ...]]


def _random(shapes: Shapes) -> dict[str, Tensor]:
    """Scaled to keep activations near 1, as training would: vectors are gains, and the rest are projections."""
    generator, tensors = torch.Generator().manual_seed(0), {}
    for key, shape in shapes.items():
        noise = torch.randn(shape, generator=generator)
        tensors[key] = noise / shape[-1] ** 0.5 if len(shape) > 1 else 0.1 * noise + (not key.endswith("bias"))
    return tensors


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {prefix + key: shape for key, shape in shapes.items()}


def _words(count: int) -> list[str]:
    return ["".join(letters) for letters in islice(product(ascii_lowercase, repeat=4), count)]


def _byte_vocabulary(size: int) -> dict[str, int]:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    return {token: index for index, token in enumerate([*alphabet, *_words(size - len(alphabet))])}


def _write_merges(folder: Path, size: int) -> None:
    (folder / "vocab.json").write_text(json.dumps(_byte_vocabulary(size)))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def _write_tokenizer(folder: Path, size: int) -> None:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(_byte_vocabulary(size), []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


def sam(
    folder: Path,
    vocab: int = 50261,
    heads: int = 12,
    head_dim: int = 64,
    inner: int = 2048,
    depth: int = 16,
    context: int = 1024,
) -> None:
    """The real dimensions are not published, so these are a guess."""
    width = heads * head_dim
    block: Shapes = {f"{name}_proj": (width, width) for name in ("q", "k", "v", "out")}
    block |= {"gate_proj": (inner, width), "up_proj": (inner, width), "down_proj": (width, inner)}
    block |= {"pre_attn_norm": (width,), "pre_ffn_norm": (width,)}
    shapes: Shapes = {"embed": (width, vocab), "layers/rms_norm": (width,), "layers/dense": (vocab, width)}
    for index in range(depth):
        shapes |= _under(f"blocks/transformer_block{f'_{index}' if index else ''}/", block)
    with h5py.File(folder / "ckpt.weights.h5", "w") as file:
        for key, tensor in _random(shapes).items():
            file[f"{key}/vars/0"] = tensor.numpy().T
    sizes = {"vocab_size": vocab, "hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads}
    (folder / "config.json").write_text(json.dumps({**sizes, "max_position_embeddings": context, "rope_theta": 10_000}))
    _write_tokenizer(folder, vocab - 4)


def qed(
    folder: Path,
    vocab: int = 48000,
    kv_heads: int = 4,
    group: int = 3,
    head_dim: int = 64,
    inner: int = 1792,
    depth: int = 12,
    context: int = 2048,
) -> None:
    width, narrow = kv_heads * group * head_dim, kv_heads * head_dim
    block: Shapes = {f"attention.{name}_proj.weight": (narrow if name in "kv" else width, width) for name in "qkvo"}
    block |= {f"ffn.{name}_proj.weight": (inner, width) for name in ("gate", "up")}
    block |= {"ffn.down_proj.weight": (width, inner), "attn_norm.weight": (width,), "ffn_norm.weight": (width,)}
    shapes: Shapes = {"embed_tokens.weight": (vocab, width), "final_norm.weight": (width,)}
    for index in range(depth):
        shapes |= _under(f"layers.{index}.", block)
    torch.save(_random(shapes), folder / "QED-Base-v2.pt")
    (folder / "config.json").write_text(json.dumps({"num_heads": kv_heads * group, "max_seq_len": context}))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([ascii_lowercase]),
        model_writer=model,
        model_type="char",
        vocab_size=vocab,
        user_defined_symbols=_words(vocab - 30),
        minloglevel=2,
    )
    (folder / "tok.model").write_bytes(model.getvalue())


def aetheris(
    folder: Path,
    vocab: int = 50257,
    width: int = 768,
    inner: int = 1536,
    levels: int = 16,
    experts: int = 4,
    chosen: int = 1,
    hidden: int = 2304,
    depth: int = 24,
    context: int = 512,
) -> None:
    norm: Shapes = {"norm.weight": (width,), "norm.bias": (width,)}
    even = norm | {"in_proj.weight": (2 * inner, width), "conv_d.weight": (inner, 1, 3), "A_log": (inner, levels)}
    even |= {"delta_proj.weight": (inner, inner), "B_proj.weight": (levels, inner), "C_proj.weight": (levels, inner)}
    even |= {"D": (inner,), "gate_proj.weight": (inner, width), "out_proj.weight": (width, inner)}
    odd = norm | {"gate.weight": (experts, width)}
    for index in range(experts):
        odd |= _under(f"experts.{index}.", {"w1.weight": (hidden, width), "w2.weight": (width, hidden)})
    shapes = _under("final_", norm) | {"embedding.weight": (vocab, width)}
    for index in range(depth):
        shapes |= _under(f"layers.{index}.", odd if index % 2 else even)
    torch.save({"step": 1, "model_state_dict": _random(shapes)}, folder / "checkpoint_current.pth")
    (folder / "config.yaml").write_text(f"top_k: {chosen}\nmax_seq_len: {context}\n")
    _write_tokenizer(folder, vocab)


def _julia_block(width: int, span: int, inner: int, attention: str) -> Shapes:
    shapes: Shapes = {f"{attention}.w{name}": (span, width) for name in "qkv"}
    return shapes | {
        f"{attention}.wo": (width, span),
        "ffn.w1": (inner, width),
        "ffn.v": (inner, width),
        "ffn.w2": (width, inner),
    }


def symbio(
    folder: Path,
    vocab: int = 2000,
    monarchs: int = 1,
    monarch_width: int = 320,
    heads: int = 5,
    head_dim: int = 64,
    inner: int = 832,
    side: int = 16,
    taps: int = 4,
    depth: int = 8,
    donor: tuple[int, int] | None = None,
) -> None:
    width, context, mixers = monarchs * monarch_width, side * side, "seq_mixer.organelle_modules"
    matrices = _julia_block(width, heads * head_dim, inner, f"{mixers}.attention")
    block = {f"{key}.weight": shape for key, shape in matrices.items()}
    block |= {f"{mixers}.causal_conv.weight": (width, 1, taps), f"{mixers}.long_conv.kernel": (width, 1, context)}
    block |= {f"{mixers}.monarch.{head}.L{n}": (side, side, side) for head in range(monarchs) for n in (1, 2)}
    block |= {"seq_mixer.gate.logits": (4, width), "ln1.weight": (width,), "ln2.weight": (width,)}
    block |= dict.fromkeys(("seq_mixer.gate.temperature", "skip1.scale", "skip2.scale"), (1,))
    shapes: Shapes = {"tok_emb.weight": (vocab, width), "ln_f.weight": (width,)}
    shapes["rope.cos_cache"] = (context, head_dim // 2)
    for index in range(depth):
        shapes |= _under(f"blocks.{index}.", block)
    if donor:
        shapes = _under("inner.", shapes) | {"table": donor, "way_in.weight": (width, donor[1])}
        _write_tokenizer(folder, donor[0])
    else:
        _write_merges(folder, vocab)
    torch.save(_random(shapes), folder / "weights.pt")


def juliaslm(
    folder: Path,
    vocab: int = 2000,
    width: int = 256,
    heads: int = 4,
    head_dim: int = 64,
    inner: int = 640,
    block: int = 64,
    depth: int = 6,
    rank: int | None = None,
) -> None:
    layer: Shapes = {"ln1.weight": (width,), "ln2.weight": (width,)}
    for stem, (outputs, inputs) in _julia_block(width, heads * head_dim, inner, "attn").items():
        layer |= {f"{stem}.A": (outputs, rank), f"{stem}.B": (rank, inputs)} if rank else {stem: (outputs, inputs)}
    shapes: Shapes = {"tok_emb.weight": (vocab, width), "ln_f.weight": (width,)}
    for index in range(depth):
        shapes |= _under(f"blocks.{index}.", layer)
    if rank:
        torch.save(_random(shapes | {"rope.cos_cache": (heads * block, head_dim // 2)}), folder / "svd_SVD-90_best.pt")
    else:
        arrays = {key: tensor.numpy() for key, tensor in _random(shapes).items()}
        np.savez(folder / "juliaslm_weights.npz", allow_pickle=False, _hp_head_dim=[head_dim], **arrays)
        (folder / "config.json").write_text(json.dumps({"context_length": heads * block}))
    _write_merges(folder, vocab)


def small_gpt2(folder: Path, vocab: int = 50257, heads: int = 6, width: int = 384, depth: int = 6) -> None:
    """The size that nanoGPT's small recipe has with GPT-2's vocabulary: 30M parameters, of which 19M are the head."""
    layers = {"attn.c_attn": (3 * width, width), "attn.c_proj": (width, width), "ln_1": (width,), "ln_2": (width,)}
    layers |= {"mlp.c_fc": (4 * width, width), "mlp.c_proj": (width, 4 * width)}
    layers = {f"h.{index}.{name}": shape for index in range(depth) for name, shape in layers.items()} | {
        "ln_f": (width,)
    }
    shapes: Shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    tensors = _random({**shapes, "wte.weight": (vocab, width), "wpe.weight": (1024, width)})
    stored = {key: tensor.t() if key.startswith("h.") else tensor for key, tensor in tensors.items()}
    torch.save(stored, folder / "pytorch_model.bin")
    sizes = {"vocab_size": vocab, "n_embd": width, "n_head": heads, "n_layer": depth, "n_positions": 1024}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    _write_tokenizer(folder, vocab)


#: By catalog id. The low-rank JuliaSLM has one rank throughout, chosen to give about its real parameter count.
REAL_SIZES: dict[str, Callable[[Path], None]] = {
    "sam-z-1": sam,
    "qed-base-v2": qed,
    "aetheris": aetheris,
    "symbiogpt": symbio,
    "vocabfusion": lambda folder: symbio(folder, donor=(50304, 128)),
    "juliaslm": juliaslm,
    "juliaslm-svd": lambda folder: juliaslm(folder, rank=150),
}
