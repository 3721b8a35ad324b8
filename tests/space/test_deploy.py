"""`deploy`, against the stand-in hub."""

import json
import pickle
import runpy
import shutil
import tomllib

import pytest
import torch
import yaml
from huggingface_hub import get_token

from cli import main
from cli.serve import read_settings
from engines import load
from tests.space.running import unpack
from tests.support import layouts
from tests.support.hub import Space, files_of
from tests.support.models import GOLDEN, ROOT, copy_fixture, greedy, ids_of, save_transformers_model
from tests.support.own_models import save_example_family

KEY = "hf_" + "x1" * 17
CLUTTER = {
    ".env": f"HF_TOKEN={KEY}",
    "secrets.json": json.dumps({"hub": KEY}),
    "train.bin": "tokens",
    "optimizer.pt": "moments",
    "input.txt": "training text",
    "data/val.jsonl": "{}",
    "train.py": "import wandb",
    "wandb/debug.log": "",
}


def clutter(folder):
    return unpack({name: text.encode() for name, text in CLUTTER.items()}, folder)


def packed(hub, folder="models/"):
    return sorted(name.removeprefix(folder) for name in hub.spaces["ada/zoo"].files if name.startswith(folder))


def header(text):
    return yaml.safe_load(text.split("---\n")[1])


def pool_on_space(hub, folder, monkeypatch):
    """The models as the uploaded app.py offers them."""
    monkeypatch.chdir(unpack(hub.spaces["ada/zoo"].files, folder))
    return read_settings(["--backend", "torch"], runpy.run_path("app.py")["CHOSEN"]).model_pool()


def says(pool, model_id):
    with pool.lease(model_id) as lease:
        return ids_of(lease.engine().stream([1, 2, 3], greedy(6)))


def test_tests_have_no_token_and_without_one_nothing_is_asked_of_the_hub(hub, capsys):
    assert get_token() is None
    assert main(["deploy", "ada/zoo"]) == 2
    assert "hf auth login" in capsys.readouterr().err
    assert hub.writes == []


