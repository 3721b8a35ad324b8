"""The native backend's promises that the families do not show: routing, threads, forks, other CPUs, the fallback."""

import itertools
import math
import os
import platform
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from engines.backends.eager.runner import TorchRunner
from engines.backends.native import target
from engines.backends.native.kernels.attention import HALVED_FROM
from engines.backends.native.runner import NativeRunner
from engines.layers import (
    AddPositions,
    Chain,
    Constant,
    Experts,
    FeedForward,
    KeyValues,
    Matrix,
    Network,
    Projections,
    Scoring,
    linear,
    short_convolution,
    stacked,
)
from engines.runner import Segment
from tests.support.models import FIXTURES, GOLDEN, feed, run_python, save_transformers_model


@dataclass
class ScoredAttention:
    projections: Projections
    history: KeyValues
    scoring: Scoring | None

    def __call__(self, ops, x):
        return ops.attend(*self.projections(ops, x), self.history, self.scoring)


def both_runners(build):
    return TorchRunner(build(), "float32", torch.device("cpu")), NativeRunner(build(), "float32", 64)


def test_toy_experts_and_carry_in_a_ragged_batch():
    def build():
        torch.manual_seed(0)
        experts = [FeedForward(linear(torch.randn(7, 5)), linear(torch.randn(5, 7)), "relu") for _ in range(6)]
        nested = Experts(linear(torch.randn(2, 5)), experts[4:], 1)
        routed = Experts(linear(torch.randn(5, 5)), [*experts[:4], nested], 2)
        convolutions = [short_convolution(torch.randn(5, 1, taps)) for taps in (4, 1)]
        return Network(Matrix(torch.randn(20, 5)), [Chain(convolutions), routed], [linear(torch.randn(20, 5))])

    results = []
    for runner in both_runners(build):
        states, ids, rows = [runner.new_state() for _ in range(3)], iter(np.arange(99) * 7 % 20), []
        for step in ([(0, 5), (1, 1)], [(2, 2), (0, 1), (1, 9)], [(1, 1)], [(1, 2), (2, 1), (0, 3)]):
            segments = [Segment(states[who], [int(next(ids)) for _ in range(size)], size) for who, size in step]
            rows.append(runner.step(segments).copy())
        results.append(np.concatenate(rows))
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("chosen", [1, 2, 3])
def test_tied_router_scores_go_the_way_of_torch_topk(chosen):
    scores = torch.tensor(list(itertools.product([-20.0, 1.0, 15.0, 30.0], repeat=4)))

    def build():  # expert i writes 1 to column i
        experts = [linear(torch.zeros(4, 4), bias=row) for row in torch.eye(4)]
        return Network(Matrix(scores), [Experts(linear(torch.eye(4)), experts, chosen, score_limit=10)], [])

    want = torch.zeros_like(scores).scatter(1, scores.clamp(-10, 10).softmax(1).topk(chosen).indices, 1).numpy()
    for runner in both_runners(build):
        chose = [feed(runner, runner.new_state(), range(at, at + 64), [64]) > 0 for at in range(0, len(scores), 64)]
        np.testing.assert_array_equal(np.concatenate(chose), want)


@pytest.mark.parametrize(
    ("history", "scoring"),
    [
        (KeyValues(3, 8), None),
        (KeyValues(1, 8, pieces=3), None),
        (KeyValues(1, 24, window=1), None),
        (KeyValues(3, 8, window=70), Scoring(0.3, 2.0, Constant(torch.linspace(1, -3, 6 * 40).view(6, 40)))),
        (KeyValues(3, 8, block=100), None),
        (KeyValues(3, 8), Scoring(0.3, 0.0, Constant(torch.tensor([[0.0, 1.0, -math.inf]] * 6)))),
    ],
    ids=["plain", "pieces", "one entry", "window, cap and bias", "blocks", "a masked half"],
)
def test_attention_in_halves_is_right_and_the_same_in_any_chunks(history, scoring):
    def build():
        torch.manual_seed(0)
        queries = 24 if history.pieces > 1 else 48
        weights = [torch.randn(width, 16) / 3 for width in (queries, 24, 24)]
        attention = ScoredAttention(stacked(*weights), history, scoring)
        return Network(Matrix(torch.randn(50, 16)), [attention], [linear(torch.randn(50, queries))])

    ids = np.random.default_rng(0).integers(50, size=HALVED_FROM + 90)
    eager, native = TorchRunner(build(), "float32", torch.device("cpu")), NativeRunner(build(), "float32", len(ids))
    whole = feed(native, native.new_state(), ids, [137])
    np.testing.assert_allclose(whole, feed(eager, eager.new_state(), ids, [137]), atol=1e-4)
    for sizes in ([1], [7], [128]):
        np.testing.assert_array_equal(feed(native, native.new_state(), ids, sizes), whole)


