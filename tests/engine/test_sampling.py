"""What is drawn from given logits, with each backend's way of ranking them."""

import dataclasses
import json
import random
from collections import Counter
from itertools import repeat

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from engines import GenerationError, RequestError, Sampling, load
from engines.runner import rank
from engines.text.chat_formats import Continuation
from engines.text.hub_tokenizer import HubTokenizer
from tests.support.models import GOLDEN, ids_of
from tests.support.scripted import ScriptedRunner, engine_over

PLAIN = Sampling(temperature=1, top_k=0, top_p=1, seed=0)
SHARES = np.array([0.3, 0.25, 0.2, 0.05, 0.045, 0.04, 0.035, 0.03, 0.026, 0.024])


@pytest.fixture(scope="module")
def native_rank():
    return load(GOLDEN / "qed", backend="native").scheduler.runner.rank


def fixed(logits, vocab_size=None):
    """An engine that gives these logits at every step."""
    vocab = {chr(0x4E00 + token): token for token in range(vocab_size or len(logits))}
    tokenizer = HubTokenizer("characters", tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [])))
    runner = ScriptedRunner(lambda prompt: repeat(logits), len(logits), end=None)
    return engine_over(runner, tokenizer, {"continue": Continuation()}, width=len(logits), context_length=5000)


def draw(logits, count, prompt=(0,), vocab_size=None, **settings):
    return ids_of(fixed(logits, vocab_size).stream(prompt, Sampling(max_tokens=count, **settings).over(PLAIN)))


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, 10),
        ({"top_k": 5}, 5),
        ({"top_k": 99}, 10),
        ({"top_p": 0.9}, 7),
        ({"top_k": 5, "top_p": 0.9}, 4),  # fewer than either leaves alone
        ({"top_k": 5, "top_p": 0.9, "temperature": 0}, 1),
        ({"top_p": 0}, 1),
        ({"top_p": 0.5}, 2),
        ({"top_p": 0.9, "min_p": 0.14}, 5),
        ({"top_p": 0.7, "min_p": 0.14}, 3),
        ({"min_p": 0.14}, 5),
        ({"min_p": 0.5, "top_k": 8}, 3),
        ({"temperature": 0.5}, 10),
        ({"temperature": 2, "top_k": 4}, 4),
        ({"temperature": 1e-30}, 1),
    ],
    ids=str,
)
def test_filters_keep_the_right_tokens_in_the_right_proportions(settings, kept):
    order = [7, 2, 9, 0, 4, 1, 8, 3, 6, 5]
    logits = np.log(SHARES)[np.argsort(order)]
    counts = Counter(draw(logits, 3000, **settings))
    assert set(counts) == set(order[:kept])
    want = SHARES[:kept] ** (1 / settings.get("temperature", 1) if kept > 1 else 1)
    np.testing.assert_allclose([counts[token] / 3000 for token in order[:kept]], want / want.sum(), atol=0.03)


def test_top_p_in_a_wide_vocabulary_keeps_the_lowest_of_tied_ids():
    shares = {999: 0.3, 256: 0.2, 0: 0.1, 255: 0.1, 600: 0.1, 601: 0.1, 998: 0.1}
    logits = np.full(1000, -np.inf)
    logits[list(shares)] = np.log(list(shares.values()))
    counts = Counter(draw(logits, 3000, top_p=0.75))
    want = {token: shares[token] / 0.8 for token in (999, 256, 0, 255, 600)}
    assert {token: count / 3000 for token, count in counts.items()} == pytest.approx(want, abs=0.03)


@pytest.mark.parametrize("settings", [{}, {"top_k": 100}, {"top_k": 9}, {"top_p": 0.99}, {"temperature": 0}], ids=str)
def test_ids_that_the_tokenizer_lacks_are_never_drawn(settings):
    assert max(draw(np.arange(128) / 10, 300, vocab_size=65, **{"temperature": 2} | settings)) == 64


