"""Small real models, and ways to run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from engines import Sampling
from engines.runner import MAX_ROWS, Segment
from tests.support.scripted import CHATML, byte_tokenizer

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden"
FIXTURES = sorted(folder.name for folder in GOLDEN.iterdir() if folder.is_dir())
BACKENDS = ["torch", "native"]


def greedy(max_tokens=24, **more):
    return Sampling(temperature=0, repetition_penalty=1.0, max_tokens=max_tokens, **more)


def text_of(deltas):
    return "".join(delta.text for delta in deltas)


def ids_of(deltas):
    return [token for delta in deltas for token in delta.token_ids]


def expected(fixture):
    with np.load(GOLDEN / fixture / "expected.npz") as arrays:
        return {**json.loads((GOLDEN / fixture / "expected.json").read_text()), **arrays}


def copy_fixture(fixture, parent):
    return Path(shutil.copytree(GOLDEN / fixture, parent / fixture, ignore=shutil.ignore_patterns("expected.*")))


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def edit_checkpoint(path, change):
    """`change` alters the dictionary of tensors in place."""
    content = torch.load(path, weights_only=True)
    change(content.get("model_state_dict") or content.get("state_dict") or content)
    torch.save(content, path)


def feed(runner, state, ids, sizes):
    """The logits of `ids`, run on from `state` in chunks of these sizes, the last size repeating."""
    ids, rows, sizes = [int(token) for token in ids], [], list(sizes)
    while ids:
        size = min(sizes.pop(0) if len(sizes) > 1 else sizes[0], MAX_ROWS)
        chunk, ids = ids[:size], ids[size:]
        state.reserve(state.length + len(chunk))
        rows.append(runner.step([Segment(state, chunk, len(chunk))]).copy())
    return np.concatenate(rows)


def save_transformers_model(folder, model_type, shard_size="1GB", **changes):
    """A tiny random model as transformers saves it, with a byte tokenizer. Returns transformers' own module."""
    import transformers

    sizes = {"vocab_size": 270, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 160, "bos_token_id": 256, "eos_token_id": 257}
    if model_type != "gpt2":
        sizes |= {"intermediate_size": 72, "num_key_value_heads": 2, "head_dim": 12}
    torch.manual_seed(0)
    sizes = {name: value for name, value in (sizes | changes).items() if (name, value) != ("head_dim", None)}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(model_type, **sizes))
    for name, parameter in model.named_parameters():  # its own start has zero biases and unit norms, which hide faults
        parameter.data.normal_(1.0 if parameter.dim() == 1 and name.endswith("weight") else 0.0, 0.2)
    model.save_pretrained(folder, max_shard_size=shard_size)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHATML, "eos_token": "<|im_end|>"}))
    return model.eval().requires_grad_(False)


def run_python(code, *arguments, **variables):
    """What a fresh interpreter prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
