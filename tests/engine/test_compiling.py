"""Compiling as a part of loading: the switches, the cache on disk, precision, and what it leaves alone."""

import json
import re
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from huggingface_hub import constants

from cli import main
from engines import Catalog, CheckpointError, LoadOptions, load, load_entry
from engines.decoding.sampler import divergence
from tests.support.compiled import ARCHITECTURES, assert_agrees, save_architecture, save_model
from tests.support.models import GOLDEN, edit_checkpoint, edit_json, expected, greedy, run_python, text_of
from tests.support.own_models import copy_run

EMBED = "x, places = self.embedding(ids), torch.arange(ids.shape[1])"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return lambda: sorted(path for path in (tmp_path / "assets").rglob("*") if path.is_file())


@pytest.fixture
def probe():
    """A model's code reaches this list as `torch.probe`."""
    torch.probe = []
    yield torch.probe
    del torch.probe


def edit_code(folder, old, new):
    code = (folder / "model.py").read_text()
    assert old in code
    (folder / "model.py").write_text(code.replace(old, new))


def findings(capsys, *arguments):
    main(["check", *map(str, arguments), "--trust-code", "--json"])
    return {finding["check"]: finding for finding in json.loads(capsys.readouterr().out)["findings"]}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ("gpt_neo", "mamba") else pytest.mark.slow) for name in ARCHITECTURES],
)
def test_transformers_architectures_compile(name, tmp_path):
    model = save_architecture(tmp_path, name)
    engine = load(tmp_path, device="cpu", trust_code=True)
    assert (engine.info.compiled, engine.info.backend, engine.info.notes) == (True, "native", ())
    assert {"prefix_reuse", "sliding_window"} <= set(engine.info.capabilities)
    ids = list(range(3, 93))
    wanted = model(torch.tensor([ids]), use_cache=False).logits[0]
    np.testing.assert_allclose(engine.logits(ids), wanted, atol=1e-3 * wanted.std())


@pytest.mark.slow
def test_it_can_be_turned_off_and_check_says_which(tmp_path, capsys):
    folder = copy_run(tmp_path)
    assert findings(capsys, folder)["compiled"]["status"] == "pass"
    assert "turned off" in findings(capsys, folder, "--no-compile")["compiled"]["meaning"]
    assert load(folder, trust_code=True, compile=False).info.backend == "torch"
    (folder / "terrarium.toml").write_text("compile = false")
    assert not load(folder, trust_code=True).info.compiled
    (folder / "terrarium.toml").write_text("compile = 'never'")
    with pytest.raises(CheckpointError, match="`compile`"):
        load(folder, trust_code=True)

    refused = findings(capsys, copy_run(tmp_path, (", training=self.training", ""), name="noisy"))["compiled"]
    assert (refused["status"], "(model.py, line 37)" in refused["meaning"]) == ("warn", True)


def test_a_refused_model_gets_the_precision_that_was_asked_for(tmp_path):
    folder = copy_run(tmp_path, ("is_causal=not past", "is_causal=False"))
    info = load(folder, trust_code=True, precision="bfloat16").info
    assert (info.precision, "no causal mask" in info.notes[0]) == ("bfloat16", True)


def test_heads_are_merged_and_only_the_chosen_experts_are_read(tmp_path, caplog):
    save_model(tmp_path, "Attention('each head', keys=2, window=9)", "Mlp('written gelu')", "Experts('where')")
    with caplog.at_level("DEBUG", "engines.compiler"):
        load(tmp_path, trust_code=True)
    program = re.findall(r"^%\d+ = (.*?) %.*; model\.py, line \d+$", caplog.text, re.M)
    assert [line for line in program if "attend" in line] == ["attend key_heads=2 size=8 scale=0.353553 cap=0 window=9"]
    kinds = Counter(line.split()[0] for line in program)
    assert (kinds["switch"], kinds["normalize"], "map gelu_tanh" in program) == (2 * 2, 4, True)


def test_progress_is_reported(tmp_path):
    seen = []
    load_entry(Catalog().resolve(copy_run(tmp_path), trust_code=True), LoadOptions(), seen.append, lambda size: None)
    assert len({step.detail for step in seen if step.stage == "compiling" and "%" in step.detail}) > 3


def test_checkpoints_share_a_compilation_but_other_code_and_sizes_do_not(tmp_path, store, probe):
    folder, plan = tmp_path / "run", {"positions": "learned"}
    models = [save_model(folder, "Attention(window=20)", seed=n, name=f"step_{n}.pt", **plan) for n in (1, 2)]
    edit_code(folder, EMBED, f"{EMBED}; torch.probe.append(ids.shape[1])")

    def passes(step):
        probe.clear()
        engine = load(folder / f"step_{step}.pt", trust_code=True)
        assert engine.info.compiled
        return engine, len(probe)

    (first, thorough), (second, brief) = passes(1), passes(2)
    assert (len(store()), brief < thorough) == (1, True)
    for engine, model in zip((first, second), models, strict=True):
        assert_agrees(engine, model)

    edit_json(folder / "plan.json", layers=["Attention(window=30)"])
    engine, count = passes(2)
    assert count == thorough
    assert_agrees(engine, save_model(tmp_path / "wider", "Attention(window=30)", seed=2, **plan))

    edit_code(folder, "return self.head(self.norm(x))", "return self.head(self.norm(x)) * (1 + (len(x[0]) == 7))")
    assert "failed its check" in load(folder / "step_2.pt", trust_code=True).info.notes[0]


