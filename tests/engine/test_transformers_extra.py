"""Architectures that have no family here."""

import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from engines import CheckpointError, UnsupportedError, load
from tests.support.compiled import save_architecture
from tests.support.models import edit_json, greedy, ids_of, save_transformers_model, text_of


@pytest.mark.parametrize("model_type", ["gpt_neox", "mamba", "gemma2"])
@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_greedy_text_is_transformers_own(model_type, backend, tmp_path):
    model = save_transformers_model(tmp_path, model_type, pad_token_id=0, tie_word_embeddings=False)
    engine, ids = load(tmp_path, device="cpu", compile=backend == "native"), list(b"Once upon a time")
    assert (engine.info.backend, engine.info.kind) == (backend, "chat")
    assert backend == "native" or "own cache, which matched" in engine.info.notes[0]
    (tmp_path / "model.safetensors").write_bytes(b"")  # as when training saves over it
    padding = list(range(258, 270))  # of the head; we never draw those
    want = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=30, suppress_tokens=padding)
    want = want[0, len(ids) :].tolist()
    deltas = list(engine.stream("Once upon a time", greedy(30)))
    assert len(set(want)) > 3
    assert (ids_of(deltas), text_of(deltas)) == (want, engine.decode(want))


def test_without_the_extra_the_message_gives_the_install_line(tmp_path, monkeypatch):
    save_transformers_model(tmp_path, "gpt_neox")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UnsupportedError, match=r'gpt_neox.*pip install "\.\[transformers\]"'):
        load(tmp_path)


def test_a_missing_tensor_is_not_left_random(tmp_path):
    save_transformers_model(tmp_path, "gpt_neox")
    tensors = {key: tensor.clone() for key, tensor in load_file(tmp_path / "model.safetensors").items()}
    del tensors["gpt_neox.final_layer_norm.bias"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(CheckpointError, match=r"final_layer_norm\.bias"):
        load(tmp_path)


def test_old_masks_in_a_checkpoint_are_passed_over_but_a_bias_is_not(tmp_path):
    save_architecture(tmp_path, "gpt_neo")
    tensors = {key: tensor.clone() for key, tensor in load_file(tmp_path / "model.safetensors").items()}
    key = "transformer.h.0.attn.attention"
    tensors |= {f"{key}.bias": torch.ones(1, 1, 96, 96).tril(), f"{key}.masked_bias": torch.tensor(-1e9)}
    save_file(tensors, tmp_path / "model.safetensors")
    assert load(tmp_path).info.compiled
    save_file(tensors | {f"{key}.bias": torch.rand(1, 1, 96, 96).tril()}, tmp_path / "model.safetensors")
    with pytest.raises(CheckpointError, match=r"attention\.bias is unexpected"):
        load(tmp_path)


def test_large_logits_do_not_cost_a_sound_model_its_cache(tmp_path):
    save_transformers_model(tmp_path, "gpt_neox", tie_word_embeddings=False)
    tensors = {key: tensor.clone() for key, tensor in load_file(tmp_path / "model.safetensors").items()}
    next(tensor for key, tensor in tensors.items() if "embed_out" in key or "lm_head" in key).add_(3000)
    save_file(tensors, tmp_path / "model.safetensors")
    assert "own cache, which matched" in load(tmp_path, compile=False).info.notes[0]


def test_a_layer_too_many_is_not_ignored(tmp_path):
    save_transformers_model(tmp_path, "gpt_neox")
    edit_json(tmp_path / "config.json", num_hidden_layers=1)
    with pytest.raises(CheckpointError, match=r"layers\.1\..* is unexpected"):
        load(tmp_path)


def test_a_repositorys_own_modelling_code_needs_consent(tmp_path):
    save_transformers_model(tmp_path, "llama")
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    edit_json(tmp_path / "config.json", model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(UnsupportedError, match="--trust-code"):
        load(tmp_path)
    assert not (tmp_path / "marker").exists()
