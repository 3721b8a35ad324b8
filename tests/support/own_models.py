"""Folders as users leave them: the examples after brief training, and an example family."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock

from tests.support.models import ROOT
from tests.support.scripted import byte_tokenizer

STEPS = 120


def trained(example):
    """The folder that `examples/<example>/train.py` leaves. Copy it before changing it."""
    folder = Path(os.environ["TESTS_SHARED_FOLDER"], example)
    with FileLock(folder.with_suffix(".lock")):  # one worker trains it for all
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            command = [sys.executable, ROOT / "examples" / example / "train.py", unfinished, "--steps", str(STEPS)]
            subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
            unfinished.rename(folder)
    return folder


def copy_run(parent, *edits, name="my-run"):
    """The torch example with its last checkpoint alone, and each (old, new) of `edits` made in its code."""
    folder = Path(shutil.copytree(trained("torch_model"), parent / name, ignore=shutil.ignore_patterns("step_*")))
    shutil.copy(trained("torch_model") / f"step_{STEPS}.pt", folder / "ckpt.pt")
    code = (folder / "model.py").read_text()
    for old, new in edits:
        assert old in code
        code = code.replace(old, new)
    (folder / "model.py").write_text(code)
    return folder


def save_example_family(folder):
    """Returns its tensors."""
    layer = {"conv": (24, 1, 4), "gate": (40, 24), "up": (40, 24), "down": (24, 40), "norm1": (24,), "norm2": (24,)}
    shapes = {"embed": (258, 24), "norm": (24,)} | {f"layers.{i}.{key}": layer[key] for i in (0, 1) for key in layer}
    generator = torch.Generator().manual_seed(0)
    tensors = {f"{key}.weight": 0.4 * torch.randn(shape, generator=generator) for key, shape in shapes.items()}
    torch.save(tensors, folder / "weights.pt")
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    shutil.copy(ROOT / "examples/family/model.py", folder)
    return tensors
