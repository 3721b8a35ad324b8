"""A model never answers from partly loaded weights, and each refusal names the file and the cause."""

import codecs
import re
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from engines import (
    CheckpointError,
    GenerationError,
    LoadError,
    NotEnoughMemoryError,
    SourceError,
    UnsupportedError,
    load,
)
from tests.support.hub import published
from tests.support.models import (
    BACKENDS,
    GOLDEN,
    copy_fixture,
    edit_checkpoint,
    edit_json,
    expected,
    greedy,
    save_transformers_model,
    text_of,
)
from tests.support.scripted import byte_tokenizer

CHECKPOINTS = {
    "sam-weights": "ckpt.weights.h5",
    "sam-keras": "model.keras",
    "qed": "QED-Base-v2.pt",
    "aetheris": "checkpoint_current.pth",
    "symbio": "symbio_best.pt",
    "vocabfusion": "vocabfusion_pythia160m_fused.pt",
    "juliaslm-dense": "juliaslm_weights.npz",
    "juliaslm-svd": "svd_SVD-90_best.pt",
}
TOKENIZERS = {
    "sam-weights": "tokenizer.json",
    "qed": "tok.model",
    "aetheris": "tokenizer.json",
    "symbio": "vocab.json",
    "vocabfusion": "tokenizer/tokenizer.json",
    "juliaslm-dense": "merges.txt",
    "juliaslm-svd": "vocab.json",
}
DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "damaged": lambda data: b"<!DOCTYPE html><title>Sign in to download</title>",
}
OTHERS = [("qed", "tok.model"), ("qed", "config.json"), ("symbio", "vocab.json"), ("aetheris", "tokenizer.json")]


def refusal(source, kind=LoadError, **options):
    with pytest.raises(kind) as caught:
        load(source, **options)
    assert str(Path(source).parent) not in str(caught.value)  # visitors see these messages
    return str(caught.value)


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize(("fixture", "name"), [*CHECKPOINTS.items(), *OTHERS, ("llama", "model.safetensors")])
def test_a_damaged_file(fixture, name, cause, tmp_path):
    if fixture == "llama":
        save_transformers_model(folder := tmp_path / "llama", "llama")
    else:
        folder = copy_fixture(fixture, tmp_path)
    (folder / name).write_bytes(DAMAGE[cause]((folder / name).read_bytes()))
    assert re.match(f"{name} in .* {cause}", refusal(folder, CheckpointError))


@pytest.mark.parametrize("fixture", ["qed", "aetheris", "symbio", "juliaslm-svd"])
def test_another_familys_checkpoint(fixture, tmp_path):
    folder, other = copy_fixture(fixture, tmp_path), "aetheris" if fixture == "qed" else "qed"
    shutil.copy(GOLDEN / other / CHECKPOINTS[other], folder / CHECKPOINTS[fixture])
    assert re.match(f"{CHECKPOINTS[fixture]} .* tensors are of the {other} family", refusal(folder))


def test_another_familys_checkpoint_behind_a_catalog_id(hub):
    hub.repositories = published("qed")
    hub.repositories["qvx-o/QED-Base-v2"]["QED-Base-v2.pt"] = (GOLDEN / "symbio/symbio_best.pt").read_bytes()
    with pytest.raises(CheckpointError, match=r"QED-Base-v2\.pt .* symbio family"):
        load("qed-base-v2")


def test_a_checkpoint_of_no_known_family(tmp_path):
    torch.save({"conv.weight": torch.ones(3, 4)}, tmp_path / "net.pt")
    assert re.match(r"net\.pt .* no known family.*conv\.weight \[3, 4\]", refusal(tmp_path))


@pytest.mark.parametrize(("fixture", "name"), TOKENIZERS.items())
def test_a_missing_tokenizer(fixture, name, tmp_path, hub):
    folder = copy_fixture(fixture, tmp_path)
    (folder / name).unlink()
    assert re.match(f"the folder {fixture} has no .*{name}", refusal(folder, SourceError), re.IGNORECASE)


def test_a_tokenizer_too_large_for_the_model(tmp_path, hub):
    folder = copy_fixture("aetheris", tmp_path)
    shutil.copy(GOLDEN / "sam-keras/tokenizer.json", folder)
    assert re.search(r"tokenizer\.json .* too large: it has 430 tokens.*room for 400", refusal(folder))
    (folder / "tokenizer.json").unlink()
    hub.repositories = published("sam-weights")
    assert re.search(r"gpt2 \(used because the folder aetheris has no tokenizer\.json\) is too large", refusal(folder))


def test_every_misfit_is_listed_with_its_shape(tmp_path):
    def spoil(tensors):
        del tensors["layers.1.ffn.up_proj.weight"]
        tensors["final_norm.weight"] = torch.ones(5)
        tensors["layers.0.ffn.down_proj.bias"] = torch.ones(48)
        tensors["lm_head.weight"] = tensors["lm_head.weight"] + 1
        tensors["layers.0.ffn_norm.weight"] = tensors["layers.0.ffn_norm.weight"].to(torch.int8)

    folder = copy_fixture("qed", tmp_path)
    edit_checkpoint(folder / "QED-Base-v2.pt", spoil)
    message = refusal(folder, CheckpointError)
    for misfit in (
        r"layers\.1\.ffn\.up_proj\.weight \[\d+, 48\] is missing",
        r"final_norm\.weight is \[5\], not \[48\]",
        r"down_proj\.bias \[48\] is unexpected",
        r"lm_head\.weight \[480, 48\] should be tied",
        r"ffn_norm\.weight is torch\.int8",
    ):
        assert re.search(misfit, message)