def test_a_new_space_gets_the_app_and_the_models_files_and_nothing_else(deploy, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("TERRARIUM_API_KEY", "s3cret-key")
    printed = deploy("--model", clutter(copy_fixture("qed", tmp_path)), "--model", "gpt2")
    space = hub.spaces["ada/zoo"]
    assert (space.hardware, space.private, space.commits) == ("cpu-basic", False, 1)
    assert {name.partition("/")[0] for name in space.files} == {
        *("api", "arena", "cli", "engines", "evaluation", "hosting", "server", "ui", "models"),
        *("app.py", "README.md", "requirements.txt", "LICENSE", ".gitattributes"),
    }
    assert packed(hub) == ["qed/QED-Base-v2.pt", "qed/config.json", "qed/tok.model"]
    assert space.files["models/qed/QED-Base-v2.pt"] == (GOLDEN / "qed/QED-Base-v2.pt").read_bytes()
    assert space.files["requirements.txt"] == (ROOT / "requirements.txt").read_bytes()
    assert not any("__pycache__" in name or b"s3cret-key" in content for name, content in space.files.items())
    assert f"{hub.url}/spaces/ada/zoo" in printed
    assert "TERRARIUM_API_KEY is not sent" in printed
    assert [entry.id for entry in pool_on_space(hub, tmp_path / "space", monkeypatch).catalog][:2] == ["qed", "gpt2"]


def test_a_dry_run_lists_what_a_real_one_sends_and_needs_no_token(deploy, hub, monkeypatch):
    with monkeypatch.context() as signed_out:
        signed_out.delenv("HF_TOKEN")
        lines = deploy("--model", GOLDEN / "qed", "--dry-run").splitlines()
    assert (hub.writes, hub.spaces) == ([], {})
    deploy("--model", GOLDEN / "qed")
    listed = {name: int(size.replace(",", "")) for size, name in (line.split() for line in lines if line[0] == " ")}
    assert listed | {".gitattributes": 0} == {name: len(file) for name, file in hub.spaces["ada/zoo"].files.items()}


def test_an_update_removes_stale_files_and_keeps_the_hosts_own(deploy, hub):
    deploy("--model", GOLDEN / "qed", "--hardware", "zerogpu")
    space = hub.spaces["ada/zoo"]
    space.files |= {"ui/retired.py": b"", "packages.txt": b"ffmpeg"}
    printed = deploy("--model", GOLDEN / "symbio")
    assert packed(hub) == ["symbio/merges.txt", "symbio/symbio_best.pt", "symbio/vocab.json"]
    assert ("ui/retired.py" in space.files, "packages.txt" in space.files) == (False, True)
    assert "Removed models/qed/tok.model" in printed
    assert (space.hardware, space.commits) == ("zero-a10g", 2)

    deploy("--model", GOLDEN / "symbio", "--hardware", "cpu-upgrade", "--private")
    assert (space.hardware, space.private, space.commits) == ("cpu-upgrade", True, 2)


def test_another_app_is_replaced_only_by_force(deploy, hub):
    hub.spaces["ada/zoo"] = Space(files={"app.py": b"mine"})
    assert "--force" in deploy(status=2)
    assert hub.writes == []
    deploy("--force")
    assert b"from cli import main" in hub.spaces["ada/zoo"].files["app.py"]


def test_a_free_account_gets_zerogpu_and_learns_what_needs_a_plan(deploy, hub):
    hub.paid = False
    assert "needs a paid plan" in deploy("--hardware", "cpu-basic", status=2)
    assert "Created a public Space on ZeroGPU" in deploy()
    assert "Created a private Space on ZeroGPU" in deploy("--private", "--device", "cuda", name="ada/second")
    assert (hub.spaces["ada/second"].hardware, hub.spaces["ada/second"].private) == ("zero-a10g", True)
    assert b"'TERRARIUM_DEVICE': 'cuda'" in hub.spaces["ada/second"].files["app.py"]
    assert "may have two Spaces" in deploy(name="ada/third", status=2)


def test_what_the_hub_refuses_gets_one_line(deploy, hub, monkeypatch):
    assert "must be able to write there" in deploy(name="grace/zoo", status=2)
    hub.storage_full = True
    assert "storage limit" in deploy("--model", GOLDEN / "qed", status=2)
    assert hub.spaces["ada/zoo"].commits == 0
    monkeypatch.setenv("HF_TOKEN", "expired")
    assert "does not accept the token" in deploy(name="ada/new", status=2)
    hub.failure = 503
    assert "answered 503" in deploy(status=2)
    hub.stop()
    assert "could not be reached" in deploy(status=2)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("zoo", [], "OWNER/NAME"),
        ("ada/my zoo", [], "OWNER/NAME"),
        ("ada/zoo/2", [], "OWNER/NAME"),
        ("ada/zoo", ["--hardware", "h100"], "t4-small"),
        ("ada/zoo", ["--hardware", "cpu-basic", "--device", "cuda"], "needs a GPU"),
        ("ada/zoo", ["--model", "runs/typo"], "runs/typo is neither a folder here nor a repository"),
        ("ada/zoo", ["--model", ROOT / "docs"], "has no checkpoint"),
        ("ada/zoo", ["--model", ROOT / "examples/family"], "--trust-code"),
        ("ada/zoo", ["--model", GOLDEN / "qed", "--include", "vocab.txt"], "vocab.txt matches no file"),
        ("ada/zoo", ["--include", "../notes.txt"], "within the model's folder"),
        ("ada/zoo", ["--catalog", "missing.toml"], "missing.toml cannot be read"),
    ],
)
def test_bad_input_changes_nothing(name, arguments, cause, deploy, hub):
    assert cause in deploy(*arguments, name=name, status=2)
    assert hub.writes == []


@pytest.mark.parametrize("line", [f"token: {KEY}", "wandb_api_key: " + "0a" * 20])
def test_a_key_in_a_needed_file_stops_the_upload(line, deploy, hub, tmp_path):
    (copy_fixture("qed", tmp_path) / "config.yaml").write_text(f"seed: 1\n{line}\n")
    refusal = deploy("--model", tmp_path / "qed", status=2)
    assert ("config.yaml, line 2" in refusal, line.split()[1] in refusal, hub.writes) == (True, False, [])


