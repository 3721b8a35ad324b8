"""Checking guessed tokens saves steps, and never changes what a request gets."""

import random
from dataclasses import replace

import pytest

from engines import Catalog, LoadOptions, load, load_entry
from engines.decoding.guessing import MOST_GUESSES, Repeats
from engines.decoding.state_budget import BLOCK
from tests.support.compiled import save_architecture
from tests.support.models import FIXTURES, GOLDEN, ids_of, save_transformers_model
from tests.support.stepping import Client, step

COMPILED = [pytest.param(name, marks=pytest.mark.slow) for name in ("mamba", "lfm2", "gemma2")]
REWRITE = "Repeat this exactly: The old bridge over the river was closed for repairs on Monday, and opens in May."
WORDS = {"type": "array", "items": {"enum": ["red apple", "green apple"]}, "minItems": 9}


@pytest.fixture(scope="module", params=[*FIXTURES, *COMPILED])
def tiny(request, tmp_path_factory):
    folder = GOLDEN / request.param
    if request.param not in FIXTURES:
        save_architecture(folder := tmp_path_factory.mktemp(request.param), request.param)
    return load(folder, device="cpu", backend="native")


@pytest.fixture(scope="module")
def smollm():
    return load("smollm2-135m", device="cpu")


def run(engine, prompts, guessing, **settings):
    """Each reply's deltas without their timings, and the segments of each step."""
    scheduler, steps = engine.scheduler, []
    run_step = scheduler.runner.step
    scheduler.prefixes.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "guessing", guessing)
        patch.setattr(scheduler.runner, "step", lambda segments: steps.append(segments) or run_step(segments))
        clients = [Client(engine, prompt, **settings) for prompt in prompts]
        step(engine)
    assert all(client.items[-1] is None for client in clients)
    return [[replace(delta, timings=None) for delta in client.deltas] for client in clients], steps


def steps_saved(engine, prompts, **settings):
    (plain, plain_steps), (guessed, steps) = (run(engine, prompts, on, **settings) for on in (False, True))
    assert guessed == plain
    return len(plain_steps) - len(steps)


def stutter(seed):
    """Two tokens that are drawn unevenly, so that many guesses are right and many are wrong."""
    return {"logit_bias": {5: 60, 9: 58}, "temperature": 1, "top_p": 1, "repetition_penalty": 1, "seed": seed}


def test_right_and_wrong_guesses_leave_replies_and_their_cached_state_as_they_were(tiny):
    saved = 0
    for seed in range(6):
        prompts, settings = [[3, 5, 5, 9, 5, 5], [7, 8]][: 1 + seed % 2], stutter(seed) | {"logprobs": 2}
        saved += steps_saved(tiny, prompts, max_tokens=30, **settings)
        (reply, *_), _ = run(tiny, prompts, True, max_tokens=30, **settings)
        follow_up = Client(tiny, [*prompts[0], *ids_of(reply), 4], max_tokens=3, **settings)
        step(tiny)
        (fresh,), _ = run(tiny, [follow_up.job.ids[: follow_up.job.prompt_length]], False, max_tokens=3, **settings)
        assert follow_up.deltas[-1].usage.cached_tokens == len(prompts[0]) + 29
        assert [delta.logprobs for delta in follow_up.deltas] == [delta.logprobs for delta in fresh]
    assert saved > 10


def test_a_reply_that_stops_among_its_guesses_leaves_sound_state(tiny):
    settings = {"logit_bias": {5: 60}, "repetition_penalty": 1, "logprobs": 2, "temperature": 0}
    (whole,), _ = run(tiny, [[5] * 12], False, max_tokens=12, **settings)
    for length in range(3, 8):
        stop = "".join(delta.text for delta in whole[:length])
        (reply,), _ = run(tiny, [[5] * 12], True, max_tokens=12, stop=stop, **settings)
        assert (len(reply), reply[-1].finish_reason) == (length, "stop")
        follow_up = Client(tiny, [5] * (12 + length), max_tokens=1, **settings)
        step(tiny)
        assert follow_up.deltas[0].usage.cached_tokens >= 12
        assert follow_up.deltas[0].logprobs == whole[length].logprobs


