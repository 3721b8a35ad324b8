"""The research families against their original implementations, and what their formats allow."""

import json

import numpy as np
import pytest
import torch

from engines import CheckpointError, RequestError, Sampling, load
from tests.support.models import (
    BACKENDS,
    FIXTURES,
    GOLDEN,
    copy_fixture,
    edit_checkpoint,
    edit_json,
    expected,
    feed,
    greedy,
    ids_of,
    run_python,
    text_of,
)

FUSED = "vocabfusion_pythia160m_fused.pt"


def assert_golden(engine, fixture):
    np.testing.assert_allclose(engine.logits(expected(fixture)["ids"]), expected(fixture)["logits"], rtol=0, atol=5e-4)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fixture", FIXTURES)
def test_logits_ids_and_text(fixture, backend):
    engine, want = load(GOLDEN / fixture, device="cpu", backend=backend), expected(fixture)
    assert (engine.info.backend, engine.info.precision) == (backend, "float32")
    assert engine.info.context_length == len(want["ids"])
    assert_golden(engine, fixture)
    runner = engine.scheduler.runner
    for sizes in ([1], [5, 3, 1, 20], [47, 1]):
        np.testing.assert_allclose(
            feed(runner, runner.new_state(), want["ids"], sizes), want["logits"], rtol=0, atol=5e-4
        )
    assert engine.encode(want["prompt"]) == want["prompt_ids"]
    deltas = list(engine.stream(want["prompt"], greedy()))
    assert (ids_of(deltas), text_of(deltas)) == (want["greedy_ids"], want["greedy_text"])
    assert (deltas[-1].finish_reason, deltas[-1].usage.prompt_tokens) == ("length", len(want["prompt_ids"]))


@pytest.mark.parametrize(("backend", "precision"), [("native", "int8"), ("torch", "int8"), ("torch", "bfloat16")])
@pytest.mark.parametrize("fixture", FIXTURES)
def test_lower_precisions_round_but_stay_close(fixture, backend, precision):
    engine, want = load(GOLDEN / fixture, device="cpu", backend=backend, precision=precision), expected(fixture)
    assert 1e-4 < np.abs(engine.logits(want["ids"]) - want["logits"]).mean() < 0.05 * want["logits"].std()


@pytest.mark.parametrize(("fixture", "file"), [("sam-keras", "model.keras"), ("juliaslm-svd", "svd_SVD-90_best.pt")])
def test_a_checkpoint_file_is_a_source_under_any_name(fixture, file, tmp_path):
    path = copy_fixture(fixture, tmp_path) / file
    engine = load(path.rename(path.with_stem("mine")))
    assert engine.info.id == "mine"
    assert_golden(engine, fixture)


@pytest.mark.slow
def test_loading_a_family_imports_no_other_and_no_tensorflow():
    code = """
import sys
from pathlib import Path
from engines import load
for folder in sys.argv[1:]:
    family = load(Path(folder), backend="torch").info.family
    imported = [name for name in sys.modules if name.startswith(("engines.families.", "tensorflow", "keras"))]
    assert imported == [f"engines.families.{family}"], imported
    del sys.modules[imported[0]]
    print(family)
"""
    families = run_python(code, *(GOLDEN / fixture for fixture in FIXTURES)).split()
    assert set(families) == {"aetheris", "juliaslm", "qed", "sam", "symbio"}


def test_sam_chats_in_chatml_and_stops_at_the_end_of_its_turn():
    engine = load(GOLDEN / "sam-weights")
    turns = [("system", "Be brief"), ("user", "<think>"), ("assistant", "<think>a<think/>b"), ("user", "c")]
    ids = engine.prompt_ids([{"role": role, "content": content} for role, content in turns])
    assert engine.decode(ids, keep_special=True) == (
        "<|im_start|>user\n<think><|im_end|>\n<|im_start|>assistant\n<think>a<think/>b<|im_end|>\n"
        "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n"
    )
    think, end = engine.encode("<think><|im_end|>")
    assert ids.count(think) == 1  # the assistant's own, and not the user's
    assert text_of(engine.stream(ids, greedy(2, logit_bias={think: 100}))) == "<think><think>"
    assert (engine.info.kind, engine.info.reasoning_markers) == ("chat", ("<think>", "<think/>"))
    (delta,) = engine.stream(ids, greedy(logit_bias={end: 100}))
    assert (delta.text, delta.finish_reason) == ("", "stop")