def test_own_code_brings_its_modules_settings_and_packages(deploy, hub, tmp_path, monkeypatch):
    save_example_family(folder := clutter(tmp_path / "mine"))
    with (folder / "model.py").open("a") as code:
        code.write("\nfrom parts.sizes import WIDTH\n")
    sizes = "import pathlib, pytest\nfrom . import names\nHERE = pathlib.Path(__file__).parents[1]\n"
    sizes += 'WIDTH = (HERE / "sizes.json").read_text() + (HERE / "words.txt").read_text()'
    unpack({"parts/sizes.py": sizes.encode(), "parts/names.py": b"", "sizes.json": b"{}", "words.txt": b""}, folder)

    refusal = deploy("--model", folder, "--trust-code", status=2)
    assert ("FileNotFoundError in sizes.py" in refusal, "--include" in refusal, hub.writes) == (True, True, [])
    deploy("--model", folder, "--trust-code", "--include", "w*.txt", "--requirement", "einops>=0.8")
    assert packed(hub, "models/mine/") == [
        *("model.py", "parts/names.py", "parts/sizes.py", "sizes.json", "tokenizer.json", "weights.pt", "words.txt")
    ]
    added = hub.spaces["ada/zoo"].files["requirements.txt"].removeprefix((ROOT / "requirements.txt").read_bytes())
    assert added == b"pytest\neinops>=0.8\n"
    assert len(says(pool_on_space(hub, tmp_path / "space", monkeypatch), "mine")) == 6


def test_runs_files_shards_and_namesakes_keep_their_ids(deploy, hub, tmp_path, monkeypatch):
    run = clutter(copy_fixture("symbio", tmp_path / "a"))
    for name in ("step_10.pt", "step_20.pt"):
        shutil.copy(run / "symbio_best.pt", run / name)
    (run / "symbio_best.pt").unlink()
    save_transformers_model(sharded := tmp_path / "b/symbio", "llama", shard_size="60KB")
    sources = [str(source) for source in (run, sharded, run / "step_10.pt")]
    here = read_settings([f"--model={source}" for source in sources] + ["--backend=torch"], {}).model_pool()
    deploy(*(f"--model={source}" for source in sources))

    there = pool_on_space(hub, tmp_path / "space", monkeypatch)
    ids = [entry.id for entry in there.catalog]
    assert ids[:4] == ["symbio@10", "symbio@20", "symbio-2", "step_10"]
    assert (ids, there.catalog.default.id) == ([entry.id for entry in here.catalog], "symbio@20")
    assert [says(there, model_id) for model_id in ids[:4]] == [says(here, model_id) for model_id in ids[:4]]
    assert packed(hub, "models/step_10/") == ["merges.txt", "step_10.pt", "vocab.json"]


def test_a_nanogpt_run_brings_the_table_that_lies_with_its_data(deploy, hub, tmp_path):
    model = save_transformers_model(tmp_path / "unused", "gpt2", vocab_size=26, bos_token_id=0, eos_token_id=0)
    state = {key: value.T if ".c_" in key and value.dim() == 2 else value for key, value in model.state_dict().items()}
    sizes = {"n_layer": 2, "n_head": 4, "n_embd": 48, "vocab_size": 26, "block_size": 160, "bias": True}
    table = pickle.dumps({"stoi": {chr(97 + index): index for index in range(26)}})
    unpack({"data/abc/meta.pkl": table, "data/abc/train.bin": b"data", "out/log.txt": b""}, tmp_path)
    torch.save({"model": state, "model_args": sizes, "config": {"dataset": "abc"}}, tmp_path / "out/ckpt.pt")
    deploy("--model", tmp_path / "out")
    assert packed(hub) == ["out/ckpt.pt", "out/meta.pkl"]