def test_a_check_of_weights_that_are_still_zero_does_not_count_for_later_ones(tmp_path, store):
    folder = tmp_path / "run"
    for step in (0, 1):
        save_model(folder, "Formula(lambda m, x: m.mix(x * (1 + (len(x[0]) == 7))))", name=f"step_{step}.pt")
    edit_checkpoint(folder / "step_0.pt", lambda tensors: tensors["layers.0.1.mix.weight"].zero_())
    assert [load(folder / f"step_{step}.pt", trust_code=True).info.compiled for step in (0, 1)] == [True, False]


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, store, monkeypatch, caplog):
    model = save_model(tmp_path / "run", "Attention()")
    load(tmp_path / "run", trust_code=True)
    (entry,) = store()
    entry.write_bytes(entry.read_bytes()[:100])
    assert_agrees(load(tmp_path / "run", trust_code=True), model)
    assert entry.stat().st_size > 100
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(entry))  # a file, where a folder should be
    assert load(tmp_path / "run", trust_code=True).info.compiled
    assert "HF_ASSETS_CACHE" in caplog.text


def test_the_model_and_torch_are_left_as_they_were(tmp_path, probe):
    code = "(vars(m).setdefault('first', x).sum(), x * 2 if x.shape[1] > 50 else x)[1]"
    model = save_model(tmp_path, f"Formula(lambda m, x: {code})", "Recurrent('LSTM')")
    edit_code(tmp_path, EMBED, f"{EMBED}; self.latest = x; torch.probe.append((self, torch.get_rng_state()))")
    engine = load(tmp_path, trust_code=True)
    module, random_state = probe[0]
    assert (engine.info.compiled, module.latest.shape[1], bool(module.latest.any())) == (False, 3, True)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert (torch.is_grad_enabled(), torch.is_inference_mode_enabled()) == (True, False)
    assert_agrees(engine, model)


def test_other_models_reply_while_one_compiles(tmp_path, probe):
    save_model(tmp_path / "slow", "Attention()")
    edit_code(tmp_path / "slow", EMBED, f"{EMBED}; ids.shape[1] == 13 and [gate.wait() for gate in torch.probe]")
    probe += threading.Barrier(2), threading.Event()
    loaded = []
    loading = threading.Thread(target=lambda: loaded.append(load(tmp_path / "slow", trust_code=True)))
    loading.start()
    try:
        probe[0].wait(60)  # it is now in the middle of being recorded
        reply = load(GOLDEN / "qed").stream(expected("qed")["prompt"], greedy())
        assert text_of(reply) == expected("qed")["greedy_text"]
        model = save_model(tmp_path / "other", "Attention()")
        for compiles in (True, False):
            engine = load(tmp_path / "other", trust_code=True, compile=compiles)
            assert engine.info.compiled == compiles
            assert_agrees(engine, model)
    finally:
        probe[-1].set()
        probe.clear()
        loading.join()
    assert loaded[0].info.compiled


@pytest.mark.slow
def test_the_models_own_weights_are_freed(tmp_path):
    save_model(tmp_path, "Attention()", "Loop('dense')")
    code = """
import gc, sys, torch
from engines import load
gc.disable()
engine = load(sys.argv[1], trust_code=True)
print(engine.info.compiled, sum(type(x) is torch.nn.Parameter for x in gc.get_objects()))
"""
    assert run_python(code, tmp_path) == "True 0"


LARGE = """
import torch
from torch import nn
class Model(nn.Module):
    context_length = 64
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.spare = nn.Embedding(300, 128), nn.Parameter(torch.zeros(5_000_000))
        self.layers = nn.ModuleList(nn.Linear(128, 128) for _ in range(12))
        self.embedding.weight.data += 30 * torch.randn(128)
    def forward(self, ids):
        x = self.embedding(ids) - self.embedding.weight.mean(0)
        for number, layer in enumerate(self.layers):
            x = x + {layer}
        return (nn.functional.rms_norm(x, [128]) / 4 + {offset}) @ self.embedding.weight.T
def build(folder):
    return Model()
"""


@pytest.mark.parametrize(
    ("layer", "offset", "precision"),
    [
        ("layer(x).tanh() / 4", "torch.arange(128.0).sin()", "int8"),  # the head's inputs and rows share large parts
        ("(layer(x + 9 * (number == 3)) - layer(torch.full([128], 9.0 * (number == 3)))) / 4", 0, "int8"),
        ("(layer(x + 1000) - layer(torch.full([128], 1000.0))) / 4", 0, "bfloat16"),
    ],
    ids=["head", "one layer", "every layer"],
)
def test_drift_is_made_small(layer, offset, precision, tmp_path):
    (tmp_path / "model.py").write_text(LARGE.format(layer=layer, offset=offset))
    (tmp_path / "terrarium.toml").write_text("checkpoint = false")
    (tmp_path / "chars.json").write_text(json.dumps([chr(token) for token in range(300)]))
    engine, ids = load(tmp_path, device="cpu", trust_code=True), list(range(40, 104))
    exact = load(tmp_path, device="cpu", trust_code=True, compile=False).logits(ids)
    assert (engine.info.precision, bool(engine.info.notes)) == (precision, precision != "int8")
    assert divergence(exact, engine.logits(ids)).mean() < 0.004
    if precision != "int8":
        forced = load(tmp_path, device="cpu", trust_code=True, precision="int8").info
        assert (forced.precision, "drifts from float32" in forced.notes[0]) == ("int8", True)