def test_wrong_wiring_is_caught_before_a_kernel_runs():
    with pytest.raises(ValueError, match="width 6 was given rows of width 5"):
        NativeRunner(Network(Matrix(torch.ones(9, 5)), [], [linear(torch.ones(9, 6))]), "float32", 8)
    with pytest.raises(ValueError, match="4 rows is looked up by position"):
        NativeRunner(Network(Matrix(torch.ones(9, 5)), [AddPositions(Matrix(torch.ones(4, 5)))], []), "float32", 8)


DIGEST = """
import hashlib, sys, threading
from engines import load
logits = load(sys.argv[1], backend="native", precision="int8").logits(list(range(150)))
print(hashlib.sha256(logits.tobytes()).hexdigest(), sum(t.name == "terrarium-compute" for t in threading.enumerate()))
"""


@pytest.mark.slow
def test_logits_are_the_same_on_any_number_of_threads(tmp_path):
    save_transformers_model(tmp_path, "llama", hidden_size=256, intermediate_size=700)
    one, five = (run_python(DIGEST, tmp_path, TERRARIUM_THREADS=threads).split() for threads in "15")
    assert (one[0], one[1], five[1]) == (five[0], "0", "4")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_process_starts_its_own_threads():
    code = """
import os, sys
from engines import Sampling, load
engine = load(sys.argv[1], backend="native")
say = lambda: [delta.text for delta in engine.stream("Once upon a time", Sampling(seed=1, max_tokens=9))]
before = say()
if not (child := os.fork()):
    os._exit(say() != before)
print(os.waitpid(child, 0)[1], say() == before)
"""
    assert run_python(code, GOLDEN / "qed", TERRARIUM_THREADS="2") == "0 True"


@pytest.mark.slow
def test_without_numba_it_falls_back_to_torch_and_says_so():
    code = """
import sys
sys.modules["numba"] = None
from engines import UnsupportedError, load
engine = load(sys.argv[1], device="cpu")
print(engine.info.backend, len(engine.score("Once upon")) > 0, *engine.info.notes)
try:
    load(sys.argv[1], backend="native")
except UnsupportedError as error:
    print(error)
"""
    fallback, refusal = run_python(code, GOLDEN / "qed").splitlines()
    assert fallback.startswith("torch True Numba cannot run here (ModuleNotFoundError")
    assert refusal.endswith("use the torch backend.")


EVERY_KERNEL = """
import sys
import numpy as np
from engines import load
from engines.backends.native import target
if panel := int(sys.argv[1]):
    target.PANEL = panel
for folder in sys.argv[2:]:
    want = np.load(f"{folder}/expected.npz")
    error = lambda **options: np.abs(load(folder, device="cpu", **options).logits(want["ids"]) - want["logits"])
    assert error(backend="native", precision="float32").max() < 5e-4
    for precision in ("int8", "bfloat16"):
        ours, reference = (error(backend=name, precision=precision).mean() for name in ("native", "torch"))
        assert ours < 1.2 * reference
print(target.HAS_HALF)
"""
WIDE_SHORTLISTS = """
from engines.backends.native import target
target.PANEL = 32
from tests.engine.test_shortlist import assert_shortlists_hold, cap, toy
assert_shortlists_hold(toy(cap), range(40), count=5)
print("held")
"""


@pytest.mark.slow
def test_kernels_for_a_generic_cpu_are_right_and_cached_on_disk(tmp_path):
    def run():
        folders = [GOLDEN / fixture for fixture in FIXTURES]
        variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
        return run_python(EVERY_KERNEL, 0, *folders, **variables)

    first, second = run(), run()
    assert first.endswith(str(platform.machine().lower() not in ("x86_64", "amd64")))
    assert first.count("data saved") == second.count("data loaded") > 15
    assert "data saved" not in second


@pytest.mark.slow
def test_the_wider_panels_of_avx512_are_right(tmp_path):
    cache = {} if target.PANEL == 32 else {"NUMBA_CACHE_DIR": str(tmp_path)}  # the usual one holds this CPU's width
    assert run_python(EVERY_KERNEL, 32, *(GOLDEN / fixture for fixture in FIXTURES), **cache)
    assert "avx2" not in target.FEATURES or run_python(WIDE_SHORTLISTS, **cache)