@pytest.mark.parametrize(
    ("fixture", "end", "defaults"),
    [
        ("sam-keras", "<|endoftext|>", (0.8, 40, 0.9, 1.1, 512)),
        ("qed", "</s>", (0.8, 50, 0.95, 1.15, 200)),
        ("aetheris", "<|endoftext|>", (0.8, 0, 0.9, 1.0, 100)),
        ("symbio", "<|eos|>", (0.8, 40, 1.0, 1.0, 200)),
        ("vocabfusion", "<|endoftext|>", (0.8, 40, 1.0, 1.0, 200)),
        ("juliaslm-dense", "<|eos|>", (0.8, 40, 1.0, 1.0, 200)),
    ],
)
def test_each_has_its_own_stop_token_and_defaults(fixture, end, defaults):
    engine = load(GOLDEN / fixture)
    own = engine.info.defaults
    assert (own.temperature, own.top_k, own.top_p, own.repetition_penalty, own.max_tokens) == defaults
    (token,) = engine.encode(end)
    assert [delta.finish_reason for delta in engine.stream("The", Sampling(logit_bias={token: 100}))] == ["stop"]


def test_a_base_model_continues_the_last_message_or_plays_a_transcript():
    engine, want = load(GOLDEN / "qed"), expected("qed")
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": " Yes"}]
    chat.append({"role": "user", "content": want["prompt"]})
    assert engine.info.kind == "base"
    assert text_of(engine.stream(chat, greedy())) == want["greedy_text"]
    script = f"User: Hi\nAssistant: Yes\nUser: {want['prompt']}\nAssistant:"
    assert engine.prompt_ids(chat, chat_format="transcript") == engine.encode(script)


def test_cards_tell_of_quirks():
    assert "inferred" in load(GOLDEN / "vocabfusion").info.notes[0]
    assert "each block boundary, every 16 tokens" in load(GOLDEN / "juliaslm-dense").info.notes[0]
    assert load(GOLDEN / "symbio").info.notes == ()


def test_an_empty_prompt_is_refused_unless_the_model_has_a_token_for_it():
    assert load(GOLDEN / "vocabfusion").prompt_ids("") == [0]
    with pytest.raises(RequestError, match="empty"):
        load(GOLDEN / "qed").stream("")


def test_a_merge_that_starts_with_a_hash_is_not_a_comment(tmp_path):
    folder = copy_fixture("juliaslm-dense", tmp_path)
    vocab, merges = json.loads((folder / "vocab.json").read_text()), (folder / "merges.txt").read_text().splitlines()
    vocab["##"] = vocab.pop(merges.pop().replace(" ", ""))
    (folder / "vocab.json").write_text(json.dumps(vocab))
    (folder / "merges.txt").write_text("\n".join([*merges, "# #"]))
    assert load(folder).encode("##") == [vocab["##"]]


def test_qed_takes_its_table_under_either_key(tmp_path):
    folder = copy_fixture("qed", tmp_path)
    edit_checkpoint(folder / "QED-Base-v2.pt", lambda tensors: tensors.pop("embed_tokens.weight"))
    assert_golden(load(folder), "qed")


def test_juliaslm_refuses_a_context_that_its_heads_do_not_divide(tmp_path):
    folder = copy_fixture("juliaslm-dense", tmp_path)
    edit_json(folder / "config.json", context_length=66)
    with pytest.raises(CheckpointError, match="66 ÷ 4"):
        load(folder)


def wrapper_of(tensors):
    """The keys of the fixture's donor table and junction."""
    body = ("blocks.", "ln_f", "rope.", "tok_emb")
    return sorted((key for key in tensors if not any(part in key for part in body)), key=lambda key: -len(tensors[key]))


def test_vocabfusion_finds_its_wrapper_by_shape(tmp_path):
    def rename_and_extend(tensors):
        table, junction = map(tensors.pop, wrapper_of(tensors))
        tensors |= {"tok_emb.weight": table, "lm_head.weight": table.clone(), "j.weight": junction}
        tensors |= {"j.bias": torch.zeros(len(junction)), "back": 2 * junction.T}

    folder, want = copy_fixture("vocabfusion", tmp_path), expected("vocabfusion")
    edit_checkpoint(folder / FUSED, rename_and_extend)
    np.testing.assert_allclose(load(folder).logits(want["ids"]), 2 * want["logits"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("like", ["junction", "table", "nothing"])
def test_vocabfusion_does_not_guess(like, tmp_path):
    def add(tensors):
        table, junction = (tensors[key] for key in wrapper_of(tensors))
        tensors["mystery"] = {"junction": junction + 1, "table": table + 1, "nothing": torch.ones(7)}[like]

    folder = copy_fixture("vocabfusion", tmp_path)
    edit_checkpoint(folder / FUSED, add)
    with pytest.raises(CheckpointError, match=r"mystery \[\d+"):
        load(folder)


def test_symbio_uses_an_untied_head(tmp_path):
    folder, want = copy_fixture("symbio", tmp_path), expected("symbio")
    edit_checkpoint(folder / "symbio_best.pt", lambda t: t.update({"head.weight": -t["_orig_mod.tok_emb.weight"]}))
    np.testing.assert_allclose(load(folder).logits(want["ids"]), -want["logits"], rtol=0, atol=5e-4)
