"""A shortlist draws what the whole head would, and whatever needs all the logits gets them."""

import math

import numpy as np
import pytest
import torch

from engines import GenerationError, Sampling, load
from engines.backends.native.runner import NativeRunner
from engines.backends.native.target import FEATURES
from engines.decoding.sampler import Sampler
from engines.layers import Chain, Columns, Constant, Matrix, Network, linear, rms_norm
from engines.runner import Segment, Shortlist, rank
from tests.support.compiled import save_architecture
from tests.support.models import ids_of
from tests.support.stepping import Client, step

pytestmark = pytest.mark.skipif("avx2" not in FEATURES, reason="the 4-bit tile needs AVX2")
VOCAB, WIDTH = 9001, 150  # neither fills its last panel or group
TEXT = "The museum opened in 1911. It holds 4,000 paintings, most of them Dutch, and def main(): return {'a': 1}. " * 3


def toy(*after, outputs=VOCAB, precision="int8"):
    torch.manual_seed(0)
    head = linear(torch.randn(outputs, WIDTH) / 4 + torch.randn(WIDTH), bias=torch.randn(outputs))
    layers = [rms_norm(torch.rand(WIDTH) * 2, 1e-5), head, *after]
    return NativeRunner(Network(Matrix(torch.randn(VOCAB, WIDTH) + 1), [], layers), precision, 64)


def logits(runner, ids, shortlist=None):
    state = runner.new_state()
    state.reserve(len(ids))
    return runner.step([Segment(state, ids, len(ids), shortlist)]).copy()


def assert_shortlists_hold(runner, ids, count=20):
    exact, bounds = logits(runner, ids), logits(runner, ids, shortlist := Shortlist(count, math.inf))
    for row, bound, floor in zip(exact, bounds, shortlist.floors, strict=True):
        np.testing.assert_array_equal(runner.rank(bound, count, floor), rank(row, count))
        np.testing.assert_array_equal(bound[bound >= floor], row[bound >= floor])
    assert (bounds >= exact).mean() > 0.999
    assert (bounds == exact).mean() < 0.25


@pytest.fixture(
    scope="module", params=["smollm2-135m", "gpt2", pytest.param("EleutherAI/pythia-160m", marks=pytest.mark.slow)]
)
def real(request):
    return load(request.param, device="cpu")


def test_real_models_rank_as_their_whole_heads_do(real):
    assert_shortlists_hold(real.scheduler.runner, real.encode(TEXT)[:60])


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {},
        {"temperature": 1.5, "top_k": 100, "top_p": 1},
        {"repetition_penalty": 1.3, "presence_penalty": 1, "dry_multiplier": 1},
        {"repetition_penalty": 0.7},
        {"logit_bias": {30_000: 14, 31_000: 14}},
        {"logit_bias": dict.fromkeys(range(3000), -100)},  # all that the shortlist holds
    ],
    ids=lambda settings: ",".join(settings),
)
def test_replies_are_those_of_the_whole_head(real, settings):
    whole, listed = (Client(real, TEXT[:40], max_tokens=12, seed=1, logprobs=n, **settings) for n in (0, None))
    step(real)
    assert ids_of(listed.deltas) == ids_of(whole.deltas)


def test_logprobs_come_from_the_whole_head(real):
    prompt = real.encode(TEXT[:40])
    deltas = list(real.stream(prompt, Sampling(max_tokens=5, logprobs=1)))
    assert [delta.logprobs[0].logprob for delta in deltas] == real.score(prompt + ids_of(deltas))[len(prompt) - 1 :]


def cap(ops, x):
    return ops.activate(ops.multiply(x, Constant(torch.full([VOCAB], 0.02))), "tanh")


def test_a_cap_or_padding_may_follow_the_product():
    assert_shortlists_hold(toy(cap), range(40))
    assert_shortlists_hold(toy(lambda ops, x: ops.split(x, [VOCAB, 99])[0], outputs=VOCAB + 99), range(40))


