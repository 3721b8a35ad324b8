"""A file may change, shrink or vanish at any moment of a load or a reply. That fails one load at most."""

import gc
import os
import shutil
import sys
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from engines import Catalog, LoadError, LoadOptions, NotEnoughMemoryError, load, load_entry
from engines.files.pickles import unpickle
from tests.engine import test_gguf
from tests.engine.test_gguf import byte_level  # noqa: F401
from tests.support.layouts import assert_predicts_as, keywords, net, opened, trained_net, write
from tests.support.models import ROOT, copy_fixture, edit_json, save_transformers_model

BUILD = "\ndef build(folder):\n    return Net()\n"
MAPS_ITSELF = """
def build(folder):
    model = Net()
    model.load_state_dict(torch.load(folder / "ckpt.pt", mmap=True), assign=True)
    return model
"""
OWN_ARCHITECTURE = """
import transformers

class Config(transformers.LlamaConfig):
    model_type = "custom"

class Model(transformers.LlamaForCausalLM):
    config_class = Config
"""
FORMATS = ["pt", "npz", "h5", "safetensors", "shards", "adapter", "gguf", "found", "build", "transformers", "auto_map"]


def make(kind, parent, vocabulary):
    """A model's folder, and its files of weights."""
    folder = parent / "model"
    if fixture := {"pt": "qed", "npz": "juliaslm-dense", "h5": "sam-weights"}.get(kind):
        folder = copy_fixture(fixture, parent)
    elif kind in ("found", "build"):
        write(folder, {"model.py": net(keywords()) + BUILD * (kind == "build"), "ckpt.pt": trained_net().state_dict()})
    elif kind == "gguf":
        folder.mkdir()
        model = save_transformers_model(parent / "llama", "llama", **test_gguf.SIZES)
        test_gguf.write(folder / "model.gguf", model, vocabulary)
    elif kind == "adapter":
        from tests.engine.test_adapters import train

        train(folder, parent / "base", save_transformers_model(parent / "base", "llama"))
    else:
        model_type = "gpt_neox" if kind == "transformers" else "llama"
        save_transformers_model(folder, model_type, "100KB" if kind == "shards" else "1GB")
    if kind == "auto_map":
        (folder / "custom.py").write_text(OWN_ARCHITECTURE)
        classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
        edit_json(folder / "config.json", model_type="custom", auto_map=classes)
    suffixes = (".pt", ".npz", ".h5", ".safetensors", ".gguf")
    return folder, sorted(path for path in folder.iterdir() if path.suffix in suffixes)


def train_further(path):
    if path.suffix == ".pt":
        content = torch.load(path)
        for tensor in (content.get("model_state_dict") or content.get("state_dict") or content).values():
            tensor.mul_(1.25)
        torch.save(content, path)
    elif path.suffix == ".safetensors":
        save_file({key: 1.25 * tensor for key, tensor in load_file(path).items()}, path, {"format": "pt"})
    elif path.suffix == ".npz":
        with np.load(path) as archive:
            arrays = {key: 1.25 * array if array.ndim > 1 else array for key, array in archive.items()}
        np.savez(path, **arrays)
    elif path.suffix == ".h5":
        with h5py.File(path, "r+") as archive:
            archive.visititems(lambda _, node: node.write_direct(1.25 * node[()]) if getattr(node, "ndim", 0) else None)
    else:
        for tensor in test_gguf.gguf.GGUFReader(path, "r+").tensors:
            tensor.data[...] *= 1.25


def logits_of(folder):
    return load(folder, backend="torch", precision="float32", trust_code=True, compile=False).logits([1, 2, 3])