@pytest.mark.parametrize("logits", [[-1.0, -1.2], [1.2, 1.0]])
def test_the_repetition_penalty_lowers_a_logit_of_either_sign_once(logits):
    assert draw(logits, 1, temperature=0) == [0]
    assert draw(logits, 3, temperature=0, repetition_penalty=1.3) == [1, 0, 0]
    assert draw(logits, 1, prompt=[0] * 9, temperature=0, repetition_penalty=1.1) == [0]


def test_presence_and_frequency_count_the_reply_alone():
    assert draw([2.5, 1.2, 0], 4, temperature=0, presence_penalty=2) == [0, 1, 0, 0]
    assert draw([2.5, 1.2, 0], 6, temperature=0, frequency_penalty=1) == [0, 0, 1, 0, 1, 2]


def test_logit_bias_bans_and_forces():
    assert set(draw([0, 0, 0], 100, logit_bias={1: -100})) == {0, 2}
    assert set(draw([9, 9, 0], 100, top_k=2, logit_bias={2: 100})) == {2}
    with pytest.raises(RequestError, match="logit_bias names the id 3"):
        draw([0, 0, 0], 1, logit_bias={3: 1})


def test_each_request_has_its_own_generator():
    engine, before = fixed(np.zeros(10)), random.getstate()
    seeds = [1, 1, -1, None, None]
    replies = [[] for _ in seeds]
    for index, delta in engine.stream_many([[0]] * 5, [Sampling(seed=seed, max_tokens=30) for seed in seeds]):
        replies[index] += delta.token_ids
    assert replies[0] == replies[1] == ids_of(engine.stream([0], Sampling(seed=1, max_tokens=30)))
    assert len(set(map(tuple, replies))) == 4
    assert random.getstate() == before


def test_logprobs_are_the_models_own():
    settings = Sampling(temperature=0, logit_bias={3: 100}, logprobs=2, prompt_logprobs=1, max_tokens=2)
    first, second = fixed(np.log(SHARES) + 5).stream([0, 1, 2], settings)
    (token,) = second.logprobs
    assert (token.token_id, [other for other, _ in token.alternatives]) == (3, [0, 1])
    assert np.exp([token.logprob, token.alternatives[1][1]]) == pytest.approx([0.05, 0.25])
    assert np.exp([token.logprob for token in first.prompt_logprobs]) == pytest.approx([0.25, 0.2])
    assert second.prompt_logprobs == ()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("settings", [{}, {"top_k": 2}, {"temperature": 0}, {"logprobs": 1}], ids=str)
def test_one_broken_logit_is_an_error(bad, settings):
    with pytest.raises(GenerationError, match="NaN or infinite"):
        draw([0, 1, bad, 2], 1, **settings)


@given(st.lists(st.floats(width=32) | st.sampled_from([0.0, 1.0]), min_size=1, max_size=400), st.integers(1, 300))
def test_both_backends_rank_alike(native_rank, values, count):
    logits, count = np.array(values, np.float32), min(count, len(values))
    want = sorted(range(len(values)), key=lambda token: -np.inf if np.isnan(values[token]) else -values[token])[:count]
    assert native_rank(logits, count).tolist() == rank(logits, count).tolist() == want


@pytest.mark.parametrize(
    "bad",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": "1"},
        {"top_k": 1.5},
        {"top_p": 1.1},
        {"repetition_penalty": 0},
        {"max_tokens": 0},
        {"seed": True},
        {"stop": [""]},
        {"stop": ["a"] * 17},
        {"logit_bias": {-1: 1}},
        {"logit_bias": {1: float("inf")}},
        {"json_schema": "{}"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(bad):
    with pytest.raises(RequestError, match=next(iter(bad))):
        Sampling(**bad)


def test_settings_survive_json():
    settings = Sampling(top_k=np.int64(3), stop="x", logit_bias={5: -1})
    assert Sampling(**json.loads(json.dumps(dataclasses.asdict(settings)))) == settings
