"""A small character-level model of dilated causal convolutions."""

import json
from pathlib import Path

import keras
from keras import layers

WIDTH = 96


def build(folder: Path) -> keras.Model:
    vocab_size = len(json.loads((folder / "chars.json").read_text("utf-8")))
    ids = keras.Input([None], dtype="int32")
    x = layers.Embedding(vocab_size, WIDTH)(ids)
    for dilation in (1, 2, 4):
        mixed = layers.Conv1D(WIDTH, 3, padding="causal", dilation_rate=dilation, activation="relu")
        x = x + mixed(layers.LayerNormalization()(x))
    return keras.Model(ids, layers.Dense(vocab_size)(layers.LayerNormalization()(x)), name="moss")
