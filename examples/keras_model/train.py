"""Trains model.py for about a minute, and leaves it in a folder with its weights."""

import argparse
import json
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import keras
import numpy as np
from model import build

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="where the model is left")
parser.add_argument("--steps", type=int, default=2500)
parser.add_argument("--text", type=Path, help="default: the language reference that comes with Python")
options = parser.parse_args()

text = options.text.read_text("utf-8-sig") if options.text else "\n".join(" ".join(t.split()) for t in topics.values())
characters, ids = np.unique(list(text), return_inverse=True)
shutil.copytree(
    Path(__file__).parent, options.folder, ignore=shutil.ignore_patterns("train.py", "__*"), dirs_exist_ok=True
)
(options.folder / "chars.json").write_text(json.dumps(characters.tolist()))

keras.utils.set_random_seed(0)
windows = ids[np.random.randint(len(ids) - 65, size=(16 * options.steps, 1)) + np.arange(65)]
model = build(options.folder)
model.compile(keras.optimizers.Adam(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(windows[:, :-1], windows[:, 1:], batch_size=16, verbose=2)
model.save_weights(options.folder / "model.weights.h5")