def test_guesses_end_with_the_context_or_where_it_starts_to_slide(tiny):
    prompt = [5] * (tiny.info.context_length - 13)
    assert steps_saved(tiny, [prompt], logit_bias={5: 60}, repetition_penalty=1, max_tokens=20, logprobs=1) > 0


def test_guesses_keep_to_the_cache_memory_that_a_reply_was_given(tmp_path):
    save_transformers_model(tmp_path, "llama", max_position_embeddings=4 * BLOCK)
    state = load(tmp_path, device="cpu").scheduler.runner.new_state()
    state.reserve(BLOCK)
    options = LoadOptions("cpu", cache_memory=3 * state.nbytes)
    engine = load_entry(Catalog.read().resolve(tmp_path), options, lambda progress: None, lambda size: None)
    prompts = [[5] * (BLOCK - 20), [5] * (BLOCK - 21)]  # one of them has to give way
    assert steps_saved(engine, prompts, logit_bias={5: 60}, max_tokens=60) > 40
    clients = [Client(engine, prompt, logit_bias={5: 60}, max_tokens=60) for prompt in prompts]
    while engine.scheduler.busy:
        step(engine, 1)
        assert sum(job.state.nbytes for job in engine.scheduler.running) <= engine.scheduler.memory.taken
    assert any(client.job.restarted for client in clients)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 0.7, "seed": 1},
        {"temperature": 0.5, "seed": 2, "top_k": 0, "top_p": 0.8},
        {"seed": 3, "repetition_penalty": 1.05, "presence_penalty": 0.3, "frequency_penalty": 0.1},
        {"seed": 4, "dry_multiplier": 0.01, "dry_base": 1.2},
        {"seed": 5, "stop": "pairs on"},
        {"seed": 6, "json_schema": WORDS},
        {"seed": 7, "logprobs": 3, "prompt_logprobs": 1},
    ],
    ids=str,
)
def test_a_real_model_writes_the_same_text_in_fewer_steps(smollm, settings):
    assert steps_saved(smollm, [[{"role": "user", "content": REWRITE}]], max_tokens=40, **settings) > 2


def test_guessing_backs_off_where_it_fails_or_the_batch_is_full(tmp_path):
    save_transformers_model(tmp_path, "llama")
    engine = load(tmp_path, device="cpu")
    noise = {"logit_bias": dict.fromkeys(range(5, 13), 1000), "temperature": 100, "top_p": 1, "seed": 0}
    _, steps = run(engine, [list(range(5, 13)) * 3], True, max_tokens=130, **noise)
    assert sum(len(segment.ids) for (segment,) in steps[-80:]) < 80 * 1.5

    for streams, most_rows in ((1, 1 + MOST_GUESSES), (3, 1 + MOST_GUESSES), (9, 9)):
        _, steps = run(engine, [[5] * 3] * streams, True, max_tokens=60, logit_bias={5: 60})
        assert max(sum(len(segment.ids) for segment in segments) for segments in steps[1:]) == most_rows


def test_only_the_native_backend_guesses():
    engines = [load(GOLDEN / FIXTURES[0], device="cpu", backend=backend) for backend in ("native", "torch")]
    assert [engine.scheduler.guessing for engine in engines] == [True, False]


def test_a_guess_is_what_followed_the_longest_repeat():
    generator = random.Random(0)
    ids = [generator.choice([1, 0xD800, 2_000_000]) for _ in range(300)]
    repeats = Repeats(ids[:20])
    for end in range(21, len(ids)):
        repeats.add(ids[end - 1])
        following = [
            {ids[at] for at in range(length, end) if ids[at - length : at] == ids[end - length : end]}
            for length in range(8, 0, -1)
        ]
        (token, _), *_ = repeats.guesses(1)
        assert token in next(filter(None, following))


def test_after_an_edit_the_guesses_come_from_where_the_copy_broke_off():
    repeats = Repeats([1, 2, 3, 4, 5, 6, 7, 8, 20, 6, 21, 22])
    for token in (1, 2, 3, 4, 99, 6):
        repeats.add(token)
    assert [token for token, _ in repeats.guesses(2)] == [7, 8]