def watching(folder, on_call):
    """Load and run it, telling `on_call` of each function of the engine that starts."""
    engines = str(ROOT / "engines")

    def profile(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(engines):
            on_call(frame.f_code)

    sys.setprofile(profile)
    try:
        return logits_of(folder)
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize(
    ("kind", "count"), [("pt", 3), *(pytest.param(kind, 6, marks=pytest.mark.slow) for kind in FORMATS)]
)
def test_a_load_gives_the_old_weights_or_the_new_or_says_why_not(kind, count, byte_level, tmp_path, monkeypatch):  # noqa: F811
    if kind == "auto_map":
        monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
        monkeypatch.syspath_prepend(tmp_path / "modules")
    monkeypatch.setattr("engines.files.stamps.SETTLING_SECONDS", 0)
    folder, paths = make(kind, tmp_path, byte_level[1])
    old, calls = {path: path.read_bytes() for path in paths}, {}
    answers = [watching(folder, calls.setdefault)]
    for path in paths:
        train_further(path)
    new = {path: path.read_bytes() for path in paths}
    answers.append(logits_of(folder))
    assert not np.allclose(*answers, atol=1e-3)

    outcomes = set()
    for change in (lambda path: path.write_bytes(new[path]), lambda path: path.write_bytes(b""), Path.unlink):
        for moment in list(calls)[:: len(calls) // count]:
            for path in paths:
                path.write_bytes(old[path])
            waiting = {moment: paths}
            try:
                logits = watching(folder, lambda code: [*map(change, waiting.pop(code, ()))])  # noqa: B023
            except LoadError as error:
                outcomes.add("refused")
                assert str(tmp_path) not in str(error)  # noqa: PT017
            else:
                outcomes.add("loaded")
                assert any(np.array_equal(logits, answer) for answer in answers), moment
    assert outcomes == {"refused", "loaded"}


@pytest.mark.slow
def test_shards_of_two_saves_are_not_mixed(tmp_path, monkeypatch):
    folder, paths = make("shards", tmp_path, None)
    for path in paths:
        os.utime(path, (0, 0))
    train_further(paths[0])
    with monkeypatch.context() as patch:
        patch.setattr("time.sleep", lambda seconds: train_further(paths[1]))  # the save goes on while the load waits
        with pytest.raises(LoadError, match="changed while it was being read"):
            logits_of(folder)


def test_a_build_that_maps_its_file_does_not_stay_tied_to_it(tmp_path):
    files = {"model.py": net(keywords()) + MAPS_ITSELF, "terrarium.toml": "checkpoint = false"}
    engine = opened(write(tmp_path, files | {"ckpt.pt": trained_net(0).state_dict()}))
    torch.save(trained_net(1).state_dict(), tmp_path / "ckpt.pt")
    assert_predicts_as(engine, trained_net(0))


def test_a_checkpoint_that_changes_under_a_build_that_reads_it_fails_that_load(tmp_path):
    saving = "    torch.save(Net().state_dict(), folder / 'ckpt.pt')\n    return model"
    files = {"model.py": net(keywords()) + MAPS_ITSELF.replace("    return model", saving)}
    write(tmp_path, files | {"terrarium.toml": "checkpoint = false", "ckpt.pt": trained_net().state_dict()})
    with pytest.raises(LoadError, match=r"ckpt\.pt changed while it was being read"):
        opened(tmp_path)


def test_a_folder_that_vanishes_is_named(tmp_path):
    folder = write(tmp_path / "run", {"model.py": net(keywords()) + BUILD, "ckpt.pt": trained_net().state_dict()})
    with pytest.raises(LoadError, match=r"^model\.py .* is gone"):
        watching(folder, lambda code: code.co_name == "entry_point" and shutil.rmtree(folder))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the bytes that the process reads")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model, optimizer: {"optimizer": optimizer, "model": model},
        lambda model, optimizer: {"state_dict": model, "optimizer_states": [optimizer]},
        lambda model, optimizer: (model, optimizer),
    ],
    ids=range(3),
)
def test_an_optimizers_state_is_not_read_but_what_it_shares_with_the_model_is(wrap, tmp_path):
    module = trained_net(width=128)
    state = {0: {"moment": torch.ones(5_000_000), "shared": module.head.weight}}
    content = wrap(module.state_dict(), {"state": state, "param_groups": []})
    source = net(keywords().replace("width=16", "width=128")) + BUILD
    opened(write(tmp_path, {"model.py": source, "ckpt.pt": content}))  # which also imports what a load needs
    before = psutil.Process().io_counters().read_chars
    engine = opened(tmp_path)
    assert psutil.Process().io_counters().read_chars - before < 5_000_000
    np.testing.assert_allclose(engine.logits([1, 2]), module(torch.tensor([[1, 2]]))[0], rtol=1e-3, atol=0.1)


def test_a_huge_index_in_a_pickle_takes_no_memory(tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "a.pt")
    ending = b"r" + (10_000_000).to_bytes(4, "little") + b"."  # LONG_BINPUT, STOP
    with zipfile.ZipFile(tmp_path / "a.pt") as old, zipfile.ZipFile(tmp_path / "b.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name)[:-1] + ending if name.endswith("data.pkl") else old.read(name))
    tracemalloc.start()
    try:
        assert unpickle(tmp_path / "b.pt", trusted=False)["w"].tolist() == [1, 1]
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("code", ["", BUILD], ids=["found", "build"])
def test_a_model_on_its_own_code_keeps_no_copy_of_its_checkpoint(code, tmp_path):
    state = trained_net(vocab=257).state_dict()
    manifest = "tokenizer = 'bytes'\nsizes = { vocab = 257 }"
    source = net(keywords().replace("256", "257")) + code
    write(tmp_path, {"model.py": source, "ckpt.pt": state, "terrarium.toml": manifest})
    del state
    engine = opened(tmp_path)
    gc.collect()
    copies = [x for x in gc.get_objects() if type(x) is torch.Tensor and x.shape == (257, 16) and not x.is_meta]
    assert (engine.info.backend, copies) == ("torch", [])


@pytest.mark.parametrize("kind", ["pt", pytest.param("transformers", marks=pytest.mark.slow)])
def test_a_checkpoint_larger_than_the_free_memory_is_not_read(kind, tmp_path, monkeypatch):
    folder, paths = make(kind, tmp_path, None)
    memory = psutil.virtual_memory()._replace(available=sum(path.stat().st_size for path in paths) - 1)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(NotEnoughMemoryError, match="while it loads"):
        load(folder)


def test_a_family_reads_no_matrix_before_it_has_room_and_notices_a_change_meanwhile(tmp_path):
    folder, [weights] = make("safetensors", tmp_path, None)
    entry = Catalog().resolve(folder)
    with pytest.raises(LoadError, match="changed while it was being read"):
        load_entry(entry, LoadOptions(backend="torch"), lambda progress: None, lambda size: train_further(weights))