def test_a_catalog_is_rewritten_for_the_space(deploy, hub, tmp_path, monkeypatch):
    wanted = ids_of(load(GOLDEN / "symbio", backend="torch").stream([1, 2, 3], greedy(6)))
    unpack(files_of("symbio", "symbio_best.pt"), tmp_path / "weights")
    clutter(unpack(files_of("symbio", "vocab.json", "merges.txt"), tmp_path / "words"))
    tables = """replace = true  # a private remark
        [models.mine]
        source = "weights"
        tokenizer = "words"
        sampling = { temperature = 0.3 }
        [models.large]
        url = "http://127.0.0.1:9/v1"
        key_variable = "LARGE_KEY"
    """
    (tmp_path / "zoo.toml").write_bytes(b"\xef\xbb\xbf" + tables.replace("\n", "\r\n").encode())
    assert "Add LARGE_KEY to the Space's secrets" in deploy("--catalog", tmp_path / "zoo.toml")

    text = hub.spaces["ada/zoo"].files["catalog.toml"].decode()
    assert (str(tmp_path) in text, "remark" in text) == (False, False)
    assert tomllib.loads(text)["models"]["large"] == tomllib.loads(tables)["models"]["large"]
    assert packed(hub) == ["mine-tokenizer/merges.txt", "mine-tokenizer/vocab.json", "mine/symbio_best.pt"]
    pool = pool_on_space(hub, tmp_path / "space", monkeypatch)
    assert ([entry.id for entry in pool.catalog], pool.catalog.default.sampling.temperature) == (["mine", "large"], 0.3)
    assert says(pool, "mine") == wanted


def test_a_default_model_on_the_hub_is_preloaded_and_not_downloaded_here(deploy, hub):
    files = {"config.json": b'{"model_type": "gemma"}', "model.safetensors": b"weights", "tokenizer.json": b"{}"}
    hub.repositories["ada/gem"] = files | {"onnx/model.onnx": b"", "pytorch_model.bin": b"", "README.md": b""}
    deploy("--model", "ada/gem")
    space = hub.spaces["ada/zoo"]
    assert header(space.files["README.md"].decode())["preload_from_hub"] == [f"ada/gem {','.join(files)}"]
    assert (hub.downloads, packed(hub)) == (["config.json"], [])
    assert b"\ntransformers" in space.files["requirements.txt"]

    hub.gated.add("ada/gem")
    assert "as HF_TOKEN" in deploy("--model", "ada/gem")
    assert "preload_from_hub" not in header(space.files["README.md"].decode())


def test_the_repositorys_own_header_is_what_deploy_writes(deploy, hub):
    """So its `sdk_version` is the requirement's, and it preloads the catalog's default."""
    ours = header((ROOT / "README.md").read_text("utf-8"))
    repo, names = ours["preload_from_hub"][0].split()
    hub.repositories[repo] = dict.fromkeys(names.split(","), b"{}")
    deploy()
    assert header(hub.spaces["ada/zoo"].files["README.md"].decode()) == ours
    assert f"gradio=={ours['sdk_version']}" in (ROOT / "requirements.txt").read_text().split()
    assert ours["python_version"] == "3.12.12"


def test_a_model_that_was_found_brings_what_told_its_sizes_and_no_optimizer_state(deploy, hub, tmp_path, monkeypatch):
    model, moments = layouts.trained_net(vocab=32), {"state": {0: {"exp_avg": torch.ones(100_000)}}}
    files = {
        "lm/net.py": layouts.net(),
        "train.py": "from lm.net import Net\nclass Notes: ...\nmodel = Net(32, 16, 2, 2, 50.0)" + layouts.TRAINING,
        "plot.py": "import matplotlib",
        "data/set/meta.pkl": pickle.dumps({"itos": [chr(65 + token) for token in range(32)]}),
        "data/set/train.bin": b"tokens",
        "out/optim_5.pt": moments,
    }
    run = layouts.write(tmp_path / "run", files)
    notes = type("Notes", (), {"__module__": "__main__"})
    monkeypatch.setattr("__main__.Notes", notes, raising=False)
    layouts.write(run, {"out/ckpt.pt": {"model": model.state_dict(), "optimizer": moments, "notes": notes()}})
    deploy("--model", run, "--trust-code")
    assert packed(hub, "models/run/") == ["data/set/meta.pkl", "lm/net.py", "out/ckpt.pt", "train.py"]
    assert len(hub.spaces["ada/zoo"].files["models/run/out/ckpt.pt"]) < 50_000
    space = unpack(hub.spaces["ada/zoo"].files, tmp_path / "space")
    layouts.assert_predicts_as(layouts.opened(space / "models/run"), model)
