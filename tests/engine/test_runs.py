"""A folder of several checkpoints."""

import shutil

import pytest

from engines import Catalog, ModelPool, load
from tests.support.models import GOLDEN, copy_fixture, save_transformers_model

PT = (GOLDEN / "qed/QED-Base-v2.pt").read_bytes()


def run_with(parent, *names):
    folder = copy_fixture("qed", parent)
    (folder / "QED-Base-v2.pt").unlink()
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(PT)
    return folder


def ids(catalog):
    return [entry.id for entry in catalog]


@pytest.mark.parametrize(
    "pattern",
    ["step_{}.pt", "gpt2-124M-{}.pth", "checkpoints/epoch=1-step={}.ckpt", "ITER{}_loss2.31.PT", "ckpt-{}/model.pt"],
)
def test_steps_come_in_numeric_order_and_the_newest_is_the_default(pattern, tmp_path):
    folder = run_with(tmp_path, *map(pattern.format, (900, "10k", 1000)), "best.pt", "optimizer_900.pt", "losses.npz")
    catalog = Catalog().with_first([folder])
    assert ids(catalog) == ["qed@900", "qed@1000", "qed@10000", "qed@best"]
    assert (catalog.default.name, catalog["qed"].id) == ("qed, step 10,000", "qed@10000")
    assert ModelPool(catalog).lease("qed@900").engine().info.id == "qed@900"
    assert load(folder).info.id == "qed@10000"


@pytest.mark.parametrize("suffix", ["pt", "safetensors", "weights.h5"])
def test_a_refresh_finds_new_checkpoints_and_passes_over_half_written_ones(suffix, tmp_path):
    save_transformers_model(tmp_path / "llama", "llama")
    others = {"safetensors": tmp_path / "llama/model.safetensors", "weights.h5": GOLDEN / "sam-weights/ckpt.weights.h5"}
    whole, folder = others[suffix].read_bytes() if suffix in others else PT, run_with(tmp_path, "step_1.pt")
    catalog = Catalog().with_first([folder])
    assert ids(catalog) == ["qed"]
    for written in (0, 5, len(whole) - 30):
        (folder / f"step_2.{suffix}").write_bytes(whole[:written])
        catalog.refresh()
        assert (ids(catalog), catalog.default.step) == (["qed@1"], 1)
    (folder / f"step_2.{suffix}").write_bytes(whole)
    catalog.refresh()
    assert (ids(catalog), catalog.default.step) == (["qed@1", "qed@2"], 2)


def test_a_trainers_folders_are_steps_that_share_the_tokenizer_above(tmp_path):
    for step, shard_size in ((50, "1GB"), (100, "40KB")):
        save_transformers_model(inner := tmp_path / f"run/checkpoint-{step}", "llama", shard_size)
        shutil.move(inner / "tokenizer.json", tmp_path / "run/tokenizer.json")
    assert ids(Catalog().with_first([tmp_path / "run"])) == ["run@50", "run@100"]
    shutil.move(inner / "tokenizer_config.json", tmp_path / "run")
    (tmp_path / "run/terrarium.toml").write_text("context_length = 50")
    engine = load(tmp_path / "run")
    assert (engine.encode("a"), engine.info.kind, engine.info.context_length) == ([97], "chat", 50)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["step_1000.pt", "final.pt"], "final.pt"),
        (["checkpoint_100.pth", "checkpoint_current.pth"], "checkpoint_current.pth"),
        (["adam_step9.pt", "ema_step9.pt", "model_step5.pt", "model_step9.pt"], "model_step9.pt"),
        (["ckpt.pt", "data/train_000001.bin", "data.tar"], None),
    ],
)
def test_the_folders_own_id_means_the_last_weights(names, chosen, tmp_path):
    assert Catalog().resolve(run_with(tmp_path, *names)).checkpoint == chosen


def test_the_manifest_can_name_a_file_at_any_depth(tmp_path):
    folder = run_with(tmp_path, "logs/version_0/checkpoints/a.ckpt")
    (folder / "terrarium.toml").write_text("checkpoint = 'logs/version_0/checkpoints/a.ckpt'")
    assert load(folder).info.family == "qed"


def test_versions_and_ranks_are_not_steps(tmp_path):
    folder = run_with(tmp_path, "QED-Base-v2.pt", "QED-Base-v3.pt", "svd_SVD-90_best.pt")
    assert ids(Catalog().with_first([folder])) == ["qed"]


def test_a_source_can_be_added_once_and_taken_back(tmp_path):
    catalog = Catalog().with_first([GOLDEN / "qed"])
    folder = run_with(tmp_path, "1.pt", "2.pt")
    assert [catalog.add(str(source)).id for source in (folder, folder, GOLDEN / "qed")] == ["qed-2@2", "qed-2@2", "qed"]
    catalog.remove("qed-2@2")
    assert ids(catalog) == ["qed"]
