"""Gives llama.cpp the same weights as ours. It is fed ids, so the file needs no tokenizer."""

import ctypes
from pathlib import Path

import gguf
import llama_cpp

from engines import Catalog
from engines.families import USUAL_NAMES
from engines.files.model_files import ModelFiles


def export(model: str, folder: Path, formats: list[str]) -> dict[str, Path]:
    """A file for each of llama.cpp's formats, such as Q8_0, made by its own quantiser."""
    exact = folder / "F32.gguf"
    _write_float32(model, exact)
    paths = {name: folder / f"{name}.gguf" for name in formats}
    for name, path in paths.items():
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name}")
        if llama_cpp.llama_model_quantize(bytes(exact), bytes(path), ctypes.byref(settings)) != 0:
            raise SystemExit(f"llama.cpp could not write {name}.")
    exact.unlink()
    return paths


def _write_float32(model: str, path: Path) -> None:
    files = ModelFiles(Catalog.read().resolve(model), USUAL_NAMES, lambda progress: None)
    config = files.config("config.json", required=True)
    if config.get("model_type") != "llama" or config.get("rope_scaling"):
        raise SystemExit("The comparison with llama.cpp takes a plain Llama layout, such as SmolLM2.")
    depth, heads = config.integer("num_hidden_layers"), config.integer("num_attention_heads")
    head_dim = config.integer("hidden_size") // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    for add, key in (
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
    ):
        add(config.integer(key))
    writer.add_rope_freq_base(config.number("rope_theta"))
    writer.add_layer_norm_rms_eps(config.number("rms_norm_eps"))
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, depth)
    for key, tensor in files.weights.tensors.items():
        stem = key.removesuffix(".weight")
        if stem.endswith(("q_proj", "k_proj")):  # llama.cpp rotates neighbours, not halves
            tensor = tensor.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(f"{names.get_name(stem)}.weight", tensor.float().numpy())
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