@pytest.mark.parametrize("kind", ["heavy tails", "an outlier in each row", "a loud group in each row"])
def test_a_head_with_outliers_keeps_its_likeliest_tokens(kind):
    torch.manual_seed(0)
    head, rows = torch.randn(VOCAB, 576), range(VOCAB)
    if kind == "heavy tails":
        head = torch.distributions.StudentT(3.0).sample(head.shape)
    elif kind == "an outlier in each row":
        head[rows, torch.randint(576, [VOCAB])] *= 15
    else:
        head.view(VOCAB, 9, 64)[rows, torch.randint(9, [VOCAB])] *= 8
    runner = NativeRunner(Network(Matrix(torch.randn(VOCAB, 576)), [], [linear(head)]), "int8", 144)
    for start in range(0, 576, 144):
        exact, bounds = (logits(runner, range(start, start + 144), wish) for wish in (None, Shortlist(1, 0)))
        np.testing.assert_array_equal(bounds.argmax(1), exact.argmax(1))
        assert (bounds >= exact).mean() > 0.9999
    assert runner.longest_shortlist or kind != "a loud group in each row"  # the others may go without


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma2", "mamba", "granite"])
def test_compiled_models_get_shortlists(tmp_path, name):
    save_architecture(tmp_path, name, vocab_size=VOCAB)
    assert_shortlists_hold(load(tmp_path, device="cpu", precision="int8").scheduler.runner, range(40), count=5)


@pytest.mark.parametrize(
    "after",
    [
        lambda ops, x: ops.apply("neg", [(x, None)]),
        lambda ops, x: ops.apply("copy", [(x, Columns(torch.arange(VOCAB).flip(0)))]),
        lambda ops, x: ops.multiply(x, x),
        Chain([rms_norm(torch.ones(VOCAB), 1e-5)]),
        lambda ops, x: ops.multiply(x, Constant(torch.where(torch.arange(VOCAB) % 200 == 0, -1.0, 1.0))),
    ],
    ids=["negated", "reordered", "squared", "normalised", "a few negated"],
)
def test_a_head_that_would_spoil_the_bounds_gets_no_shortlists(after):
    runner = toy(after)
    np.testing.assert_array_equal(logits(runner, range(9), Shortlist(5, math.inf)), logits(runner, range(9)))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_other_precisions_approximate_nothing(precision):
    runner = toy(precision=precision)
    np.testing.assert_array_equal(logits(runner, range(9), Shortlist(5, math.inf)), logits(runner, range(9)))


def test_a_shortlist_does_not_depend_on_its_step():
    runner, wishes = toy(cap), [None, Shortlist(3, 0.1), Shortlist(10_000, math.inf), Shortlist(20, math.inf), None]
    texts = [range(7 * index, 7 * index + size) for index, size in enumerate((2, 5, 1, 3, 4))]
    whole = logits(runner, texts[3])
    alone = np.concatenate([logits(runner, ids, wish) for ids, wish in zip(texts, wishes, strict=True)])
    floors = wishes[3].floors
    together = runner.step(
        [Segment(runner.new_state(), ids, len(ids), w) for ids, w in zip(texts, wishes, strict=True)]
    )
    assert wishes[3].floors == floors
    np.testing.assert_array_equal(wishes[3].exact(2), whole[2])
    np.testing.assert_array_equal(together, alone)


def test_logits_that_are_not_numbers_are_reported():
    poison = torch.zeros(VOCAB, WIDTH).index_fill(0, torch.tensor([77]), math.nan)
    torch.manual_seed(0)
    embedding = Matrix(torch.randn(VOCAB, WIDTH) + poison, exact=True)
    runner = NativeRunner(Network(embedding, [], [linear(torch.randn(VOCAB, WIDTH))]), "int8", 64)
    sampler = Sampler(Sampling(temperature=1, top_k=5), (), VOCAB, runner.rank)
    (row,) = logits(runner, [77], shortlist := sampler.shortlist())
    assert shortlist.floors
    with pytest.raises(GenerationError, match="NaN"):
        sampler.pick(row, None, shortlist)