@pytest.mark.parametrize("fixture", ["aetheris", "symbio", "vocabfusion", "juliaslm-svd"])
def test_no_tensor_can_go_missing_unnoticed(fixture, tmp_path):
    folder = copy_fixture(fixture, tmp_path)
    content = torch.load(folder / CHECKPOINTS[fixture], weights_only=True)
    tensors = content.get("model_state_dict") or content.get("state_dict") or content
    optional = r"rope\.|causal_mask|lm_head" + r"|tok_emb" * (fixture == "vocabfusion")
    for key in [key for key in tensors if not re.search(rf"{optional}|(blocks|layers)\.[2-9]", key)]:
        torch.save({other: tensors[other] for other in tensors if other != key}, folder / CHECKPOINTS[fixture])
        assert CHECKPOINTS[fixture] in refusal(folder, CheckpointError)


def test_a_missing_shard_and_a_config_of_another_size(tmp_path):
    save_transformers_model(tmp_path, "llama", shard_size="40KB")
    edit_json(tmp_path / "config.json", num_hidden_layers=1)
    assert "layers.1.input_layernorm.weight [48] is unexpected" in refusal(tmp_path)
    edit_json(tmp_path / "config.json", num_hidden_layers=1000)
    assert "layers.2." in refusal(tmp_path)
    edit_json(tmp_path / "config.json", num_hidden_layers="two")
    assert "`num_hidden_layers` in config.json" in refusal(tmp_path)
    edit_json(tmp_path / "config.json", num_hidden_layers=2)
    shard = max(tmp_path.glob("model-*.safetensors"))
    shard.unlink()
    assert f"has no {shard.name}" in refusal(tmp_path)


def test_a_config_of_a_billion_layers(tmp_path):
    save_transformers_model(tmp_path, "llama")
    edit_json(tmp_path / "config.json", num_hidden_layers=10**9)
    assert "layers.2." in refusal(tmp_path)


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_runs_no_code(tmp_path):
    folder, marker = copy_fixture("qed", tmp_path), tmp_path / "marker"
    torch.save({"state_dict": {}, "extra": Marker(marker)}, folder / "QED-Base-v2.pt")
    assert "could run code" in refusal(folder)
    np.savez(folder / "weights.npz", extra=np.array([Marker(marker)]))
    assert "weights.npz" in refusal(folder / "weights.npz")
    assert not marker.exists()


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("key", ["layers.0.self_attn.k_proj.weight", "layers.1.mlp.up_proj.weight", "norm.weight"])
def test_one_nan_weight_is_an_error_and_not_a_reply(key, backend, precision, tmp_path):
    save_transformers_model(tmp_path, "llama")
    tensors = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    tensors[f"model.{key}"].view(-1)[5] = torch.nan
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(GenerationError, match="NaN"):
        list(load(tmp_path, backend=backend, precision=precision).stream("hello"))


def test_too_little_memory(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=1000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert re.search(r"needs .* MB .* is free", refusal(GOLDEN / "qed", NotEnoughMemoryError, device="cpu"))


@pytest.mark.parametrize(
    "options", [{"precision": "int4"}, {"backend": "jax"}, {"device": "abacus"}, {"device": "cuda:99"}]
)
def test_a_bad_option_is_named(options):
    assert next(iter(options.values())) in refusal(GOLDEN / "qed", UnsupportedError, **options)


@pytest.mark.parametrize("fixture", ["aetheris", "juliaslm-dense", "sam-weights"])
@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_text_files_saved_on_windows_read_the_same(fixture, mark, encoding, tmp_path):
    folder = copy_fixture(fixture, tmp_path)
    for path in folder.iterdir():
        if path.suffix in (".json", ".yaml", ".txt"):
            path.write_bytes(mark + (path.read_text("utf-8") + "\n\n").replace("\n", "\r\n").encode(encoding))
    assert text_of(load(folder).stream(expected(fixture)["prompt"], greedy())) == expected(fixture)["greedy_text"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_overwriting_a_checkpoint_leaves_the_loaded_model_alone(backend, tmp_path):
    folder = copy_fixture("qed", tmp_path)
    engine = load(folder, backend=backend)
    with (folder / "QED-Base-v2.pt").open("r+b") as file:
        file.write(bytes((folder / "QED-Base-v2.pt").stat().st_size))
    assert text_of(engine.stream(expected("qed")["prompt"], greedy())) == expected("qed")["greedy_text"]


def test_a_tokenizer_that_makes_its_library_panic(tmp_path):
    folder = copy_fixture("aetheris", tmp_path)
    edit_json(folder / "tokenizer.json", normalizer={"type": "Precompiled", "precompiled_charsmap": None})
    assert "tokenizer.json" in refusal(folder, CheckpointError)


def test_a_special_token_past_the_head_is_plain_text_unless_it_is_needed(tmp_path):
    save_transformers_model(tmp_path, "llama", vocab_size=258)
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(["[PAD]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert load(tmp_path).encode("[PAD]") == list(b"[PAD]")
    edit_json(tmp_path / "tokenizer_config.json", eos_token="[PAD]")
    assert "too large" in refusal(tmp_path)


def test_a_tokenizer_whose_added_tokens_lie_elsewhere(tmp_path):
    save_transformers_model(tmp_path, "llama", vocab_size=500)
    (tmp_path / "tokenizer.json").unlink()
    shutil.copy(GOLDEN / "qed/tok.model", tmp_path / "tokenizer.model")
    assert load(tmp_path).encode("The")[0] == 1
    (tmp_path / "added_tokens.json").write_text('{"<|im_end|>": 490}')
    assert "only part of this model's tokenizer" in refusal(tmp_path)
