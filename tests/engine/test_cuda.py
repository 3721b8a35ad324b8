"""What only a card can show. Everything else about its step is in test_fixed_step.py."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from engines import load
from engines.backends.eager.fixed_ops import FixedOps
from tests.engine import test_contract as contract
from tests.engine import test_fixed_step as fixed_step
from tests.support.models import GOLDEN, feed, greedy, ids_of

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]

folder = fixed_step.folder
test_whole_chunked_stepwise_and_resumed_runs_agree = contract.test_whole_chunked_stepwise_and_resumed_runs_agree
test_a_ragged_batch_equals_each_alone = contract.test_a_ragged_batch_equals_each_alone
test_streams_agree_alone_together_and_from_the_cache = contract.test_streams_agree_alone_together_and_from_the_cache
test_sequences_come_go_pause_and_fork = fixed_step.test_sequences_come_go_pause_and_fork_without_touching_each_other


def load_with_graphs(folder, precision="float32"):
    engine = load(folder, device="cuda", precision=precision, trust_code=True)
    assert engine.scheduler.runner.graphs, engine.info.notes
    return engine


@pytest.fixture
def engine(folder):
    return load_with_graphs(folder)


def reply(engine):
    return ids_of(engine.stream([1, 2, 3], greedy()))


@pytest.mark.parametrize("precision", ["auto", "bfloat16", "int8"])
def test_graphs_stay_near_float32_on_the_cpu(folder, precision):
    reference = load(folder, device="cpu", backend="torch", precision="float32", trust_code=True)
    ids, runner = contract.some_ids(reference), load_with_graphs(folder, precision).scheduler.runner
    exact = reference.logits(ids)
    assert np.median((feed(runner, runner.new_state(), ids, [1]) - exact).std(axis=1)) < 0.05 * exact.std()


def test_a_spoilt_capture_leaves_the_card_usable(monkeypatch):
    wanted = reply(load_with_graphs(GOLDEN / "qed"))
    with monkeypatch.context() as patch:
        patch.setattr(FixedOps, "add", lambda self, x, y: x + y + 0 * x.sum().item())
        engine = load(GOLDEN / "qed", device="cuda", precision="float32")
    assert "CUDA graphs cannot be used" in engine.info.notes[-1]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert reply(engine) == reply(load_with_graphs(GOLDEN / "qed")) == wanted


def test_models_load_and_unload_while_another_decodes():
    engine = load_with_graphs(GOLDEN / "qed")
    wanted = reply(engine)
    with ThreadPoolExecutor(2) as threads:  # more loads than torch has streams
        loads = [threads.submit(lambda: load_with_graphs(GOLDEN / "symbio").close()) for _ in range(34)]
        while not all(future.done() for future in loads):
            assert reply(engine) == wanted
    for future in loads:
        future.result()
    torch.cuda.empty_cache()
    assert reply(engine) == wanted
