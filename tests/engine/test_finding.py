"""A folder as training left it, with no `build`: its class and its sizes are found, or asked for."""

import argparse
import json
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import torch

from cli import main
from engines import CheckpointError, LoadError, UnsupportedError, load
from tests.support.layouts import (
    CONFIG,
    IDS,
    LAYERS,
    SIZES,
    TRAINING,
    assert_predicts_as,
    keywords,
    net,
    opened,
    origin,
    trained_net,
    write,
)
from tests.support.models import save_transformers_model

MODEL = trained_net()
STATE = MODEL.state_dict()
FLAGS = """
import argparse
from model import Net
parser = argparse.ArgumentParser()
parser.add_argument("--data", required=True)
parser.add_argument("--dim", type=int, default={width})
parser.add_argument("--attention-heads", type=int, default={heads})
args = parser.parse_args()
model = Net(256, args.dim, 2, {passed}, base=50.0)
"""
WRAPPER = """
class Wrapper(nn.Module):
    def __init__(self, size, lr):
        super().__init__()
        self.net = Net(256, size, 2, size // 8, 50.0)

    def forward(self, ids):
        return F.cross_entropy(self.net(ids[:, :-1]).transpose(1, 2), ids[:, 1:])
"""
GLOBALS = """
text = open("input.txt").read()
vocab = 255 + len(set(text))
if vocab > 1000:
    width = 64
else:
    width = 16
depth, heads = 2, 1
heads *= 2
base = 50.0
"""


def prefixed(prefix):
    return {prefix + key: tensor for key, tensor in STATE.items()}


