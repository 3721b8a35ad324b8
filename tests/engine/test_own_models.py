"""A folder's own `model.py`, as people write and save them."""

import argparse
import json
import pickle
import runpy
import shutil
import threading
from pathlib import PureWindowsPath

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from engines import (
    Catalog,
    CheckpointError,
    GenerationError,
    LoadError,
    ModelPool,
    RequestError,
    Sampling,
    SourceError,
    UnsupportedError,
    load,
)
from tests.support.models import BACKENDS, GOLDEN, copy_fixture, expected, greedy, ids_of, run_python, text_of
from tests.support.own_models import copy_run, save_example_family, trained

FORWARD = "return self.step(ids, None)[0]"
NO_STEP = ("def step(", "def run("), (FORWARD, "return self.run(ids, None)[0]")
BIGRAM = """
import torch
def build(folder):
    torch.manual_seed(0)
    return torch.nn.Embedding({size}, {size})
"""


def reference(folder):
    module = runpy.run_path(str(trained("torch_model") / "model.py"))["build"](folder)
    module.load_state_dict(torch.load(folder / "ckpt.pt")["model"])
    return module.eval().requires_grad_(False)


def sliding_greedy(module, ids, count):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(module(torch.tensor([ids[-64:]]))[0, -1].argmax()))
    return ids[-count:]


def bigram(parent, size, **files):
    (parent / "model.py").write_text(BIGRAM.format(size=size))
    for name, content in files.items():
        (parent / name.replace("_", ".")).write_text(content)
    return parent


