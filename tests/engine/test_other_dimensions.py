"""Each family at sizes that no fixture has, odd ones included: the two backends agree."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import random_models
from engines import load
from tests.support.models import feed, save_transformers_model

few, some, head_dim = st.integers(1, 3), st.integers(3, 150), st.integers(1, 40).map(lambda pairs: 2 * pairs)
COMMON = {"vocab": st.integers(261, 400), "depth": few}
ATTENTION = {**COMMON, "head_dim": head_dim, "inner": some}
context = st.integers(2, 200)


def llama(folder, vocab, depth, head_dim, inner, width, kv_heads, group, context):
    heads = {"num_attention_heads": kv_heads * group, "num_key_value_heads": kv_heads, "head_dim": head_dim}
    sizes = {"vocab_size": vocab, "num_hidden_layers": depth, "intermediate_size": inner, "hidden_size": width}
    save_transformers_model(folder, "qwen3", max_position_embeddings=context, **sizes, **heads)


def gpt2(folder, vocab, depth, heads, head_dim, inner, context):
    sizes = {"vocab_size": vocab, "num_hidden_layers": depth, "hidden_size": heads * head_dim, "n_inner": inner}
    save_transformers_model(folder, "gpt2", num_attention_heads=heads, max_position_embeddings=context, **sizes)


FAMILIES = {
    llama: {**ATTENTION, "width": some, "kv_heads": few, "group": st.integers(1, 7), "context": context},
    gpt2: {**ATTENTION, "heads": few, "head_dim": st.integers(3, 21), "context": context},
    random_models.sam: {**ATTENTION, "heads": few, "context": context},
    random_models.qed: {**ATTENTION, "kv_heads": few, "group": few, "context": context},
    random_models.aetheris: {
        **COMMON,
        "width": some,
        "inner": st.integers(3, 600),
        "levels": st.integers(1, 19),
        "hidden": some,
        "experts": st.integers(3, 9),
        "chosen": few,
        "context": context,
    },
    random_models.symbio: {
        **ATTENTION,
        "monarchs": few,
        "monarch_width": st.integers(9, 50),
        "heads": few,
        "side": st.integers(2, 13),
        "taps": st.integers(1, 6),
        "donor": st.none() | st.tuples(st.integers(261, 400), st.integers(3, 8)),
    },
    random_models.juliaslm: {
        **ATTENTION,
        "width": some,
        "heads": st.integers(1, 5),
        "block": st.integers(2, 70),
        "rank": st.none() | some,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("write", FAMILIES, ids=lambda write: write.__name__)
@settings(max_examples=10)
@given(data=st.data())
def test_the_backends_agree(write, data):
    sizes, chunk = data.draw(st.fixed_dictionaries(FAMILIES[write])), data.draw(st.integers(1, 70))
    with tempfile.TemporaryDirectory() as name:
        write(Path(name), **sizes)
        # Both round the weights alike at int8; the native backend also rounds activations and keys to 16 bits.
        for precision, typical, worst in (("float32", 1e-4, 2e-3), ("int8", 1e-2, np.inf)):
            reference, native = (load(name, device="cpu", backend=b, precision=precision) for b in ("torch", "native"))
            ids = np.random.default_rng(0).integers(sizes["vocab"] // 2, size=native.info.context_length)
            runner, want = native.scheduler.runner, reference.logits(ids)
            error = np.abs(feed(runner, runner.new_state(), ids, [chunk]) - want) / want.std()
            assert error.mean() < typical
            assert error.max() < worst