LAYOUTS = {
    "sizes in the checkpoint": {
        "model.py": CONFIG + net("config", "config.{}"),
        "out/ckpt.pt": {"model": prefixed("_orig_mod."), "config": {"heads": 8, "lr": 1}, "model_args": SIZES},
        "out/model.bin": b"\x10\0\0\0raw floats",
    },
    "sizes beside the checkpoint, by step": {
        "lm/gpt.py": CONFIG + net("config: 'Config'", "config.{}"),
        "base_checkpoints/d2/model_000500.pt": STATE,
        "base_checkpoints/d2/optim_000500_rank0.pt": {"state": {}},
        "base_checkpoints/d2/meta_000400.json": json.dumps({"model_config": SIZES | {"heads": 1}}),
        "base_checkpoints/d2/meta_000500.json": json.dumps({"model_config": SIZES}),
        "tokenizer/token_bytes.pt": torch.zeros(3),
    },
    "a dictionary under a guard": {
        "chapters.py": net("cfg", "cfg['{}']"),
        "generate.py": f"STOCK = {SIZES | {'heads': 4}}",
        "train.py": "from chapters import Net\ndef main(cfg):\n  Net(cfg)(0).backward()\n"
        f"if __name__ == '__main__':\n  SMALL = {SIZES | {'heads': 1}}\n  SMALL['heads'] = 2\n  main(SMALL)",
        "model.pth": STATE,
        "model_and_optimizer.pth": {"model_state_dict": STATE, "optimizer_state_dict": {"state": {}}},
    },
    "a call in a script without a guard": {
        "train.py": net() + f"HEADS = 2\nmodel = Net({keywords(SIZES | {'heads': 'HEADS'})}).cuda()" + TRAINING,
        "weights.pt": STATE,
    },
    "a package named model, and a width from a flag": {
        "model/__init__.py": "from .net import Net",
        "model/net.py": net().replace(LAYERS, "from model.layers import *\n"),
        "model/layers.py": LAYERS,
        "trainer/train.py": FLAGS.format(width=64, heads=0, passed=2) + TRAINING,
        "out/pretrain_16.pth": STATE,
    },
    "flags saved under other names": {
        "model.py": net(),
        "train.py": FLAGS.format(width=64, heads=8, passed="args.attention_heads") + TRAINING,
        "best.pt": {"state": STATE, "args": argparse.Namespace(dim=16, attention_heads=2)},
    },
    "constants of the script": {"gpt.py": GLOBALS + net("") + TRAINING, "input.txt": "aaa", "gpt.pt": STATE},
    "a wrapper that returns its loss": {
        "src/lit.py": net() + WRAPPER,
        "lightning_logs/version_0/hparams.yaml": "size: 16",
        "lightning_logs/version_0/checkpoints/epoch=0-step=5.ckpt": {"state_dict": prefixed("net.")},
    },
    "a wrapper from elsewhere": {
        "model.py": net(),
        "last.ckpt": {"state_dict": prefixed("model.") | prefixed("ema_model."), "hyper_parameters": SIZES},
    },
    "one of several settings files": {
        "model.py": net("args", "args.{}"),
        "configs/large.yaml": json.dumps(SIZES | {"width": 64, "heads": 8}),
        "configs/small.yaml": json.dumps({"model": SIZES}),
        "run.pt": STATE,
    },
    "heads under another spelling": {
        "model.py": net(),
        "config.json": json.dumps({"n_head": 2, "base": 50.0, "width": 16, "depth": 2}),
        "run.pt": STATE,
    },
    "an old copy of the class that training does not import": {
        "model.py": net(),
        "model_old.py": net().replace("F.gelu", "F.relu"),
        "train.py": f"import model as m\nmodel = m.Net({keywords()})" + TRAINING,
        "run.pt": STATE,
    },
    "an alias, a partial call and a notebook's commands": {
        "model.py": net(),
        "train.py": f"!pip install x\nfrom model import Net as LM\nmodel = partial(LM, {keywords()})()" + TRAINING,
        "run.pt": (STATE, {"state": {}}),
        "tokens_1024.pt": {"train": torch.ones(9), "val": torch.ones(3)},
    },
    "globals as training saw them, without writing its files again": {
        "train.py": "def count():\n  open('log.txt', 'w')\n  return 256\nvocab = count()\n"
        + "with open('log.txt', 'w') as log:\n  width, depth, heads, base = 16, 2, 2, 50.0\n"
        + net("")
        + TRAINING
        + "heads = 4",
        "log.txt": "step 1",
        "run.pt": STATE,
    },
    "a record of other things, and one that the call works on": {
        "model.py": net(),
        "train.py": "from model import Net\nmodel = Net(256, 16, 2, args.heads + 1, 50.0)" + TRAINING,
        "run.pt": {"model": STATE, "args": {"heads": 1}, "warmup": {"base": 3.0}},
    },
    "a mask that the script passes": {
        "model.py": net(keywords())
        .replace("forward(self, x)", "forward(self, x, mask)")
        .replace("is_causal=True", "attn_mask=mask")
        .replace("forward(self, ids)", "forward(self, ids, mask=None)")
        .replace("block(x)", "block(x, mask)"),
        "run.pt": STATE,
    },
    "a build that imports the training script": {
        "model.py": f"from train import Net\ndef build(folder): return Net({keywords()})",
        "train.py": net() + "model = Net()" + TRAINING,
        "run.pt": STATE,
    },
    "a build added to the training script": {
        "model.py": net() + f"def build(folder): return Net({keywords()})\nmodel = Net()" + TRAINING,
        "run.pt": STATE,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_gives_its_own_codes_logits_and_none_of_its_training_runs(layout, tmp_path):
    write(tmp_path, LAYOUTS[layout])
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    engine = opened(tmp_path)
    assert_predicts_as(engine, MODEL)
    assert engine.info.doubts == ()
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_it_is_compiled_and_says_where_each_part_came_from(tmp_path):
    write(tmp_path / "run", LAYOUTS["a package named model, and a width from a flag"])
    engine = load(tmp_path / "run/out/pretrain_16.pth", trust_code=True, backend="torch")
    assert engine.info.compiled
    assert_predicts_as(engine, MODEL)
    assert list(map(str, engine.info.origins)) == [
        "Code: Net, from model/net.py in the folder run (inferred)",
        "Sizes: vocab=256, depth=2, heads=2, base=50.0, from trainer/train.py",
        "Sizes: width=16, from the checkpoint's shapes (inferred)",
        "Checkpoint: out/pretrain_16.pth in the folder run",
        "Tokenizer: 256 tokens, from UTF-8 bytes, since the model has 256 rows and no tokenizer file (inferred)",
        "Start token: none",
        "Context: 256 tokens (inferred)",
        "Template: none; a base model",
    ]


OPEN = {
    "no value at all": ({"model.py": net("vocab, width, depth, heads, base=50.0")}, "heads = N", "heads = 2"),
    "defaults that the shapes refute": (
        {"model.py": net("vocab=9, width=32, depth=2, heads=4, base=50.0")},
        "heads = N",
        "heads = 2",
    ),
    "flags that the shapes refute": (
        {"model.py": net(), "train.py": FLAGS.format(width=64, heads=4, passed="args.attention_heads") + TRAINING},
        "heads = N",
        "heads = 2",
    ),
    "a call that cannot be followed": (
        {"model.py": net(keywords(SIZES | {"heads": 4})), "train.py": "model = MODELS[name](heads=2)" + TRAINING},
        "heads = N",
        "heads = 2",
    ),
    "two tables": (
        {"model.py": net("cfg", "cfg['{}']") + f"A = {SIZES | {'base': 9.0}}\nB = {SIZES}"},
        "base = 50.0",
        "base = 50.0",
    ),
    "two classes": (
        {"a.py": net(keywords()).replace("F.gelu", "F.relu"), "b.py": net(keywords())},
        'model = "b.py:Net"',
        'model = "b.py:Net"',
    ),
}


@pytest.mark.parametrize("case", OPEN)
def test_what_is_open_is_asked_and_the_line_in_the_message_settles_it(case, tmp_path):
    files, asked, answer = OPEN[case]
    with pytest.raises(CheckpointError, match=re.escape(asked)) as caught:
        opened(write(tmp_path, files | {"run.pt": STATE}))
    line = next(line for line in re.findall(r'sizes = \{.*?\}|model = ".*?"', str(caught.value)) if asked in line)
    assert_predicts_as(opened(write(tmp_path, {"terrarium.TOML": line.replace(asked, answer)})), MODEL)


FOUR = keywords(SIZES | {"heads": 4})
GLOBAL = net("vocab=256, width=16, depth=2, base=50.0") + "model = Net()" + TRAINING


@pytest.mark.parametrize(
    "files",
    [
        {"model.py": net(), "train.py": FLAGS.format(width=16, heads=4, passed="args.attention_heads") + TRAINING},
        {"train.py": "import os\nheads = int(os.environ.get('NO_SUCH_VARIABLE', 4))" + GLOBAL},
        {"train.py": "heads = 4\ndef main(count):\n  global heads\n  heads = count" + GLOBAL},
        {"train.py": net() + f"model = Net({keywords()})" + TRAINING, "config.json": '{"heads": 4}'},
        {"train.py": net(FOUR) + "model = Net()\nother = replace(model, heads=count())" + TRAINING},
    ],
    ids=["flag", "environment", "global", "stale record", "set elsewhere"],
)
def test_a_value_that_nothing_confirms_comes_with_a_warning_and_the_line_that_settles_it(files, tmp_path, caplog):
    [doubt] = opened(write(tmp_path, files | {"run.pt": STATE})).info.doubts
    assert doubt.endswith("sizes = { heads = 4 }")
    assert doubt in caplog.text
    assert main(["init", str(tmp_path), "--trust-code"]) == 0
    assert opened(tmp_path).info.doubts == (doubt,)
    engine = opened(write(tmp_path, {"terrarium.toml": "sizes = { heads = 2 }"}))
    assert engine.info.doubts == ()
    assert_predicts_as(engine, MODEL)


def test_a_record_that_cannot_be_read_is_named_if_defaults_take_its_place(tmp_path):
    files = {"model.py": net(FOUR), "run.pt": STATE, "config.json": '{"heads": "2",}'}
    assert re.match(r"config\.json .*line 1.*heads = 4", " ".join(opened(write(tmp_path, files)).info.doubts))
    assert_predicts_as(opened(write(tmp_path, {"config.json": '{"heads": "2"}'})), MODEL)


def test_a_change_after_building_comes_with_a_warning(tmp_path):
    train = net() + f"model = Net({keywords()})\nmodel.blocks[0].base = 9.0" + TRAINING
    assert "sets `base`" in opened(write(tmp_path, {"train.py": train, "run.pt": STATE})).info.doubts[0]


def test_random_numbers_that_were_not_saved_come_with_a_warning(tmp_path):
    code = net(keywords()).replace("        pass", "        self.noise = torch.randn(width)")
    code = code.replace("self.head(x)", "self.head(x + self.noise)")
    assert "draws random numbers" in opened(write(tmp_path, {"model.py": code, "run.pt": STATE})).info.doubts[0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"model.py": net().replace("3 * width", "3 * width, bias=False")},
            r"Net in model\.py.*qkv\.bias \[48\] is unexp",
        ),
        (
            {"model.py": net().replace("import torch\n", "import rare as torch\n").replace("pass", "torch.x")},
            "no module rare",
        ),
        ({"model.py": net(keywords()), "terrarium.toml": "sizes = { haeds = 2 }"}, "`haeds`.*It takes: vocab, width"),
        ({"model.py": net(keywords()), "terrarium.toml": "model = 'Nett'"}, r"Nett.*These may: model\.py:Net"),
        ({"model.py": net(keywords()) + "x = ("}, r"model\.py .*not valid Python.*line"),
        (
            {
                "model.py": net(keywords()).replace(
                    "(width, vocab)", "(width, vocab); self.head.weight = self.embed.weight"
                )
            },
            "should be tied",
        ),
        (
            {"model.py": "heads = trainer.fit()\n" + net("vocab=256, width=16, depth=2, base=50.0")},
            "`heads`.*only by training",
        ),
        ({}, "no known family"),
    ],
    ids=range(8),
)
def test_a_bad_folder_gets_one_message_with_the_cause(files, cause, tmp_path):
    with pytest.raises(LoadError, match=cause):
        opened(write(tmp_path, files | {"run.pt": STATE}))