@pytest.mark.parametrize(
    ("edits", "note"),
    [
        ((), "own cache"),
        (NO_STEP, "uncached, over a window of 64"),
        ([(FORWARD, "return self.step(ids, None)[0], None")], "own cache"),
        ([(FORWARD, "return {'loss': 0, 'logits': self.step(ids, None)[0]}")], "own cache"),
        ([*NO_STEP, ("None)[0]", "None)[0][:, [-1]]")], "uncached"),  # as nanoGPT's forward
        ([*NO_STEP, ("None)[0]", "None)[0].softmax(-1)")], "uncached"),
        ([*NO_STEP, ("self.run(ids, None)", "self.run(ids.view(-1, 64), None)")], "uncached"),  # whole windows only
        ([("rotate(keys, start)", "rotate(keys, 0)")], "did not match"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("compiles", [pytest.param(True, marks=pytest.mark.slow), False])
def test_it_says_what_its_own_code_would_even_past_its_window(edits, note, compiles, tmp_path):
    folder = copy_run(tmp_path, *edits)
    engine, module = load(folder, trust_code=True, compile=compiles), reference(folder)
    assert (engine.info.id, engine.info.context_length, engine.info.compiled) == ("my-run", 64, compiles)
    assert (note in " ".join(engine.info.notes)) != compiles
    ids = engine.encode("The name of the function is")
    assert ids_of(engine.stream(ids, greedy(60))) == sliding_greedy(module, ids, 60)
    want = module(torch.tensor([ids]))[0].log_softmax(1)[range(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(engine.score(ids), want, atol=1e-4)


def test_a_sound_step_is_really_used(tmp_path):
    counting = "x, caches = self.embedding(ids), []", "x, caches = self.embedding(ids), []; SEEN.append(ids.shape[1])"
    folder = copy_run(tmp_path, counting, ("Cache = ", "SEEN = torch.seen_lengths = []\nCache = "))
    engine = load(folder, trust_code=True, compile=False)
    seen = vars(torch).pop("seen_lengths")
    seen.clear()
    list(engine.stream("The name", greedy(4)))
    assert seen == [8, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("a.pt", lambda state: state),
        ("a.pth", lambda state: {"state_dict": {f"module._orig_mod.{k}": v for k, v in state.items()}, "epoch": 3}),
        ("a.ckpt", lambda state: {"state_dict": {f"net.{key}": value for key, value in state.items()}}),
        ("a.bin", lambda state: {"anything": state, "args": argparse.Namespace(lr=1), "best": torch.tensor(1.0)}),
        ("a.pt", lambda state: {"model": state, "ema": state, "settings": Sampling()}),
        ("a.pth.tar", lambda state: {"model": state, "out": PureWindowsPath("a"), "loss": np.float64(1)}),
        ("a.safetensors", lambda state: {f"_orig_mod.{key}": value for key, value in state.items()}),
    ],
    ids=range(7),
)
def test_checkpoints_as_training_leaves_them(name, wrap, tmp_path):
    folder = copy_run(tmp_path)
    module = reference(folder)
    (folder / "ckpt.pt").unlink()
    (save_file if name.endswith("safetensors") else torch.save)(wrap(module.state_dict()), folder / name)
    (folder / "train.bin").write_bytes(b"tokenised text")
    (folder / f"._{name}").write_bytes(b"left by macOS")
    np.testing.assert_allclose(
        load(folder, trust_code=True).logits([1, 2]), module(torch.tensor([[1, 2]]))[0], atol=1e-5
    )


@pytest.mark.parametrize(
    "extra", ["torch.randn(64)", "torch.empty(64).normal_()", "self.head[1].weight.data[0].clone()"], ids=range(3)
)
def test_seeded_numbers_that_no_checkpoint_holds_are_drawn_as_in_training(extra, tmp_path):
    seeded = "self.embedding = ", "torch.manual_seed(5)\n        self.embedding = "
    drawn = "\n    def forward(self, ids", f"        self.extra = {extra}\n\n    def forward(self, ids"
    folder = copy_run(tmp_path, seeded, drawn, ("self.head(x)", "self.head(x + self.extra)"))
    module = runpy.run_path(str(folder / "model.py"))["build"](folder).eval().requires_grad_(False)
    module.load_state_dict(torch.load(folder / "ckpt.pt")["model"])
    wanted = module(torch.tensor([[1, 2]]))[0]
    np.testing.assert_allclose(load(folder, trust_code=True).logits([1, 2]), wanted, atol=1e-4)


def test_weights_that_do_not_fit_or_are_absent_are_refused(tmp_path):
    with pytest.raises(CheckpointError, match=r"ckpt\.pt .*blocks\.2\.attention_in\.0\.weight \[64\] is missing"):
        load(copy_run(tmp_path, ("depth: int = 2", "depth: int = 3"), name="deeper"), trust_code=True)
    folder = copy_run(tmp_path)
    (folder / "ckpt.pt").unlink()
    with pytest.raises(CheckpointError, match="untrained, random weights"):
        load(folder, trust_code=True)


@pytest.mark.parametrize(
    "table",
    [list("abcz"), "abcz", dict(zip("abcz", range(4), strict=True)), {"itos": dict(enumerate("abcz"))}],
    ids=["list", "string", "stoi", "itos"],
)
def test_a_character_table_names_what_it_lacks(table, tmp_path):
    engine = load(bigram(tmp_path, 4, tokenizer_json=json.dumps(table)), trust_code=True)
    assert (engine.encode("zab"), engine.decode([2, 3])) == ([3, 0, 1], "cz")
    with pytest.raises(RequestError, match=r"has no '\?'"):
        engine.stream([{"role": "user", "content": "ab?"}])


@pytest.mark.parametrize(("fixture", "files"), [("qed", ["tok.model"]), ("symbio", ["vocab.json", "merges.txt"])])
def test_other_tokenizers_are_found(fixture, files, tmp_path):
    for name in files:
        shutil.copy(GOLDEN / fixture / name, tmp_path)
    engine = load(bigram(tmp_path, 500), trust_code=True)
    assert engine.encode(expected(fixture)["prompt"]) == expected(fixture)["prompt_ids"]
    assert "guess of 256" in engine.info.notes[0]
    assert "No checkpoint was found" in engine.info.notes[1]


def test_the_manifest_settles_what_cannot_be_inferred(tmp_path):
    manifest = """
    checkpoint = false
    tokenizer = ".\\\\letters.json"
    context_length = 20
    template = "chat.jinja"
    stop_tokens = ["<done>", "bb"]
    sampling = { top_k = 2 }
    """
    letters = json.dumps([*"abc", "<done>"])
    folder = bigram(tmp_path, 4, terrarium_toml=manifest, letters_json=letters, other_pt="not weights")
    (folder / "chat.jinja").write_text("c{{ messages[0].content }}{{ eos_token }}")
    engine = load(folder, trust_code=True)
    assert (engine.info.kind, engine.info.context_length, engine.info.defaults.top_k) == ("chat", 20, 2)
    assert engine.prompt_ids([{"role": "user", "content": "a"}]) == [2, 0, 3]
    assert [ids_of(engine.stream("a", greedy(logit_bias={token: 99}, stop="x"))) for token in (3, 1)] == [[3], [1, 1]]


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("context = 5", "unknown key `context`"),
        ("version = 2", "`version`"),
        ("context_length = 'long'", "`context_length`"),
        ("context_length = 500", "more than the model's 96"),
        ("checkpoint = 'gone.pt'", r"has no gone\.pt"),
        ("tokenizer = 'sub/gone.json'", r"has no sub/gone\.json"),
        ("template = '{% if'", "line 1"),
        ("stop_tokens = [1.5]", "`stop_tokens`"),
        ("\ncheckpoint = a.pt", "line 2"),
    ],
)
def test_a_bad_manifest_names_its_fault(manifest, cause, tmp_path):
    folder = copy_fixture("qed", tmp_path)
    (folder / "terrarium.toml").write_text(manifest)
    with pytest.raises(LoadError, match=cause):
        load(folder)


def test_no_code_runs_without_consent_for_that_very_source(tmp_path, hub):
    marker = tmp_path / "marker"
    folder = copy_run(tmp_path, ("Cache = ", f"Path({str(marker)!r}).touch()\nCache = "))
    hub.repositories = {"me/run": {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}}
    for source in (folder, folder / "ckpt.pt", "me/run"):
        with pytest.raises(UnsupportedError, match=r"model\.py .* --trust-code"):
            load(source)
    catalog = Catalog().with_first([GOLDEN / "qed"], trust_code=True)
    with pytest.raises(UnsupportedError, match="--trust-code"):
        ModelPool(catalog).lease(catalog.add(str(folder)).id).engine()
    catalog = Catalog.read(trust_code=True).with_first(["me/run:ckpt.pt"], trust_code=True)
    catalog.add("me/run:other.pt")
    assert [entry.id for entry in catalog if entry.trusted] == ["me/run:ckpt.pt"]
    assert not marker.exists()
    assert text_of(load("me/run", trust_code=True).stream("The", greedy(3)))
    assert marker.exists()


def test_an_exception_fails_that_request_alone_and_shows_the_host_their_line(tmp_path, caplog):
    line = "assert ids[0, 0] != 7, 'seven is unlucky'"
    folder = copy_run(tmp_path, *NO_STEP, ("return self.run", f"{line}\n        return self.run"))
    engine, number = load(folder, trust_code=True), (folder / "model.py").read_text().partition(line)[0].count("\n") + 1
    sound = engine.stream([8], greedy(50))
    first = next(sound)
    with pytest.raises(GenerationError, match=rf"AssertionError in model\.py, line {number}\.") as caught:
        list(engine.stream([7]))
    assert len([first, *sound]) == 50
    assert line in caplog.text
    assert "unlucky" not in str(caught.value)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def build(folder):\n  return (", "not valid Python.*line 2"),
        ("import no_such_thing\ndef build(folder): ...", r"no module no_such_thing\) in model\.py, line 1"),
        ("import sys\nsys.exit()\ndef build(folder): ...", r"SystemExit in model\.py, line 2"),
        ("def build(folder): ...", r"build\(\) returned NoneType"),
        (
            "import torch\ndef build(folder): return torch.nn.Unflatten(1, (1, 1, -1))",
            r"should return logits \[B, T, V\]",
        ),
    ],
    ids=range(5),
)
def test_a_broken_model_file_names_its_fault(code, cause, tmp_path):
    with pytest.raises(LoadError, match=cause):
        load(bigram(tmp_path, 4, model_py=code, chars_json='"abcd"'), trust_code=True)


def test_two_runs_keep_their_own_helper_modules(tmp_path):
    code, sizes = "from src import parts\nbuild = parts.build\n", []
    for size in (4, 5):
        (tmp_path / f"{size}/src").mkdir(parents=True)
        folder = bigram(tmp_path / str(size), size, model_py=code, chars_json='"abcd"')
        (folder / "src/parts.py").write_text(BIGRAM.format(size=size))
        sizes.append(load(folder, trust_code=True).logits([0]).shape[1])
    assert sizes == [4, 5]


def test_slow_foreign_code_does_not_hold_up_other_models(tmp_path):
    torch.test_gate = gate = threading.Event()
    waiting = "return self.run", "ids[0, 0] == 7 and GATE.wait()\n        return self.run"
    engine = load(
        copy_run(tmp_path, *NO_STEP, waiting, ("Cache = ", "GATE = torch.test_gate\nCache = ")), trust_code=True
    )
    del torch.test_gate
    stuck = threading.Thread(target=lambda: list(engine.stream([7], greedy(1))))
    stuck.start()
    try:
        while not engine.activity().running:
            gate.wait(0.001)
        assert (
            text_of(load(GOLDEN / "qed").stream(expected("qed")["prompt"], greedy())) == expected("qed")["greedy_text"]
        )
        assert stuck.is_alive()
    finally:
        gate.set()
        stuck.join()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_family_in_a_model_file_gets_the_tuned_path(backend, tmp_path):
    weights, ids = save_example_family(tmp_path), list(b"Hello, world")
    x = weights["embed.weight"][ids]
    for layer in ({key.split(".")[2]: value for key, value in weights.items() if f".{i}." in key} for i in (0, 1)):
        normed = functional.pad(functional.rms_norm(x, [24], layer["norm1"], 1e-6).T, (3, 0))
        x = x + functional.conv1d(normed, layer["conv"], groups=24).T
        normed = functional.rms_norm(x, [24], layer["norm2"], 1e-6)
        x = x + (functional.silu(normed @ layer["gate"].T) * (normed @ layer["up"].T)) @ layer["down"].T
    want = functional.rms_norm(x, [24], weights["norm.weight"], 1e-6) @ weights["embed.weight"].T
    engine = load(tmp_path, device="cpu", backend=backend, trust_code=True)
    assert engine.info.backend == backend
    np.testing.assert_allclose(engine.logits(ids), want, atol=1e-4)


@pytest.mark.parametrize("biased", [True, False])
def test_a_nanogpt_checkpoint_loads_with_no_code(biased, tmp_path):
    import transformers

    sizes = {"n_layer": 2, "n_head": 3, "n_embd": 24, "vocab_size": 26}
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, n_positions=32, activation_function="gelu"))
    for name, parameter in model.eval().requires_grad_(False).named_parameters():
        parameter.normal_(0, 0.3 if biased or not name.endswith("bias") else 0)
    state = {
        f"_orig_mod.{key}": value.T if ".c_" in key and value.dim() == 2 else value
        for key, value in model.state_dict().items()
        if biased or not key.endswith("bias")
    }
    saved = {"model": state, "optimizer": {}, "iter_num": 9, "best_val_loss": torch.tensor(2.0)}
    saved |= {"model_args": {**sizes, "block_size": 32, "bias": biased, "dropout": 0.1}, "config": {"dataset": "abc"}}
    out, data = tmp_path / "out", tmp_path / "data/abc"
    for folder in (out, data):
        folder.mkdir(parents=True)
    torch.save(saved, out / "ckpt.pt")
    (out / "model.py").write_text("raise SystemExit  # the training script's own, which has no build()")
    with pytest.raises(SourceError, match="has no tokenizer"):
        load(out)
    letters = {chr(97 + index): index for index in range(26)}
    (data / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 26, "stoi": letters}))
    engine = load(out)
    ids = engine.encode("hello")
    np.testing.assert_allclose(engine.logits(ids), model(torch.tensor([ids])).logits[0], atol=1e-4)
    with pytest.raises(RequestError, match=r"'\?'"):
        engine.stream("hi?")
    (data / "meta.pkl").write_bytes(pickle.dumps({"stoi": Sampling()}))
    with pytest.raises(CheckpointError, match=r"meta\.pkl .* Python object"):
        load(out)


