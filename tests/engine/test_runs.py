"""A folder of several checkpoints."""

import os
import shutil
import threading

import numpy as np
import pytest
import torch

from engines import Catalog, LoadOptions, ModelPool, load
from engines.files import stamps
from tests.support.layouts import assert_predicts_as, keywords, net, origin, trained_net, write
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


def saved_in_turn(folder, *names):
    for moment, name in enumerate(names):
        os.utime(folder / name, (moment, moment))
    return Catalog().with_first([folder])


def test_files_that_share_a_number_stay_separate_and_the_latest_is_the_default(tmp_path):
    names = "out/pretrain_768.pth", "out/full_sft_768.pth"
    catalog = saved_in_turn(run_with(tmp_path, *names), *names)
    assert [(entry.id, entry.step) for entry in catalog] == [("qed@full_sft_768", None), ("qed@pretrain_768", None)]
    assert catalog.default is catalog["qed@768"] is catalog["qed@full_sft_768"]


def test_the_steps_are_those_of_the_latest_training(tmp_path):
    names = [f"logs/version_{run}/checkpoints/step={step}.ckpt" for run, step in ((0, 10), (0, 90), (1, 10), (1, 20))]
    catalog = saved_in_turn(run_with(tmp_path, *names), *names)
    assert [(entry.checkpoint, entry.step) for entry in catalog if entry.step] == [(names[2], 10), (names[3], 20)]
    assert (len(catalog), catalog.default.id) == (4, "qed@20")


def test_a_lone_trainers_folder_is_a_model(tmp_path):
    save_transformers_model(inner := tmp_path / "run/checkpoint-50", "llama")
    write(
        inner, {name: {"state": {}} for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth", "training_args.bin")}
    )
    info = load(tmp_path / "run", backend="torch").info
    assert (info.id, info.kind) == ("run", "chat")


def test_healthy_files_of_other_kinds_are_not_checkpoints(tmp_path):
    optimizer = torch.optim.SGD([weight := torch.ones(1, requires_grad=True)], momentum=0.9)
    weight.sum().backward()
    optimizer.step()
    others = {"model.bin": b"\1\2\3 floats", "lengths.pt": torch.ones(2), "moments_5.pt": optimizer.state_dict()}
    assert load(write(run_with(tmp_path, "ckpt.pt"), others), backend="torch").info.id == "qed"


@pytest.mark.parametrize(
    ("wrap", "said"),
    [
        (
            lambda state, other: {
                key.replace(".attention", "._checkpoint_wrapped_module.attention"): x for key, x in state.items()
            },
            "",
        ),
        (
            lambda state, other: {"n_averaged": torch.tensor(3)} | {f"module.{k}": x for k, x in state.items()},
            "averaged",
        ),
        (lambda state, other: {"ema": other, "model": state}, "under `model`, not `ema`"),
        (lambda state, other: {"ema": other, "live": state}, "under `live`, not `ema`"),
    ],
    ids=range(4),
)
def test_wrapped_and_averaged_weights_load_and_it_says_which(wrap, said, tmp_path):
    saved, folder = torch.load(GOLDEN / "qed/QED-Base-v2.pt"), run_with(tmp_path)
    state = saved.get("model_state_dict") or saved.get("state_dict") or saved
    engine = load(write(folder, {"a.pt": wrap(state, {key: 2 * x for key, x in state.items()})}), backend="torch")
    np.testing.assert_array_equal(engine.logits([1, 2]), load(GOLDEN / "qed", backend="torch").logits([1, 2]))
    assert said in origin(engine, "Checkpoint")


def test_a_checkpoint_that_is_saved_again_is_read_again_once_it_is_whole_and_its_replies_have_ended(tmp_path):
    first, second = trained_net(0), trained_net(1)
    write(tmp_path / "run", {"model.py": net(keywords()), "ckpt.pt": first.state_dict()})
    whole = (write(tmp_path, {"next": second.state_dict()}) / "next").read_bytes()
    pool = ModelPool(Catalog().with_first([tmp_path / "run"], trust_code=True), LoadOptions(compile=False))
    with pool.lease("run") as replying:
        engine = replying.engine()
        (tmp_path / "run/ckpt.pt").write_bytes(whole[:500])
        with pool.lease("run") as meanwhile:
            assert meanwhile.engine() is engine
        (tmp_path / "run/ckpt.pt").write_bytes(whole)
        after = pool.lease("run")
        assert not after.ready(0.1)
        assert_predicts_as(engine, first)
    assert_predicts_as(after.engine(), second)
    assert pool.lease("run").engine() is after.engine()


def test_a_changed_checkpoint_is_parsed_once_and_not_by_the_thread_that_asks(tmp_path, monkeypatch):
    file = run_with(tmp_path, "a.pt") / "a.pt"
    pool = ModelPool(Catalog().with_first([file.parent]), LoadOptions(backend="torch"))
    with pool.lease("qed") as lease:
        engine = lease.engine()
    parsed, may_answer, is_whole = threading.Semaphore(0), threading.Semaphore(0), stamps.is_whole

    def slowly(path):
        whole = is_whole(path)
        parsed.release()
        assert may_answer.acquire(timeout=10)
        return whole

    monkeypatch.setattr(stamps, "is_whole", slowly)
    monkeypatch.setattr(stamps, "SETTLING_SECONDS", 1e6)
    file.write_bytes(PT[:500])
    may_answer.release()
    for _ in range(3):
        with pool.lease("qed") as lease:
            assert lease.engine() is engine
    assert parsed.acquire(blocking=False)
    assert not parsed.acquire(blocking=False)

    file.write_bytes(PT[:600])
    with pool.lease("qed") as early:
        assert parsed.acquire(timeout=10)
        file.write_bytes(PT)
        late = pool.lease("qed")
        may_answer.release(100)
        assert early.engine() is engine
    assert late.engine() is not engine
    pool.close()


def test_opening_a_long_run_reads_the_weights_of_one_checkpoint(tmp_path, monkeypatch):
    folder, read = run_with(tmp_path, "step_0.pt"), []
    for step in range(1, 500):
        os.link(folder / "step_0.pt", folder / f"step_{step}.pt")
    real = torch.load
    monkeypatch.setattr(torch, "load", lambda file, **options: read.append(file.name.name) or real(file, **options))
    assert load(folder, backend="torch").info.id == "qed@499"
    assert read == ["step_499.pt"]