RECURRENT = """
import torch
from torch import nn

class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.out = nn.Embedding(256, 8), nn.GRU(8, 8), nn.Linear(8, 256)

    def init_hidden(self, batch):
        return torch.zeros(1, batch, 8)

    def forward(self, ids, hidden):
        x, hidden = self.rnn(self.embed(ids), hidden)
        return self.out(x).view(-1, 256), hidden
"""


def test_pickled_models_and_configurations_get_their_classes_from_the_scripts(tmp_path):
    saving = f"""
from model import Words
model, words = Net(Config({keywords()})), Words()
model.load_state_dict(torch.load("state"))
torch.save({{"model": model.state_dict(), "config": Config({keywords()})}}, "config.pt")
torch.save(model, "whole.pt")
torch.save(words, "time_major.pt")
torch.save(words(torch.tensor({IDS})[:, None], None)[0].detach(), "logits")
open("ran", "a").write("x")
"""
    write(tmp_path, {"train.py": CONFIG + net("c", "c.{}") + saving, "model.py": RECURRENT, "state": STATE})
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True)
    for name in ("config.pt", "whole.pt"):
        assert_predicts_as(opened(tmp_path / name), MODEL)
        with pytest.raises(UnsupportedError, match="--trust-code"):
            load(tmp_path / name)
    engine = opened(tmp_path / "time_major.pt")
    np.testing.assert_allclose(engine.logits(IDS), torch.load(tmp_path / "logits"), atol=1e-5)
    assert "takes ids as [T, B]" in origin(engine, "Code")
    assert (tmp_path / "ran").read_text() == "x"
    (tmp_path / "model.py").unlink()
    with pytest.raises(UnsupportedError, match=r"whole pickled Words.*module `model`"):
        opened(tmp_path / "time_major.pt")