@pytest.mark.slow
def test_a_keras_model_runs_on_tensorflow(tmp_path):
    code = """
import runpy, sys
from pathlib import Path
import numpy as np
from engines import CheckpointError, Sampling, check_entry, Catalog, LoadOptions, load
assert "tensorflow" not in sys.modules
folder = Path(sys.argv[1])
engine = load(folder, trust_code=True)
import keras
model = runpy.run_path(str(folder / "model.py"))["build"](folder)
model.load_weights(folder / "model.weights.h5")
ids = engine.encode("The name of")
np.testing.assert_allclose(engine.logits(ids), model(np.array([ids]))[0], atol=1e-5)
assert len(list(engine.stream(ids, Sampling(max_tokens=5)))) == 5
findings = check_entry(Catalog().resolve(folder, trust_code=True), LoadOptions())
print(keras.backend.backend(), [finding.check for finding in findings if finding.status == "fail"])

(folder / "model.weights.h5").unlink()
model.save(folder / "model.keras")
np.testing.assert_array_equal(load(folder, trust_code=True).logits(ids), engine.logits(ids))
narrower = (folder / "model.py").read_text().replace("= 96", "= 32")
for spoil in (lambda: (folder / "model.py").write_text(narrower), (folder / "model.keras").unlink):
    spoil()
    try:
        load(folder, trust_code=True)
    except CheckpointError as error:
        print(error)
"""
    lines = run_python(code, shutil.copytree(trained("keras_model"), tmp_path / "run")).splitlines()
    assert lines[0] == "tensorflow []"
    assert lines[1].startswith("model.keras in the folder run does not fit")
    assert "untrained" in lines[2]
