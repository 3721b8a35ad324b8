"""What the Playground is told about a text's tokens, on a real model with a SentencePiece tokenizer."""

import asyncio
import json

import numpy as np
import pytest

from engines import Catalog, LoadOptions, ModelPool, Sampling
from tests.page.player import Corpus
from tests.page.site import ROOT, pool_of
from ui.kit.turns import ModelChoice
from ui.playground.continuation import ALTERNATIVES, Continuation, Passage


@pytest.fixture(scope="module")
def pool():
    pool = ModelPool(Catalog().with_first([ROOT / "tests/golden/qed"]), LoadOptions(device="cpu", backend="torch"))
    yield pool
    pool.close()


def run(pool, max_tokens=5, write=True, **passage):
    async def last_state():
        choice = ModelChoice(pool.catalog.default.id, Sampling(temperature=0, max_tokens=max_tokens))
        work = Continuation(pool, choice, Passage(**passage), write=write)
        await work.task
        return work.shown()

    state = asyncio.run(last_state())
    return state, [json.loads(line) for line in state["tokens"].splitlines()]


def text_of(tokens):
    return "".join(token["bytes"] for token in tokens).encode("latin-1").decode(errors="replace")


def test_probabilities_and_alternatives_are_the_models_own(pool):
    state, tokens = run(pool, text="The red fox")
    assert (state["ending"], state["written"], state["notes"]) == ("token_limit", 5, "")
    assert text_of(tokens[:-5]) == "The red fox"
    with pool.lease("qed") as lease:
        logits = lease.engine().logits([token["id"] for token in tokens]).astype(np.float64)
    logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    assert "logprob" not in tokens[0]
    for token, row in zip(tokens[1:], logprobs[:-1], strict=True):
        assert token["logprob"] == pytest.approx(row[token["id"]], abs=1e-3)
        assert [other for other, _, _ in token["alternatives"]] == np.argsort(-row)[:ALTERNATIVES].tolist()


def test_going_on_by_ids_gives_the_same_tokens_and_keeps_the_first_space(pool):
    _, tokens = run(pool, text="The red fox")
    kept = tokens[:-3]
    state, more = run(pool, 3, text="ignored", model="qed", ids=[token["id"] for token in kept], scored=True)
    assert state["appends"]
    assert [token["id"] for token in more] == [token["id"] for token in tokens[-3:]]
    spellings = [{other: spelling for other, spelling, _ in token["alternatives"]} for token in (more[0], tokens[-3])]
    assert spellings[0] == spellings[1]
    assert any(spelling.startswith(" ") for spelling in spellings[0].values())


def test_another_models_ids_give_way_to_the_text_and_bad_ids_are_named(pool):
    state, tokens = run(pool, write=False, text="The red", model="other", ids=[10**9], scored=True)
    assert (state["appends"], text_of(tokens)) == (False, "The red")
    state, tokens = run(pool, text="x", model="qed", ids=[10**9], scored=True)
    assert (tokens, "not a token id of this model" in state["error"]) == ([], True)


def test_a_text_longer_than_the_context_stays_whole_and_says_what_was_left_out():
    state, tokens = run(pool_of({"small": Corpus({"b" * 500: 1}, context_length=256)}), 20, text="a" * 64 + "b" * 236)
    assert state["notes"] == "Left out to fit the 256-token context: the first 64 tokens."
    assert text_of(tokens) == "a" * 64 + "b" * 256
    assert ["logprob" in token for token in tokens] == [False] * 65 + [True] * 255