EDITED_GPT2 = """
import transformers
from torch import nn

class GPT(nn.Module):
    def __init__(self, n_layer, n_head, n_embd, vocab_size, block_size):
        super().__init__()
        open(__file__ + ".ran", "w")
        sizes = dict(n_layer=n_layer, n_head=n_head, n_embd=n_embd, vocab_size=vocab_size, n_positions=block_size)
        self.transformer = transformers.GPT2Model(transformers.GPT2Config(**sizes, activation_function="relu"))
        for block in self.transformer.h:
            for owner, name in zip([block.attn, block.mlp] * 2, ["c_attn", "c_fc", "c_proj", "c_proj"]):
                setattr(owner, name, nn.Linear(*getattr(owner, name).weight.shape))
        self.lm_head = nn.Linear(n_embd, vocab_size, bias=False)

    def forward(self, ids):
        return self.lm_head(self.transformer(ids)[0])
"""


def test_edited_code_wins_over_a_family_or_is_said_to_be_passed_over(tmp_path, capsys):
    model = save_transformers_model(
        tmp_path / "hub", "gpt2", vocab_size=256, activation_function="relu", eos_token_id=0, bos_token_id=0
    )
    state = {key: value.T if ".c_" in key and value.dim() == 2 else value for key, value in model.state_dict().items()}
    sizes = {"n_layer": 2, "n_head": 4, "n_embd": 48, "vocab_size": 256, "block_size": 160}
    run = write(tmp_path / "run", {"model.py": EDITED_GPT2, "out/ckpt.pt": {"model": state, "model_args": sizes}})
    for source, doubt in (
        (run, r"model\.py .* passed over.*--trust-code"),
        (run / "out", "in the folder run above it"),
    ):
        engine = load(source, backend="torch", trust_code=source != run)
        assert engine.info.family == "gpt2"
        assert re.search(doubt, engine.info.doubts[0])
    main(["check", str(run), "--json", "--backend", "torch"])
    first = json.loads(capsys.readouterr().out)["findings"][0]
    assert (first["check"], first["status"], first["origins"][0]["source"]) == (
        "loaded",
        "warn",
        "Terrarium's gpt2 family",
    )
    assert not (run / "model.py.ran").exists()
    engine = opened(run)
    assert (engine.info.family, engine.info.doubts) == ("own", ())
    np.testing.assert_allclose(engine.logits(IDS), model(torch.tensor([IDS])).logits[0], atol=1e-4)


