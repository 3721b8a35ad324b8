"""The limit on a model's conversation state, running and kept."""

import pytest

from engines import Catalog, ContextLengthError, LoadOptions, ModelPool, NotEnoughMemoryError, Sampling
from engines.decoding.scheduler import Scheduler
from engines.decoding.state_budget import BLOCK, ORDINARY_TOKENS, Footprint
from tests.support.models import BACKENDS, GOLDEN, ids_of, save_transformers_model
from tests.support.scripted import scripted_engine
from tests.support.stepping import Client, step

CONTEXT = 2048


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its state outweighs the least default: 9 KB a token or more."""
    folder = tmp_path_factory.mktemp("llama")
    save_transformers_model(folder, "llama", max_position_embeddings=CONTEXT, num_hidden_layers=48, eos_token_id=269)
    return folder


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    save_transformers_model(folder, "llama", max_position_embeddings=CONTEXT)
    return folder


def loaded(source, budget=None, **options):
    pool = ModelPool(Catalog().with_first([source]), LoadOptions("cpu", **options), memory_budget=budget)
    model_id = pool.catalog.default.id
    return pool.lease(model_id).engine(), pool.status(model_id).reserved_bytes


def block_bytes(source, backend="native"):
    return Footprint.measure(loaded(source, backend=backend)[0].scheduler.runner).of(BLOCK)


def endless(**settings):
    return {"logit_bias": {257: -1e9}, "temperature": 1, **settings}


@pytest.mark.parametrize("backend", BACKENDS)
def test_real_state_stays_within_the_limit_and_every_reply_is_the_same(small, backend):
    limit = 5 * block_bytes(small, backend)
    (tight, _), (roomy, _) = loaded(small, backend=backend, cache_memory=limit), loaded(small, backend=backend)
    requests = [([number] * (100 + 40 * number), endless(seed=number, max_tokens=170)) for number in range(6)]
    if backend == "torch":  # its rounding depends on the batch
        requests = [(prompt, settings | {"temperature": 0}) for prompt, settings in requests]
    clients, most = [Client(tight, prompt, **settings) for prompt, settings in requests], 0
    while tight.scheduler.busy:
        step(tight, 1)
        held = sum(job.state.nbytes for job in tight.scheduler.running)
        assert held <= tight.activity().state_bytes
        most = max(most, held + tight.activity().cache_bytes)
    assert 0.8 * limit <= most <= limit
    assert any(client.job.restarted for client in clients)
    assert tight.activity().state_bytes == 0
    for client, (prompt, settings) in zip(clients, requests, strict=True):
        assert ids_of(client.deltas) == ids_of(roomy.stream(prompt, Sampling(**settings)))
        assert (client.deltas[-1].usage.completion_tokens, client.deltas[-1].usage.cached_tokens) == (170, 0)


def test_state_of_a_fixed_size_counts_too():
    limit = 2 * block_bytes(GOLDEN / "aetheris")
    engine, _ = loaded(GOLDEN / "aetheris", cache_memory=limit)
    clients = [Client(engine, [1, 2, number], max_tokens=4, temperature=0) for number in range(5)]
    step(engine, 2)
    assert (engine.activity().running, engine.activity().waiting, engine.activity().cache_bytes) == (2, 3, 0)
    step(engine)
    assert all(client.deltas[-1].finish_reason for client in clients)


def test_a_limit_below_the_context_shortens_it_and_says_so(small):
    engine, _ = loaded(small, cache_memory=2 * block_bytes(small) + 1)
    assert engine.info.context_length == 2 * BLOCK
    assert "--cache-memory holds 256 of the 2,048 tokens" in engine.info.notes[-1]
    with pytest.raises(ContextLengthError, match="--cache-memory"):
        engine.stream([1] * 300)
    *_, last = engine.stream([1] * 250, Sampling(**endless()))
    assert (last.finish_reason, last.usage.completion_tokens) == ("length", 6)


def test_a_context_that_the_budget_shortens_names_the_budget(small):
    weights = loaded(small)[0].info.memory_bytes
    engine, _ = loaded(small, budget=weights + 12 * block_bytes(small))
    assert "--memory-budget holds 1,536 of the 2,048 tokens" in engine.info.notes[-1]


def test_a_limit_that_holds_no_conversation_is_refused_at_the_load(small):
    with pytest.raises(NotEnoughMemoryError, match="Raise --cache-memory"):
        loaded(small, cache_memory=100)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_default_runs_a_full_context_beside_eight_conversations(folder, backend):
    engine, reserved = loaded(folder, backend=backend)
    Client(engine, [1] * (CONTEXT - 1))
    for number in range(8):
        Client(engine, [number] * ORDINARY_TOKENS)
    step(engine, 1)
    assert (engine.activity().running, engine.info.context_length) == (9, CONTEXT)
    assert 32 << 20 < engine.activity().state_bytes <= reserved - engine.info.memory_bytes


def test_the_budget_counts_the_limit_and_only_a_default_gives_way_to_it(small):
    engine, reserved = loaded(small, cache_memory=5_000_000)
    assert reserved == engine.info.memory_bytes + 5_000_000
    assert loaded(small, budget=reserved - 1)[1] == reserved - 1
    with pytest.raises(NotEnoughMemoryError, match="lower --cache-memory"):
        loaded(small, budget=reserved - 1, cache_memory=5_000_000)


def test_long_prompts_queue_among_themselves_and_let_ordinary_ones_pass():
    engine = scripted_engine("echo", lambda prompt: prompt[0] * 3)
    engine.scheduler = Scheduler(engine.scheduler.runner, cache_memory=4096, footprint=Footprint(0, BLOCK))
    first, second, third, short = (Client(engine, text) for text in ("a" * 2000, "b" * 2000, "c" * 1030, "dd"))
    step(engine, 5)
    assert (short.text, engine.activity().running, engine.activity().waiting) == ("ddd", 1, 2)
    step(engine)
    assert [client.text for client in (first, second, third)] == ["aaa", "bbb", "ccc"]