@pytest.mark.parametrize("name", ["my-run", "out"])
def test_the_code_of_a_project_next_door_is_left_alone(name, tmp_path):
    write(tmp_path, {"other/model.py": net(keywords()), f"{name}/run.pt": STATE})
    with pytest.raises(CheckpointError, match="no known family"):
        opened(tmp_path / name / "run.pt")


def test_init_writes_what_was_found_and_leaves_a_gap_for_what_was_not(tmp_path):
    found = write(tmp_path / "found", LAYOUTS["a call in a script without a guard"])
    assert main(["init", str(found), "--trust-code"]) == 0
    written = tomllib.loads((found / "terrarium.toml").read_text())
    assert written["model"] == "train.py:Net"
    assert "# heads = 2  # from train.py" in (found / "terrarium.toml").read_text()
    assert_predicts_as(opened(found), MODEL)

    asked = write(tmp_path / "asked", {"net.py": net("vocab, width, depth, heads, base=50.0"), "run.pt": STATE})
    assert main(["init", str(asked), "--trust-code"]) == 0
    text = (asked / "terrarium.toml").read_text()
    assert "# width = 16  # from the checkpoint's shapes" in text
    assert_predicts_as(opened(write(asked, {"terrarium.toml": text.replace("# heads = ", "heads = 2")})), MODEL)
    assert not list(tmp_path.glob("*/model.py"))
